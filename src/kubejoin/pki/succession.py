"""Finds later certificates of the CA keys that someone already trusts."""

from collections.abc import Iterable
from datetime import datetime

from kubejoin.pki.certificate import Bundle, Certificate


def succeeds(later: Certificate, earlier: Certificate) -> bool:
    """Whether `later` is the same CA, by its key, its subject and its issuer, and ends later."""
    is_same = (later.public_key, later.subject, later.issuer) == (
        earlier.public_key,
        earlier.subject,
        earlier.issuer,
    )
    if not (is_same and later.is_ca and later.not_after > earlier.not_after):
        return False
    # Anyone can put a public key in a certificate. A root must have been signed by that very key.
    return later.subject != later.issuer or later.issued_by(earlier)


def with_successors(trusted: Bundle, offered: Iterable[Certificate], now: datetime) -> Bundle:
    """`trusted`, with each member replaced by its latest successor that is valid now. No key is added."""
    valid = [each for each in offered if each.valid_at(now)]

    def latest(member: Certificate) -> Certificate:
        later = (each for each in valid if succeeds(each, member))
        return max(later, key=lambda each: each.not_after, default=member)

    return tuple(dict.fromkeys(map(latest, trusted)))
