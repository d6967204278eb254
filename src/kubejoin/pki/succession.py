"""Finds later certificates of the CA keys that someone already trusts."""

from collections.abc import Iterable
from datetime import datetime

from cryptography import x509

from kubejoin.pki.certificate import Bundle, Certificate


def succeeds(later: Certificate, earlier: Certificate) -> bool:
    """Whether `later` claims to be the same CA, and ends later."""
    return later.is_ca and later.not_after > earlier.not_after and _identity(later) == _identity(earlier)


def _identity(ca: Certificate) -> tuple[object, ...]:
    """OpenSSL finds an issuer by its key id, so with another one the certificates in use would fail."""
    ids = [each.value for each in ca.raw.extensions if isinstance(each.value, x509.SubjectKeyIdentifier)]
    return ca.public_key, ca.subject, ca.issuer, ids


def with_successors(trusted: Bundle, offered: Iterable[Certificate], now: datetime) -> Bundle:
    """`trusted`, with each member replaced by its latest successor that is valid now. No key is added.

    Anyone can put a public key in a certificate, so a successor must have been signed by a trusted key.
    """
    valid = [each for each in offered if each.valid_at(now)]

    def latest(member: Certificate) -> Certificate:
        later = (each for each in valid if succeeds(each, member) and any(map(each.issued_by, trusted)))
        return max(later, key=lambda each: each.not_after, default=member)

    return tuple(dict.fromkeys(map(latest, trusted)))
