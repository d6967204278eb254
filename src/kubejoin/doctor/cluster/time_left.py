"""Decides when each of a node's certificates expires, and whether that is a fault. Pure.

What the port serves counts first, and then what the kubelet reports. A CSR shows only what was issued: the kubelet
may never have loaded it, so it can raise an alarm and can never give the all-clear.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import cast

from kubejoin.doctor.certificates import date_faults
from kubejoin.doctor.cluster.grouping import some
from kubejoin.doctor.cluster.kubelet_metrics import End, Unknown
from kubejoin.findings import Finding, Json, Malformed, error, info, warning
from kubejoin.findings.advice import ControlPlaneAdvice
from kubejoin.formats.duration import format_duration, parse_duration
from kubejoin.formats.fields import objects_at, text_at
from kubejoin.frozen import frozen
from kubejoin.lifecycle.certificates import CLIENT, SERVING, Role, Validity, validity
from kubejoin.pki.certificate import Certificate, stamp

_SAME_END = timedelta(seconds=5)
_DURATION_FLAGS = ("cluster-signing-duration", "experimental-cluster-signing-duration")


@frozen
class Lifetime:
    """How long a certificate is taken to last, and what says so. A kubelet reports only the expiry."""

    span: timedelta
    source: str


DEFAULT_LIFETIME = Lifetime(timedelta(days=365), "the signer's default")


@frozen
class Issued:
    """The certificate in a CSR."""

    csr: str
    leaf: Certificate

    @property
    def lifetime(self) -> Lifetime:
        return Lifetime(self.leaf.not_after - self.leaf.not_before, f"CSR {self.csr}")


@frozen
class TimeLeft:
    """When one certificate expires. `is_overdue` once it is past the point at which it should have been rotated."""

    end: End
    is_overdue: bool = False
    findings: Sequence[Finding] = ()
    is_from_a_csr: bool = False

    def expires(self) -> str | None:
        return None if isinstance(self.end, Unknown) else stamp(self.end)

    def seconds(self, now: datetime) -> int | None:
        return None if isinstance(self.end, Unknown) else int((self.end - now).total_seconds())


@frozen
class _Dates:
    not_before: datetime
    not_after: datetime


def signers_lifetime(newest: Issued | None, kubeadm: Json | None) -> Lifetime:
    """`newest` is the last certificate that a kubelet got without asking for a lifetime."""
    if newest:
        return newest.lifetime
    place = ("controllerManager", "extraArgs")  # A list from v1beta4 on; a map before.
    values = [
        text_at(each, "value") for each in objects_at(kubeadm, *place) if each.get("name") in _DURATION_FLAGS
    ]
    for text in (*reversed(values), *(text_at(kubeadm, *place, flag) for flag in _DURATION_FLAGS)):
        with suppress(Malformed):
            if seconds := parse_duration(text):
                return Lifetime(timedelta(seconds=seconds), "kubeadm-config")
    return DEFAULT_LIFETIME


def of_serving(
    served: Certificate | None, told: End, issued: Issued | None, usual: Lifetime, now: datetime
) -> TimeLeft:
    """A certificate that was `served` gets its findings from the port's verdict."""
    if served:
        return TimeLeft(served.not_after, _is_overdue(served, now))
    if not isinstance(told, Unknown):
        dates, source = _dates(told, issued, usual)
        return TimeLeft(told, _is_overdue(dates, now), _serving_faults(dates, now, source))
    if issued and validity(issued.leaf, now) is Validity.ENDING:
        source = f"this is the certificate in CSR {issued.csr}; the one that the kubelet serves was not seen"
        return TimeLeft(issued.leaf.not_after, True, _serving_faults(issued.leaf, now, source), True)
    return TimeLeft(told)


def of_client(
    told: End, issued: Issued | None, usual: Lifetime, now: datetime, advice: ControlPlaneAdvice
) -> TimeLeft:
    enrol = f"Create a token with {advice.new_token}, and run on the node: kubejoin repair --token TOKEN"
    if told is Unknown.NO_CERTIFICATE:
        summary = "The kubelet has no valid client certificate: it has expired, or none was issued yet."
        return TimeLeft(told, True, [error(CLIENT.expired, summary, told.value, fix=enrol)])
    if isinstance(told, Unknown):
        return TimeLeft(told)
    dates, source = _dates(told, issued, usual)
    left = format_duration((told - now).total_seconds())
    match validity(dates, now):
        case Validity.EXPIRED:
            summary = "The kubelet's client certificate has expired."
            finding = error(CLIENT.expired, summary, f"it expired {left} ago, at {stamp(told)}", fix=enrol)
        case Validity.ENDING:
            summary = "The kubelet's client certificate expires soon, and the kubelet has not rotated it."
            fix = "On the node, run: kubejoin renew"
            finding = warning(CLIENT.expired, summary, f"in {left}", source, fix=fix)
        case _:
            return TimeLeft(told)
    return TimeLeft(told, True, [finding])


def unknown_note(role: Role, by_node: Mapping[str, TimeLeft]) -> Finding | None:
    """Names the nodes of which nothing, or only a CSR, says when the certificate expires."""
    unknown = {name: each.end for name, each in by_node.items() if isinstance(each.end, Unknown)}
    inferred = [name for name, each in by_node.items() if each.is_from_a_csr]
    if not (count := len(unknown or inferred)):
        return None
    state, nodes = "unknown" if unknown else "known only from a CSR", f"{count} node{'s' * (count > 1)}"
    direct = (
        "Run this without --no-direct on a machine that reaches the kubelets' ports, such as a control plane."
    )
    return info(
        role.expired,
        f"The {role.name} certificate's expiry is {state} for {nodes}.",
        *_reasons(unknown),
        f"taken from the newest issued CSR: {some(inferred)}" if inferred else "",
        fix=f"{direct} Or, on the node, run: kubejoin status"
        if role is SERVING
        else "On the node, run: kubejoin status",
    )


def _reasons(unknown: Mapping[str, Unknown]) -> Iterator[str]:
    for reason in Unknown:
        if names := [name for name, why in unknown.items() if why is reason]:
            yield f"{some(names)}: {reason.value}"


def _dates(end: datetime, issued: Issued | None, usual: Lifetime) -> tuple[Certificate, str]:
    """The dates of a certificate of which only the end is known, for the rules that read nothing else of one."""
    lifetime = issued.lifetime if issued and abs(issued.leaf.not_after - end) <= _SAME_END else usual
    start = end - min(lifetime.span, end - datetime.min.replace(tzinfo=end.tzinfo))
    span = format_duration(lifetime.span.total_seconds())
    source = (
        f"the expiry is from the kubelet's metrics; a lifetime of {span} is assumed, from {lifetime.source}"
    )
    return cast("Certificate", _Dates(start, end)), source


def _is_overdue(dates: Certificate, now: datetime) -> bool:
    return validity(dates, now) in (Validity.ENDING, Validity.EXPIRED)


def _serving_faults(dates: Certificate, now: datetime, source: str) -> list[Finding]:
    return [replace(each, evidence=(*each.evidence, source)) for each in date_faults(dates, now)]
