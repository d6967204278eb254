"""Compares CA bundles by key, since a renewal gives one key several certificates. Pure."""

from collections.abc import Iterable
from datetime import datetime

from kubejoin.pki.certificate import Bundle, Certificate, chains_to, stamp
from kubejoin.pki.pin import Pin


def keys_of(bundle: Iterable[Certificate]) -> set[bytes]:
    return {member.public_key for member in bundle}


def one_for_each_key(bundle: Iterable[Certificate]) -> Bundle:
    """The certificate of each key that ends last."""
    by_end = sorted(bundle, key=lambda member: member.not_after)
    return tuple({member.public_key: member for member in by_end}.values())


def signers_of(chain: Bundle, bundle: Bundle) -> Bundle:
    """The members of `bundle` that would each verify `chain`."""
    return tuple(member for member in bundle if chains_to(chain, (member,)))


def first_seen(member: Certificate, known: Bundle) -> datetime:
    """When the earliest certificate for the member's key starts. A renewal does not make a CA newer."""
    return min(each.not_before for each in (member, *known) if each.public_key == member.public_key)


def described(member: Certificate) -> str:
    """Enough to tell CAs of one name apart."""
    return f"{member.subject} ({str(Pin.of(member))[:19]}..., until {stamp(member.not_after)})"
