"""Finds an administrator's cluster and credential where kubectl would, and keeps both fresh."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from kubejoin.admin_options import AdminOptions
from kubejoin.findings import Failure, Malformed, as_input, bad_input
from kubejoin.formats.fields import Fields
from kubejoin.kube.api import Api
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.exec_plugin import Plugin
from kubejoin.kube.kubeconfig import Entry, Kubeconfig, ca_of, credential_of, server_of
from kubejoin.kube.server import Credential, Server
from kubejoin.kube.transport import Headers
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.names import as_address
from kubejoin.run import Run

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
KUBEADM_ADMIN = Path("/etc/kubernetes/admin.conf")

_REREAD_SECONDS = 60.0
_FIX = "Correct the file, or name another with --kubeconfig; `kubectl config view` shows what it holds."

Source = Callable[[], tuple[Credential, float]]
"""Gives a credential, and the Unix time at which to ask again."""


def connect_admin(options: AdminOptions, run: Run, *, nearer: Sequence[Endpoint] = ()) -> Api:
    """The first of `nearer` that proves itself against the same CA stands in for the configured server.

    Without those it contacts nothing. No plug-in runs before the first request.
    """
    config, origin = _load(options, os.environ)
    with as_input(origin, fix=_FIX):
        cluster, user = config.select(options.context)
        server = server_of(cluster)
        _refuse_unsupported(user.fields)
        credential = credential_of(user)
        source = _source(user, cluster, server, credential, run)
        return Api(
            _first_answering(server, nearer, run),
            credential,
            run,
            renewal=_Fresh(source) if source else None,
            trust=_RereadCa(cluster, run) if cluster.path("certificate-authority") else None,
            impersonation=impersonation_of(user.fields),
        )


def cluster_name(options: AdminOptions) -> str:
    """What the kubeconfig calls the cluster that `connect_admin` reaches."""
    config, origin = _load(options, os.environ)
    with as_input(origin, fix=_FIX):
        chosen, _ = config.select(options.context)
    return next(name for name, entry in config.clusters.items() if entry is chosen)


def _first_answering(server: Server, nearer: Sequence[Endpoint], run: Run) -> Server:
    for endpoint in nearer:
        address = as_address(endpoint.host)
        # An API server's certificate need not name loopback, and always names its Service.
        name = "kubernetes.default.svc" if address and address.is_loopback else None
        candidate = replace(server, endpoint=endpoint, tls_server_name=name)
        with suppress(Failure), Api(candidate, Credential(), run) as probe:
            probe.attempt("GET", "/version")
            return candidate
    return server


def merged(configs: Sequence[Kubeconfig]) -> Kubeconfig:
    """The first file to define a name supplies the whole entry."""
    backwards = configs[::-1]
    return Kubeconfig(
        {name: entry for config in backwards for name, entry in config.clusters.items()},
        {name: entry for config in backwards for name, entry in config.users.items()},
        {name: entry for config in backwards for name, entry in config.contexts.items()},
        next((config.current for config in configs if config.current), ""),
    )


def impersonation_of(user: Fields) -> Headers:
    extra = user.child("as-user-extra")
    wanted = {
        "Impersonate-User": [user.text("as")],
        "Impersonate-Uid": [user.text("as-uid")],
        "Impersonate-Group": user.texts("as-groups"),
        **{f"Impersonate-Extra-{quote(str(key), safe='')}": extra.texts(key) for key in extra.values},
    }
    headers = {name: tuple(values) for name, values in wanted.items() if any(values)}
    if headers and not user.text("as"):
        raise Malformed("it sets as-uid, as-groups or as-user-extra without user.as")
    if not all(value.isprintable() for values in headers.values() for value in values):
        raise Malformed("a name to impersonate holds control characters")
    return headers


def _load(options: AdminOptions, environment: Mapping[str, str]) -> tuple[Kubeconfig, str]:
    if options.kubeconfig is not None:
        if not str(options.kubeconfig):
            # An unset shell variable must not send a change to whichever cluster is the default.
            raise bad_input("--kubeconfig is empty.", fix="Name a file, or leave it out.")
        return _read([Path(options.kubeconfig)])
    listed = [Path(name) for name in environment.get("KUBECONFIG", "").split(os.pathsep) if name]
    searched = list(dict.fromkeys(listed)) or [Path(os.path.expanduser("~/.kube/config"))]  # noqa: PTH111
    found = [path for path in searched if os.path.exists(path)]  # noqa: PTH110
    config, origin = _read(found, may_be_empty=True)
    if not config.is_empty:
        return config, origin
    if account := _in_cluster(environment):
        return account, "The pod's service account"
    # A file that was emptied by accident must not send a change to this host's own cluster.
    if not (listed or found) and os.path.exists(KUBEADM_ADMIN):  # noqa: PTH110
        return _read([KUBEADM_ADMIN])
    # A kubeconfig's own text, cut at its colons, would show its secrets as paths.
    is_text = "\n" in environment.get("KUBECONFIG", "").strip()
    missing = [f"{path} {'is empty' if path in found else 'does not exist'}" for path in searched]
    raise bad_input(
        "There is no kubeconfig.",
        *(["KUBECONFIG holds several lines, not a path"] if is_text else missing),
        fix="Name an administrator's with --kubeconfig or KUBECONFIG. "
        f"kubeadm's is {KUBEADM_ADMIN}; on MicroK8s, `microk8s config` prints one.",
    )


def _read(paths: Sequence[Path], *, may_be_empty: bool = False) -> tuple[Kubeconfig, str]:
    configs = []
    for path in paths:
        with as_input(f"The kubeconfig {path}", fix=_FIX):
            configs.append(Kubeconfig.read(path, may_be_empty=may_be_empty))
    return merged(configs), f"The kubeconfig {os.pathsep.join(map(str, paths))}"


def _in_cluster(environment: Mapping[str, str]) -> Kubeconfig | None:
    host, port = (environment.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port and os.path.exists(SERVICE_ACCOUNT / "token")):  # noqa: PTH110
        return None
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Entry(
        Fields({"server": server, "certificate-authority": "ca.crt"}, "cluster"), SERVICE_ACCOUNT.joinpath
    )
    user = Entry(Fields({"tokenFile": "token"}, "user"), SERVICE_ACCOUNT.joinpath)
    return Kubeconfig({"pod": cluster}, {"pod": user}, {}, "")


def _refuse_unsupported(user: Fields) -> None:
    if user.has("auth-provider"):
        raise Malformed("it uses auth-provider, which kubejoin does not run; use an exec plug-in instead")
    if user.text("username") or user.text("password"):
        raise Malformed("it uses a username and password, which Kubernetes dropped in 1.19; use a token")


def _source(user: Entry, cluster: Entry, server: Server, first: Credential, run: Run) -> Source | None:
    if user.fields.has("exec") and not first:
        plugin = Plugin.of(user, cluster, server)
        return lambda: plugin.obtain(run.left())
    if not any(map(user.path, ("tokenFile", "client-certificate", "client-key"))):
        return None
    latest = first

    def reread() -> tuple[Credential, float]:
        nonlocal latest
        try:
            latest = credential_of(user) or latest
        except Malformed as problem:  # The files may be in the middle of a rotation.
            run.detail("credential", f"Keeping the credential, as the new one is unusable: {problem}")
        return latest, time.time() + _REREAD_SECONDS

    return reread


class _RereadCa:
    """Gives what a CA file holds when it is time to read it again, and otherwise None for no change."""

    def __init__(self, cluster: Entry, run: Run) -> None:
        self._cluster, self._run = cluster, run
        self._due = time.monotonic() + _REREAD_SECONDS

    def __call__(self) -> Bundle | None:
        path = self._cluster.path("certificate-authority")
        if time.monotonic() < self._due or not (path and os.path.isfile(path)):  # noqa: PTH113
            return None  # A pipe gives its content only once.
        self._due = time.monotonic() + _REREAD_SECONDS
        try:
            return ca_of(self._cluster)
        except Malformed as problem:  # The file may be in the middle of a rotation.
            self._run.say("trust", f"Keeping the CA, as the new one is unusable: {problem}")
            return None


class _Fresh:
    """Asks its source again when the credential is due or refused."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._credential: Credential | None = None
        self._due = 0.0

    def __call__(self, refused: Credential | None) -> Credential:
        # By identity, so that threads which were refused together renew it once.
        if self._credential is None or refused is self._credential or time.time() >= self._due:
            self._credential, self._due = self._source()
        return self._credential
