"""Names the cause when a server's certificate does not verify."""

from datetime import datetime

from kubejoin.findings import Cause, Finding, error
from kubejoin.findings.advice import ControlPlaneAdvice, SystemAdvice
from kubejoin.formats.duration import format_duration
from kubejoin.kube.endpoint import Endpoint
from kubejoin.pki.certificate import Bundle, stamp

UNTRUSTED = Cause.NODE_CA_WRONG


def is_about_dates(reason: str) -> bool:
    """Whether OpenSSL's `reason` for rejecting a certificate depends on this machine's clock."""
    return "has expired" in reason or "not yet valid" in reason


def why_rejected(
    endpoint: Endpoint,
    name: str,
    chain: Bundle,
    reason: str,
    advice: SystemAdvice,
    *,
    now: datetime,
    server_time: datetime | None = None,
    anchors: Bundle = (),
) -> Finding:
    """The finding for a certificate that did not verify against `anchors`.

    `reason` is OpenSSL's. It checks the issuer first, so any other complaint means the issuer is right.
    """
    if "mismatch" in reason and ("Hostname" in reason or "IP address" in reason):
        return error(
            Cause.API_CERT_SAN_MISSING,
            f"The certificate of the API server at {endpoint} is not valid for {name}.",
            f"it is valid for {chain[0].names}" if chain else reason,
            fix=f"Use a name or address that it lists. Or {advice.control_plane.add_name.format(name=name)}.",
        )
    if is_about_dates(reason):
        return _out_of_date(endpoint, chain, anchors, reason, now, server_time, advice)
    return error(
        UNTRUSTED,
        f"The certificate of the server at {endpoint} is not signed by the expected CA.",
        reason,
        f"it is {chain[0].subject}, issued by {chain[0].issuer}" if chain else "",
        fix=f"Compare the CA with {advice.control_plane.ca_file}, and check "
        f"that {endpoint} is that cluster and that no proxy or load balancer terminates TLS.",
    )


def renew_or_fetch_ca(advice: ControlPlaneAdvice) -> str:
    """The fix for a CA certificate that ends. A client cannot tell whether the cluster has a later one."""
    return (
        f"{advice.renew_ca}. If the CA has been renewed already, this is its earlier certificate. On a node "
        f"that has joined, run `kubejoin renew`. For a join with a pin, run `{advice.prepare}` on the "
        f"control plane. A CA file or a kubeconfig needs a new copy of {advice.ca_file}."
    )


def _has_an_issuer_at(moment: datetime, chain: Bundle, anchors: Bundle) -> bool:
    issuers = [anchor for anchor in anchors if any(member.issuer == anchor.subject for member in chain)]
    return not issuers or any(issuer.valid_at(moment) for issuer in issuers)


def _valid_at(moment: datetime, chain: Bundle, anchors: Bundle) -> bool:
    return _has_an_issuer_at(moment, chain, anchors) and all(member.valid_at(moment) for member in chain)


def _out_of_date(
    endpoint: Endpoint,
    chain: Bundle,
    anchors: Bundle,
    reason: str,
    now: datetime,
    server_time: datetime | None,
    advice: SystemAdvice,
) -> Finding:
    culprit = next((member for member in chain if not member.valid_at(now)), None)
    evidence = [
        f"{culprit.subject} is valid from {stamp(culprit.not_before)} to {stamp(culprit.not_after)}"
        if culprit
        else f"the CA's own {reason}",
        f"this machine's clock says {stamp(now)}",
        f"the server's clock says {stamp(server_time)}" if server_time else "",
    ]
    skew = abs((now - server_time).total_seconds()) if server_time else 0
    right_by_the_server = server_time and skew > 60 and _valid_at(server_time, chain, anchors)
    if right_by_the_server or "not yet valid" in reason:
        return error(
            Cause.CLOCK_SKEW,
            f"This machine's clock is {format_duration(skew)} off the server's, so its certificate seems invalid."
            if right_by_the_server
            else f"By this machine's clock, the certificate of {endpoint} is not valid yet.",
            *evidence,
            fix=f"Check the time on the control plane, and on this machine {advice.platform.set_clock}. "
            "Reissue a certificate that was made under a wrong clock.",
        )
    control_plane = advice.control_plane
    if chain and chain[0].valid_at(now):
        summary = f"The CA of the API server at {endpoint} has expired. The server's own certificate has not."
        return error(Cause.CA_EXPIRED, summary, *evidence, fix=renew_or_fetch_ca(control_plane))
    return error(
        Cause.API_CERT_EXPIRED,
        f"The certificate of the API server at {endpoint} has expired.",
        *evidence,
        fix=f"{control_plane.renew_certificate}."
        if _has_an_issuer_at(now, chain, anchors)
        else f"Its CA has expired too, and must be renewed first. {control_plane.renew_ca}.",
    )
