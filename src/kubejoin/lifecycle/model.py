"""The values that pass through the lifecycle: what was observed, what is desired, and the plan."""

from collections.abc import Mapping
from dataclasses import field, replace
from datetime import datetime
from enum import Enum, StrEnum, auto
from pathlib import Path
from typing import Literal

from kubejoin.enroll.base import ClusterFacts, Identity, IssuedCredentials
from kubejoin.findings import Cause, Finding
from kubejoin.frozen import frozen
from kubejoin.host.disk import Disk
from kubejoin.host.machine import Machine
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.nodes import Node
from kubejoin.kube.server import Server
from kubejoin.kube.settings import ClusterSettings
from kubejoin.kubelet.checkpoints import Checkpoint
from kubejoin.lifecycle.advice import Advice
from kubejoin.lifecycle.certificates import CLIENT, CONTROL_PLANE, Role
from kubejoin.lifecycle.control_plane.model import ControlPlane
from kubejoin.lifecycle.installed import Balancer, Installed
from kubejoin.lifecycle.profile import Enrolment
from kubejoin.lifecycle.record import Record
from kubejoin.lifecycle.recovery.model import Recovery
from kubejoin.pki.certificate import Bundle, Certificate
from kubejoin.pki.names import Address, SubjectAltNames


@frozen
class Host:
    """The machine. Under --root it is not `live`, and its name and addresses may be another's."""

    live: bool
    default_name: str
    machine: Machine
    addresses: tuple[Address, ...] = ()
    kubelets_choice: Address | None = None
    """The address that a kubelet without --node-ip would register. It is looked up for a new node only."""


class Access(Enum):
    """What the API server made of the node's credential."""

    UNTRIED = auto()
    ACCEPTED = auto()
    REFUSED = auto()
    ANONYMOUS = auto()


@frozen
class ClusterView:
    """What the cluster said, to the node's credential or else to the run's secret."""

    server: Server | None = None
    facts: ClusterFacts | None = None
    """What discovery showed, in a run that has a target."""
    failure: Finding | None = None
    failure_may_pass: bool = False
    own_endpoint_failure: Finding | None = None
    """Why the server in the agent's kubeconfig does not work, where a join's target is another."""
    access: Access = Access.UNTRIED
    reply: str = ""
    registered: bool | None = None
    node: Node | None = None
    lease_renewed: datetime | None = None
    lease_seconds: float = 40.0
    """The kubelet's nodeLeaseDurationSeconds. It renews the Lease after a quarter of that."""
    annotations: Mapping[str, str] = field(default_factory=dict)
    """Those that the node's system expects on the Node."""
    settings: ClusterSettings = ClusterSettings()
    clock_offset: float | None = None
    route: Address | None = None
    """This machine's address on its way to the API server."""
    issued: IssuedCredentials | None = None
    """What the secret has obtained, in this run or in one that was cut short."""
    bound_token: bool = False
    later_cas: Bundle = ()
    """Later certificates of the CA keys that the node trusts."""


@frozen
class Process:
    """The agent's current process. Its state is unknown where there is no service manager to ask."""

    state: Literal["running", "stopped", "dead", "unknown"]
    uptime: float | None = None
    initialized: bool = False
    death: Finding | None = None
    endpoint: Endpoint | None = None
    served: Bundle | None = None
    """The chain on its port: empty when it has no certificate, and None when nothing answers."""
    behind_proxy: Bundle | None = None
    """The chain that a handshake with its local proxy shows."""


@frozen
class CniFolder:
    """Where the container runtime usually finds its network configurations, and those that are there."""

    path: Path
    files: tuple[str, ...]


@frozen
class DeadLoopback:
    """A loopback address in a worker's kubeconfig, at which no TLS handshake completes."""

    endpoint: Endpoint
    listens: bool
    balancer: Balancer | None = None
    backends: Mapping[Endpoint, Bundle | None] = field(default_factory=dict)
    """The chain that each of the balancer's servers shows, or None if it does not answer."""


