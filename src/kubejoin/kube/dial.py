"""Opens a TLS connection in steps (name, TCP, proxy, handshake), each within the deadline."""

import socket
import ssl
import time
from dataclasses import dataclass

from kubejoin.background import Background
from kubejoin.findings import TransientFailure
from kubejoin.kube import faults
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.proxy import Proxy
from kubejoin.kube.rejection import why_rejected
from kubejoin.kube.tls import served_chain, verifying_context
from kubejoin.kube.tunnel import TunnelRefused, open_tunnel
from kubejoin.kube.wire import Wire
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.names import Address, as_address
from kubejoin.run import Run

_LOOKUP_SECONDS = 12.0  # Long enough for the C library to move on to a second name server.
_CONNECT_SECONDS = 3.5  # Three SYNs.
_HANDSHAKE_SECONDS = 10.0


@dataclass(frozen=True)
class Route:
    """How to reach a server. `name` is what its certificate must be for."""

    endpoint: Endpoint
    name: str
    proxy: Proxy | None = None


@dataclass(frozen=True)
class Peer:
    """What a connection showed: the server's certificates, and this machine's address on the way there."""

    chain: Bundle
    local_address: Address | None


def dial(route: Route, context: ssl.SSLContext, run: Run) -> tuple[Wire, Peer]:
    """Open a TLS connection along `route`. A failure names the step that failed."""
    wire, local = _through(route.proxy, route.endpoint, run) if route.proxy else connect(route.endpoint, run)
    wire.extend(time.monotonic() + run.allow(_HANDSHAKE_SECONDS))
    secured: Wire | None = None
    try:
        secured = _secure(wire, context, route.name)
        _handshake(secured)
    except OSError as problem:
        chain = served_chain(secured.sock) if secured else ()
        (secured or wire).close()
        if isinstance(problem, ssl.SSLCertVerificationError):
            reason = problem.verify_message
            finding = why_rejected(route.endpoint, route.name, chain, reason, run.advice, now=run.clock.now())
            raise faults.Rejected(finding, chain, reason) from problem
        raise faults.handshake_failed(route.endpoint, problem, run.advice) from problem
    return secured, Peer(served_chain(secured.sock), local)


def resolve(endpoint: Endpoint, run: Run) -> list[Address]:
    """The addresses of an endpoint's host."""
    if address := as_address(endpoint.host):
        return [address]
    # getaddrinfo takes no timeout, so it runs where it can be abandoned.
    lookup = Background(lambda: socket.getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_STREAM))
    try:
        answer = lookup.result(run.allow(_LOOKUP_SECONDS))
    except OSError as problem:
        raise faults.unresolved(endpoint, problem, run.advice) from problem
    return [address for address in dict.fromkeys(as_address(str(info[4][0])) for info in answer) if address]


def connect(endpoint: Endpoint, run: Run) -> tuple[Wire, Address | None]:
    """A TCP connection to the first of the host's addresses that answers, and our own address on it."""
    attempts: dict[str, OSError] = {}
    for address in resolve(endpoint, run):
        seconds = max(0.001, run.allow(_CONNECT_SECONDS))
        try:
            sock = socket.create_connection((str(address), endpoint.port), seconds)
        except OSError as problem:
            attempts[str(Endpoint(str(address), endpoint.port))] = problem
            continue
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return Wire(sock, time.monotonic() + seconds), as_address(sock.getsockname()[0])
    raise faults.unreachable(endpoint, attempts, run.advice)


def _through(proxy: Proxy, target: Endpoint, run: Run) -> tuple[Wire, Address | None]:
    try:
        wire, local = connect(proxy.endpoint, run)
    except TransientFailure as problem:
        raise faults.proxy_failed(proxy, target, problem) from problem
    try:
        wire.extend(time.monotonic() + run.allow(_HANDSHAKE_SECONDS))
        if proxy.scheme == "https":
            wire = _secure(wire, verifying_context(None), proxy.endpoint.host)
            _handshake(wire)
        open_tunnel(wire, proxy, target)
    except (OSError, TunnelRefused) as problem:
        wire.close()
        raise faults.proxy_failed(proxy, target, problem) from problem
    return wire, local


def _secure(wire: Wire, context: ssl.SSLContext, name: str) -> Wire:
    if isinstance(wire.sock, ssl.SSLSocket):
        from kubejoin.kube.nested_tls import NestedTls  # Few runs need urllib3, which is slow to import.

        return Wire(NestedTls(wire, context, name), wire.until, wire)
    # The handshake comes separately, so that the chain can still be read when it fails.
    return Wire(
        context.wrap_socket(wire.sock, server_hostname=name, do_handshake_on_connect=False), wire.until
    )


def _handshake(wire: Wire) -> None:
    wire.arm()
    wire.sock.do_handshake()
