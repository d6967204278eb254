"""The findings on a CA's extensions, and on the certificate that a kubelet serves. Pure."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from cryptography import x509

from kubejoin.findings import Cause, Finding, error, info, warning
from kubejoin.formats.duration import format_duration
from kubejoin.lifecycle.certificates import ServingFlaw, Validity, serving_flaw, validity
from kubejoin.lifecycle.serving_faults import self_signed_finding
from kubejoin.pki.certificate import Bundle, Certificate, chains_to, stamp
from kubejoin.pki.names import SubjectAltNames

REPAIR = "On the node, run: kubejoin repair"
FROM_A_FORMER_CA = "The kubelet's serving certificate comes from a CA that the cluster no longer has."


def strictness(ca: Bundle | None) -> Finding | None:
    """A note if a CA lacks the key usage extension, which strict verifiers require."""
    lacking = [c for c in ca or () if not any(isinstance(e.value, x509.KeyUsage) for e in c.raw.extensions)]
    if not lacking:
        return None
    return info(
        Cause.CA_FAILS_STRICT_CHECKS,
        "The cluster's CA has no key usage. kubejoin and kubectl accept it; Python 3.13's defaults do not.",
        f"it is {lacking[0].subject}",
        fix="If such a client must connect, reissue the CA certificate with the same key and with key usage, "
        "or clear only VERIFY_X509_STRICT in that client.",
    )


def date_faults(leaf: Certificate, now: datetime) -> Iterator[Finding]:
    """The finding for a serving certificate that has expired, or is overdue for rotation."""
    left = format_duration((leaf.not_after - now).total_seconds())
    if (state := validity(leaf, now)) is Validity.EXPIRED:
        ended = f"it expired {left} ago, at {stamp(leaf.not_after)}"
        yield error(
            Cause.SERVING_CERT_EXPIRED, "The kubelet's serving certificate has expired.", ended, fix=REPAIR
        )
    elif state is Validity.ENDING:
        yield warning(
            Cause.SERVING_CERT_EXPIRED,
            "The kubelet's serving certificate expires soon.",
            f"in {left}",
            fix=REPAIR,
        )


def serving_faults(
    chain: Bundle, ca: Bundle, wanted: SubjectAltNames, now: datetime, *, verified: bool | None
) -> Iterator[Finding]:
    """The faults of the certificate that a kubelet serves, with the severities that `status` gives them.

    `verified` is whether the API server verifies kubelets, or None if that is unknown. No summary names the
    node, so that equal faults of many nodes can be grouped.
    """
    if not chain:
        yield error(
            Cause.SERVING_CSR_UNAPPROVED,
            "The kubelet has no serving certificate, so kubectl logs and exec fail.",
            "it answers every TLS handshake with an alert",
            fix="Approve its CSR (kubectl get csr), or start `kubejoin approver run`. If it has no CSR, "
            "run on the node: kubejoin repair",
        )
        return
    flaw, dates = serving_flaw(chain, ca, wanted), date_faults(chain[0], now)
    if flaw is ServingFlaw.SELF_SIGNED:
        yield from (each.as_warning() if verified is False else each for each in dates)
        yield _self_signed(chain[0], verified=verified)
    elif verified or flaw is ServingFlaw.REPLACED_CA or chains_to(chain, ca):
        yield from dates
        yield from filter(None, [_unfit(chain[0], flaw, wanted, verified=verified)])
    else:
        # Its CA is one that kubejoin does not know, so this may be another host's, and nothing is seen to fail.
        faults = filter(None, [*dates, _unfit(chain[0], flaw, wanted, verified=verified)])
        yield from (replace(each, severity="info") for each in faults)


def _self_signed(leaf: Certificate, *, verified: bool | None) -> Finding:
    return self_signed_finding(
        verified,
        "The kubelet uses a self-signed serving certificate.",
        f"it is {leaf.subject}, for {leaf.names}",
        "" if leaf.names.ips else "it has no IP address",
        remedy="on the node, run: kubejoin repair",
    )


def _unfit(
    leaf: Certificate, flaw: ServingFlaw | None, wanted: SubjectAltNames, *, verified: bool | None
) -> Finding | None:
    if flaw is ServingFlaw.REPLACED_CA:
        return error(Cause.NODE_CA_WRONG, FROM_A_FORMER_CA, f"its issuer is {leaf.issuer}", fix=REPAIR)
    if flaw is None:
        return None
    if not (verified or leaf.names.texts()):
        # Some systems' own joins have the kubelet serve its client certificate, and the node works.
        return info(
            Cause.SERVING_CERT_SELF_SIGNED,
            "The kubelet serves a certificate without SANs. Clients that verify kubelets reject it.",
            f"it is {leaf.subject}",
            fix=f"{REPAIR} --serving-cert always",
        )
    summary = "The kubelet's serving certificate is not valid for the Node's address."
    evidence = f"it lacks {wanted - leaf.names}, and is valid for {leaf.names}"
    return error(Cause.NODE_IP_WRONG, summary, evidence, fix=REPAIR)
