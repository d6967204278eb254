"""Looks at the host, for the checks. Changes nothing."""

import errno
import socket
import sys
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path

from kubejoin.background import Background
from kubejoin.formats.version import Release
from kubejoin.frozen import frozen
from kubejoin.host.kubelet_binary import find_kubelet, version
from kubejoin.host.machine import is_privileged, local_addresses, read_text
from kubejoin.host.services import Services, find_unit
from kubejoin.host.unit_state import UnitState
from kubejoin.pki.names import Address
from kubejoin.run import Run

KUBELET_PORT = 10250
FORWARDING = {4: "/proc/sys/net/ipv4/ip_forward", 6: "/proc/sys/net/ipv6/conf/default/forwarding"}
CONTAINERD = "unix:///var/run/containerd/containerd.sock"
if sys.platform == "win32":
    CONTAINERD = "npipe:////./pipe/containerd-containerd"
KNOWN_SOCKETS = (CONTAINERD, "unix:///var/run/crio/crio.sock", "unix:///var/run/cri-dockerd.sock")
DOCKER = "unix:///var/run/docker.sock"
DOCKERSHIM = "unix:///var/run/dockershim.sock"


@frozen
class Cgroups:
    version: int
    controllers: frozenset[str]


@frozen
class HostFacts:
    """A `problem` is "" where there is none. `cgroups` is None, and `forwarding` empty, outside Linux."""

    privileged: bool
    kubelet_path: str | None
    kubelet_release: Release | None
    cri_socket: str
    kubelet_problem: str = ""
    cri_problem: str = ""
    rival_sockets: tuple[str, ...] = ()
    swap_devices: tuple[str, ...] = ()
    cgroups: Cgroups | None = None
    port_in_use: bool = False
    addresses: tuple[Address, ...] = ()
    forwarding: Mapping[int, bool] = field(default_factory=dict)
    services: Services | None = None
    kubelet_unit: UnitState | None = None


def gather(cri_socket: str | None, run: Run) -> HostFacts:
    """Safe to call from any thread: of `run` it reads only the deadline."""
    kubelet = find_kubelet()
    # The kubelet is a large program and slow to start, so everything else happens meanwhile.
    asking = Background(lambda: version(kubelet, run.left()) if kubelet else None)
    services, unit = find_unit("kubelet", run) or (None, None)
    addresses = tuple(local_addresses())
    answer = asking.result()
    release = Release.find(answer.output) if answer and answer.ok else None

    live = () if cri_socket else live_sockets(release)
    cri_socket = cri_socket or (live[0] if live else CONTAINERD)
    forwarding = {family: read_text(Path(path)) for family, path in FORWARDING.items()}
    return HostFacts(
        privileged=is_privileged(),
        kubelet_path=kubelet,
        kubelet_release=release,
        kubelet_problem=answer.words()[-1] if answer and not release else "",
        cri_socket=cri_socket,
        cri_problem="" if live else socket_problem(_listener(cri_socket, release)),
        rival_sockets=live if len(live) > 1 else (),
        swap_devices=swap_devices(read_text(Path("/proc/swaps"))),
        cgroups=read_cgroups(Path("/")) if sys.platform == "linux" else None,
        port_in_use=port_in_use(KUBELET_PORT),
        addresses=addresses,
        forwarding={family: value != "0" for family, value in forwarding.items() if value},
        services=services,
        kubelet_unit=unit,
    )


def installed_release(run: Run) -> Release | None:
    kubelet = find_kubelet()
    answer = version(kubelet, run.left()) if kubelet else None
    return Release.find(answer.output) if answer and answer.ok else None


def live_sockets(release: Release | None) -> tuple[str, ...]:
    live = [url for url in KNOWN_SOCKETS if not socket_problem(url)]
    if _has_dockershim(release) and not socket_problem(DOCKER):
        # Docker brings a containerd of its own, with CRI turned off.
        return (DOCKERSHIM, *(url for url in live if url != CONTAINERD))
    return tuple(live)


def _has_dockershim(release: Release | None) -> bool:
    return release is not None and release < (1, 24)


def _listener(cri_socket: str, release: Release | None) -> str:
    """The kubelet opens dockershim's socket itself. What must be there before it is Docker."""
    return DOCKER if _has_dockershim(release) and cri_socket.endswith("/dockershim.sock") else cri_socket


def socket_problem(url: str) -> str:
    """Why the socket takes no connection; "" if it does."""
    scheme, _, path = url.partition("://")
    try:
        if scheme == "npipe":
            Path("//" + path.lstrip("/")).open("rb").close()
        elif sys.platform == "win32":
            return f"{url}: Windows has no Unix sockets for a runtime"
        else:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(1)
                connection.connect(path)
    except OSError as problem:
        return f"{path}: {problem.strerror or problem}"
    return ""


def swap_devices(table: str) -> tuple[str, ...]:
    """From /proc/swaps."""
    return tuple(row.split()[0] for row in table.splitlines()[1:] if row.strip())


def read_cgroups(root: Path) -> Cgroups:
    unified = root / "sys/fs/cgroup/cgroup.controllers"
    if unified.exists():
        return Cgroups(2, frozenset(read_text(unified).split()))
    # The columns are name, hierarchy (0 where it is not mounted), count and enabled.
    rows = [row.split() for row in read_text(root / "proc/cgroups").splitlines()]
    return Cgroups(1, frozenset(row[0] for row in rows if len(row) == 4 and row[1] != "0" and row[3] == "1"))


def port_in_use(port: int) -> bool:
    """Binds as the kubelet will, but never listens."""
    for family in (socket.AF_INET, socket.AF_INET6):
        try:
            with socket.socket(family) as probe:
                if sys.platform != "win32":  # There the option lets a socket take a port that is in use.
                    probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(("", port))
        except OSError as problem:
            if problem.errno == errno.EADDRINUSE:
                return True
    return False
