"""What a join needs of a profile."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from kubejoin.enroll.base import AgentExtras, ClusterFacts, Identity
from kubejoin.findings import Finding, Malformed
from kubejoin.host import machine
from kubejoin.host.checks import clock_finding
from kubejoin.host.files import State
from kubejoin.host.reading import read_file
from kubejoin.host.root import Root
from kubejoin.host.services import Services, find_services
from kubejoin.kube.kubeconfig import Kubeconfig, credential_of, server_of
from kubejoin.kube.server import Credential, Server
from kubejoin.kube.settings import ClusterSettings
from kubejoin.kubelet.exit_causes import why_kubelet_died
from kubejoin.kubelet.settings import KubeletSettings
from kubejoin.pki.certificate import Bundle, chains_to, load_bundle
from kubejoin.pki.keys import KeyPair, PrivateKey
from kubejoin.pki.names import node_name_of
from kubejoin.run import Run

_CONTROL_PLANE_FILES = (
    "/etc/kubernetes/manifests/kube-apiserver.yaml",
    "/etc/kubernetes/pki/ca.key",
    "/etc/kubernetes/pki/apiserver.key",
    "/etc/kubernetes/certs/ca.key",
)


Kind = Literal["client", "serving"]


@dataclass(frozen=True)
class Credentials:
    """`client` is None where the agent's kubeconfig is not a node's, and so is left alone."""

    server: Server
    client: KeyPair | None
    serving: KeyPair | None
    extras: AgentExtras | None = None


@dataclass(frozen=True)
class Enrolment:
    """What an agent's configuration is made from. `signed_serving` is set when it gets such a certificate."""

    identity: Identity
    settings: ClusterSettings
    signed_serving: bool
    extras: AgentExtras | None = None


@dataclass
class Installed:
    """What is on the node, whoever wrote it. `cas`, `broken` and `untidy` are by file.

    `serving` is whatever the agent serves. `untidy` is what works today and will fail later.
    """

    server: Server | None = None
    client: KeyPair | None = None
    token: str | None = field(default=None, repr=False)
    serving: KeyPair | None = None
    spare: KeyPair | None = None
    """The node's own certificate, where the agent goes by another identity."""
    cas: dict[Path, Bundle] = field(default_factory=dict)
    broken: dict[Path, str] = field(default_factory=dict)
    untidy: dict[Path, str] = field(default_factory=dict)

    @property
    def credential(self) -> Credential:
        return Credential(self.token, self.client)

    @property
    def ca(self) -> Bundle | None:
        """The kubeconfig's, or failing that another file's."""
        return next(iter(self.cas.values()), None)

    @property
    def node_name(self) -> str | None:
        """The node that the client certificate is for, if it is a node's."""
        return node_name_of(self.client.leaf.common_name) if self.client else None

    @property
    def signed_serving(self) -> KeyPair | None:
        """`serving`, unless the agent made it for itself."""
        top = self.serving.chain[-1] if self.serving else None
        homemade = top and top.issued_by(top) and not chains_to((top,), self.ca or ())
        return None if homemade else self.serving

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        try:
            yield
        except Malformed as problem:
            self.broken[path] = str(problem)


