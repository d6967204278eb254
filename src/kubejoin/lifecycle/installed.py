"""What an agent's files hold, and the reader that profiles fill it in with."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import field
from pathlib import Path

from kubejoin.findings import Finding, Malformed
from kubejoin.frozen import frozen
from kubejoin.host.accounts import is_another_users
from kubejoin.host.reading import Unreadable, read_file
from kubejoin.host.root import Root
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.kubeconfig import Kubeconfig, credential_of, server_of
from kubejoin.kube.server import Credential, Server
from kubejoin.lifecycle.certificates import Role, is_self_signed
from kubejoin.pki.certificate import Bundle, load_bundle
from kubejoin.pki.keys import KeyPair, PrivateKey
from kubejoin.pki.names import Address, node_name_of


@frozen
class AgentSettings:
    """How the agent is set up, as far as that bears on its certificates, name and addresses."""

    complete: bool = True
    """False where the agent's own configuration is missing, so that a join must write it."""
    lacks_configuration: bool = False
    """The file that its --config names is missing, so it exits at its next start."""
    name: str | None = None
    """The name that it has been told to register."""
    uses_hostname: bool = False
    """All of its flags were read, so without `name` it registers the host name."""
    pinned_ips: tuple[Address, ...] = ()
    can_pin: bool = False
    """Whether kubejoin can set its --node-ip."""
    external_cloud: bool = False
    """A cloud controller manager, and not the agent, gives the Node its addresses."""
    port: int = 10250
    rotates: frozenset[Role] = frozenset()
    """The certificates that it renews itself while it runs."""
    obstacles: Mapping[Role, Finding] = field(default_factory=dict)
    """Why it could not be given a new certificate of a role."""
    needs_serving: bool = False
    """It cannot start without a serving certificate, nor get one for itself."""
    expects_serving: bool = False
    """It asks for a serving certificate whatever the cluster publishes."""
    serves_client: bool = False
    """It serves a client certificate that has no SANs, and so no serving certificate of its own."""
    upgrade_resets_serving: bool = False
    """Only a file that the system's upgrade rewrites makes it serve a signed certificate."""
    keeps_kubeconfig: bool = False
    """Other programs use its kubeconfig too, so a join leaves that as it is."""
    faults: tuple[Finding, ...] = ()
    """What is wrong with its settings, which only its operator can change."""


@frozen
class LocalProxy:
    """A TCP proxy on the node. The agent's kubeconfig names its `endpoint`, and it leads to `backends`."""

    unit: str
    endpoint: Endpoint
    backends: tuple[Endpoint, ...]
    dials_ipv6: bool
    restart_command: str
    log_command: str

    def can_dial(self, backend: Endpoint) -> bool:
        return self.dials_ipv6 or ":" not in backend.host

    @property
    def usable(self) -> tuple[Endpoint, ...]:
        return tuple(filter(self.can_dial, self.backends))

    @property
    def preferred(self) -> Endpoint:
        """The backend that kubejoin itself asks."""
        return (self.usable or self.backends)[0]


@frozen
class Balancer:
    """A TCP proxy like `LocalProxy`, but another tool's: kubejoin neither writes its `file` nor restarts it."""

    name: str
    file: Path
    backends: tuple[Endpoint, ...]
    fix: str
    is_a_static_pod: bool = False


