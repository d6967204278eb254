"""A machine with real systemd, a real containerd, and a real kubelet that has yet to join."""

import secrets
import shlex
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self, TypedDict, Unpack

from . import provision, units
from .bootstrap import system_root
from .conda import Programs
from .images import image_archive
from .machine import Machine
from .namespaces import Namespaces
from .network import CONTROL_PLANE, Addresses, Network

_DEFAULT_SOCKET = "/run/containerd/containerd.sock"


class WorkerOptions(TypedDict, total=False):
    machine_id: str | None
    resolvable: bool
    """Put its name in its /etc/hosts, where a kubelet without `--node-ip` finds its address."""
    default_route: bool
    """Give it a default route, which is the other place where a kubelet finds an address."""
    cni: bool
    """With False it has no CNI configuration, so its Node stays NotReady until `install_cni`."""
    containerd_socket: str
    """The path at which containerd listens, in place of its default."""
    packages: Sequence[str]
    """More Debian packages. Each set makes a system of its own in the cache."""


class Worker(Machine):
    """Made by `ControlPlane.worker`. Its kubelet crash-loops until a join, as a packaged one does."""

    def __init__(
        self, name: str, network: Network, programs: Programs, **options: Unpack[WorkerOptions]
    ) -> None:
        if unknown := options.keys() - WorkerOptions.__annotations__.keys():
            raise TypeError(f"a worker has no option {', '.join(sorted(unknown))}")
        super().__init__(name)
        self.programs = programs
        self.machine_id = options.get("machine_id") or secrets.token_hex(16)
        self._socket = options.get("containerd_socket", _DEFAULT_SOCKET)
        self.cri_socket = f"unix://{self._socket}"
        self._network = network
        self._options = options
        self._default_route = False

    def __enter__(self) -> Self:
        system = system_root(self._options.get("packages", ()))
        with ExitStack() as stack:
            namespace = stack.enter_context(closing(Namespaces.new_network()))
            self._take(self._network.attach(namespace))
            files = provision.machine_files(self.name, self.machine_id, self._socket)
            resolvable = self._options.get("resolvable", False)
            files["/etc/hosts"] = provision.hosts(f"{self.ip} {self.name}\n" if resolvable else "")
            if self._options.get("cni", True):
                files[provision.CNI_CONFIG] = provision.CNI
            self._assemble(stack, namespace, [provision.release_layer(self.programs), system], files)
            self.power_on()
            if self._options.get("default_route", False):
                self.set_default_route(True)
            self.write("/var/tmp/images.tar", image_archive(system / "usr/bin/busybox"))
            self.import_images("/var/tmp/images.tar")
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _take(self, addresses: Addresses) -> None:
        self._addresses, self.ip, self.ip6 = addresses, addresses.ip, addresses.ip6

    def import_images(self, archive: str | Path) -> None:
        """Give containerd the images in an archive, named as the worker sees it."""
        self.ctr("images", "import", archive)

    def ctr(self, *args: str | Path) -> str:
        """Run containerd's client on the kubelet's images and containers, and return what it prints."""
        return self.run("ctr", "--address", self._socket, "--namespace", "k8s.io", *args, check=True).stdout

    def install_cni(self) -> None:
        self.write(provision.CNI_CONFIG, provision.CNI)

    def set_default_route(self, present: bool) -> None:
        """Add or remove the default routes. They lead to the lab's bridge, which forwards nothing."""
        for family, gateway in (("-4", CONTROL_PLANE.ip), ("-6", CONTROL_PLANE.ip6)):
            action = ["replace", "default", "via", gateway] if present else ["flush", "exact", "default"]
            self.run("ip", family, "route", *action, check=True)
        self._default_route = present

    def change_address(self) -> str:
        """Replace both addresses while the worker runs, in /etc/hosts too, and return the new `ip`."""
        old, new = self._addresses, self._network.new_addresses()
        for before, after in zip(old.with_prefixes, new.with_prefixes, strict=True):
            self.run("ip", "address", "delete", before, "dev", "eth0", check=True)
            at_once = ["nodad"] if ":" in after else []
            self.run("ip", "address", "add", after, "dev", "eth0", *at_once, check=True)
        self._take(new)
        self.set_default_route(self._default_route)
        hosts = self.path("/etc/hosts")
        hosts.write_text(hosts.read_text().replace(f"{old.ip} ", f"{new.ip} "))
        return self.ip

    def kubelet_log(self) -> str:
        """The journal of the kubelet's unit, over all boots."""
        return self.run("journalctl", "--unit=kubelet", "--output=cat", "--quiet", "--all", check=True).stdout

    def set_kubelet_command(self, *argv: str | Path) -> None:
        """Replace the unit's command line from its next start on. A word `$NAME` expands as in systemd."""
        command = shlex.join(map(str, [self._which(argv[0]), *argv[1:]]))
        drop_in = f"[Service]\nExecStart=\nExecStart={command}\n"
        self.write("/etc/systemd/system/kubelet.service.d/90-lab.conf", drop_in)
        self.run("systemctl", "daemon-reload", check=True)

    def set_kubelet_unit(self, text: str) -> None:
        """Stop the kubelet, and put this unit in place of the packaged one and of kubeadm's drop-in.

        The new unit is enabled if it has an [Install] section, and is not started.
        """
        self.run("systemctl", "disable", "--now", "kubelet", check=True)
        for packaged in (units.KUBELET_UNIT, units.KUBEADM_DROP_IN):
            self.path(packaged).unlink(missing_ok=True)
        self.write("/etc/systemd/system/kubelet.service", text)
        self.run("systemctl", "enable", "kubelet", check=True)
