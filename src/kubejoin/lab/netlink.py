"""The few rtnetlink requests that wire a lab, so that the host needs no `ip` command.

Each acts on the calling thread's network namespace. The numbers are those of linux/rtnetlink.h and
linux/if_link.h.
"""

import ipaddress
import os
import socket
import struct

from .errors import LabError

_NEWLINK, _NEWADDR = 16, 20
_REQUEST_WITH_ACK, _CREATE = 0x5, 0x600
_ADDRESS, _IFNAME, _MASTER, _LINKINFO, _NET_NS_FD = 1, 3, 10, 18, 28
_INFO_KIND, _INFO_DATA, _VETH_PEER = 1, 2, 1
_IFA_ADDRESS, _IFA_LOCAL, _NO_DUPLICATE_DETECTION = 1, 2, 0x2


def set_up(name: str) -> None:
    _request(f"bring {name} up", _NEWLINK, 0, _link(name, up=True))


def add_bridge(name: str) -> None:
    # Without an address of its own a bridge borrows a port's, and changes it as workers come and go.
    address = _attribute(_ADDRESS, b"\x02" + os.urandom(5))
    kind = _attribute(_LINKINFO, _attribute(_INFO_KIND, b"bridge"))
    _request("add a bridge", _NEWLINK, _CREATE, _link(name, up=True) + address + kind)


def add_veth(name: str, bridge: str, peer: str, peer_namespace: int) -> None:
    """A cable from `bridge` to the interface `peer` in the network namespace with that handle."""
    far_end = _link(peer, up=False) + _attribute(_NET_NS_FD, struct.pack("I", peer_namespace))
    info = _attribute(_INFO_KIND, b"veth") + _attribute(_INFO_DATA, _attribute(_VETH_PEER, far_end))
    master = _attribute(_MASTER, struct.pack("I", socket.if_nametoindex(bridge)))
    _request("add a veth", _NEWLINK, _CREATE, _link(name, up=True) + master + _attribute(_LINKINFO, info))


def add_address(name: str, cidr: str) -> None:
    address = ipaddress.ip_interface(cidr)
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    index = socket.if_nametoindex(name)
    body = struct.pack("BBBBI", family, address.network.prefixlen, _NO_DUPLICATE_DETECTION, 0, index)
    body += _attribute(_IFA_LOCAL, address.packed) + _attribute(_IFA_ADDRESS, address.packed)
    _request(f"give {name} the address {cidr}", _NEWADDR, _CREATE, body)


def _link(name: str, *, up: bool) -> bytes:
    return struct.pack("BxHiII", 0, 0, 0, up, up) + _attribute(_IFNAME, name.encode() + b"\0")


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _request(what: str, kind: int, flags: int, body: bytes) -> None:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(struct.pack("IHHII", 16 + len(body), kind, _REQUEST_WITH_ACK | flags, 1, 0) + body)
        (error,) = struct.unpack_from("i", kernel.recv(4096), 16)
    if error:
        raise LabError(f"could not {what}: {os.strerror(-error)}")
