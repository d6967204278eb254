"""Asks a cluster for its CA's present certificate, by the keys that a node trusts already."""

from contextlib import suppress

from kubejoin.enroll.discovery import Trust, verify
from kubejoin.findings import Failure, Malformed
from kubejoin.kube.server import Server
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.pin import Pin
from kubejoin.run import Run

_SECONDS = 5.0


def published_cas(server: Server, run: Run) -> Bundle | None:
    """The CAs in cluster-info, over a verified connection. None if they cannot be had. No credential is sent.

    Where the node's own copy has expired, its keys serve as pins.
    """
    trusted = server.ca or ()
    is_in_date = all(each.valid_at(run.clock.now()) for each in trusted)
    trust = Trust(ca=trusted) if is_in_date else Trust(pins=tuple(map(Pin.of, trusted)))
    with suppress(Failure, Malformed):
        info = verify(server.unverified(), trust, run.share(3).within(_SECONDS).without_retries()).info
        return info.ca() if info else ()
    return None
