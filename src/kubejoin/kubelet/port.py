"""What a kubelet's port serves."""

import ssl

from kubejoin.findings import Failure
from kubejoin.kube.dial import Route, dial_at
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.faults import Refused
from kubejoin.kube.tls import unverified_context
from kubejoin.pki.certificate import Bundle
from kubejoin.run import Run


def served_at(endpoint: Endpoint, run: Run, context: ssl.SSLContext | None = None) -> Bundle | None:
    """The chain that a kubelet presents: () when it has no certificate, None when it cannot be reached.

    Only a handshake is made, directly, as the API server makes it.
    """
    try:
        wire, peer = dial_at(endpoint, Route(endpoint, endpoint.host), context or unverified_context(), run)
    except Refused as refused:
        return refused.chain or None
    except Failure as failure:
        return () if "INTERNAL_ERROR" in str(failure.__cause__) else None
    wire.close()
    return peer.chain
