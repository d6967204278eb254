"""Words the findings on a CA, and on what the ports of many kubelets serve."""

from collections.abc import Iterator
from datetime import datetime

from cryptography import x509

from kubejoin.findings import Cause, Finding, error, info, warning
from kubejoin.formats.duration import format_duration
from kubejoin.lifecycle.certificates import ServingFlaw, Validity, serving_flaw, validity
from kubejoin.pki.certificate import Bundle, Certificate, stamp
from kubejoin.pki.names import SubjectAltNames

REPAIR = "On the node, run: kubejoin repair"


def strictness(ca: Bundle | None) -> Finding | None:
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


def date_faults(leaf: Certificate, now: datetime, *, verified: bool) -> Iterator[Finding]:
    left = format_duration((leaf.not_after - now).total_seconds())
    if (state := validity(leaf, now)) is Validity.EXPIRED:
        ended = f"it ended {left} ago, at {stamp(leaf.not_after)}"
        yield (error if verified else warning)(
            Cause.SERVING_CERT_EXPIRED, "The kubelet's serving certificate has expired.", ended, fix=REPAIR
        )
    elif state is Validity.ENDING:
        yield warning(
            Cause.SERVING_CERT_EXPIRED,
            "The kubelet's serving certificate ends soon.",
            f"in {left}",
            fix=REPAIR,
        )


def serving_faults(
    chain: Bundle, ca: Bundle, wanted: SubjectAltNames, now: datetime, *, verified: bool
) -> Iterator[Finding]:
    """`verified` says that the API server checks kubelets, so that a bad certificate breaks logs and exec.

    No summary names the node, so that equal faults of many nodes can be grouped.
    """
    if not chain:
        yield error(
            Cause.SERVING_CSR_UNAPPROVED,
            "The kubelet has no serving certificate, so kubectl logs and exec fail.",
            "its port ends every handshake with an alert",
            fix=f"Approve its CSR (kubectl get csr), or start `kubejoin approver run`. Or ask again. {REPAIR}",
        )
        return
    leaf, graded = chain[0], error if verified else warning
    yield from date_faults(leaf, now, verified=verified)
    flaw = serving_flaw(chain, ca, wanted)
    if flaw is ServingFlaw.SELF_SIGNED:
        yield graded(
            Cause.SERVING_CERT_SELF_SIGNED,
            "The kubelet serves a certificate that it made itself, which whatever verifies kubelets refuses.",
            f"it is {leaf.subject}, for {leaf.names}",
            "" if leaf.names.ips else "it has no IP address",
            fix=REPAIR,
        )
    elif flaw is ServingFlaw.REPLACED_CA:
        summary = "The kubelet's serving certificate comes from a CA that the cluster no longer has."
        yield graded(Cause.NODE_CA_WRONG, summary, f"its issuer is {leaf.issuer}", fix=REPAIR)
    elif flaw is ServingFlaw.MISSING_NAMES:
        missing = wanted - leaf.names
        summary = "The kubelet's serving certificate is not valid for the Node's address."
        yield graded(
            Cause.NODE_IP_WRONG, summary, f"it lacks {missing}, and is valid for {leaf.names}", fix=REPAIR
        )
