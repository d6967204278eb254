"""Warns before the API server's certificate or the cluster's CA expires. Pure."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from operator import attrgetter

from kubejoin.findings import Cause, Finding
from kubejoin.findings.advice import ControlPlaneAdvice
from kubejoin.lifecycle.certificates import CA_NOTICE, CONTROL_PLANE_NOTICE, end_finding
from kubejoin.pki.certificate import Bundle, Certificate, IssuerSearch

_END = attrgetter("not_after")


def server_end(served: Bundle, now: datetime, advice: ControlPlaneAdvice) -> Finding | None:
    if not served:
        return None
    what, fix = "The API server's certificate", f"{advice.renew_certificate}."
    return end_finding(served[0], now, CONTROL_PLANE_NOTICE, Cause.API_CERT_EXPIRED, what, fix=fix)


def ca_ends(in_use: Iterable[Bundle], ca: Bundle, now: datetime, *, fix: str) -> list[Finding]:
    """A finding for each CA whose expiry will soon keep one of the chains `in_use` from verifying against `ca`."""
    return [
        replace(finding, evidence=(f"it is {member.subject}", *finding.evidence))
        for member in dict.fromkeys(_limit(chain, ca) for chain in in_use)
        if member
        and (finding := end_finding(member, now, CA_NOTICE, Cause.CA_EXPIRED, "The cluster's CA", fix=fix))
    ]


def _limit(chain: Bundle, anchors: Bundle) -> Certificate | None:
    """The CA that expires first, on the path to an anchor that lasts longest."""
    search, limits = IssuerSearch(), list[Certificate]()
    for depth, member in enumerate(chain):
        if depth and not search.signed(member, chain[depth - 1]):
            break
        reached = [each for each in anchors if (each == member and each.is_ca) or search.signed(each, member)]
        limits += [min((anchor, *chain[1 : depth + 1]), key=_END) for anchor in reached]
    return max(limits, key=_END, default=None)
