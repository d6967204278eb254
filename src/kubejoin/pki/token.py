"""Bootstrap tokens, and the signature that one puts on cluster-info."""

import base64
import hmac
import re
import secrets
import string
from dataclasses import field

from kubejoin.findings import Malformed
from kubejoin.formats.text import unpadded
from kubejoin.frozen import frozen

ID_LENGTH = 6
SECRET_LENGTH = 16


@frozen
class BootstrapToken:
    """`id` is public. The secret leaves this class only through `reveal()`."""

    id: str
    secret: str = field(repr=False)

    @classmethod
    def generate(cls) -> "BootstrapToken":
        alphabet = string.ascii_lowercase + string.digits
        text = "".join(secrets.choice(alphabet) for _ in range(ID_LENGTH + SECRET_LENGTH))
        return cls(text[:ID_LENGTH], text[ID_LENGTH:])

    @classmethod
    def parse(cls, pasted: str) -> "BootstrapToken":
        text = unpadded(pasted)
        if not text:
            raise Malformed("it is empty")
        if text.count(".") != 1:
            raise Malformed(f"it must have the form ID.SECRET, and it has {text.count('.')} dots")
        parts = text.split(".")
        for name, part, length in (("id", parts[0], ID_LENGTH), ("secret", parts[1], SECRET_LENGTH)):
            if not re.fullmatch("[A-Za-z0-9]*", part):
                raise Malformed(f"its {name} holds characters other than letters and digits")
            if len(part) != length:
                raise Malformed(f"its {name} has {len(part)} characters where {length} are expected")
        # Real tokens have no capitals, so lowering them cannot turn one token into another.
        return cls(parts[0].lower(), parts[1].lower())

    def reveal(self) -> str:
        return f"{self.id}.{self.secret}"

    def __str__(self) -> str:
        return f"{self.id}.****"

    def sign(self, content: str) -> str:
        """The detached JWS that the bootstrap signer stores beside `content`."""
        header = _base64(f'{{"alg":"HS256","kid":"{self.id}"}}'.encode())
        signed = f"{header}.{_base64(_bytes(content))}".encode()
        return f"{header}..{_base64(hmac.digest(self.secret.encode(), signed, 'sha256'))}"

    def signed(self, content: str, signature: str) -> bool:
        return hmac.compare_digest(self.sign(content).encode(), _bytes(signature))


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