@frozen
class Observed:
    """Everything that the planner knows. `process` is None where it was not examined."""

    profile: str
    host: Host
    installed: Installed
    advice: Advice
    record: Record | None = None
    cluster: ClusterView = ClusterView()
    process: Process | None = None
    stale_files: tuple[Path, ...] = ()
    """Files that do not hold what the credentials in the others imply."""
    has_pending: bool = False
    has_pending_serving: bool = False
    control_plane: ControlPlane | None = None
    other_server: Finding | None = None
    """Set on the server of a distribution that looks after its own control plane."""
    recovery: Recovery | None = None
    """None for a user who may not read the node's recovery keys."""
    disk: Disk | None = None
    """That of the kubelet's root directory."""
    checkpoints: tuple[Checkpoint, ...] = ()
    cni: CniFolder | None = None
    """It is read only for a Node that lacks a network."""
    dead_loopback: DeadLoopback | None = None


class Need(Enum):
    """How much a command wants a certificate."""

    EXPLAINED = auto()
    """It does not ask, and has already said what follows from that."""
    NEVER = auto()
    HELD = auto()
    """It only renews the one that the node has."""
    IF_EXPECTED = auto()
    """It asks where the cluster or the agent expects one, and goes on without it after a short wait."""
    FIT = auto()
    """It replaces one that is faulty, and waits for that."""
    ALWAYS = auto()


class Renewal(Enum):
    NO = auto()
    WHEN_DUE = auto()
    NOW = auto()


@frozen
class CertificateSpec:
    """One certificate that a command wants. `extra_names` are added to those of the node."""

    role: Role
    need: Need
    renewal: Renewal = Renewal.NO
    extra_names: SubjectAltNames = SubjectAltNames()


class Start(Enum):
    """When a command restarts the agent."""

    NEVER = auto()
    UNLESS_STOPPED = auto()
    """After a change, but one that the operator stopped stays stopped."""
    AFTER_CHANGE = auto()
    WHENEVER_NEEDED = auto()


class Waiver(Enum):
    """A kind of error that is only a warning to a command which does not promise otherwise."""

    OUTAGE = auto()
    STOPPED = auto()
    NO_SIGNED_SERVING = auto()
    FAULTY_SERVING = auto()


def waived(finding: Finding) -> Finding:
    """An error as the warning of a command that has a `Waiver` for it. It says that `status` differs."""
    if finding.severity != "error":
        return finding
    note = "this does not fail the present command, but `kubejoin status` reports it as an error"
    return replace(finding.as_warning(), evidence=(*finding.evidence, note))


@frozen
class JoinGoal:
    """What makes a command a join: the machine is to be a node of the target's cluster."""

    name: str
    """The name for a machine that has none in this cluster yet."""
    ignore: tuple[str, ...] = ()
    has_settings: bool = False
    """Whether the operator gave settings for the agent."""
    server: Endpoint | Literal["advertised"] | None = None
    configured: bool = False
    """Whether this run has written the node's settings."""


@frozen
class Desired:
    """What a command wants of the node. With the defaults it changes nothing, as `status` does."""

    certificates: tuple[CertificateSpec, ...] = ()
    join: JoinGoal | None = None
    repairs: bool = False
    """Rewrite faulty files, and follow the target and the addresses that were given."""
    name: str | None = None
    ips: tuple[Address, ...] = ()
    has_secret: bool = False
    names_a_ca: bool = False
    """Whether the operator said which CA a joined node is to trust. Only then may its CA change."""
    approve: bool = False
    force: bool = False
    start: Start = Start.NEVER
    watches_agent: bool = True
    waivers: frozenset[Waiver] = frozenset()
    has_revived: bool = False
    """Whether this run has done its work on the control plane."""
    is_held_back: bool = False
    """Whether that work stopped short, so that no additional component is to be restarted."""
    has_registered: bool = False
    """Whether this run has tried to register a recovery key."""

    @property
    def control_plane(self) -> bool:
        """Whether the files and processes of a control plane on this host may change."""
        return any(spec.role == CONTROL_PLANE for spec in self.certificates)

    def spec(self, role: Role) -> CertificateSpec:
        """The spec of a role. One that is not listed is only reported on."""
        return next((s for s in self.certificates if s.role == role), CertificateSpec(role, Need.HELD))


class Check(StrEnum):
    """What a fault is about. These are the steps of `doctor node`, in order."""

    LAYOUT = "layout"
    FILES = "files"
    CLIENT = "client"
    CLUSTER = "cluster"
    NAME = "name"
    ADDRESSES = "addresses"
    SERVING = "serving"
    AGENT = "agent"
    PORT = "port"
    CONTROL_PLANE = "control-plane"


