"""Node names, and the names and addresses that a certificate is for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from kubejoin.findings import Malformed
from kubejoin.formats.text import unpadded

Address = IPv4Address | IPv6Address

NODE_USER_PREFIX = "system:node:"
NODES_GROUP = "system:nodes"

# The kubelet copies its name into the label kubernetes.io/hostname, and a label's value stops here.
LONGEST_NODE_NAME = 63
_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


def as_address(text: str) -> Address | None:
    """The address that `text` spells, with IPv4 taken out of its IPv6 wrapping."""
    try:
        return unwrapped(ip_address(text))
    except ValueError:
        return None


def unwrapped(address: Address) -> Address:
    return (address.ipv4_mapped if isinstance(address, IPv6Address) else None) or address


def parse_address(pasted: str) -> Address:
    text = unpadded(pasted).removeprefix("[").removesuffix("]")
    address = None if "%" in text else as_address(text)
    if address is None:
        raise Malformed(f"{text!r} is not an IP address")
    return address


def parse_dns_name(pasted: str) -> str:
    """An RFC 1123 name in lower case, without a final dot."""
    text = unpadded(pasted)
    name = text.lower().removesuffix(".")
    if not text.isascii() or len(name) > 253 or not all(map(_LABEL.fullmatch, name.split("."))):
        raise Malformed(
            f"{text!r} is not a DNS name: letters, digits and inner hyphens, in labels of up to 63 characters"
        )
    return name


def parse_node_name(pasted: str) -> str:
    length = len(unpadded(pasted).removesuffix("."))
    if length > LONGEST_NODE_NAME:
        raise Malformed(f"it has {length} characters, and a kubelet can register {LONGEST_NODE_NAME} at most")
    return parse_dns_name(pasted)


def node_user(name: str) -> str:
    return NODE_USER_PREFIX + name


@dataclass(frozen=True)
class SubjectAltNames:
    """Subject alternative names."""

    dns: tuple[str, ...] = ()
    ips: tuple[Address, ...] = ()

    @classmethod
    def of(cls, entries: Iterable[str | Address]) -> "SubjectAltNames":
        """Sort normalised names and addresses into their kinds, keeping the first of each."""
        unique = dict.fromkeys(as_address(str(entry)) or str(entry) for entry in entries)
        return cls(
            tuple(entry for entry in unique if isinstance(entry, str)),
            tuple(entry for entry in unique if not isinstance(entry, str)),
        )

    @classmethod
    def parse(cls, pasted: Iterable[str]) -> "SubjectAltNames":
        return cls.of(as_address(unpadded(text).strip("[]")) or parse_dns_name(text) for text in pasted)

    def texts(self) -> list[str]:
        return [*self.dns, *map(str, self.ips)]

    def __bool__(self) -> bool:
        return bool(self.dns or self.ips)

    def __or__(self, other: "SubjectAltNames") -> "SubjectAltNames":
        return SubjectAltNames.of([*self.texts(), *other.texts()])

    def __sub__(self, other: "SubjectAltNames") -> "SubjectAltNames":
        taken = set(other.texts())
        return SubjectAltNames.of(text for text in self.texts() if text not in taken)

    def __str__(self) -> str:
        return ", ".join(self.texts()) or "no name"


def node_name_of(user: str) -> str | None:
    """The node that a user name stands for, if it stands for one."""
    return user.removeprefix(NODE_USER_PREFIX) or None if user.startswith(NODE_USER_PREFIX) else None
