"""Names the cause when a server's certificate does not verify."""

from datetime import datetime

from kubejoin.findings import Cause, Finding, error
from kubejoin.formats.duration import format_duration
from kubejoin.kube.endpoint import Endpoint
from kubejoin.pki.certificate import Bundle, stamp

UNTRUSTED = Cause.NODE_CA_WRONG


def why_rejected(
    endpoint: Endpoint,
    name: str,
    chain: Bundle,
    reason: str,
    *,
    now: datetime,
    server_time: datetime | None = None,
) -> Finding:
    """`reason` is OpenSSL's. It checks the issuer first, so any other complaint means the issuer is right."""
    if "mismatch" in reason and ("Hostname" in reason or "IP address" in reason):
        return error(
            Cause.API_CERT_SAN_MISSING,
            f"The certificate of the API server at {endpoint} is not valid for {name}.",
            f"it is valid for {chain[0].names}" if chain else reason,
            fix=f"Use a name or address that it lists. Or add {name} to it on each control plane "
            "(kubeadm: apiServer.certSANs; k3s and RKE2: --tls-san) and reissue it.",
        )
    if "has expired" in reason or "not yet valid" in reason:
        return _out_of_date(endpoint, chain, reason, now, server_time)
    return error(
        UNTRUSTED,
        f"The certificate of the server at {endpoint} is not signed by the CA that it should be.",
        reason,
        f"it is {chain[0].subject}, issued by {chain[0].issuer}" if chain else "",
        fix="Take the CA from this cluster's control plane (kubeadm: /etc/kubernetes/pki/ca.crt), and check "
        f"that {endpoint} is that cluster and that nothing on the way ends TLS.",
    )


def _out_of_date(
    endpoint: Endpoint, chain: Bundle, reason: str, now: datetime, server_time: datetime | None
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
    right_by_the_server = server_time and skew > 60 and all(member.valid_at(server_time) for member in chain)
    if right_by_the_server or "not yet valid" in reason:
        return error(
            Cause.CLOCK_SKEW,
            f"This machine's clock is {format_duration(skew)} off the server's, so its certificate seems invalid."
            if right_by_the_server
            else f"By this machine's clock, the certificate of {endpoint} is not valid yet.",
            *evidence,
            fix="Set the time on this machine and on the control plane (timedatectl set-ntp true). "
            "Reissue a certificate that was made under a wrong clock.",
        )
    return error(
        Cause.API_CERT_EXPIRED,
        f"The certificate of the API server at {endpoint} has expired.",
        *evidence,
        fix="On each control plane, renew it (kubeadm certs renew apiserver) and restart kube-apiserver.",
    )
