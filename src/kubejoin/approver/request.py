"""Reads a CSR that anyone may have written. Where Go could read it another way, it is refused."""

import hashlib
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.x509.oid import NameOID

from kubejoin.findings import Malformed
from kubejoin.frozen import frozen
from kubejoin.pki.certificate import UNREADABLE, attributes, pem_blocks, public_key_der
from kubejoin.pki.names import Address, unwrapped

LARGEST_REQUEST = 48 * 1024

_EXTENSION_REQUEST = "1.2.840.113549.1.9.14"
# cryptography takes extensions from this attribute too, if it comes first. Go never does.
_MICROSOFT_EXTENSION_REQUEST = "1.3.6.1.4.1.311.2.1.14"


@frozen
class Requested:
    """What a PKCS#10 request asks for.

    `dns` is as written. `key` is the SHA-256 of the public key; `weakness` is "" for a good one.
    """

    common_names: tuple[str, ...]
    organizations: tuple[str, ...]
    dns: tuple[str, ...]
    ips: tuple[Address, ...]
    other_names: tuple[str, ...]
    wants_ca: bool
    key: str
    weakness: str


# A request is judged several times in a row, and checking its signature is most of that.
@lru_cache(maxsize=16)
def parse_csr(pem: bytes, largest: int = LARGEST_REQUEST) -> Requested:
    """Parse the PKCS#10 request of a CSR."""
    if len(pem) > largest:
        raise Malformed(f"it is larger than {largest // 1024} KiB")
    blocks = pem_blocks(pem.decode("latin-1"))
    if [label for label, _ in blocks] != ["CERTIFICATE REQUEST"]:
        raise Malformed("it is not exactly one CERTIFICATE REQUEST block")
    try:
        return _read(x509.load_der_x509_csr(blocks[0][1]))
    except Malformed:
        raise
    except UNREADABLE:
        raise Malformed("it is not a well-formed request") from None


def _read(request: x509.CertificateSigningRequest) -> Requested:
    kinds = [attribute.oid.dotted_string for attribute in request.attributes]
    if kinds.count(_EXTENSION_REQUEST) > 1 or _MICROSOFT_EXTENSION_REQUEST in kinds:
        raise Malformed("it lists extensions in more than one place")
    key = request.public_key()
    weakness = _weakness(key)
    if not weakness and not request.is_signature_valid:
        raise Malformed("its signature does not match its public key")
    extensions = [extension.value for extension in request.extensions]
    names = [name for value in extensions if isinstance(value, x509.SubjectAlternativeName) for name in value]
    dns = [name.value for name in names if isinstance(name, x509.DNSName)]
    ips = [name.value for name in names if isinstance(name.value, IPv4Address | IPv6Address)]
    others = [
        name
        for name in names
        if not (isinstance(name, x509.DNSName) or isinstance(name.value, IPv4Address | IPv6Address))
    ]
    return Requested(
        common_names=tuple(attributes(request.subject, NameOID.COMMON_NAME)),
        organizations=tuple(attributes(request.subject, NameOID.ORGANIZATION_NAME)),
        dns=tuple(dns),
        ips=tuple(map(unwrapped, ips)),
        other_names=tuple(type(name).__name__ for name in others),
        wants_ca=any(map(_is_for_a_ca, extensions)),
        key=hashlib.sha256(public_key_der(key)).hexdigest(),
        weakness=weakness,
    )


def _is_for_a_ca(value: x509.ExtensionType) -> bool:
    if isinstance(value, x509.KeyUsage):
        return value.key_cert_sign
    return isinstance(value, x509.BasicConstraints) and value.ca


def _weakness(key: PublicKeyTypes) -> str:
    if isinstance(key, rsa.RSAPublicKey):
        return "" if 2048 <= key.key_size <= 16384 else f"RSA of {key.key_size} bits"
    if isinstance(key, ec.EllipticCurvePublicKey):
        return (
            "" if key.curve.name in ("secp256r1", "secp384r1", "secp521r1") else f"on curve {key.curve.name}"
        )
    return "" if isinstance(key, ed25519.Ed25519PublicKey) else "of an unknown kind"