class Profile(ABC):
    """One kind of agent. It says what its files should be; the ledger writes them.

    `options` are the choices that later commands need too, and so are kept in the record.
    """

    name: ClassVar[str]
    unit: ClassVar[str] = "kubelet"
    port: ClassVar[int] = 10250
    names_itself: ClassVar[bool] = False
    """All of the agent's flags can be read, so without `configured_name` it registers the default name."""
    needs_serving: ClassVar[bool] = False
    """The agent cannot get a serving certificate for itself, so the join waits for one."""

    expects_serving: ClassVar[bool] = False
    """The agent asks for a serving certificate whatever the cluster publishes."""
    runs_kube_proxy: ClassVar[bool] = False
    """The agent needs the certificate for kube-proxy that a MicroK8s target gives."""
    target_from: ClassVar[tuple[str, str] | None] = None
    """The control plane's command and the target that it prints, where those replace a bootstrap token."""
    takes: ClassVar[frozenset[str]] = frozenset()
    """The profile-specific fields of `JoinOptions` that it acts on. The others are refused."""

    def __init__(self, root: Root, options: Mapping[str, str], settings: KubeletSettings) -> None:
        self.root = root
        self.options = dict(options)
        self.settings = settings

    @property
    @abstractmethod
    def kubeconfig(self) -> Path: ...

    @abstractmethod
    def paths(self) -> list[Path]:
        """The files that a join may write, for a dry run to show."""

    @abstractmethod
    def installed(self) -> Installed: ...

    @abstractmethod
    def store(self, credentials: Credentials) -> list[State]:
        """The credentials' files, in an order that leaves the node usable between any two.

        What is already in place, in whatever spelling, is left out.
        """

    @abstractmethod
    def start_command(self, identity: Identity) -> str: ...

    def configure(self, enrolment: Enrolment, run: Run) -> list[State]:
        """The agent's other files."""
        return []

    def enable_serving(self) -> list[State]:
        """What makes an agent that is already configured use its stored serving certificate."""
        return []

    def agent_flag(self, name: str) -> str | None:
        """A flag that the agent will get from elsewhere, and that the identity must agree with."""
        return None

    def adopt(self) -> None:  # noqa: B027 - optional
        """Learn from the files of a node that has joined where whoever set it up put the others."""

    def is_present(self) -> bool:
        """Whether this machine looks like a node of this kind, when there is no record to say."""
        return _exists(self.kubeconfig)

    def rotates(self, kind: Kind) -> bool:
        """Whether the agent, while it runs, renews that certificate itself."""
        return False

    def kept_server(self) -> Server | None:
        """The server in a kubeconfig that a join leaves as it is."""
        return None

    def client_obstacle(self) -> Finding | None:
        """Why the agent could not be given a new client certificate."""
        return None

    def serving_obstacle(self) -> Finding | None:
        """Why the agent would not serve a new certificate."""
        return None

    def cautions(self) -> list[Finding]:
        """Warnings about how the agent has been set up, which only its operator can change."""
        return []

    def key_files(self) -> list[Path]:
        """The files in which the agent keeps keys of its own making."""
        return []

    def configured_name(self) -> str | None:
        """The name that the agent has been set up to register."""
        return self.agent_flag("hostname-override")

    def restart(self, services: Services) -> None:
        services.restart(self.unit)

    def stop(self, services: Services) -> None:
        services.stop(self.unit)

    def after_leaving(self, services: Services) -> None:  # noqa: B027 - optional
        """Start whatever ran here before the join."""

    def default_name(self) -> str:
        return machine.hostname()

    def survey(self, run: Run) -> None:  # noqa: B027 - optional
        """Start looking at the host, while the cluster is being verified."""

    def preflight(self, contact: ClusterFacts, enrolment: Enrolment, ignore: Sequence[str]) -> list[Finding]:
        """Everything that would keep the agent from working here."""
        return []

    def control_plane_file(self) -> Path | None:
        return next((path for path in map(self.root.path, _CONTROL_PLANE_FILES) if path.exists()), None)

    def services(self, run: Run) -> Services | None:
        return find_services(run) if self.root.is_host else None

    def why_dead(self, log: Sequence[str], exit_status: int | None) -> Finding:
        return why_kubelet_died(log, exit_status)

    def check_clock(self, contact: ClusterFacts, ignore: Sequence[str]) -> list[Finding]:
        """For a `preflight` that does not run all of the host checks."""
        skew = clock_finding(contact.clock_offset, ignore) if self.root.is_host else None
        return [skew] if skew else []

    def read(self, path: Path) -> bytes:
        return read_file(self.root.locate(path.name, path.parent))

    def named_in(self, kubeconfig: Path, named: str) -> Path:
        return self.root.locate(named, kubeconfig.parent)

    def read_kubeconfig(self, path: Path) -> Installed:
        found = Installed()
        if not _exists(path):
            return found
        with found.reading(path):
            config = Kubeconfig.parse(self.read(path), lambda named: self.named_in(path, named))
            cluster, user = config.select()
            found.server = server_of(cluster)
            if found.server.ca:
                found.cas[path] = found.server.ca
            credential = credential_of(user)
            found.client, found.token = credential.pair, credential.token
        return found

    def read_ca(self, path: Path, found: Installed) -> None:
        if _exists(path):
            with found.reading(path):
                found.cas[path] = load_bundle(self.read(path))

    def read_pair(self, certificate: Path, key: Path, found: Installed) -> KeyPair | None:
        if _exists(certificate):
            with found.reading(certificate):
                return KeyPair(load_bundle(self.read(certificate)), PrivateKey.load(self.read(key)))
        return None


def _exists(path: Path) -> bool:
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except PermissionError:
        return True  # Reading it will say so.
    return True
