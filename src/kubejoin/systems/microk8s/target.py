"""The connection string that `microk8s add-node` prints."""

import hashlib
import re
from dataclasses import field

from kubejoin.findings import Malformed
from kubejoin.formats.text import unpadded
from kubejoin.frozen import frozen
from kubejoin.kube.endpoint import Endpoint
from kubejoin.pki.certificate import Certificate

AGENT_PORT = 25000
_SHORTEST_TOKEN = 32
_SHORTEST_FINGERPRINT = 12


@frozen
class AgentTarget:
    """`fingerprint` is the start of the hash of the agent's own certificate, or empty."""

    endpoint: Endpoint
    token: str = field(repr=False)
    fingerprint: str

    @classmethod
    def parse(cls, pasted: str) -> "AgentTarget":
        authority, token, *rest = unpadded(pasted).split("/")
        host, _, port = authority.rpartition(":")
        if ":" in host and not host.startswith("["):  # add-node prints IPv6 addresses without brackets.
            authority = f"[{host}]:{port}"
        endpoint = Endpoint.parse(authority, default_port=AGENT_PORT)
        if len(token) < _SHORTEST_TOKEN:
            raise Malformed(f"its token has {len(token)} characters, where {_SHORTEST_TOKEN} are expected")
        if not token.isprintable() or len(rest) > 1:
            raise Malformed("it is not HOST:PORT/TOKEN/FINGERPRINT")
        fingerprint = "".join(rest).lower()
        if rest and not re.fullmatch(f"[0-9a-f]{{{_SHORTEST_FINGERPRINT},64}}", fingerprint):
            raise Malformed(f"its fingerprint is not {_SHORTEST_FINGERPRINT} or more hex digits")
        return cls(endpoint, token, fingerprint)

    def matches(self, leaf: Certificate) -> bool:
        return fingerprint_of(leaf, len(self.fingerprint)) == self.fingerprint


def is_agent_target(pasted: str) -> bool:
    """Only a URL may have a path after an API server's port."""
    return "://" not in pasted and "/" in unpadded(pasted).rstrip("/")


def fingerprint_of(leaf: Certificate, digits: int = _SHORTEST_FINGERPRINT) -> str:
    return hashlib.sha256(leaf.der).hexdigest()[:digits]
