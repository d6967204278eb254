"""Where a server listens."""

import re

from kubejoin.findings import Malformed
from kubejoin.formats.text import unpadded
from kubejoin.frozen import frozen
from kubejoin.pki.names import as_address

_HOST = re.compile(r"[a-z0-9_]([a-z0-9_-]{0,62})(\.[a-z0-9_][a-z0-9_-]{0,62})*")
_AGENT_TOKEN = re.compile(r"/[0-9a-f]{32}|/[^/]{32,}/[0-9a-f]{12}")
_PREFIX = re.compile(r"(/[A-Za-z0-9._~%:@+=,-]+)*")


@frozen
class Endpoint:
    """An HTTPS server. `prefix` is the path that some gateways put in front of the API."""

    host: str
    port: int
    prefix: str = ""

    @classmethod
    def parse(cls, pasted: str, *, default_port: int | None = None) -> "Endpoint":
        """`host:port`, `[v6]:port` or an `https://` URL. No complaint quotes it: it may hold a secret."""
        scheme, separator, rest = unpadded(pasted).rpartition("://")
        if separator and scheme.lower() != "https":
            raise Malformed("only https:// is allowed")
        authority, slash, path = rest.partition("/")
        prefix = (slash + path).rstrip("/")
        if prefix and not (separator and _PREFIX.fullmatch(prefix)):
            raise Malformed("it has a path after the port that is not an API prefix")
        if _AGENT_TOKEN.fullmatch(prefix):  # As a prefix it would be sent before the server is verified.
            raise Malformed("it is a MicroK8s target, which only join and repair take, and without https://")
        host, port = split_authority(authority, 443 if separator else default_port)
        return cls(host, port, prefix)

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        address = as_address(self.host)
        return address.is_loopback if address else self.host == "localhost"

    @property
    def url(self) -> str:
        return f"https://{self.authority}{self.prefix}"

    def __str__(self) -> str:
        return self.authority


def split_authority(authority: str, default_port: int | None) -> tuple[str, int]:
    if authority.startswith("["):
        host, bracket, rest = authority[1:].partition("]")
        if not bracket or ":" not in host or not as_address(host) or rest[:1] not in ("", ":"):
            raise Malformed("brackets must hold an IPv6 address, as in [2001:db8::1]:6443")
        port = rest[1:] if rest else None
    elif authority.count(":") > 1:
        raise Malformed("an IPv6 address needs brackets, as in [2001:db8::1]:6443")
    else:
        host, colon, digits = authority.partition(":")
        port = digits if colon else None
    if port is None:
        if default_port is None:
            raise Malformed("it has no port; write HOST:PORT, usually HOST:6443")
        return parse_host(host), default_port
    if not re.fullmatch("[0-9]{1,5}", port) or not 0 < int(port) < 65536:
        raise Malformed("its port is not a number from 1 to 65535")
    return parse_host(host), int(port)


def parse_host(text: str) -> str:
    if address := as_address(text):
        return str(address)
    host = text.lower().removesuffix(".")
    if not text.isascii() or len(host) > 253 or not _HOST.fullmatch(host):
        raise Malformed("its host is neither a DNS name nor an IP address")
    # The C library reads 10.1 and 010.0.0.1 as addresses, and Go does not.
    if host.rpartition(".")[2].isdigit():
        raise Malformed("its host is not a complete IPv4 address")
    return host
