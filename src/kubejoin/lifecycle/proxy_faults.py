"""Finds what is wrong with the proxy through which an agent reaches its cluster. Pure."""

from collections.abc import Iterator
from dataclasses import replace

from kubejoin.findings import Cause, Finding, error
from kubejoin.kube.endpoint import Endpoint
from kubejoin.lifecycle.model import Access, Check, Fault, Observed, Step
from kubejoin.pki.certificate import chains_to

_START_SECONDS = 25.0


def backend_faults(observed: Observed) -> Iterator[Fault]:
    """kubejoin reaches the control plane directly, so it can reach one that the proxy cannot."""
    proxy, server = observed.installed.proxy, observed.cluster.server
    if proxy is None or server is None:
        return
    fix = "With the control plane's IPv4 address, run: " + observed.advice.kubejoin(
        "repair", f"ADDRESS:{server.endpoint.port}"
    )
    why = "it cannot dial an IPv6 address"
    if proxy.usable and not proxy.can_dial(server.endpoint):
        summary = f"The node cannot be moved to {server.endpoint}, which {proxy.unit} could not reach."
        yield Fault(Check.CLUSTER, error(Cause.IPV6_ADDRESS_MISHANDLED, summary, why, fix=fix), blocking=True)
    elif not proxy.usable:
        summary = f"{proxy.unit} cannot reach the control plane at {proxy.backends[0]}."
        finding = error(Cause.IPV6_ADDRESS_MISHANDLED, summary, why, fix=fix)
        yield Fault(Check.CLUSTER, finding, Step.MOVE_ENDPOINT, blocking=not proxy.can_dial(server.endpoint))


def outage(observed: Observed) -> Fault | None:
    """The control plane answers, and the port that the agent uses does not lead to it."""
    proxy, process = observed.installed.proxy, observed.process
    if proxy is None or process is None or observed.cluster.access is not Access.ACCEPTED:
        return None
    if process.behind_proxy and chains_to(process.behind_proxy, observed.installed.ca or ()):
        return None
    finding = error(
        Cause.LOCAL_API_PROXY_DOWN,
        f"{proxy.unit} does not forward connections to the control plane, so the kubelet cannot reach it.",
        f"another server answers on {proxy.endpoint}: {process.behind_proxy[0].subject}"
        if process.behind_proxy
        else f"no TLS handshake completes on {proxy.endpoint}",
        fix=f"Run: {proxy.restart_command}. If that does not help, read its log: {proxy.log_command}",
    )
    return Fault(Check.AGENT, finding, Step.RESTART, grace=_START_SECONDS)


def suspect_loopback(observed: Observed) -> Endpoint | None:
    """The address in a worker's kubeconfig, if it is on loopback and the way to the cluster has failed there."""
    installed, cluster, own = observed.installed, observed.cluster, observed.installed.server
    is_a_server = installed.control_plane_file or observed.control_plane or observed.other_server
    if (
        not observed.host.live
        or is_a_server
        or installed.proxy
        or installed.unsupported
        or not own
        or own.proxy
    ):
        return None
    is_asked = cluster.server and cluster.server.endpoint == own.endpoint
    has_failed = cluster.failure if is_asked else cluster.own_endpoint_failure
    return own.endpoint if has_failed and own.endpoint.is_loopback else None


def behind_loopback(observed: Observed, failure: Finding) -> Finding:
    """Whose fault `failure` is, where it may have ended at another tool's proxy on this node."""
    dead, installed = observed.dead_loopback, observed.installed
    if dead is None:
        return failure
    named = f"{installed.kubeconfig} names {dead.endpoint}, and this machine has no control plane's files"
    if dead.balancer is None:
        fix = (
            f"Start or repair the proxy or tunnel that leads from {dead.endpoint} to the API servers. To connect "
            f"directly instead, run: {observed.advice.kubejoin('repair', 'HOST:PORT')}"
        )
        if dead.listens:  # A proxy whose servers are all down does the same.
            return replace(
                failure, evidence=(*failure.evidence, named), fix=f"{fix}. If that proxy works: {failure.fix}"
            )
        summary = f"Nothing listens on {dead.endpoint}, where the kubelet expects a proxy to the API server."
        return error(Cause.LOCAL_API_PROXY_DOWN, summary, *failure.evidence, named, fix=fix)
    name, file = dead.balancer.name, dead.balancer.file
    working = {
        each for each, chain in dead.backends.items() if chain and chains_to(chain, installed.ca or ())
    }
    states = [
        f"{file} lists {each}, which "
        + ("answers" if each in working else "is not this cluster's" if chain else "does not answer")
        for each, chain in dead.backends.items()
    ]
    if dead.listens and not working:
        return error(
            Cause.API_SERVER_DOWN,
            f"{name} listens on {dead.endpoint}, and this node reaches none of the API servers behind it.",
            *states,
            fix="Check that kube-apiserver runs on those hosts, and that no firewall is in the way. If the control "
            f"plane has moved, correct {file} and restart {name}.",
        )
    fault = "forwards no connections from" if dead.listens else "does not listen on"
    summary = f"The node's local proxy to the API servers, {name}, {fault} {dead.endpoint}."
    first = f"If {file} has changed since {name} started, restart it. " if dead.listens else ""
    return error(Cause.LOCAL_API_PROXY_DOWN, summary, *states, fix=first + dead.balancer.fix)
