"""Names the cause when a connection fails, by the step that failed."""

import errno
import ssl
from dataclasses import replace

from kubejoin.findings import Cause, Failure, Finding, TransientFailure, error
from kubejoin.findings.advice import SystemAdvice
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.proxy import Proxy
from kubejoin.kube.tunnel import TunnelRefused
from kubejoin.pki.certificate import Bundle

_NOT_TLS = {"WRONG_VERSION_NUMBER", "UNKNOWN_PROTOCOL", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"}


class Rejected(Failure):
    """The server's certificate did not verify. Nothing was sent to it.

    A caller that knows where the anchors came from can name the cause better: see `rejection.py`.
    """

    def __init__(self, finding: Finding, chain: Bundle, reason: str) -> None:
        super().__init__(finding)
        self.chain = chain
        self.reason = reason


class Refused(Failure):
    """The server ended the handshake, perhaps after it had shown `chain`, as for want of a client certificate."""

    chain: Bundle = ()


class InDoubt(TransientFailure):
    """A request was sent and no clear answer came, so the server may have acted on it."""


class NotConnected(TransientFailure):
    """One address gave no TCP connection."""

    def __init__(self, finding: Finding, attempts: dict[str, OSError]) -> None:
        super().__init__(finding)
        self.attempts = attempts


class Stalled(TransientFailure):
    """A TCP connection was accepted, and its TLS handshake did not end."""


def _words(problem: BaseException) -> str:
    return getattr(problem, "strerror", None) or str(problem) or type(problem).__name__


def unresolved(endpoint: Endpoint, problem: OSError, advice: SystemAdvice) -> TransientFailure:
    return TransientFailure(
        error(
            Cause.ENDPOINT_DNS_FAILURE,
            f"The name {endpoint.host} does not resolve on this machine.",
            f"looking up {endpoint.host}: {_words(problem)}",
            fix=f"Add {endpoint.host} to DNS or to this machine's {advice.platform.hosts_file}, or use an address "
            "that the API server's certificate names.",
        )
    )


def unreachable(endpoint: Endpoint, attempts: dict[str, OSError], advice: SystemAdvice) -> NotConnected:
    evidence = [f"connecting to {address}: {_words(problem)}" for address, problem in attempts.items()]
    if any(isinstance(problem, ConnectionRefusedError) for problem in attempts.values()):
        summary = f"Nothing listens on {endpoint}: the connection is refused."
        return NotConnected(_down(endpoint, advice, summary, *evidence), attempts)
    if all(problem.errno == errno.ENETUNREACH for problem in attempts.values()):
        summary = f"This machine has no route to {endpoint}."
        fix = f"Check the address. {advice.platform.show_route.format(host=endpoint.host)}."
    else:
        summary = f"Packets to {endpoint} get no answer."
        fix = (
            f"Open TCP port {endpoint.port} on {endpoint.host} to this machine in every firewall and "
            "security group between them, and check that the host is up."
        )
    return NotConnected(error(Cause.API_PORT_BLOCKED, summary, *evidence, fix=fix), attempts)


def interrupted(endpoint: Endpoint, problem: BaseException, advice: SystemAdvice) -> Finding:
    verb = "did not answer in time" if isinstance(problem, TimeoutError) else "closed the connection"
    return _down(endpoint, advice, f"The server at {endpoint} {verb}.", _words(problem))


def _down(endpoint: Endpoint, advice: SystemAdvice, summary: str, *evidence: str) -> Finding:
    ports = advice.control_plane.usual_ports
    usual = "" if endpoint.port in ports else f" (usually {' or '.join(map(str, ports))})"
    return error(
        Cause.API_SERVER_DOWN,
        summary,
        *evidence,
        fix=f"Check that {endpoint.port} is the API server's port{usual}. On the control plane, check that "
        "kube-apiserver runs and is ready: kubectl get --raw '/readyz?verbose'",
    )


def not_the_api(endpoint: Endpoint, summary: str, *evidence: str) -> Failure:
    return Failure(
        error(
            Cause.ENDPOINT_WRONG,
            summary,
            *evidence,
            fix=f"Use the API server's address and port in place of {endpoint}. "
            "On the control plane, `kubectl cluster-info` prints them.",
        )
    )


def handshake_failed(
    endpoint: Endpoint, problem: OSError, advice: SystemAdvice, chain: Bundle = ()
) -> Failure:
    if isinstance(problem, TimeoutError):
        return Stalled(
            error(
                Cause.MTU_BLACKHOLE,
                f"{endpoint} accepts the connection, but the TLS handshake stalls.",
                "large packets may be dropped on the path; a hung server looks the same",
                fix=f"{advice.platform.try_large_packet.format(host=endpoint.host)}, and lower this "
                "machine's MTU or clamp the MSS. If large packets pass, check the API server's load.",
            )
        )
    if isinstance(problem, ssl.SSLError) and not isinstance(
        problem, ssl.SSLEOFError | ssl.SSLZeroReturnError
    ):
        if problem.reason in _NOT_TLS:
            return not_the_api(endpoint, f"The service at {endpoint} does not speak TLS.", _words(problem))
        if problem.reason and "INTERNAL_ERROR" not in problem.reason:
            summary = f"The service at {endpoint} refuses the handshake."
            refused = Refused(not_the_api(endpoint, summary, _words(problem)).finding)
            refused.chain = chain
            return refused
    return TransientFailure(interrupted(endpoint, problem, advice))


def hangs(endpoint: Endpoint, evidence: str) -> TransientFailure:
    return TransientFailure(
        error(
            Cause.API_SERVER_DOWN,
            f"{endpoint} accepts connections but does not answer: it hangs, or its load balancer has no backend.",
            evidence,
            fix="On the control plane, check kube-apiserver's load and log, and the load balancer in front of it.",
        )
    )


def drops_large_packets(
    stalled: Stalled, endpoint: Endpoint, size: int, advice: SystemAdvice
) -> TransientFailure:
    evidence = (
        f"it completes when packets are kept to {size} bytes, so large ones are dropped",
        "a load balancer with mostly hung backends can look the same",
    )
    fix = f"{advice.platform.try_large_packet.format(host=endpoint.host)}; lower the MTU to it."
    return TransientFailure(replace(stalled.finding, evidence=evidence, fix=fix))


def proxy_failed(proxy: Proxy, target: Endpoint, problem: Exception) -> Failure:
    if isinstance(problem, TunnelRefused):
        verb = "cannot reach" if problem.onward else "refuses to connect to"
        summary, evidence = f"The proxy {proxy} {verb} {target}.", f"the proxy answered {problem}"
        may_pass = problem.onward
    else:
        summary = f"The proxy {proxy}, on the way to {target}, does not work."
        evidence = "; ".join(problem.finding.evidence) if isinstance(problem, Failure) else _words(problem)
        may_pass = not isinstance(problem, ssl.SSLCertVerificationError)
    finding = error(
        Cause.PROXY_MISCONFIGURED,
        summary,
        evidence,
        f"{proxy.origin} chose this proxy",
        fix=f"If the cluster is reached directly, add {target.host} to NO_PROXY, here and in the kubelet's "
        f"environment. Otherwise correct {proxy.origin}, or let the proxy connect to {target}.",
    )
    return TransientFailure(finding) if may_pass else Failure(finding)
