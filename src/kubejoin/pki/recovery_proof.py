"""The proof that a machine holds a node's recovery key. Pure.

Each use hands on from one key to a new one, so a copy of the disk from before that use holds a key that no longer
counts. A counter alone would not do that: whoever has the key can sign any number.
"""

import base64
import hashlib
import json
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kubejoin.findings import Malformed
from kubejoin.frozen import frozen
from kubejoin.pki.certificate import UNREADABLE
from kubejoin.pki.keys import PrivateKey

LONGEST_PROOF = 1024
_LABEL = "kubejoin recovery 1"
_ECDSA = ec.ECDSA(hashes.SHA256())


def key_id(public_key: bytes) -> str:
    """How a binding names a public key: the SHA-256 of its SubjectPublicKeyInfo."""
    return hashlib.sha256(public_key).hexdigest()


class Request(NamedTuple):
    """The one CSR that a proof is good for."""

    signer: str
    name: str
    key: str


@frozen
class Statement:
    """What both keys sign. `key` is empty for a node's first key."""

    node: str
    request: Request
    counter: int
    key: str
    next_key: str

    def encoded(self) -> bytes:
        fields = [self.node, *self.request, self.counter, self.key, self.next_key]
        return json.dumps([_LABEL, *fields]).encode()


def prove(node: str, request: Request, counter: int, key: PrivateKey | None, next_key: PrivateKey) -> str:
    """The proof for one CSR, as its annotation holds it."""
    ids = key_id(key.public_key) if key else "", key_id(next_key.public_key)
    signed = Statement(node, request, counter, *ids).encoded()
    parts = [str(counter)]
    for each in (key, next_key):
        pair = (each.public_key, _sign(each, signed)) if each else (b"", b"")
        parts += [base64.b64encode(part).decode() for part in pair]
    return ".".join(parts)


def verify(proof: str, node: str, request: Request) -> Statement:
    """What the proof of this very CSR states. Whether its key is the node's is for the caller to judge."""
    parts = proof.split(".") if len(proof) <= LONGEST_PROOF else []
    if len(parts) != 5 or not (parts[0].isascii() and parts[0].isdecimal() and len(parts[0]) < 10):
        raise Malformed("it has no proof of a recovery key")
    try:
        key, signature, next_key, next_signature = (base64.b64decode(p, validate=True) for p in parts[1:])
        ids = key_id(key) if key else "", key_id(next_key)
        statement = Statement(node, request, int(parts[0]), *ids)
        if key:
            _check(key, signature, statement)
        _check(next_key, next_signature, statement)
    except (InvalidSignature, *UNREADABLE):
        raise Malformed("its proof of a recovery key is not signed for this request") from None
    return statement


def _sign(key: PrivateKey, signed: bytes) -> bytes:
    assert isinstance(key.raw, ec.EllipticCurvePrivateKey)
    return key.raw.sign(signed, _ECDSA)


def _check(public_key: bytes, signature: bytes, statement: Statement) -> None:
    key = serialization.load_der_public_key(public_key)
    if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)):
        raise InvalidSignature
    key.verify(signature, statement.encoded(), _ECDSA)
