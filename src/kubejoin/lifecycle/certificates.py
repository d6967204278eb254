"""Judges one certificate: its dates, when it is due, and whether it is fit to serve. Pure."""

from datetime import datetime, timedelta
from enum import Enum, auto

from kubejoin.findings import Cause, Finding, error, warning
from kubejoin.findings.platforms import THIS_PLATFORM
from kubejoin.formats.duration import format_duration
from kubejoin.frozen import frozen
from kubejoin.kube.csr import CLIENT_SIGNER, SERVING_SIGNER
from kubejoin.pki.certificate import Bundle, Certificate, chains_to, stamp
from kubejoin.pki.names import SubjectAltNames

DUE = 0.7
OVERDUE = 0.92  # A kubelet rotates between 70% and 90%.
CONTROL_PLANE_NOTICE = timedelta(days=30)
"""How long before its end a control plane's certificate gets a warning."""
CA_NOTICE = timedelta(days=365)


@frozen
class Role:
    """What a certificate is for, who signs it, and the cause that names its expiry."""

    name: str
    signer: str
    expired: Cause


CLIENT = Role("client", CLIENT_SIGNER, Cause.CLIENT_CERT_EXPIRED)
SERVING = Role("serving", SERVING_SIGNER, Cause.SERVING_CERT_EXPIRED)
# The host signs these two kinds itself.
CONTROL_PLANE = Role("control-plane", "", Cause.CONTROL_PLANE_CERT_EXPIRED)
AUTHORITY = Role("CA", "", Cause.CA_EXPIRED)


class Validity(Enum):
    """Where a moment lies in a certificate's life."""

    NOT_YET = auto()
    VALID = auto()
    ENDING = auto()
    EXPIRED = auto()


class ServingFlaw(Enum):
    """Why a client that verifies kubelets would refuse a serving certificate, its dates aside."""

    SELF_SIGNED = auto()
    REPLACED_CA = auto()
    MISSING_NAMES = auto()


def seconds_until(share: float, leaf: Certificate, now: datetime) -> float:
    """The time until `share` of the certificate's life has passed."""
    return (leaf.not_before + (leaf.not_after - leaf.not_before) * share - now).total_seconds()


def threshold(*, agent_rotates: bool) -> float:
    """The share of its life at which kubejoin renews a certificate. An agent that rotates goes first."""
    return OVERDUE if agent_rotates else DUE


def validity(leaf: Certificate, now: datetime) -> Validity:
    if leaf.not_after < now:
        return Validity.EXPIRED
    if leaf.not_before > now:
        return Validity.NOT_YET
    return Validity.ENDING if seconds_until(OVERDUE, leaf, now) < 0 else Validity.VALID


def date_finding(leaf: Certificate, now: datetime, role: Role, whose: str, *, fix: str) -> Finding | None:
    """What is wrong with a certificate's dates. `whose` is such as "the node's", and `fix` replaces it."""
    what = f"{whose} {role.name} certificate"
    left = format_duration((leaf.not_after - now).total_seconds())
    period = f"it is valid from {stamp(leaf.not_before)} to {stamp(leaf.not_after)}"
    match validity(leaf, now):
        case Validity.EXPIRED:
            return error(role.expired, f"{what.capitalize()} expired {left} ago.", period, fix=fix)
        case Validity.ENDING:
            return warning(role.expired, f"{what.capitalize()} expires in {left}.", period, fix=fix)
        case Validity.NOT_YET:
            summary = f"By this machine's clock, {what} is not valid yet."
            set_clock = f"To set this machine's time, {THIS_PLATFORM.set_clock}."
            return error(Cause.CLOCK_SKEW, summary, period, fix=set_clock)
        case _:
            return None


def end_finding(
    certificate: Certificate, now: datetime, notice: timedelta, cause: Cause, what: str, *, fix: str
) -> Finding | None:
    """An error once the certificate has ended, and a warning from `notice` before. `what` starts a sentence."""
    left = certificate.not_after - now
    span, ends = format_duration(left.total_seconds()), stamp(certificate.not_after)
    if left < timedelta(0):
        return error(cause, f"{what} expired {span} ago.", f"it expired at {ends}", fix=fix)
    return (
        warning(cause, f"{what} expires in {span}.", f"it expires at {ends}", fix=fix)
        if left <= notice
        else None
    )


def is_self_signed(chain: Bundle, ca: Bundle | None) -> bool:
    """Whether the chain ends in a root that is not the cluster's, as a kubelet's own does."""
    return chain[-1].issued_by(chain[-1]) and not chains_to(chain[-1:], ca or ())


def serving_flaw(chain: Bundle, ca: Bundle | None, wanted: SubjectAltNames) -> ServingFlaw | None:
    if is_self_signed(chain, ca):
        return ServingFlaw.SELF_SIGNED
    # A cluster may sign for kubelets with a CA of their own, but that one has a name of its own too.
    if any(chain[-1].issuer == member.subject for member in ca or ()) and not chains_to(chain, ca or ()):
        return ServingFlaw.REPLACED_CA
    return ServingFlaw.MISSING_NAMES if wanted - chain[0].names else None
