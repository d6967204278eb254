"""What the profiles share whose agent is a kubelet with a certificate store."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from kubejoin.findings import Cause, Finding, Malformed, error, warning
from kubejoin.findings.advice import AgentAdvice
from kubejoin.host.files import PUBLIC, Absent, File, Link, State, links_work
from kubejoin.kube import kubeconfig
from kubejoin.kube.kubeconfig import Kubeconfig
from kubejoin.kube.server import Server
from kubejoin.kubelet import command_line
from kubejoin.kubelet.checkpoints import RootFolder, policies
from kubejoin.kubelet.command_line import CommandLine
from kubejoin.kubelet.layout import PKI, ROOT_DIR, Layout, path_in
from kubejoin.kubelet.node_ip import pinned_ips
from kubejoin.kubelet.store import Store
from kubejoin.lifecycle.certificates import CLIENT, SERVING, Role
from kubejoin.lifecycle.installed import AgentSettings, FileReader, Installed, exists
from kubejoin.lifecycle.profile import Credentials, Profile
from kubejoin.pki.certificate import bundle_pem
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.pin import pins_of

KUBEADMS_CONTROL_PLANE = (
    "/etc/kubernetes/manifests/kube-apiserver.yaml",
    "/etc/kubernetes/pki/ca.key",
    "/etc/kubernetes/pki/apiserver.key",
)
CONTROL_PLANE_FILES = (*KUBEADMS_CONTROL_PLANE, "/etc/kubernetes/certs/ca.key")
ROTATE_SERVING = "rotate-server-certificates"


def control_plane_file(profile: Profile) -> Path | None:
    """A file that only a control plane has, if this machine has one."""
    return next((path for path in map(profile.root.path, CONTROL_PLANE_FILES) if path.exists()), None)


class RotatingKubelet(Profile):
    """Paths and settings come from the running kubelet, or else from its unit.

    The system's usual command line stands in only where there is neither.
    """

    usual_ca: ClassVar[str]
    cni_folder = "/etc/cni/net.d"

    @abstractmethod
    def usual_line(self) -> CommandLine: ...

    def is_own(self, line: CommandLine) -> bool:
        """Whether a kubelet with this command line is the one that this profile is about."""
        return "kubeconfig" in line.flags

    def real_line(self, *, running: bool) -> CommandLine | None:
        """The running kubelet's if that is wanted and there is one, or else that of its next start."""
        line = command_line.of_process() if running and self.root.is_host else None
        line = line if line and self.is_own(line) else command_line.of_unit(self.root)
        return line if line and self.is_own(line) else None

    def effective_line(self, *, running: bool) -> CommandLine:
        """The real command line, or the system's usual one where the node has none."""
        return self.real_line(running=running) or self.usual_line()

    def layout(self, *, running: bool = True) -> Layout:
        return Layout.read(self.root, self.effective_line(running=running))

    @cached_property
    def kubeconfig(self) -> Path:
        path = path_in(self.root, self.effective_line(running=True), "kubeconfig")
        assert path, "every command line that a profile takes for its own names one"
        return path

    @property
    def ca_file(self) -> Path:
        """Where the system itself keeps the cluster's CA."""
        return self.root.path(self.usual_ca)

    def root_folder(self) -> RootFolder:
        """Its policies count only if they come from its real command line and its whole configuration."""
        line = self.real_line(running=False) or self.real_line(running=True)
        path = (line and path_in(self.root, line, "root-dir")) or self.root.path(ROOT_DIR)
        layout = line and Layout.read(self.root, line)
        if layout and layout.is_configured and not layout.configuration.broken:
            return RootFolder(path, policies(layout.text))
        return RootFolder(path)

    def stores(self, layout: Layout) -> tuple[Store, Store]:
        """The client and serving stores."""
        folder, usual = path_in(self.root, layout.line, "cert-dir"), self.root.path(PKI)
        named = None if folder else self._named_pair()[0]
        if named and named.name == "kubelet-client-current.pem" and named.is_absolute():
            # The flag may be in a wrapper that cannot be read, but the kubelet names its store.
            folder = self.root.locate(str(named.parent), self.root.top)
        if folder is None or (self.root.folder and folder.as_posix().endswith(PKI)):
            folder = usual  # A root that has been copied names the directory of its original.
        # By way of a file in it, so that the root checks this directory too.
        folder = (
            self.root.path(f"{self.root.logical(folder)}/kubelet.crt").parent if self.root.folder else folder
        )
        return Store(self.root, folder, "client"), Store(self.root, folder, "server")

    def read(self) -> Installed:
        return self._read(self.layout())

    def _read(self, layout: Layout) -> Installed:
        reader, settings = FileReader(self.root), self.agent_settings(layout)
        found, (clients, servers) = reader.kubeconfig(self.kubeconfig), self.stores(layout)
        for path in self.ca_files(layout, found):
            reader.ca(path)
        untidy, client = {}, found.client
        if CLIENT in settings.rotates and not found.plugin:
            current = clients.in_use[0]
            if found.node_name and not self._names(current):
                untidy[self.kubeconfig] = (
                    "it holds a copy of the client certificate, which rotation never updates"
                )
            # A rotating kubelet prefers its store to whatever its kubeconfig holds.
            client = reader.pair(current, current) or client
        stored = reader.pair(*servers.in_use)
        # Files that flags name are served to whoever dials an address.
        serves_store = "tls-cert-file" not in layout.line.flags and (
            SERVING in settings.rotates or (stored is not None and not layout.is_configured)
        )
        for store in (clients, servers):
            if store.is_plain_file:
                untidy[store.current] = "it is a regular file, and rotation needs a symbolic link"
        return replace(
            found,
            present=self.is_present(),
            client=client,
            serving=stored if serves_store else _own_pair(layout, servers.folder, reader),
            unused_serving=None if serves_store else stored,
            untidy=untidy,
            control_plane_file=control_plane_file(self),
            key_files=(*clients.files(), *servers.files(), *servers.folder.glob("kubelet.[ck][re][ty]")),
            settings=settings,
        )

    def agent_settings(self, layout: Layout) -> AgentSettings:
        flags, port = layout.line.flags, layout.text("port", "port") or ""
        rotates = {
            CLIENT: layout.switch("rotate-certificates", "rotateCertificates") or not layout.is_configured,
            SERVING: layout.switch(ROTATE_SERVING, "serverTLSBootstrap"),
        }
        return AgentSettings(
            complete=layout.is_configured,
            lacks_configuration=not layout.is_configured,
            name=flags.get("hostname-override") or None,
            pinned_ips=pinned_ips(flags.get("node-ip")),
            external_cloud=bool(flags.get("cloud-provider")),
            port=int(port) if port.isdecimal() and 0 < int(port[:6]) < 65536 else 10250,
            rotates=frozenset(role for role, on in rotates.items() if on),
            obstacles=_obstacles(layout, self.advice.agent),
            faults=tuple(_unreadable(layout)),
        )

    def ca_files(self, layout: Layout, found: Installed, *, is_new: bool = False) -> list[Path]:
        """The files that should hold the cluster's CA. A clientCAFile with a CA of its own is the operator's."""
        own, named = self.ca_file, layout.path("client-ca-file", "authentication", "x509", "clientCAFile")
        if (
            named is None
            or named == own
            or (self.root.folder and named.as_posix().endswith(self.root.logical(own)))
        ):
            return [own] if named or is_new or exists(own) or not layout.is_configured else []
        if not exists(own):
            return [*([own] if is_new or not found.present else []), *([named] if found.present else [])]
        others = FileReader(self.root)
        others.ca(own)
        others.ca(named)
        ours = {pin for ca in (found.cas.get(self.kubeconfig), others.cas.get(own)) for pin in pins_of(ca)}
        is_a_copy = not ours.isdisjoint(pins_of(others.cas.get(named))) and named.resolve() != own.resolve()
        return [own, named] if is_a_copy else [own]

    def store(self, credentials: Credentials) -> list[State]:
        layout = self.layout()
        before, (clients, servers) = self._read(layout), self.stores(layout)
        server, client = credentials.server, credentials.client
        if CLIENT not in before.settings.rotates and (client, server) == (before.client, before.server):
            client = None  # A kubelet that does not rotate reads it from wherever its kubeconfig says.
        steps: list[State] = []
        if client and before.client and before.server and before.server.ca != server.ca:
            steps += self._changing_ca(clients, before.server, before.client, server, client)
        elif client:
            steps += clients.holding(client)
        unchanged = credentials.serving and credentials.serving == before.serving
        if not unchanged or servers.is_plain_file:
            steps += servers.holding(credentials.serving)
        for path in self.ca_files(layout, before, is_new=credentials.for_a_new_node):
            if server.ca and before.cas.get(path) != server.ca:
                steps.append(File(path, bundle_pem(server.ca).encode(), PUBLIC))
        entry = clients.entry_for(client) if client else None
        if entry and not (before.server == server and self._names(entry)):
            steps.append(self._kubeconfig_naming(server, entry))
        return steps

    def _changing_ca(
        self, store: Store, old: Server, old_pair: KeyPair, new: Server, new_pair: KeyPair
    ) -> list[State]:
        """The link and the kubeconfig cannot change together, so the link steps aside meanwhile."""
        file = store.file_for(new_pair)
        return [
            file,
            File(self.kubeconfig, kubeconfig.render(old, kubeconfig.inline_user(old_pair)).encode()),
            Absent(store.current),
            self._kubeconfig_naming(new, file.path),
            *([Link(store.current, str(file.path))] if links_work() else store.holding(new_pair)),
        ]

    def _kubeconfig_naming(self, server: Server, pair: Path) -> File:
        user = {"client-certificate": str(pair), "client-key": str(pair)}
        return File(self.kubeconfig, kubeconfig.render(server, user).encode())

    def _names(self, entry: Path) -> bool:
        return all(path and path.name == entry.name for path in self._named_pair())

    def _named_pair(self) -> list[Path | None]:
        with suppress(Malformed):
            _, user = Kubeconfig.parse(FileReader(self.root).content(self.kubeconfig), Path).select()
            return [user.path(key) for key in ("client-certificate", "client-key")]
        return [None]


