"""What a node keeps for its recovery, and its stored form. docs/record.md has the format. Pure."""

import json
from dataclasses import field

from cryptography.hazmat.primitives.asymmetric import ec

from kubejoin.findings import Malformed
from kubejoin.formats import documents
from kubejoin.formats.fields import Fields
from kubejoin.frozen import frozen
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.keys import PrivateKey
from kubejoin.pki.pin import pins_of
from kubejoin.pki.recovery_proof import Request, key_id, prove
from kubejoin.pki.token import BootstrapToken

FORMAT = 1


@frozen
class RecoveryKeys:
    """`key` is the one that the node's binding was last seen to have, as the node's key number `counter`.

    `next_key` is on disk from before it is sent to the approver until the node knows that it has taken over.
    `client_key` names the key of the client certificate that the node had then. It is empty where
    `key` lay on the disk before it took over, so that a copy may have it and it is to be replaced at once.
    """

    node: str
    ca_pins: tuple[str, ...]
    token: BootstrapToken
    counter: int = 0
    key: PrivateKey | None = field(default=None, repr=False)
    next_key: PrivateKey | None = field(default=None, repr=False)
    client_key: str = ""

    def are_for(self, node: str, ca: Bundle | None) -> bool:
        return node == self.node and not set(self.ca_pins).isdisjoint(pins_of(ca))

    def proof(self, signer: str, csr_name: str, request_key: PrivateKey) -> str:
        assert self.next_key
        request = Request(signer, csr_name, id_of(request_key))
        return prove(self.node, request, self.counter + 1, self.key, self.next_key)

    def dump(self) -> bytes:
        stored = {
            "version": FORMAT,
            "node_name": self.node,
            "ca_pins": self.ca_pins,
            "token": self.token.reveal(),
            "counter": self.counter,
            "key": self.key and self.key.pem(),
            "next_key": self.next_key and self.next_key.pem(),
            "client_key": self.client_key,
        }
        return (json.dumps(stored, indent=2) + "\n").encode()

    @classmethod
    def load(cls, data: bytes) -> "RecoveryKeys":
        fields = Fields(documents.load(data))
        if fields.text("version") != str(FORMAT):
            raise Malformed(f"its format is {fields.text('version')[:9]!r}, and this kubejoin reads {FORMAT}")
        return cls(
            node=fields.text("node_name"),
            ca_pins=tuple(fields.texts("ca_pins")),
            token=BootstrapToken.parse(fields.text("token")),
            counter=fields.count("counter"),
            key=_key(fields.text("key")),
            next_key=_key(fields.text("next_key")),
            client_key=fields.text("client_key"),
        )


def id_of(key: PrivateKey | None) -> str:
    return key_id(key.public_key) if key else ""


def _key(pem: str) -> PrivateKey | None:
    key = PrivateKey.load(pem.encode(errors="replace")) if pem else None
    if key and not isinstance(key.raw, ec.EllipticCurvePrivateKey):
        raise Malformed("its key is not an ECDSA key")
    return key
