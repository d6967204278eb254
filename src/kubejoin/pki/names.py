"""Node names, and the names and addresses that a certificate is for."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address

from kubejoin.findings import Malformed
from kubejoin.formats.text import unpadded
from kubejoin.frozen import frozen

Address = IPv4Address | IPv6Address

NODE_USER_PREFIX = "system:node:"
NODES_GROUP = "system:nodes"

# The kubelet copies its name into the label kubernetes.io/hostname, and a label's value stops here.
LONGEST_NODE_NAME = 63
_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_NUMBERS = re.compile(r"([0-9]+|0x[0-9a-f]+)(\.([0-9]+|0x[0-9a-f]+)){0,3}")


def as_address(text: str) -> Address | None:
    """The address that `text` spells, with IPv4 taken out of its IPv6 wrapping.

    Text with a zone spells none: Python allows anything after the %, and a certificate has no place for it.
    """
    try:
        return None if "%" in text else unwrapped(ip_address(text))
    except ValueError:
        return None


def is_numeric(name: str) -> bool:
    """Whether a name in lower case is one to four numbers. The C library reads 10.1 and 0xa.0.0.01 as IPv4."""
    return bool(_NUMBERS.fullmatch(name))


def unwrapped(address: Address) -> Address:
    return (address.ipv4_mapped if isinstance(address, IPv6Address) else None) or address


def parse_address(pasted: str) -> Address:
    text = unpadded(pasted).removeprefix("[").removesuffix("]")
    address = as_address(text)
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


def parse_alternative_name(pasted: str) -> str | Address:
    """An address, or a DNS name that nobody would take for one."""
    if address := as_address(unpadded(pasted).strip("[]")):
        return address
    name = parse_dns_name(pasted)
    if "." in name and is_numeric(name) and not as_address(name):
        raise Malformed(f"{name!r} is neither a DNS name nor a well-formed IP address")
    return as_address(name) or name


def parse_node_name(pasted: str) -> str:
    length = len(unpadded(pasted).removesuffix("."))
    if length > LONGEST_NODE_NAME:
        raise Malformed(f"it has {length} characters, and a kubelet can register {LONGEST_NODE_NAME} at most")
    return parse_dns_name(pasted)


def node_user(name: str) -> str:
    return NODE_USER_PREFIX + name


@frozen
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
        return cls.of(map(parse_alternative_name, pasted))

    def texts(self) -> list[str]:
        return [*self.dns, *map(str, self.ips)]

    def __bool__(self) -> bool:
        return bool(self.dns or self.ips)

    def __or__(self, other: "SubjectAltNames") -> "SubjectAltNames":
        return SubjectAltNames.of([*self.texts(), *other.texts()])

    def __sub__(self, other: "SubjectAltNames") -> "SubjectAltNames":
        """A DNS name that spells an address does not stand for it: no TLS client would accept that."""
        taken = {*other.texts(), *other.ips}
        entries: list[str | Address] = [*self.dns, *self.ips]
        return SubjectAltNames.of(entry for entry in entries if entry not in taken)

    def __str__(self) -> str:
        return ", ".join(self.texts()) or "no name"


def node_name_of(user: str) -> str | None:
    """The node that a user name stands for, if it stands for one."""
    return user.removeprefix(NODE_USER_PREFIX) or None if user.startswith(NODE_USER_PREFIX) else None
