"""Private keys, and a key together with its certificate."""

import hashlib
from dataclasses import field

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from kubejoin.findings import Malformed
from kubejoin.formats.text import decode_unicode
from kubejoin.frozen import frozen
from kubejoin.pki.certificate import (
    UNREADABLE,
    Bundle,
    Certificate,
    bundle_pem,
    is_der,
    pem_blocks,
    public_key_der,
)

SigningKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey
# The digests of the RSA keys that have passed validation. It takes about 30 ms, and a node's keys are read again
# at each look.
_validated: set[bytes] = set()


@frozen
class PrivateKey:
    public_key: bytes = field(repr=False)
    raw: SigningKey = field(repr=False, compare=False)

    @classmethod
    def generate(cls) -> "PrivateKey":
        raw = ec.generate_private_key(ec.SECP256R1())
        return cls(public_key_der(raw.public_key()), raw)

    @classmethod
    def generate_rsa(cls) -> "PrivateKey":
        raw = rsa.generate_private_key(65537, 2048)
        return cls(public_key_der(raw.public_key()), raw)

    def another(self) -> "PrivateKey":
        """A new key of the same type and size."""
        raw: SigningKey
        if isinstance(self.raw, rsa.RSAPrivateKey):
            raw = rsa.generate_private_key(65537, self.raw.key_size)
        elif isinstance(self.raw, ec.EllipticCurvePrivateKey):
            raw = ec.generate_private_key(self.raw.curve)
        else:
            raw = ed25519.Ed25519PrivateKey.generate()
        return PrivateKey(public_key_der(raw.public_key()), raw)

    @classmethod
    def load(cls, data: bytes) -> "PrivateKey":
        """The first key in PEM or DER: PKCS#8, PKCS#1 or SEC1."""
        if is_der(data) or data[:5] == b"\x30\x77\x02\x01\x01":  # A P-256 key in SEC1 is that short.
            found = [data]
        else:
            found = [der for label, der in pem_blocks(decode_unicode(data)) if label.endswith("PRIVATE KEY")]
        if not found:
            raise Malformed("it holds no private key")
        try:
            digest = hashlib.sha256(found[0]).digest()
            raw = serialization.load_der_private_key(
                found[0], None, unsafe_skip_rsa_key_validation=digest in _validated
            )
        except UNREADABLE:
            raise Malformed("its private key is damaged or encrypted") from None
        if not isinstance(raw, SigningKey):
            raise Malformed("its private key is not RSA, ECDSA or Ed25519")
        if isinstance(raw, rsa.RSAPrivateKey):
            _validated.add(digest)
        return cls(public_key_der(raw.public_key()), raw)

    def pem(self, password: bytes | None = None) -> str:
        """PKCS#8, the one form that every agent reads."""
        encryption = (
            serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
        )
        form = serialization.PrivateFormat.PKCS8
        return self.raw.private_bytes(serialization.Encoding.PEM, form, encryption).decode()


@frozen
class KeyPair:
    """A certificate, its intermediates and its key. One cannot be made from parts that do not match."""

    chain: Bundle
    key: PrivateKey

    def __post_init__(self) -> None:
        if self.leaf.public_key != self.key.public_key:
            raise Malformed("the certificate is not for this private key")

    @property
    def leaf(self) -> Certificate:
        return self.chain[0]

    def pem(self) -> str:
        """Certificates, then the key, as the kubelet's store holds them."""
        return bundle_pem(self.chain) + self.key.pem()
