"""Opens a TLS connection in steps (name, TCP, proxy, handshake), each within the deadline."""

import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from kubejoin.background import Background
from kubejoin.findings import Failure, TransientFailure
from kubejoin.frozen import frozen
from kubejoin.kube import faults
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.proxy import Proxy
from kubejoin.kube.race import race
from kubejoin.kube.rejection import why_rejected
from kubejoin.kube.stall import time_to_keep, why_stalled
from kubejoin.kube.tls import served_chain, verifying_context
from kubejoin.kube.tunnel import TunnelRefused, open_tunnel
from kubejoin.kube.wire import Wire
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.names import Address, as_address
from kubejoin.run import Run

_LOOKUP_SECONDS = 12.0  # Long enough for the C library to move on to a second name server.
_CONNECT_SECONDS = 3.5  # Three SYNs.
_HANDSHAKE_SECONDS = 10.0
# Two round trips of 2 s, for a doctor too: TLS 1.2 needs them, and so does a balancer that dials on.
_LEAST_HANDSHAKE_SECONDS = 5.0
_TRIES = 3  # For each address. A balancer gives each connection to its next backend.
_HEAD_START = 1.5


@frozen
class Route:
    """How to reach a server. `name` is what its certificate must be for."""

    endpoint: Endpoint
    name: str
    proxy: Proxy | None = None


@frozen
class Peer:
    """What a connection showed: the server's certificates, and this machine's address on the way there.

    `place` is the address that was dialled, and `round_trip` the seconds that an answer took.
    """

    chain: Bundle
    local_address: Address | None
    place: Endpoint
    round_trip: float


def dial(route: Route, context: ssl.SSLContext, run: Run) -> tuple[Wire, Peer]:
    """Open a TLS connection to a server that may have several addresses, or a balancer with dead backends.

    A failure names the step that failed.
    """
    hop = route.proxy.endpoint if route.proxy else route.endpoint
    with _blaming_the_proxy(route):
        places = run.network.soundest_first(Endpoint(str(each), hop.port) for each in resolve(hop, run))
    trying = run.ending_early(0 if route.proxy else time_to_keep(route.endpoint, run))
    won = race(
        places,
        lambda place: dial_at(place, route, context, trying),
        lambda late: late[0].close(),
        tries=_TRIES,
        head_start=_HEAD_START + 2 * run.network.round_trip,
    )
    if isinstance(won, dict):
        raise _most_specific_failure(won, route, run)
    for place in places[: places.index(won[1].place)]:
        run.network.note_fault(place)
    run.network.note_round_trip(route.endpoint.authority, won[1].round_trip)
    return won


def dial_at(place: Endpoint, route: Route, context: ssl.SSLContext, run: Run) -> tuple[Wire, Peer]:
    """One try, at one address of the route's server or of its proxy."""
    started = time.monotonic()
    with _blaming_the_proxy(route):
        wire = _connect(place, route.proxy.endpoint if route.proxy else route.endpoint, run)
    local, connected = as_address(wire.sock.getsockname()[0]), time.monotonic()
    seconds = max(run.allow(_HANDSHAKE_SECONDS), min(_LEAST_HANDSHAKE_SECONDS, run.left() * 2 / 3))
    if route.proxy:
        wire.extend(connected + seconds)
        wire = _through(wire, route.proxy, route.endpoint)
    tunnelled = time.monotonic()
    wire.extend(tunnelled + min(seconds, run.left()))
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
        raise faults.handshake_failed(route.endpoint, problem, run.advice, chain) from problem
    # A proxy or a balancer nearby answers TCP itself, so only the handshake shows how far the server is.
    round_trip = max(connected - started, time.monotonic() - tunnelled)
    return secured, Peer(served_chain(secured.sock), local, place, round_trip)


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


def check_port(endpoint: Endpoint, run: Run) -> None:
    """Raises `Failure` unless one of the host's addresses accepts a TCP connection."""
    attempts: dict[str, OSError] = {}
    for address in resolve(endpoint, run):
        try:
            return _connect(Endpoint(str(address), endpoint.port), endpoint, run).close()
        except faults.NotConnected as fault:
            attempts |= fault.attempts
    raise faults.unreachable(endpoint, attempts, run.advice)


def _connect(place: Endpoint, named: Endpoint, run: Run) -> Wire:
    seconds = max(0.001, run.allow(_CONNECT_SECONDS))
    try:
        sock = socket.create_connection((place.host, place.port), seconds)
    except OSError as problem:
        raise faults.unreachable(named, {str(place): problem}, run.advice) from problem
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Wire(sock, time.monotonic() + seconds)


def _most_specific_failure(found: Mapping[Endpoint, Failure], route: Route, run: Run) -> Failure:
    """A final fault, or else that of an address which got further than the others."""
    if final := [fault for fault in found.values() if not isinstance(fault, TransientFailure)]:
        return final[0]
    attempts: dict[str, OSError] = {}
    for place, fault in found.items():
        if isinstance(fault, faults.Stalled) and not route.proxy:
            return why_stalled(fault, place, route.endpoint, run)
        if not isinstance(fault, faults.NotConnected):
            return fault
        attempts |= fault.attempts
    return faults.unreachable(route.endpoint, attempts, run.advice)


@contextmanager
def _blaming_the_proxy(route: Route) -> Iterator[None]:
    try:
        yield
    except TransientFailure as problem:
        if route.proxy is None:
            raise
        raise faults.proxy_failed(route.proxy, route.endpoint, problem) from problem.__cause__


def _through(wire: Wire, proxy: Proxy, target: Endpoint) -> Wire:
    try:
        if proxy.scheme == "https":
            wire = _secure(wire, verifying_context(None), proxy.endpoint.host)
            _handshake(wire)
        open_tunnel(wire, proxy, target)
    except (OSError, TunnelRefused) as problem:
        wire.close()
        raise faults.proxy_failed(proxy, target, problem) from problem
    return wire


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
