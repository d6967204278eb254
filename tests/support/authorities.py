"""CA certificates as renewals and changes of key make them."""

from datetime import timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from kubejoin.lab import CA
from kubejoin.pki.certificate import load_bundle


def bundle(*members):
    return tuple(load_bundle(member.cert_pem)[0] for member in members)


def signed_again(ca, not_after=None, by=None):
    """Another certificate for the CA's key: a renewal, or with `by` a cross certificate."""
    issuer, end = by or ca, not_after or ca.cert.not_valid_after_utc
    builder = x509.CertificateBuilder(
        issuer.cert.subject,
        ca.cert.subject,
        ca.cert.public_key(),
        x509.random_serial_number(),
        extensions=list(ca.cert.extensions),
    )
    builder = builder.not_valid_before(min(ca.cert.not_valid_before_utc, end - timedelta(days=1)))
    return CA(builder.not_valid_after(end).sign(issuer.key, hashes.SHA256()), ca.key)
