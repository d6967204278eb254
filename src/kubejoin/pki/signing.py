"""Signs certificates with a CA's own key."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.x509.oid import ExtendedKeyUsageOID

from kubejoin.pki.certificate import Certificate
from kubejoin.pki.keys import KeyPair, PrivateKey
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.request import Subject, distinguished_name, general_names

_BACKDATED = timedelta(minutes=5)  # As by kubeadm and by the cluster's signer.
_PURPOSES = {"client": ExtendedKeyUsageOID.CLIENT_AUTH, "server": ExtendedKeyUsageOID.SERVER_AUTH}

Extensions = list[tuple[x509.ExtensionType, bool]]
"""Each extension, and whether it is critical."""


def issue(
    subject: Subject, purpose: Literal["client", "server"], ca: KeyPair, now: datetime, ends: datetime
) -> KeyPair:
    """A certificate for a new key."""
    extensions: Extensions = [
        (_key_usage(signs_certificates=False), True),
        (x509.ExtendedKeyUsage([_PURPOSES[purpose]]), False),
        (x509.BasicConstraints(ca=False, path_length=None), True),
    ]
    key = PrivateKey.generate()
    return KeyPair(
        (_leaf(distinguished_name(subject), key, extensions, subject.names, ca, now - _BACKDATED, ends),), key
    )


def reissue(
    old: KeyPair, key: PrivateKey, ca: KeyPair, now: datetime, ends: datetime, more: SubjectAltNames
) -> KeyPair:
    """`old` with new dates, for `key`, and with `more` names. Its subject, usages and intermediates stay."""
    stale = (x509.AuthorityKeyIdentifier, *(() if key == old.key else (x509.SubjectKeyIdentifier,)))
    extensions = [each for each in _extensions(old.leaf) if not isinstance(each[0], stale)]
    leaf = _leaf(
        old.leaf.raw.subject, key, extensions, more - old.leaf.names, ca, _start(old.leaf, now), ends
    )
    return KeyPair((leaf, *old.chain[1:]), key)


def renew_ca(ca: KeyPair, now: datetime, ends: datetime) -> Certificate:
    """A root with new dates. Its key, subject and key id stay, so whatever it has signed still verifies."""
    extensions = _extensions(ca.leaf)
    if not any(isinstance(value, x509.KeyUsage) for value, _ in extensions):
        extensions.append((_key_usage(signs_certificates=True), True))
    # Some tools name the issuer by its serial number too, which OpenSSL then compares.
    is_named = any(getattr(value, "authority_cert_serial_number", None) for value, _ in extensions)
    serial = ca.leaf.raw.serial_number if is_named else x509.random_serial_number()
    return _sign(ca.leaf.raw.subject, ca.key, extensions, serial, ca, _start(ca.leaf, now), ends)


def _start(old: Certificate, now: datetime) -> datetime:
    """One that has expired keeps its start. If only a clock that jumped ahead says so, the new one works too."""
    return old.not_before if old.not_after < now else now - _BACKDATED


def _leaf(
    subject: x509.Name,
    key: PrivateKey,
    extensions: Extensions,
    more: SubjectAltNames,
    ca: KeyPair,
    starts: datetime,
    ends: datetime,
) -> Certificate:
    """It never outlasts its CA."""
    if more:
        held = [each for each in extensions if isinstance(each[0], x509.SubjectAlternativeName)]
        names = [
            name for value, _ in held if isinstance(value, x509.SubjectAlternativeName) for name in value
        ]
        extensions = [each for each in extensions if each not in held]
        extensions.append((x509.SubjectAlternativeName([*names, *general_names(more)]), False))
    issuer: Extensions = [
        (x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(value), False)
        for value, _ in _extensions(ca.leaf)
        if isinstance(value, x509.SubjectKeyIdentifier)
    ]
    serial = x509.random_serial_number()
    return _sign(subject, key, [*extensions, *issuer], serial, ca, starts, min(ends, ca.leaf.not_after))


def _sign(
    subject: x509.Name,
    key: PrivateKey,
    extensions: Iterable[tuple[x509.ExtensionType, bool]],
    serial: int,
    ca: KeyPair,
    starts: datetime,
    ends: datetime,
) -> Certificate:
    builder = x509.CertificateBuilder(ca.leaf.raw.subject, subject, key.raw.public_key(), serial)
    builder = builder.not_valid_before(starts).not_valid_after(ends)
    for value, critical in extensions:
        builder = builder.add_extension(value, critical)
    digest = None if isinstance(ca.key.raw, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    return Certificate.of(builder.sign(ca.key.raw, digest))


def _extensions(certificate: Certificate) -> Extensions:
    return [(each.value, each.critical) for each in certificate.raw.extensions]


def _key_usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        encipher_only=False,
        decipher_only=False,
    )