class Step(Enum):
    """A kind of change."""

    CONFIGURE = auto()
    REPLACE_CA = auto()
    MOVE_ENDPOINT = auto()
    REWRITE = auto()
    ENROL = auto()
    """Get a client certificate with the run's secret, or with the node's recovery key."""
    REQUEST = auto()
    """Get a certificate as the node itself."""
    SERVE_STORED = auto()
    PIN_ADDRESS = auto()
    ANNOTATE = auto()
    RESTART = auto()
    REGISTER = auto()
    """Bring the recovery key up to date, on the node and in its binding."""
    TAKE_UP_CA = auto()
    """Replace a CA's certificate with a later one for the same key."""
    # The rest are for a control plane.
    RENEW_CA = auto()
    REISSUE = auto()
    COPY_CA = auto()
    SIGN_FOR_KUBELET = auto()
    RELOAD = auto()
    PUBLISH_CA = auto()
    RECORD_NAMES = auto()

    @property
    def is_the_control_planes(self) -> bool:
        return self.value >= Step.RENEW_CA.value


@frozen
class Fault:
    """Something that is wrong with the node, and the step that removes it, if kubejoin has one."""

    check: Check
    finding: Finding
    remedy: Step | None = None
    path: Path | None = None
    waiver: Waiver | None = None
    grace: float = 0.0
    """For how many seconds after the agent's start it is to be expected."""
    blocking: bool = False
    """Whether nothing may be changed until it is gone."""
    breaks_restart: bool = False
    """Whether an agent that runs now would exit, or fail to register, if it were restarted."""


@frozen
class Action:
    """One change. `what` and `why` are for the operator, and `cause` names it if it does not take."""

    step: Step
    what: str
    why: str
    cause: Cause
    role: Role | None = None
    names: SubjectAltNames = SubjectAltNames()
    ips: tuple[Address, ...] = ()
    """The addresses to pin or, for a request, those that the Node must report first."""
    paths: tuple[Path, ...] = ()
    optional: bool = False
    """Whether the command goes on without it."""
    is_signed_here: bool = False
    """Whether this host has the CA's key, and so files no CSR."""
    is_recovery: bool = False
    """Whether the recovery key is used in place of a secret."""
    ends: datetime | None = None
    given: Certificate | None = None
    """The new certificate, where it exists already."""


@frozen
class Plan:
    """What to change, and what is wrong and would stay so. With `refusals`, nothing may be changed."""

    identity: Identity
    actions: tuple[Action, ...] = ()
    faults: tuple[Fault, ...] = ()
    refusals: tuple[Finding, ...] = ()
    caveats: tuple[Finding, ...] = ()
    """What must be said of `actions`, although no later plan will show it."""
    enrolment: Enrolment | None = None
    """Set when the node's settings are to be written, as for a new node."""
    notes: tuple[tuple[str, str], ...] = ()
    """Steps and messages that explain the plan."""
    explained: frozenset[Role] = frozenset()
    """The certificates that it goes without on purpose."""
    grace: float = 0.0
    """For how many seconds after the agent's start this plan may still change by itself."""
    agent_works: bool = False
    """Whether the agent's current process was seen to work."""
    due_in: Mapping[Role, float] = field(default_factory=dict)
    """The seconds until each certificate is kubejoin's to renew."""
    revives: bool = False
    """Whether `actions` bring back a control plane that does not work now."""
    restart_obstacle: Finding | None = None
    """Why the running agent must not be restarted. A run that needs a restart writes its files, then fails."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(
            dict.fromkeys([*self.refusals, *(fault.finding for fault in self.faults), *self.caveats])
        )

    @property
    def has_error(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)

    def action(self, step: Step, role: Role | None = None) -> Action | None:
        return next((a for a in self.actions if a.step is step and role in (None, a.role)), None)

    @property
    def control_plane_actions(self) -> tuple[Action, ...]:
        return tuple(action for action in self.actions if action.step.is_the_control_planes)

    @property
    def enrols(self) -> bool:
        return self.action(Step.ENROL, CLIENT) is not None

    @property
    def recovers(self) -> bool:
        return any(action.is_recovery for action in self.actions)
