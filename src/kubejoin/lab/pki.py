"""Certificate authorities of the kinds that real clusters have, and certificates from them."""

import hashlib
import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

Key = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey


class CAKind(StrEnum):
    RSA = "rsa"
    ECDSA = "ecdsa"
    NO_KEY_USAGE = "no-key-usage"
    """RSA without the key usage extension, as MicroK8s makes it."""
    INTERMEDIATE = "intermediate"
    """Issued by a root that the cluster does not publish."""


def new_key(*, use_rsa: bool = False) -> Key:
    return rsa.generate_private_key(65537, 2048) if use_rsa else ec.generate_private_key(ec.SECP256R1())


def key_pem(key: Key) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())


@dataclass(frozen=True)
class Credential:
    """A certificate with its private key."""

    cert: x509.Certificate
    key: Key

    @property
    def cert_pem(self) -> bytes:
        return self.cert.public_bytes(Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return key_pem(self.key)

    @property
    def pem(self) -> bytes:
        """Certificate, then key: the layout of the kubelet's store."""
        return self.cert_pem + self.key_pem

    @property
    def pin(self) -> str:
        """The value for `--discovery-token-ca-cert-hash`."""
        public = self.cert.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        return f"sha256:{hashlib.sha256(public).hexdigest()}"


@dataclass(frozen=True)
class CA(Credential):
    """A certificate authority; `parent` is the root above an intermediate."""

    parent: "CA | None" = None

    @classmethod
    def create(
        cls,
        kind: CAKind = CAKind.RSA,
        cn: str = "kubernetes",
        *,
        not_before: datetime | None = None,
        not_after: datetime | None = None,
    ) -> Self:
        parent = CA.create(CAKind.ECDSA, f"{cn}-root") if kind == CAKind.INTERMEDIATE else None
        key = new_key(use_rsa=kind != CAKind.ECDSA)
        builder = (
            _builder(cn, (), key, not_before, not_after, timedelta(days=3650), parent)
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        )
        if kind != CAKind.NO_KEY_USAGE:
            builder = builder.add_extension(_key_usage(key, ca=True), critical=True)
        return cls(builder.sign(parent.key if parent else key, hashes.SHA256()), key, parent)

    @classmethod
    def load(cls, cert: bytes, key: bytes) -> Self:
        """From a certificate and a key in PEM."""
        private = load_pem_private_key(key, None)
        assert isinstance(private, Key)
        return cls(x509.load_pem_x509_certificate(cert), private)

    def issue(
        self,
        cn: str,
        orgs: Iterable[str] = (),
        dns: Iterable[str] = (),
        ips: Iterable[str] = (),
        not_before: datetime | None = None,
        not_after: datetime | None = None,
        key: Key | None = None,
    ) -> Credential:
        """A certificate for both client and server use, by default for a year and with a new P-256 key."""
        key = key or new_key()
        purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        builder = (
            _builder(cn, orgs, key, not_before, not_after, timedelta(days=365), self)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_key_usage(key, ca=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
        )
        names: list[x509.GeneralName] = [x509.DNSName(name) for name in dns]
        names += [x509.IPAddress(ipaddress.ip_address(ip)) for ip in ips]
        if names:
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        return Credential(builder.sign(self.key, hashes.SHA256()), key)


def _builder(
    cn: str,
    orgs: Iterable[str],
    key: Key,
    not_before: datetime | None,
    not_after: datetime | None,
    life: timedelta,
    issuer: CA | None,
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    not_after = not_after or now + life
    attributes = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, org) for org in orgs]
    subject = x509.Name([*attributes, x509.NameAttribute(NameOID.COMMON_NAME, cn)])
    builder = x509.CertificateBuilder(
        issuer_name=issuer.cert.subject if issuer else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
    )
    builder = builder.not_valid_before(not_before or min(now, not_after) - timedelta(hours=1))
    builder = builder.not_valid_after(not_after)
    if issuer is None:
        return builder
    authority = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.key.public_key())
    return builder.add_extension(authority, critical=False)


def _key_usage(key: Key, *, ca: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_encipherment=isinstance(key, rsa.RSAPrivateKey),
        key_cert_sign=ca,
        content_commitment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
