"""Who this machine is: its name, its identifiers and its addresses."""

import os
import socket
import sys
from collections.abc import Collection, Iterable
from ipaddress import ip_address
from pathlib import Path

from kubejoin.frozen import frozen
from kubejoin.pki.names import Address

_MACHINE_IDS = ("etc/machine-id", "var/lib/dbus/machine-id")
_SYSTEM_UUIDS = ("sys/class/dmi/id/product_uuid", "proc/device-tree/system-id", "proc/device-tree/vm,uuid")
# What firmware reports when its maker set nothing. Many machines share each of these.
_PLACEHOLDERS = {
    "03000200040005000006000700080009",
    "00020003000400050006000700080009",
    "123456781234567890abcddeefaabbcc",
    "4c4c454400002010802080c04f202020",
    "notsettable",
    "notpresent",
    "notspecified",
}
_CONTAINER_INTERFACES = (
    *("docker", "br-", "veth", "virbr", "lxcbr", "lxdbr", "podman", "cni", "cbr", "flannel", "cali"),
    *("tunl", "vxlan", "cilium", "weave", "kube-", "nodelocaldns", "antrea", "ovn-"),
)
_RESOLVED_CONF = "/run/systemd/resolve/resolv.conf"
_ROUTE_UP, _ROUTE_REJECT = 0x1, 0x200


@frozen
class Machine:
    """As in a Node's `status.nodeInfo`. What is unknown, or would not tell machines apart, is ""."""

    machine_id: str
    system_uuid: str


def read_text(path: Path) -> str:
    """One of the kernel's or the system's small files; "" where this host lacks it or hides it."""
    try:
        return path.read_text("utf-8", "replace").strip("\0 \t\r\n")
    except OSError:
        return ""


def hostname() -> str:
    """In lower case, as the kubelet takes it."""
    return socket.gethostname().strip().lower()


def this_machine(root: Path) -> Machine:
    """A `root` with a machine ID of its own stands for another machine, not for this one's hardware."""
    if not _first(root, _MACHINE_IDS):
        if sys.platform == "win32":
            return Machine(socket.gethostname(), "")  # What a Windows kubelet reports as its machine ID.
        root = Path("/")
    uuid = _first(root, _SYSTEM_UUIDS)
    return Machine(_first(root, _MACHINE_IDS), "" if is_placeholder(uuid) else uuid)


def is_placeholder(uuid: str) -> bool:
    digits = uuid.lower().replace("-", "").replace(" ", "")
    return len(set(digits)) <= 2 or digits in _PLACEHOLDERS


def _first(root: Path, names: Iterable[str]) -> str:
    texts = (read_text(root / name) for name in names)
    return next((text for text in texts if text and text != "uninitialized"), "")


def local_addresses(*, default_route_only: bool = False) -> list[Address]:
    """The addresses that a node could register, the likeliest first. Sends nothing."""
    import ifaddr

    found = [
        (adapter.nice_name, ip_address(ip.ip if isinstance(ip.ip, str) else ip.ip[0]))
        for adapter in ifaddr.get_adapters()
        for ip in adapter.ips
    ]
    routes = read_text(Path("/proc/net/route")), read_text(Path("/proc/net/ipv6_route"))
    defaults = default_interfaces(*routes)
    return rank_addresses([each for each in found if each[0] in defaults or not default_route_only], defaults)


def default_interfaces(routes: str, ipv6_routes: str) -> list[str]:
    """The interfaces with a default route in the kernel's tables: IPv4 first, then by metric."""
    found = []
    for row in map(str.split, routes.splitlines()):
        if len(row) >= 8 and row[1] == row[7] == "00000000" and _usable(row[3]):
            found.append((4, int(row[6]), row[0]))
    for row in map(str.split, ipv6_routes.splitlines()):
        if len(row) >= 10 and row[1] == "00" and _usable(row[8]):
            found.append((6, int(row[5], 16), row[9]))
    return list(dict.fromkeys(name for _, _, name in sorted(found)))


def _usable(flags: str) -> bool:
    return int(flags, 16) & (_ROUTE_UP | _ROUTE_REJECT) == _ROUTE_UP


def rank_addresses(found: Collection[tuple[str, Address]], defaults: list[str]) -> list[Address]:
    def rank(entry: tuple[str, Address]) -> tuple[int, bool, int]:
        interface, address = entry
        route = defaults.index(interface) if interface in defaults else len(defaults)
        return route, interface.startswith(_CONTAINER_INTERFACES), address.version

    ranked = (address for _, address in sorted(found, key=rank))
    return list(
        dict.fromkeys(ip for ip in ranked if not (ip.is_loopback or ip.is_link_local or ip.is_unspecified))
    )


def is_privileged() -> bool:
    if sys.platform == "win32":
        import ctypes

        return bool(ctypes.windll.shell32.IsUserAnAdmin())
    return os.geteuid() == 0


def is_windows() -> bool:
    return sys.platform == "win32"


def runs_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def resolved_conf() -> str | None:
    """The real resolvers' file where systemd-resolved is active: pods cannot reach its stub on loopback."""
    # The file outlives a stopped service; systemd's link to the present invocation does not.
    units = Path("/run/systemd/units")
    active = not units.is_dir() or (units / "invocation:systemd-resolved.service").is_symlink()
    return _RESOLVED_CONF if active and Path(_RESOLVED_CONF).is_file() else None