def _own_pair(layout: Layout, folder: Path, reader: FileReader) -> KeyPair | None:
    """What the kubelet serves without serverTLSBootstrap."""
    certificate, key = (
        layout.path("tls-cert-file", "tlsCertFile"),
        layout.path("tls-private-key-file", "tlsPrivateKeyFile"),
    )
    return (
        reader.pair(certificate, key)
        if certificate and key
        else reader.pair(folder / "kubelet.crt", folder / "kubelet.key")
    )


def _obstacles(layout: Layout, advice: AgentAdvice) -> Mapping[Role, Finding]:
    if not (named := layout.line.flags.get("tls-cert-file")):
        return {}
    finding = error(
        Cause.KUBELET_CONFIG_WRONG,
        f"The kubelet's --tls-cert-file makes it serve {named}, and not a certificate from the cluster.",
        fix="Replace that file yourself. Or take --tls-cert-file and --tls-private-key-file out of the "
        f"kubelet's command line ({advice.show_command_line}), restart it, and run `kubejoin repair`.",
    )
    return {SERVING: finding}


def _unreadable(layout: Layout) -> Iterator[Finding]:
    """A kubelet that cannot read these dies, and then its log says so. One that runs will die at its next start."""
    for path, problem in layout.configuration.broken.items():
        yield warning(
            Cause.KUBELET_CONFIG_WRONG,
            f"The kubelet's configuration {path} cannot be used: {problem}.",
            fix="Correct it, or copy it from another node of this cluster.",
        )
