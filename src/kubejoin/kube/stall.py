"""Tells a path that drops large packets from a server that hangs. Both stall the TLS handshake."""

import socket

from kubejoin.findings import Failure
from kubejoin.kube import faults
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.tls import unverified_context
from kubejoin.run import Run

_SMALL_SEGMENT = 536
_PROBE_SECONDS = 5.0


def why_stalled(stalled: faults.Stalled, place: Endpoint, endpoint: Endpoint, run: Run) -> Failure:
    """Try the handshake again at `place` with small packets, where that could show more. Nothing else is sent."""
    if run.network.has_reached(endpoint.authority):
        return faults.hangs(endpoint, "an earlier handshake was completed, so the MTU is not the cause")
    if not (seconds := run.allow(_PROBE_SECONDS)):
        return faults.hangs(
            endpoint, "the time ran out during the handshake; a path that drops large packets looks the same"
        )
    with socket.socket(socket.AF_INET6 if ":" in place.host else socket.AF_INET) as sock:
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _SMALL_SEGMENT)
        except (AttributeError, OSError):  # Windows cannot.
            return stalled
        try:
            sock.settimeout(seconds)
            sock.connect((place.host, place.port))
            sock.settimeout(max(0.001, run.allow(_PROBE_SECONDS)))
            unverified_context().wrap_socket(sock, server_hostname=endpoint.host).close()
        except OSError:
            return faults.hangs(
                endpoint, "the handshake stalls with small packets too, so the MTU is not the cause"
            )
    return faults.drops_large_packets(stalled, endpoint, _SMALL_SEGMENT, run.advice)
