"""The facts of a certificate, read once."""

import base64
import binascii
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import field
from datetime import datetime
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from cryptography.x509.oid import NameOID

from kubejoin.findings import Malformed
from kubejoin.formats.text import decode_unicode
from kubejoin.frozen import frozen
from kubejoin.pki.names import SubjectAltNames, unwrapped

# Kubernetes allows a CN of any length, and node names need that. cryptography warns at 64 bytes.
warnings.filterwarnings("ignore", message="Attribute's length must be", module="kubejoin")
# Some old roots in system bundles have the serial number 0.
warnings.filterwarnings("ignore", message="Parsed a (negative )?serial number", module="kubejoin")

MOST_CERTIFICATES = 500
MOST_SIGNATURE_CHECKS = 1000
UNREADABLE = (
    KeyError,  # cryptography 45, for a name's attribute of an unusual type.
    ValueError,
    TypeError,
    UnsupportedAlgorithm,
    x509.DuplicateExtension,
    x509.InvalidVersion,
    x509.UnsupportedGeneralNameType,
)
_BOUNDARY = re.compile(r"-----(BEGIN|END) ([A-Z0-9 ]{1,40})-----")


@frozen
class Certificate:
    raw: x509.Certificate = field(repr=False)
    public_key: bytes = field(repr=False)
    subject: str
    issuer: str
    common_name: str
    names: SubjectAltNames
    is_ca: bool
    not_before: datetime
    not_after: datetime

    @classmethod
    @lru_cache(maxsize=32)  # A run meets the same few at every connection and every look at its files.
    def from_der(cls, der: bytes) -> "Certificate":
        try:
            raw = x509.load_der_x509_certificate(der)
            extensions = [extension.value for extension in raw.extensions]
            return cls(
                raw=raw,
                public_key=public_key_der(raw.public_key()),
                subject=raw.subject.rfc4514_string(),
                issuer=raw.issuer.rfc4514_string(),
                common_name=next(reversed(attributes(raw.subject, NameOID.COMMON_NAME)), ""),
                names=alternative_names(extensions),
                is_ca=any(isinstance(value, x509.BasicConstraints) and value.ca for value in extensions),
                not_before=raw.not_valid_before_utc,
                not_after=raw.not_valid_after_utc,
            )
        except UNREADABLE:
            raise Malformed("it holds a damaged certificate") from None

    @classmethod
    def of(cls, raw: x509.Certificate) -> "Certificate":
        return cls.from_der(raw.public_bytes(Encoding.DER))

    @property
    def pem(self) -> str:
        return self.raw.public_bytes(Encoding.PEM).decode()

    @property
    def der(self) -> bytes:
        return self.raw.public_bytes(Encoding.DER)

    def valid_at(self, moment: datetime) -> bool:
        return self.not_before <= moment <= self.not_after

    def issued_by(self, issuer: "Certificate") -> bool:
        """By signature, not by name alone: every kubeadm CA has the same name, as does every MicroK8s CA."""
        try:
            self.raw.verify_directly_issued_by(issuer.raw)
        except (InvalidSignature, *UNREADABLE):
            return False
        return True


Bundle = tuple[Certificate, ...]


def public_key_der(key: PublicKeyTypes) -> bytes:
    return key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


def attributes(name: x509.Name, oid: x509.ObjectIdentifier) -> list[str]:
    return [str(attribute.value) for attribute in name.get_attributes_for_oid(oid)]


def alternative_names(extensions: Iterable[x509.ExtensionType]) -> SubjectAltNames:
    for value in extensions:
        if isinstance(value, x509.SubjectAlternativeName):
            ips = value.get_values_for_type(x509.IPAddress)
            return SubjectAltNames(
                tuple(name.lower().removesuffix(".") for name in value.get_values_for_type(x509.DNSName)),
                tuple(unwrapped(ip) for ip in ips if isinstance(ip, IPv4Address | IPv6Address)),
            )
    return SubjectAltNames()


def pem_blocks(text: str) -> list[tuple[str, bytes]]:
    """The label and content of each PEM block. Text between blocks is passed over; a cut block is not."""
    blocks = []
    marks = _BOUNDARY.finditer(text)
    for begin in marks:
        end = next(marks, None)
        if end is None or (begin[1], end[1], end[2]) != ("BEGIN", "END", begin[2]):
            raise Malformed(f"its {begin[2]} block is cut short")
        try:
            # A no-break space that was saved in a code page has become U+FFFD.
            body = "".join(text[begin.end() : end.start()].replace("\ufffd", " ").split())
            blocks.append((begin[2], base64.b64decode(body, validate=True)))
        except (binascii.Error, ValueError):
            raise Malformed(f"its {begin[2]} block is damaged or encrypted") from None
    return blocks


def is_der(data: bytes) -> bool:
    return data[:2] in (b"\x30\x81", b"\x30\x82", b"\x30\x83")


def _der_members(data: bytes) -> Iterator[bytes]:
    """DER files may have been joined with `cat`, or given a final line end."""
    start = 0
    while is_der(head := data[start : start + 5]):
        digits = head[1] & 0x7F
        end = start + 2 + digits + int.from_bytes(head[2 : 2 + digits])
        if end - start < 128:  # DER has a shorter form for that.
            break
        yield data[start:end]
        start = end
    if rest := data[start:].strip():
        yield rest


def load_bundle(data: bytes) -> Bundle:
    """The certificates in PEM or DER, in order and without repeats. There is at least one."""
    if not data.strip():
        raise Malformed("it is empty")
    if is_der(data):
        found = dict.fromkeys(_der_members(data))
    else:
        found = dict.fromkeys(
            der for label, der in pem_blocks(decode_unicode(data)) if label == "CERTIFICATE"
        )
    if not found:
        raise Malformed("it holds no certificate")
    if len(found) > MOST_CERTIFICATES:
        raise Malformed(f"it holds more than {MOST_CERTIFICATES} certificates")
    return tuple(map(Certificate.from_der, found))


def bundle_pem(bundle: Iterable[Certificate]) -> str:
    return "".join(certificate.pem for certificate in bundle)


class IssuerSearch:
    """Says no once it has checked its share of signatures: 500 CAs of one name would ask for 125,000."""

    def __init__(self) -> None:
        self._left = MOST_SIGNATURE_CHECKS

    def signed(self, issuer: Certificate, certificate: Certificate) -> bool:
        if certificate.issuer != issuer.subject or not self._left:
            return False
        self._left -= 1
        return certificate.issued_by(issuer)


def chains_to(chain: Bundle, anchors: Bundle) -> bool:
    """Whether signatures lead from the first of `chain` to an anchor, whatever the dates say.

    This explains and compares. On the wire, OpenSSL decides.
    """
    search, reached = IssuerSearch(), list(chain[:1])
    waiting = [member for member in chain[1:] if member.is_ca]
    for certificate in reached:  # Grows while it is walked.
        if any(certificate == anchor or search.signed(anchor, certificate) for anchor in anchors):
            return True
        issuers = [member for member in waiting if search.signed(member, certificate)]
        reached += issuers
        waiting = [member for member in waiting if member not in issuers]
    return False


def stamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
