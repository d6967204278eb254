"""Reads what an agent or a server keeps on disk (pkg/agent/config/config.go, pkg/util/services/services.go)."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kubejoin.findings import Malformed
from kubejoin.formats import documents
from kubejoin.formats.fields import Fields
from kubejoin.frozen import frozen
from kubejoin.host.text_files import read_text
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.kubeconfig import Kubeconfig, endpoint_of
from kubejoin.lifecycle.installed import FileReader, exists
from kubejoin.pki.certificate import Bundle, Certificate, load_bundle
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import node_name_of
from kubejoin.systems.k3s.installation import Installation
from kubejoin.systems.k3s.replies import addresses

CLIENT, SERVING = "client-kubelet", "serving-kubelet"
SERVER_CA, CLIENT_CA = "server-ca", "client-ca"
_NODE_FOLDER = "/etc/rancher/node"
# In server/tls. Which of them a server has depends on its release and its datastore.
_OF_A_SERVER = (
    *("server-ca", "client-ca", "request-header-ca", "etcd/server-ca", "etcd/peer-ca"),
    *("serving-kube-apiserver", "client-kube-apiserver", "client-admin", "client-supervisor"),
    *("client-auth-proxy", "client-controller", "client-scheduler", "client-{}-cloud-controller"),
    *("etcd/client", "etcd/server-client", "etcd/peer-server-client"),
)


@frozen
class Balancer:
    """What one of the agent's balancers saved: the URL that it was started with, and the servers it learnt of."""

    default: Endpoint
    servers: tuple[Endpoint, ...]


@frozen
class NodeFiles:
    """Certificates go by their files' names, without `.crt`. A file that is missing or `broken` has no entry."""

    folder: Path
    leaves: Mapping[str, KeyPair]
    cas: Mapping[str, Bundle]
    of_the_server: Mapping[str, tuple[Path, Certificate]]
    missing: tuple[Path, ...]
    broken: Mapping[Path, Malformed]
    kubelets_server: Endpoint | None
    supervisor_balancer: Balancer | None
    api_balancer: Balancer | None
    broken_balancers: Mapping[Path, Malformed]
    password_file: Path
    has_password: bool | None
    """None where this user may not look."""
    node_id: str

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.crt"

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "kubelet.kubeconfig"

    @property
    def node_name(self) -> str | None:
        return node_name_of(self.leaves[CLIENT].leaf.common_name) if CLIENT in self.leaves else None


def issuer_of(leaf: str) -> str:
    return SERVER_CA if leaf == SERVING else CLIENT_CA


def read_files(installation: Installation) -> NodeFiles:
    root, program = installation.root, installation.distribution.name
    kubeconfig, reader = installation.path("agent/kubelet.kubeconfig"), FileReader(root)
    folder = kubeconfig.parent
    names = (CLIENT, SERVING, "client-kube-proxy", f"client-{program}-controller")
    pairs = {name: (folder / f"{name}.crt", folder / f"{name}.key") for name in names}
    leaves = {
        name: pair for name, paths in pairs.items() if exists(paths[1]) and (pair := reader.pair(*paths))
    }
    cas = {name: folder / f"{name}.crt" for name in (SERVER_CA, CLIENT_CA)}
    for path in cas.values():
        reader.ca(path)
    expected = [kubeconfig, *cas.values(), *(path for paths in pairs.values() for path in paths)]
    kubelets_server = None
    if exists(kubeconfig):
        with reader.noting(kubeconfig):
            kubelets_server = endpoint_of(Kubeconfig.parse(reader.content(kubeconfig), None).select()[0])
    of_the_server = {}
    for name in (each.format(program) for each in _OF_A_SERVER if installation.is_server):
        if exists(path := installation.path(f"server/tls/{name}.crt")):
            with reader.noting(path):
                of_the_server[name] = (path, load_bundle(reader.content(path))[0])
    balancers = FileReader(root)
    supervisor, api = (
        _balancer(balancers, installation.path(f"agent/etc/{program}{kind}-agent-load-balancer.json"))
        for kind in ("", "-api-server")
    )
    password, has_password, node_id = root.path(f"{_NODE_FOLDER}/password"), None, ""
    with suppress(Malformed):
        has_password = bool((read_text(root, password) or "").strip())
    with suppress(Malformed):
        node_id = (read_text(root, root.path(f"{_NODE_FOLDER}/id")) or "").strip()
    return NodeFiles(
        folder=folder,
        leaves=leaves,
        cas={name: reader.cas[path] for name, path in cas.items() if path in reader.cas},
        of_the_server=of_the_server,
        missing=tuple(path for path in expected if not exists(path)),
        broken=reader.broken,
        kubelets_server=kubelets_server,
        supervisor_balancer=supervisor,
        api_balancer=api,
        broken_balancers=balancers.broken,
        password_file=password,
        has_password=has_password,
        node_id=node_id,
    )


def _balancer(reader: FileReader, path: Path) -> Balancer | None:
    if exists(path):
        with reader.noting(path):
            saved = Fields(documents.load(reader.content(path)))
            if not saved.text("ServerURL"):
                raise Malformed("it has no ServerURL")
            default = Endpoint.parse(saved.text("ServerURL"))
            return Balancer(
                Endpoint(default.host, default.port), addresses(saved.values.get("ServerAddresses"))
            )
    return None
