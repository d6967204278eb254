"""The key under which a control plane's shared files travel, as kubeadm's --certificate-key has it."""

import re
import secrets
from dataclasses import field

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from kubejoin.findings import Malformed
from kubejoin.formats.text import unpadded
from kubejoin.frozen import frozen

_NONCE = 12


@frozen
class CertificateKey:
    """AES-GCM with the nonce in front, as in cmd/kubeadm/app/util/crypto/crypto.go."""

    secret: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> "CertificateKey":
        return cls(secrets.token_bytes(32))

    @classmethod
    def parse(cls, pasted: str) -> "CertificateKey":
        if not re.fullmatch("[0-9a-fA-F]{64}", text := unpadded(pasted)):
            raise Malformed(f"it must be 64 hex digits, and it has {len(text)} characters")
        return cls(bytes.fromhex(text))

    def reveal(self) -> str:
        return self.secret.hex()

    def encrypt(self, content: bytes) -> bytes:
        nonce = secrets.token_bytes(_NONCE)
        return nonce + AESGCM(self.secret).encrypt(nonce, content, None)

    def decrypt(self, sealed: bytes) -> bytes:
        try:
            return AESGCM(self.secret).decrypt(sealed[:_NONCE], sealed[_NONCE:], None)
        except (InvalidTag, ValueError):
            raise Malformed("it was encrypted with another key") from None
