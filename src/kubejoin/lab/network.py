"""The private network of a control plane and its workers: one bridge, IPv4 and IPv6, no default route."""

import itertools
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network

from . import netlink
from .namespaces import Namespaces

_BRIDGE = "lab0"
_IPV4 = IPv4Network("10.200.0.0/16")
_IPV6 = IPv6Network("fd00:200::/64")


@dataclass(frozen=True)
class Addresses:
    ip: str
    ip6: str

    @property
    def with_prefixes(self) -> tuple[str, str]:
        return f"{self.ip}/{_IPV4.prefixlen}", f"{self.ip6}/{_IPV6.prefixlen}"


def _addresses(number: int) -> Addresses:
    return Addresses(str(_IPV4[number]), str(_IPV6[number]))


CONTROL_PLANE = _addresses(1)


class Network:
    """The namespace in which the bridge and the control plane live."""

    def __init__(self, namespace: Namespaces) -> None:
        self._namespace = namespace
        self._numbers = itertools.count(2)
        namespace.call(lambda: netlink.add_bridge(_BRIDGE))
        namespace.call(lambda: _configure(_BRIDGE, CONTROL_PLANE))

    def new_addresses(self) -> Addresses:
        """Addresses that no machine has had."""
        return _addresses(next(self._numbers))

    def attach(self, machine: Namespaces) -> Addresses:
        """Give a machine's network namespace an eth0, with new addresses."""
        number = next(self._numbers)
        addresses = _addresses(number)
        self._namespace.call(lambda: netlink.add_veth(f"veth{number}", _BRIDGE, "eth0", machine.fileno()))
        machine.call(lambda: _configure("eth0", addresses))
        return addresses


def _configure(interface: str, addresses: Addresses) -> None:
    netlink.set_up("lo")
    netlink.set_up(interface)
    for address in addresses.with_prefixes:
        netlink.add_address(interface, address)
