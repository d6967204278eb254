"""Serving CSRs as the policy sees them, made without a cluster."""

import base64
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import NameOID

from kubejoin.kube.csr import SERVING_SIGNER, Csr

KEY = ec.generate_private_key(ec.SECP256R1())


def pem(names, cns, orgs=("system:nodes",), key=KEY, extensions=()):
    subject = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, org) for org in orgs]
    subject += [x509.NameAttribute(NameOID.COMMON_NAME, cn) for cn in cns]
    builder = x509.CertificateSigningRequestBuilder(x509.Name(subject))
    for extension in [*([x509.SubjectAlternativeName(map(general, names))] if names else []), *extensions]:
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)


def general(name):
    if not isinstance(name, str):
        return name
    try:
        return x509.IPAddress(ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def serving(*names, node="w1", cns=None, request=None, spec=None, **parts):
    user = f"system:node:{node}"
    fields = {
        "request": base64.b64encode(request or pem(names, cns or [user], **parts)).decode(),
        "signerName": SERVING_SIGNER,
        "username": user,
        "groups": ["system:nodes"],
        "usages": ["digital signature", "server auth"],
    }
    return Csr({"spec": fields | (spec or {})})
