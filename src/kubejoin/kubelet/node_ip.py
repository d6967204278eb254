"""The addresses that a kubelet registers, with --node-ip and without."""

import socket
from collections.abc import Sequence
from contextlib import suppress

from kubejoin.background import Background
from kubejoin.host import machine
from kubejoin.pki.names import Address, as_address
from kubejoin.run import Run

_LOOKUP_SECONDS = 2.0


def pinned_ips(flag: str | None) -> tuple[Address, ...]:
    """The addresses in a value of --node-ip. To the kubelet, 0.0.0.0 and :: only choose a family."""
    addresses = map(as_address, (flag or "").split(","))
    return tuple(ip for ip in addresses if ip and not ip.is_unspecified)


def kubelets_choice(name: str, run: Run, *, resolve: bool) -> Address | None:
    """What the kubelet of node `name` would pick on this machine. Without `resolve`, DNS is not asked."""
    resolved: list[Address] = []
    if resolve and not as_address(name):
        with suppress(OSError, UnicodeError):  # A slow resolver counts as one that has no answer.
            entries = Background(lambda: socket.getaddrinfo(name, None)).result(run.allow(_LOOKUP_SECONDS))
            resolved = [ip for entry in entries if (ip := as_address(str(entry[4][0])))]
    return choose(name, resolved, machine.local_addresses(), machine.local_addresses(default_route_only=True))


def choose(
    name: str, resolved: Sequence[Address], own: Sequence[Address], on_default_route: Sequence[Address]
) -> Address | None:
    """As `NodeAddress` in pkg/kubelet/nodestatus/setters.go: the name, then DNS, then the default route."""
    usable = sorted((ip for ip in resolved if ip in own), key=lambda ip: ip.version)
    return as_address(name) or next(iter([*usable, *on_default_route]), None)
