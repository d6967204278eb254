"""The CAs that a TLS server names when it asks for a client certificate.

Go names every certificate of its client CA file, so a handshake shows that file's subjects and their number
without any credential.
"""

import ssl
from collections import Counter
from collections.abc import Iterable, Iterator

from kubejoin.pki.certificate import Certificate

CaNames = Counter[bytes]
"""How often each subject, in DER, occurs. Every kubeadm CA has the same one."""

_HANDSHAKE, _CERTIFICATE_REQUEST = 22, 13
_AUTHORITIES = (47).to_bytes(2)


def name_of(ca: Certificate) -> bytes:
    return ca.raw.subject.public_bytes()


def names_of(bundle: Iterable[Certificate]) -> CaNames:
    return Counter(map(name_of, bundle))


def listen_for_names(context: ssl.SSLContext) -> CaNames:
    """What the server of the context's latest handshake named. It stays empty if that is not learnt."""
    names = CaNames()

    def hear(_socket: object, _direction: str, version: int, content: int, kind: int, data: bytes) -> None:
        if (content, kind) == (_HANDSHAKE, _CERTIFICATE_REQUEST):
            names.clear()
            names.update(names_in(data, tls13=version == ssl.TLSVersion.TLSv1_3))

    # `ssl` has no public way to this message. The hook has been there since Python 3.8.
    setattr(context, "_msg_callback", hear)  # noqa: B010
    return names


def names_in(request: bytes, *, tls13: bool) -> Iterator[bytes]:
    """The subjects in a CertificateRequest (RFC 8446, 4.3.2; RFC 5246, 7.4.4)."""
    _, rest = _field(request[4:], 1)  # The context, or before TLS 1.3 the certificate types.
    first, rest = _field(rest)  # The extensions, or before TLS 1.3 the signature algorithms.
    if tls13:
        rest, extensions = b"", first
        while extensions:
            kind, (value, extensions) = extensions[:2], _field(extensions[2:])
            rest = value if kind == _AUTHORITIES else rest
    listed, _ = _field(rest)
    while listed:
        name, listed = _field(listed)
        yield name


def _field(data: bytes, width: int = 2) -> tuple[bytes, bytes]:
    """The value behind a length of `width` bytes, and what follows it."""
    end = width + int.from_bytes(data[:width])
    return data[width:end], data[end:]
