"""Certificate signing requests, as kubejoin makes them."""

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import NameOID

from kubejoin.frozen import frozen
from kubejoin.pki.certificate import UNREADABLE, public_key_der
from kubejoin.pki.keys import PrivateKey
from kubejoin.pki.names import NODES_GROUP, SubjectAltNames, node_user


@frozen
class Subject:
    """Whom a certificate is for. Kubernetes reads the CN as the user and each O as a group."""

    user: str
    groups: tuple[str, ...] = ()
    names: SubjectAltNames = SubjectAltNames()

    @classmethod
    def node(cls, name: str, names: SubjectAltNames | None = None) -> "Subject":
        return cls(node_user(name), (NODES_GROUP,), names or SubjectAltNames())


def distinguished_name(subject: Subject) -> x509.Name:
    # Without the private switch, cryptography refuses the CN of any node name over 52 characters.
    user = x509.NameAttribute(NameOID.COMMON_NAME, subject.user, _validate=False)
    return x509.Name(
        [*(x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in subject.groups), user]
    )


def general_names(names: SubjectAltNames) -> list[x509.GeneralName]:
    return [*map(x509.DNSName, names.dns), *map(x509.IPAddress, names.ips)]


def signing_request(subject: Subject, key: PrivateKey) -> str:
    """The request in PEM."""
    builder = x509.CertificateSigningRequestBuilder().subject_name(distinguished_name(subject))
    if subject.names:
        builder = builder.add_extension(
            x509.SubjectAlternativeName(general_names(subject.names)), critical=False
        )
    digest = None if isinstance(key.raw, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    return builder.sign(key.raw, digest).public_bytes(Encoding.PEM).decode()


def requested_key(pem: bytes) -> bytes | None:
    """The public key in a request that its owner signed."""
    try:
        request = x509.load_pem_x509_csr(pem)
        return public_key_der(request.public_key()) if request.is_signature_valid else None
    except UNREADABLE:
        return None
