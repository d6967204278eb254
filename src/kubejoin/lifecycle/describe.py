"""Credentials as they appear in a report's `result`."""

from datetime import UTC, datetime

from kubejoin.findings import Json
from kubejoin.lifecycle.profile import Credentials
from kubejoin.pki.certificate import Certificate, stamp
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.pin import pins_of


def describe_pair(pair: KeyPair | None) -> Json | None:
    return describe_certificate(pair.leaf) if pair else None


def describe_certificate(leaf: Certificate) -> Json:
    return {
        "subject": leaf.subject,
        "issuer": leaf.issuer,
        "names": leaf.names.texts(),
        "not_before": stamp(leaf.not_before),
        "not_after": stamp(leaf.not_after),
        "seconds_left": int((leaf.not_after - datetime.now(UTC)).total_seconds()),
    }


def describe(credentials: Credentials) -> Json:
    return {
        "server": credentials.server.endpoint.url,
        "ca_cert_hashes": list(pins_of(credentials.server.ca)),
        "client_certificate": describe_pair(credentials.client),
        "serving_certificate": describe_pair(credentials.serving),
    }
