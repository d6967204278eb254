"""Discovery files: a kubeconfig that says which server to trust, on disk or behind an HTTPS URL."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import quote, urljoin, urlsplit

from kubejoin.findings import Cause, Failure, Malformed, TransientFailure, as_input, bad_input, error
from kubejoin.frozen import frozen
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.faults import Rejected
from kubejoin.kube.kubeconfig import Entry, Kubeconfig, credential_of, server_of
from kubejoin.kube.server import Credential, Server, UnverifiedServer
from kubejoin.kube.tls import verifying_context
from kubejoin.kube.transport import Reply, Transport
from kubejoin.run import Run

FIX = "Give a kubeconfig that holds the cluster's https:// server and its certificate-authority-data."
# Cluster API writes such a file from a KubeadmConfig's joinConfiguration.discovery.file.kubeConfig.
_WITHOUT_EXEC = (
    "kubejoin runs no program that a discovery file names. Take the user's exec out of the file, keep the "
    "cluster's server and certificate-authority-data, and pass a bootstrap token with --token-file or "
    "--tls-bootstrap-token; `kubejoin token create` makes one on the control plane. With Cluster API, remove "
    "joinConfiguration.discovery.file from the KubeadmConfig or its template, and Cluster API supplies a "
    "token and a pin itself. If the plug-in must stay, run it first (Cluster API: in preKubeadmCommands), "
    "and write its status.token into the file as the user's token, in place of exec."
)
_MOST_REDIRECTS = 5
# The fixes for these are about kube-apiserver, which a web server is not.
_ABOUT_AN_API_SERVER = (Cause.API_SERVER_DOWN, Cause.ENDPOINT_WRONG, Cause.REPLY_TOO_LARGE)
_REFUSED = ("auth-provider", "username", "password", "as", "as-uid", "as-groups", "as-user-extra")


class _UsesExec(Malformed):
    """The complaint about a discovery file that names a credential plug-in, which has a fix of its own."""


@frozen
class DiscoveryFile:
    """The server and the credential in a discovery file. Discovery still has to verify that server."""

    server: Server
    credential: Credential


@frozen
class Download:
    """An HTTPS URL. Its path and query may be a secret, so findings show only the host."""

    endpoint: Endpoint
    path: str

    @classmethod
    def parse(cls, url: str) -> "Download":
        try:
            parts = urlsplit(url)
        except ValueError:
            raise Malformed("it is not a valid URL") from None
        path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        escaped = quote(path, safe="%/?&=:@!$'()*+,;~", errors="replace")
        return cls(Endpoint.parse(f"{parts.scheme}://{parts.netloc}"), escaped)

    def __repr__(self) -> str:
        return f"Download({self.endpoint})"


def locate(where: str) -> DiscoveryFile | Download:
    """Read a file at once; a URL waits until all other input has been checked."""
    if "://" in where:
        with as_input("The URL of the discovery file", fix="Give an https:// URL or a path."):
            return Download.parse(where)
    with as_input(f"The discovery file {where}", fix=FIX):
        try:
            return _interpret(Kubeconfig.read(Path(where)))
        except _UsesExec as problem:
            raise bad_input(f"The discovery file {where}: {problem}.", fix=_WITHOUT_EXEC) from None


def download(source: Download, run: Run) -> DiscoveryFile:
    """The web server is verified against the system's roots, and is sent no credential."""
    for _ in range(_MOST_REDIRECTS + 1):
        reply = run.retry(partial(_get, source, run))
        try:
            if reply.status not in (301, 302, 303, 307, 308):
                if reply.status != 200:
                    raise Malformed(f"the server answered {reply.status}")
                return _interpret(Kubeconfig.parse(reply.body, None))
            source = Download.parse(
                urljoin(source.endpoint.url + source.path, reply.headers.get("location", ""))
            )
        except _UsesExec as problem:
            raise Failure(replace(_unusable(source, str(problem)).finding, fix=_WITHOUT_EXEC)) from None
        except ValueError as problem:
            raise _unusable(source, str(problem)) from None
    raise _unusable(source, f"it redirects more than {_MOST_REDIRECTS} times")


def _get(source: Download, run: Run) -> Reply:
    transport = Transport(UnverifiedServer(source.endpoint).route(), verifying_context(None), run)
    try:
        reply = transport.request("GET", source.path, {})
    except Rejected as rejected:
        raise _unusable(source, f"this machine does not trust that server ({rejected.reason})") from None
    except Failure as failure:
        found = failure.finding
        if found.cause not in _ABOUT_AN_API_SERVER:
            raise
        evidence = (found.summary, *found.evidence)
        finding = replace(_unusable(source, "the download failed").finding, evidence=evidence)
        raise (TransientFailure if isinstance(failure, TransientFailure) else Failure)(finding) from failure
    finally:
        transport.close()
    if reply.status == 429 or reply.status >= 500:
        raise TransientFailure(
            _unusable(source, f"the server answered {reply.status}").finding, after=reply.retry_after
        )
    return reply


def _unusable(source: Download, why: str) -> Failure:
    return Failure(
        error(
            Cause.DISCOVERY_FILE_UNUSABLE,
            f"The discovery file at {source.endpoint} cannot be used: {why}.",
            fix=f"Check the URL, or fetch the file yourself and give its path. {FIX}",
        )
    )


def _interpret(config: Kubeconfig) -> DiscoveryFile:
    if "" in config.clusters and not config.current:
        config = replace(config, clusters={"": config.clusters[""]})  # cluster-info's own shape.
    cluster, user = config.select()
    _refuse_plugins(user)
    return DiscoveryFile(server_of(cluster), credential_of(user))


def _refuse_plugins(user: Entry) -> None:
    if user.fields.has("exec"):
        raise _UsesExec("it uses exec, which a discovery file may not")
    for key in _REFUSED:
        if user.fields.has(key):
            raise Malformed(f"it uses {key}, which a discovery file may not")
