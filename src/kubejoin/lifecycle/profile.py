"""What the lifecycle needs of a system: the layout of one kind of agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from kubejoin.enroll.base import ClusterFacts, Identity, IssuedCredentials
from kubejoin.findings import Finding
from kubejoin.findings.advice import SystemAdvice
from kubejoin.findings.platforms import THIS_PLATFORM
from kubejoin.formats.version import Release
from kubejoin.frozen import frozen
from kubejoin.host import machine
from kubejoin.host.files import State
from kubejoin.host.root import Root
from kubejoin.kube.server import Server
from kubejoin.kube.settings import ClusterSettings
from kubejoin.kubelet.checkpoints import RootFolder
from kubejoin.kubelet.settings import KubeletSettings
from kubejoin.lifecycle.control_plane.model import ControlPlaneFiles
from kubejoin.lifecycle.installed import Balancer, Installed, exists
from kubejoin.lifecycle.service import AgentService
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import Address
from kubejoin.run import Run


@frozen
class Credentials:
    """What an agent's credential files should hold."""

    server: Server
    client: KeyPair | None
    """None where the agent's kubeconfig is not a node's, and so is left alone."""
    serving: KeyPair | None
    issued: IssuedCredentials | None = None
    """What this run's secret obtained. A system's own issuer may put more in it."""
    for_a_new_node: bool = False


@frozen
class Enrolment:
    """What a new node's settings are made from."""

    identity: Identity
    pinned_ips: tuple[Address, ...]
    cluster: ClusterFacts | None
    settings: ClusterSettings
    settings_are_final: bool
    """Whether the node's own certificate has been tried on them too."""
    signed_serving: bool
    ignore: Sequence[str] = ()
    issued: IssuedCredentials | None = None


@frozen
class Adjustment:
    """The few settings that kubejoin changes on a node that has joined. All others stay."""

    signed_serving: bool = False
    """Serve the certificate in the store, also after the system's next upgrade."""
    cluster_asks: bool = False
    """The cluster's kubelet configuration says so too."""
    pinned_ips: tuple[Address, ...] = ()


class Profile(ABC):
    """One kind of agent. It reads the agent's files and says what they should be; the ledger writes them.

    Its methods may be called in any order. `options` are the choices that later commands need too, and so
    are kept in the record.
    """

    name: ClassVar[str]
    advice: ClassVar[SystemAdvice] = SystemAdvice(THIS_PLATFORM)
    """The commands that findings about this kind of node advise."""
    unit: ClassVar[str] = "kubelet"
    takes: ClassVar[frozenset[str]] = frozenset()
    """The profile-specific fields of `JoinOptions` that it acts on. The others are refused."""
    target_from: ClassVar[tuple[str, str] | None] = None
    """The control plane's command and the target that it prints, where those replace a bootstrap token."""
    private_folders: ClassVar[tuple[str, ...]] = ()
    """Directories that get mode 0700 when kubejoin makes them."""
    dials_directly: ClassVar[bool] = False
    """Whether it ignores a kubeconfig's tls-server-name and proxy-url."""
    runs_beside_a_kubelet: ClassVar[bool] = False
    """Whether it is a node of its own, which neither replaces the machine's kubelet nor is replaced by one."""
    cni_folder: ClassVar[str | None] = None
    """Where its container runtime usually finds network configurations."""

    def __init__(self, root: Root, options: Mapping[str, str], settings: KubeletSettings) -> None:
        self.root = root
        self.options = dict(options)
        self.settings = settings

    @property
    @abstractmethod
    def kubeconfig(self) -> Path: ...

    def is_present(self) -> bool:
        """Whether this machine looks like a node of this kind, when there is no record to say."""
        return exists(self.kubeconfig)

    def default_name(self) -> str:
        return machine.hostname()

    def given_flags(self) -> Mapping[str, str]:
        """The flags that the agent will get whatever a join writes, and that the join must agree with."""
        return {}

    def place_of(self, flag: str) -> str:
        """Where one of `given_flags` is set, as a noun."""
        return self.advice.agent.arguments

    @abstractmethod
    def read(self) -> Installed: ...

    def control_plane(self) -> ControlPlaneFiles | None:
        """The files of a control plane on this machine, if it is of a kind that kubejoin looks after."""
        return None

    def root_folder(self) -> RootFolder | None:
        """Where its kubelet keeps its state, if that is known."""
        return None

    def balancer(self, port: int) -> Balancer | None:
        """The proxy on this machine that is set to lead from `port` to the API servers, if one is known."""
        return None

    def prefetch(self, run: Run) -> None:  # noqa: B027 - optional
        """Start the slow part of `preflight`, so that it goes on while the cluster is being verified."""

    def preflight(self, enrolment: Enrolment, run: Run) -> list[Finding]:
        """Everything that would keep a new agent from working here."""
        return []

    @abstractmethod
    def paths(self) -> list[Path]:
        """The files that a join may write, for a dry run to show."""

    def leftovers(self) -> list[State]:
        """What undoes a failed join by the system's own tool. It comes before a join's backups are made."""
        return []

    def configure(self, enrolment: Enrolment, run: Run) -> list[State]:
        """A new agent's files, other than its credentials."""
        return []

    @abstractmethod
    def store(self, credentials: Credentials) -> list[State]:
        """The credentials' files, in an order that leaves the node usable between any two.

        What is already in place, in whatever spelling, is left out.
        """

    def adjust(self, adjustment: Adjustment) -> list[State]:
        """The files that change those settings, and no others."""
        return []

    def annotations(self, release: Release | None, settings: ClusterSettings) -> Mapping[str, str]:
        """What the system's own tools expect to find on the Node."""
        return {}

    @abstractmethod
    def service(self, run: Run) -> AgentService | None:
        """The agent under this machine's service manager, if there is one. Never called under --root."""

    @abstractmethod
    def start_command(self, identity: Identity) -> str:
        """How the operator starts the agent where kubejoin does not."""
