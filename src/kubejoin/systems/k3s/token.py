"""Join tokens, and the hash by which a full one vouches for a CA (pkg/clientaccess/token.go). Pure."""

import base64
import hashlib
import re
from dataclasses import field
from typing import Literal

from cryptography import x509

from kubejoin.findings import Malformed
from kubejoin.frozen import frozen
from kubejoin.pki.certificate import MOST_CERTIFICATES, Bundle, Certificate, IssuerSearch, pem_blocks
from kubejoin.systems.k3s.presence import FULL_TOKEN

_HASH_LENGTH = 64
_BOOTSTRAP = re.compile(r"[a-z0-9]{6}\.[a-z0-9]{16}")

User = Literal["node", "server"]


@frozen
class JoinToken:
    """`ca_hash` is empty in a short token. The secret leaves this class only through `authorization`."""

    ca_hash: str
    secret: str = field(repr=False)
    is_bootstrap: bool = False

    @classmethod
    def parse(cls, text: str) -> "JoinToken":
        if not text:
            raise Malformed("it is empty")
        if not text.isprintable():
            raise Malformed("it holds a line break or an invisible character")
        if not text.startswith(FULL_TOKEN):
            return cls("", text, bool(_BOOTSTRAP.fullmatch(text)))
        ca_hash, separator, credential = text.removeprefix(FULL_TOKEN).partition("::")
        if not separator and re.match(f"[0-9a-f]{{{_HASH_LENGTH}}}:", ca_hash):
            raise Malformed("its CA hash is followed by one colon where two are expected")
        if not separator:
            ca_hash, credential = "", ca_hash
        if len(ca_hash) not in (0, _HASH_LENGTH):
            raise Malformed(f"its CA hash has {len(ca_hash)} characters where {_HASH_LENGTH} are expected")
        if not re.fullmatch("[0-9a-f]*", ca_hash):
            raise Malformed("its CA hash holds characters other than 0-9 and a-f")
        if _BOOTSTRAP.fullmatch(credential):
            return cls(ca_hash, credential, is_bootstrap=True)
        if not (password := credential.partition(":")[2]):
            raise Malformed(
                f"it begins with {FULL_TOKEN}, and does not end in ::USER:PASSWORD or ::ID.SECRET"
            )
        return cls(ca_hash, password)

    def authorization(self, user: User) -> str:
        """The header's value. The user's name in a token is not used: an agent always sends `node`."""
        if self.is_bootstrap:
            return f"Bearer {self.secret}"
        return f"Basic {base64.b64encode(f'{user}:{self.secret}'.encode()).decode()}"


@frozen
class PublishedCA:
    """What `/cacerts` returned. `vouched` has each hash that a token may hold for it, and what that proves."""

    bundle: Bundle
    vouched: dict[str, Bundle]

    @classmethod
    def parse(cls, body: bytes) -> "PublishedCA":
        blocks = [der for label, der in pem_blocks(body.decode(errors="replace")) if label == "CERTIFICATE"]
        if not 0 < len(blocks) <= MOST_CERTIFICATES:
            raise Malformed("it is not a bundle of certificates in PEM")
        bundle, search = tuple(map(Certificate.from_der, blocks)), IssuerSearch()
        # Anyone can add a certificate to a bundle without changing its root's hash.
        families = (_descendants(root, bundle, search) for root in bundle[1:] if _is_a_root(root))
        by_root = {_sha256(family[0].der): family for family in families if bundle[0] in family}
        return cls(bundle, by_root or {_sha256(body): bundle})

    def mismatch(self, token: JoinToken) -> str:
        """The evidence that the token is for another CA, or nothing."""
        if not token.ca_hash or token.ca_hash in self.vouched:
            return ""
        own = next(iter(self.vouched))
        return (
            f"the token's hash begins {token.ca_hash[:12]}, and that of {self.bundle[0].subject} {own[:12]}"
        )


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _is_a_root(certificate: Certificate) -> bool:
    identifiers = {
        type(each.value): each.value.key_identifier
        for each in certificate.raw.extensions
        if isinstance(each.value, x509.AuthorityKeyIdentifier | x509.SubjectKeyIdentifier)
    }
    return identifiers.get(x509.AuthorityKeyIdentifier) in (None, identifiers.get(x509.SubjectKeyIdentifier))


def _descendants(root: Certificate, bundle: Bundle, search: IssuerSearch) -> Bundle:
    """The root, and the CAs of the bundle that chain to it."""
    reached = [root]
    for issuer in reached:  # Grows while it is walked.
        reached += [
            each for each in bundle if each.is_ca and search.signed(issuer, each) and each not in reached
        ]
    return tuple(reached)
