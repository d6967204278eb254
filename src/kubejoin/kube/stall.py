"""Distinguishes a path that drops large packets from a server that hangs. Both stall the TLS handshake."""

import socket
import time

from kubejoin.background import Background
from kubejoin.findings import Failure
from kubejoin.kube import faults
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.tls import unverified_context
from kubejoin.kube.wire import Wire
from kubejoin.run import Run

_SMALL_SEGMENT = 536
_PROBE_SECONDS = 5.0
_LEAST_SECONDS = 1.0
_CONTROL_SECONDS = 1.0
# A black hole stops every handshake with large packets. A balancer gives one of them to a live backend.
_CONTROLS = 8


def time_to_keep(endpoint: Endpoint, run: Run) -> float:
    """The seconds of the run that a handshake should leave for `why_stalled`."""
    server, third = endpoint.authority, run.left() / 3
    is_known = run.network.has_reached(server) or server in run.network.stalls
    return 0 if is_known or third < _LEAST_SECONDS + _CONTROL_SECONDS else min(third, _PROBE_SECONDS)


def why_stalled(stalled: faults.Stalled, place: Endpoint, endpoint: Endpoint, run: Run) -> Failure:
    """The cause of a stalled handshake at `place`, as far as handshakes with small packets can show it.

    Those are made once in a run: at a balancer, they take the turns of connections that could be used.
    """
    server, stalls = endpoint.authority, run.network.stalls
    if run.network.has_reached(server):
        return faults.hangs(endpoint, "an earlier handshake was completed, so the MTU is not the cause")
    if server not in stalls:
        if not _can_limit_segments():
            return stalled
        if run.allow(_PROBE_SECONDS) < _LEAST_SECONDS:
            why = "no time was left to try small packets; a path that drops large ones looks the same"
            return faults.hangs(endpoint, why)
        started = time.monotonic()
        small_pass = _shakes_hands(place, endpoint, run.allow(_PROBE_SECONDS), small=True)
        # The stall may have ended meanwhile, so large packets get as long again, and a margin.
        seconds = min(_CONTROL_SECONDS + time.monotonic() - started, run.left())
        stalls[server] = small_pass and not _large_packets_pass(place, endpoint, seconds)
    if stalls[server]:
        return faults.drops_large_packets(stalled, endpoint, _SMALL_SEGMENT, run.advice)
    return faults.hangs(endpoint, "a handshake with small packets stalls too, so the MTU is not the cause")


def _can_limit_segments() -> bool:
    try:
        with socket.socket() as sock:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _SMALL_SEGMENT)
    except (AttributeError, OSError):  # Windows cannot.
        return False
    return True


def _large_packets_pass(place: Endpoint, endpoint: Endpoint, seconds: float) -> bool:
    controls = [
        Background(lambda: _shakes_hands(place, endpoint, seconds, small=False)) for _ in range(_CONTROLS)
    ]
    return any(control.result() for control in controls)


def _shakes_hands(place: Endpoint, endpoint: Endpoint, seconds: float, *, small: bool) -> bool:
    """Nothing but the handshake is sent."""
    wire = Wire(
        socket.socket(socket.AF_INET6 if ":" in place.host else socket.AF_INET), time.monotonic() + seconds
    )
    try:
        if small:
            wire.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _SMALL_SEGMENT)
        wire.arm()
        wire.sock.connect((place.host, place.port))
        wire.arm()
        wire.sock = unverified_context().wrap_socket(wire.sock, server_hostname=endpoint.host)
    except OSError:
        return False
    finally:
        wire.close()
    return True
