"""Finds later certificates of the CA keys that someone already trusts."""

from collections.abc import Iterable
from datetime import datetime

from cryptography import x509

from kubejoin.pki.certificate import Bundle, Certificate


def is_same_ca(one: Certificate, other: Certificate) -> bool:
    """Whether both name the same key, subject and issuer. It checks no signature."""
    return (one.public_key, one.subject, one.issuer) == (other.public_key, other.subject, other.issuer)


def _succeeds(later: Certificate, earlier: Certificate) -> bool:
    """OpenSSL finds an issuer by its key id, so with another one the certificates in use would fail.

    A CA that Go made before 1.15 has none, and nor do its certificates, so its successor may have any.
    """
    keeps_key_id = _key_ids(earlier) in ([], _key_ids(later))
    return later.is_ca and later.not_after > earlier.not_after and is_same_ca(later, earlier) and keeps_key_id


def _key_ids(ca: Certificate) -> list[x509.ExtensionType]:
    return [each.value for each in ca.raw.extensions if isinstance(each.value, x509.SubjectKeyIdentifier)]


def with_successors(trusted: Bundle, offered: Iterable[Certificate], now: datetime) -> Bundle:
    """`trusted`, with each member replaced by its latest successor that is valid now. No key is added.

    Anyone can put a public key in a certificate, so a successor must have been signed by a trusted key.
    """
    valid = [each for each in offered if each.valid_at(now)]

    def latest(member: Certificate) -> Certificate:
        later = (each for each in valid if _succeeds(each, member) and any(map(each.issued_by, trusted)))
        return max(later, key=lambda each: each.not_after, default=member)

    return tuple(dict.fromkeys(map(latest, trusted)))
