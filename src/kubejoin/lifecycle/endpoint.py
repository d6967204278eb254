"""The server's address as the agent will use it."""

from dataclasses import replace
from typing import Literal

from kubejoin.enroll.base import ClusterFacts
from kubejoin.findings import Cause, Failure, Finding, error, warning
from kubejoin.kube.api import Api
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.server import Credential, Server
from kubejoin.run import Run

_PROBE_SECONDS = 4.0


def written_server(
    choice: Endpoint | Literal["advertised"] | None, verified: Server, contact: ClusterFacts, run: Run
) -> Server:
    """The server for the agent's kubeconfig. Only the operator's choice moves it from the verified one."""
    endpoint = contact.advertised if choice == "advertised" else choice or verified.endpoint
    if endpoint is None:
        raise Failure(
            error(
                Cause.CLUSTER_INFO_MISSING,
                "--server advertised needs a public cluster-info ConfigMap that names a server; there is none.",
                fix="Give the address itself, as --server https://HOST:PORT.",
            )
        )
    if endpoint == verified.endpoint:
        if contact.advertised and contact.advertised != endpoint:
            run.say("trust", f"cluster-info advertises {contact.advertised}; keeping {endpoint}")
        return verified
    server = replace(verified, endpoint=endpoint, tls_server_name=None)
    if failure := probe(server, run):
        finding = warning(
            Cause.ADVERTISED_ADDRESS_UNREACHABLE,
            f"The agent will use {endpoint}, which does not work from this machine at present.",
            failure.summary,
            *failure.evidence,
            fix=f"Leave out --server to keep {verified.endpoint}. Or: {failure.fix}",
        )
        run.warn(finding)
    return server


def probe(server: Server, run: Run) -> Finding | None:
    """Why no verified request reaches `server` now. It sends no credential."""
    try:
        with Api(server, Credential(), run.within(_PROBE_SECONDS)) as api:
            api.attempt("GET", "/version")
    except Failure as failure:
        return failure.finding
    return None