@frozen
class Installed:
    """What is on the node, whoever wrote it."""

    kubeconfig: Path
    present: bool = False
    """Whether the machine looks like a node of this kind."""
    server: Server | None = None
    proxy: LocalProxy | None = None
    """With one, `server` is a backend of the proxy's, so that kubejoin works while the proxy is down."""
    client: KeyPair | None = None
    token: str | None = field(default=None, repr=False)
    spare: KeyPair | None = None
    """The node's own certificate, where the agent goes by another identity."""
    serving: KeyPair | None = None
    """Whatever the agent is set to serve."""
    unused_serving: KeyPair | None = None
    """A signed certificate in the agent's store, which it is not set to serve."""
    cas: Mapping[Path, Bundle] = field(default_factory=dict)
    broken: Mapping[Path, Malformed] = field(default_factory=dict)
    untidy: Mapping[Path, str] = field(default_factory=dict)
    """Files that work today and will fail later."""
    plugin: str | None = None
    """The credential plug-in that the kubeconfig names in place of a certificate."""
    unsupported: Finding | None = None
    """Why kubejoin cannot look after this layout."""
    control_plane_file: Path | None = None
    standalone_folder: str = ""
    """A directory, as the record spells it, whose files make the machine a cluster of its own and no worker."""
    key_files: tuple[Path, ...] = ()
    """The files in which the agent keeps keys of its own making."""
    settings: AgentSettings = AgentSettings()

    @property
    def credential(self) -> Credential:
        return Credential(self.token, self.client)

    @property
    def ca(self) -> Bundle | None:
        """The kubeconfig's CA, or failing that another file's."""
        return next(iter(self.cas.values()), None)

    @property
    def ca_files(self) -> frozenset[Path]:
        """The readable CA files beside the kubeconfig. They may differ from it, as during a CA's rotation."""
        return frozenset(self.cas) - {self.kubeconfig}

    @property
    def node_name(self) -> str | None:
        """The node that the client certificate is for, if it is a node's."""
        return node_name_of(self.client.leaf.common_name) if self.client else None

    @property
    def node_client(self) -> KeyPair | None:
        """The client certificate, if it is a node's."""
        return self.client if self.node_name else None

    @property
    def signed_serving(self) -> KeyPair | None:
        """`serving`, unless the agent made it for itself."""
        return None if self.serving and is_self_signed(self.serving.chain, self.ca) else self.serving


class FileReader:
    """Reads an agent's credentials, and keeps a list of the files that cannot be used."""

    def __init__(self, root: Root, *, distrust_other_users: bool = False) -> None:
        self.cas: dict[Path, Bundle] = {}
        self.broken: dict[Path, Malformed] = {}
        self._root = root
        self._distrust_other_users = distrust_other_users

    @contextmanager
    def noting(self, path: Path) -> Iterator[None]:
        try:
            yield
        except Malformed as problem:
            self.broken[path] = problem

    def content(self, path: Path) -> bytes:
        return read_file(_unless_a_pipe(self._root.locate(path.name, path.parent)))

    def kubeconfig(self, path: Path) -> Installed:
        """What the kubeconfig holds. The result shares `cas` and `broken`, so later reads add to it."""
        server, credential, plugin = None, Credential(), None
        if exists(path):
            with self.noting(path):
                config = Kubeconfig.parse(self.content(path), lambda named: self._named_in(path, named))
                cluster, user = config.select()
                plugin = user.fields.child("exec").text("command")
                plugin = plugin or user.fields.child("auth-provider").text("name")
                server = server_of(cluster)
                if server.ca:
                    self.cas[path] = server.ca
                credential = credential_of(user)
        return Installed(
            path,
            present=exists(path),
            server=server,
            client=credential.pair,
            token=credential.token,
            plugin=None if credential else plugin or None,
            cas=self.cas,
            broken=self.broken,
        )

    def ca(self, path: Path) -> None:
        if exists(path):
            with self.noting(path):
                self.cas[path] = load_bundle(self.content(path))

    def pair(self, certificate: Path, key: Path) -> KeyPair | None:
        if exists(certificate):
            with self.noting(certificate):
                return KeyPair(load_bundle(self.content(certificate)), PrivateKey.load(self.content(key)))
        return None

    def _named_in(self, kubeconfig: Path, named: str) -> Path:
        # Its owner could name any file of root's as the token, and any server to send it to.
        if self._distrust_other_users and is_another_users(kubeconfig):
            raise Malformed("it belongs to another user, so root opens no file that it names")
        return _unless_a_pipe(self._root.locate(named, kubeconfig.parent))


def _unless_a_pipe(path: Path) -> Path:
    """Reading a pipe would wait until the deadline, and take data that is meant for the agent."""
    with suppress(OSError):
        if path.is_fifo():
            raise Malformed(f"{path} is a pipe, not a regular file")
    return path


def exists(path: Path) -> bool:
    """Whether anything is at `path`. One that this user may not see counts: reading it will say so."""
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except PermissionError:
        return True
    return True


def is_denied(problem: BaseException | None) -> bool:
    """Whether a file was unusable because this user may not read it."""
    while problem and not isinstance(problem, Unreadable):
        problem = problem.__context__
    return isinstance(problem, Unreadable) and problem.denied
