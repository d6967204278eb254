"""Distinguishes the connection faults that look the same to a join. No probe here sends a credential."""

import math
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from kubejoin.background import Background
from kubejoin.enroll.discovery import Trust, verify
from kubejoin.findings import Cause, Failure, Finding, command, error, warning
from kubejoin.kube.api import Api
from kubejoin.kube.dial import Route, check_port, dial
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.proxy import Proxy, proxy_for
from kubejoin.kube.server import Credential, Server, UnverifiedServer
from kubejoin.kube.tls import unverified_context
from kubejoin.kube.tunnel import TunnelRefused
from kubejoin.pki.pin import Pin
from kubejoin.run import Run

_USUAL_PORTS = (6443, 16443)


def refine(failure: Failure, server: UnverifiedServer, trust: Trust, run: Run) -> list[Finding]:
    """What a failed connection turns out to be, root cause first."""
    finding, probe = failure.finding, for_a_probe(run)
    if finding.cause == Cause.PROXY_MISCONFIGURED:
        return proxy_or_server(failure, server.endpoint, run)
    if finding.cause in (Cause.API_PORT_BLOCKED, Cause.ENDPOINT_DNS_FAILURE):
        return [_needs_the_proxy(finding, server.endpoint, run)]
    if finding.cause in (Cause.API_SERVER_DOWN, Cause.ENDPOINT_WRONG):
        return [_another_port(finding, server, trust, probe)]
    if trust.ca and finding.cause == Cause.NODE_CA_WRONG:
        return [_ca_or_path(finding, server, trust, probe)]
    return [finding]


def for_a_probe(run: Run) -> Run:
    """A probe has a third of what one step may take."""
    return run.within(run.allow(math.inf) / 3)


def fault_of(action: Callable[[], object]) -> Finding | None:
    try:
        action()
    except Failure as failure:
        return failure.finding
    return None


def _with(finding: Finding, evidence: str, fix: str | None = None) -> Finding:
    return replace(finding, evidence=(*finding.evidence, evidence), fix=fix or finding.fix)


def _proxy_answer(problem: BaseException | None) -> TunnelRefused | None:
    """The proxy's own refusal, if that is what `problem` was raised from."""
    while problem and not isinstance(problem, TunnelRefused):
        problem = problem.__cause__
    return problem if isinstance(problem, TunnelRefused) else None


def proxy_or_server(failure: Failure, endpoint: Endpoint, run: Run) -> list[Finding]:
    """Whose fault it is that a connection through a proxy failed."""
    finding = failure.finding
    direct = fault_of(lambda: check_port(endpoint, for_a_probe(run)))
    if direct is None:
        fix = f"Add {endpoint.host} to NO_PROXY, here and in the kubelet's environment."
        return [_with(finding, f"a direct connection to {endpoint} works", fix)]
    if direct.cause != Cause.API_SERVER_DOWN:
        return [_with(finding, f"without the proxy: {direct.summary}")]
    if (answer := _proxy_answer(failure)) and answer.onward:  # It only passed on what the server said.
        return [_with(direct, f"the proxy says the same: it answered {answer}")]
    return [finding, direct]


def working_proxy(endpoint: Endpoint, environment: Mapping[str, str], run: Run) -> Proxy | None:
    """The environment's proxy, whatever NO_PROXY says, if the server answers through it."""
    regardless = {name: value for name, value in environment.items() if name.upper() != "NO_PROXY"}
    with suppress(Failure):
        if proxy := proxy_for(endpoint, regardless):
            dial(Route(endpoint, endpoint.host, proxy), unverified_context(), for_a_probe(run))[0].close()
            return proxy
    return None


def _needs_the_proxy(finding: Finding, endpoint: Endpoint, run: Run) -> Finding:
    if proxy := working_proxy(endpoint, os.environ, run):
        return error(
            Cause.PROXY_MISCONFIGURED,
            f"NO_PROXY excludes {endpoint} from the proxy {proxy}, but it can be reached only through that proxy.",
            *finding.evidence,
            fix=f"Remove the entry that matches {endpoint.host} from NO_PROXY, here and in the kubelet's environment.",
        )
    return finding


def _another_port(finding: Finding, server: UnverifiedServer, trust: Trust, run: Run) -> Finding:
    """Only a server that passes the operator's own verification is suggested."""
    others = [replace(server, endpoint=Endpoint(server.endpoint.host, port)) for port in _USUAL_PORTS]
    tries = {
        other.endpoint: Background(partial(verify, other, trust, run)) for other in others if other != server
    }
    for endpoint, attempt in tries.items():
        if fault_of(attempt.result) is None:
            summary = f"This cluster's API server is on port {endpoint.port}, not {server.endpoint.port}."
            return error(Cause.ENDPOINT_WRONG, summary, finding.summary, fix=f"Use {endpoint} as the target.")
    return finding


def _ca_or_path(finding: Finding, server: UnverifiedServer, trust: Trust, run: Run) -> Finding:
    """If the cluster publishes the very CA that was given, that CA is not what is wrong."""
    pins = tuple(map(Pin.of, trust.ca or ()))
    by_pin = fault_of(lambda: verify(server, replace(trust, pins=pins, ca=None, token=None), run))
    if by_pin and by_pin.cause in (Cause.TLS_TERMINATED_IN_PATH, Cause.CLUSTER_INFO_CA_STALE):
        return by_pin
    if by_pin and by_pin.cause == Cause.CA_PIN_MISMATCH:
        return _with(finding, "the server publishes another CA in its cluster-info")
    return finding


def advertised_fault(verified: Server, advertised: Endpoint, kept: Endpoint, run: Run) -> Finding | None:
    """A warning if the address that cluster-info advertises does not work from this machine."""

    def reach() -> None:
        with Api(Server(advertised, verified.ca), Credential(), for_a_probe(run)) as api:
            api.attempt("GET", "/version")

    if fault := fault_of(reach):
        prepare = command("kubejoin", "cluster", "prepare", "--endpoint", verified.endpoint.url)
        return warning(
            Cause.ADVERTISED_ADDRESS_UNREACHABLE,
            f"cluster-info advertises {advertised}, which does not work from this machine. kubejoin uses "
            f"{kept}; kubeadm and older karmadactl switch to it and fail.",
            fault.summary,
            fix=f"On the control plane, run: {prepare}",
        )
    return None
