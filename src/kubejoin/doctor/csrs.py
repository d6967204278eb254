"""Reads CSRs, and explains one that has not become a certificate."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from cryptography import x509
from cryptography.x509.oid import NameOID

from kubejoin.cluster.session import list_all
from kubejoin.enroll.csr_enrollment import approve_command, not_looked_at, refused, unsigned
from kubejoin.findings import Cause, Finding, Malformed, error
from kubejoin.formats.duration import format_duration
from kubejoin.formats.fields import text_at
from kubejoin.kube.admission import kind_of
from kubejoin.kube.api import Api
from kubejoin.kube.csr import SERVING_SIGNER, Csr, Csrs
from kubejoin.pki.certificate import UNREADABLE, Bundle, attributes, load_bundle

STUCK_SECONDS = 2.0  # A healthy cluster is done in a fraction of that; the server's times are whole seconds.


def read_csrs(api: Api, **query: str) -> list[Csr]:
    csrs = Csrs(api)
    api.expect(csrs.list(limit=1))  # It settles which version of the API to list.
    return [Csr(body) for body in list_all(api, csrs.path, **query)]


def newest_first(csrs: Iterable[Csr]) -> list[Csr]:
    """Times are whole seconds; within one, an issued request counts as the later."""
    by_age = sorted(
        csrs, key=lambda c: (text_at(c.body, "metadata", "creationTimestamp"), bool(c.certificate))
    )
    return by_age[::-1]


def subject_of(csr: Csr) -> str:
    """The common name that the CSR requests, or "" if it cannot be read."""
    with suppress(*UNREADABLE):
        return "".join(attributes(x509.load_pem_x509_csr(csr.request).subject, NameOID.COMMON_NAME)[-1:])
    return ""


def chain_of(csr: Csr) -> Bundle:
    """What was issued. It is empty if that cannot be read."""
    with suppress(Malformed):
        return load_bundle(csr.certificate)
    return ()


def waited(csr: Csr, now: datetime) -> float:
    """Seconds since the request was made or approved, by the server's clock."""
    since = text_at(csr.condition("Approved"), "lastUpdateTime") or text_at(
        csr.body, "metadata", "creationTimestamp"
    )
    try:
        return (now - datetime.fromisoformat(since).astimezone(UTC)).total_seconds()
    except ValueError:
        return 0.0


def explain(
    csr: Csr, now: datetime, *, automatic: bool | None, held: Finding | None = None
) -> Finding | None:
    """Why a CSR has no certificate, or None if it has one or is too new to judge.

    `automatic` is whether Kubernetes may approve for this requester. `held` is the reason that kubejoin's
    approver gave for leaving it pending.
    """
    whose = f"CSR {csr.name} from {csr.requester}"
    if csr.refusal:
        return refused(csr, whose, then="ask again")
    seconds = waited(csr, now)
    if csr.certificate or seconds < STUCK_SECONDS:
        return None
    if not csr.undecided:
        return unsigned(f"{whose} was approved {format_duration(seconds)} ago", csr.signer)
    if held:
        return held
    pending = format_duration(seconds)
    approve = f"On the control plane, check it and run: {approve_command(csr.name)}"
    if csr.signer == SERVING_SIGNER:
        summary = (
            f"{whose} has been pending for {pending}. Kubernetes does not approve serving CSRs by itself."
        )
        return error(Cause.SERVING_CSR_UNAPPROVED, summary, fix=approve)
    if kind_of(csr):
        unseen = not_looked_at(csr)
        return replace(unseen, evidence=(f"{csr.requester} created it {pending} ago",))
    if automatic:
        summary = f"{whose} has been pending for {pending}, although it qualifies for automatic approval."
        return error(
            Cause.CLIENT_CSR_UNAPPROVED, summary, fix="On the control plane, start kube-controller-manager."
        )
    return error(
        Cause.CLIENT_CSR_UNAPPROVED,
        f"{whose} has waited {pending} for approval.",
        fix=approve,
    )
