"""CA pins: the SHA-256 of a certificate's public key, as kubeadm prints it."""

import hashlib
import re
from collections.abc import Collection
from datetime import datetime

from kubejoin.findings import Malformed
from kubejoin.formats.text import unpadded
from kubejoin.frozen import frozen
from kubejoin.pki.certificate import Certificate, IssuerSearch

_DIGITS = 64


@frozen
class Pin:
    digest: str

    @classmethod
    def parse(cls, pasted: str) -> "Pin":
        """The complaints never quote the text: a token pasted in the wrong place lands here."""
        algorithm, colon, digest = unpadded(pasted).lower().partition(":")
        if not colon or algorithm != "sha256":
            raise Malformed("it must start with sha256:")
        digest = unpadded(digest)
        if not re.fullmatch("[0-9a-f]*", digest):
            raise Malformed("it holds characters other than hex digits")
        if len(digest) != _DIGITS:
            raise Malformed(f"it has {len(digest)} hex digits where {_DIGITS} are expected")
        return cls(digest)

    @classmethod
    def of(cls, certificate: Certificate) -> "Pin":
        return cls(hashlib.sha256(certificate.public_key).hexdigest())

    def __str__(self) -> str:
        return f"sha256:{self.digest}"


def parse_pins(pasted: Collection[str]) -> tuple[Pin, ...]:
    """Pins that were repeated, or listed with commas or spaces."""
    words = [word for text in pasted for word in re.split(r"[,\s]+", text) if unpadded(word)] or [*pasted]
    return tuple(dict.fromkeys(Pin.parse(word) for word in words))


def pinned(bundle: Collection[Certificate], pins: Collection[Pin], now: datetime) -> tuple[Certificate, ...]:
    """The members of an unverified bundle that the pins vouch for.

    Those are the pinned certificates, and the intermediate CAs that they signed: a server need not
    send its intermediates, and Python's TLS cannot be handed them in any other way.
    """
    vouched = [member for member in bundle if Pin.of(member) in pins]
    waiting = [member for member in bundle if member.is_ca and member.valid_at(now) and member not in vouched]
    search = IssuerSearch()
    for issuer in vouched:  # Grows while it is walked.
        signed = [member for member in waiting if search.signed(issuer, member)]
        vouched += signed
        waiting = [member for member in waiting if member not in signed]
    return tuple(vouched)


def pins_of(bundle: Collection[Certificate] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(Pin.of(member)) for member in bundle or ()))
