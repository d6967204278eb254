"""Certificates and credentials as they appear in a report's `result`."""

from datetime import datetime
from typing import TypedDict

from kubejoin.kube.server import Server
from kubejoin.pki.certificate import Certificate, stamp
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.pin import pins_of


class CertificateResult(TypedDict):
    subject: str
    issuer: str
    names: list[str]
    not_before: str
    not_after: str
    seconds_left: int


class FileResult(CertificateResult):
    """`kind` is ca, certificate or kubeconfig. An `external` one cannot be renewed on this host."""

    name: str
    path: str
    kind: str
    external: bool


class ComponentResult(TypedDict):
    name: str
    healthy: bool
    outdated: bool


class CredentialsResult(TypedDict, total=False):
    server: str | None
    ca_cert_hashes: list[str]
    client_certificate: CertificateResult | None
    serving_certificate: CertificateResult | None


def describe_certificate(leaf: Certificate, now: datetime) -> CertificateResult:
    return {
        "subject": leaf.subject,
        "issuer": leaf.issuer,
        "names": leaf.names.texts(),
        "not_before": stamp(leaf.not_before),
        "not_after": stamp(leaf.not_after),
        "seconds_left": int((leaf.not_after - now).total_seconds()),
    }


def describe(
    server: Server | None, client: KeyPair | None, serving: KeyPair | None, now: datetime
) -> CredentialsResult:
    return {
        "server": server.endpoint.url if server else None,
        "ca_cert_hashes": list(pins_of(server.ca if server else None)),
        "client_certificate": describe_certificate(client.leaf, now) if client else None,
        "serving_certificate": describe_certificate(serving.leaf, now) if serving else None,
    }
