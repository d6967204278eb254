"""Distributions that run the kubelet from their own supervisor. kubejoin reports on them, and changes nothing."""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from kubejoin.enroll.base import Identity
from kubejoin.findings import Cause, Finding, warning
from kubejoin.host.files import State
from kubejoin.lifecycle.installed import FileReader, Installed
from kubejoin.lifecycle.profile import Credentials, Profile
from kubejoin.lifecycle.service import AgentService
from kubejoin.run import Run
from kubejoin.systems.k3s.distribution import K3S, RKE2

_SUPERVISED = "agent/kubelet.kubeconfig"


def is_a_supervisors(kubeconfig: Path) -> bool:
    """Whether a kubelet's kubeconfig lies where k3s and RKE2 put it, in any data directory."""
    return kubeconfig.match(_SUPERVISED)


class UnmanagedProfile(Profile):
    """A node whose supervisor would overwrite whatever kubejoin wrote."""

    usual_kubeconfig: ClassVar[str]

    @property
    def kubeconfig(self) -> Path:
        return self.root.path(self.usual_kubeconfig)

    @classmethod
    def finding(cls) -> Finding:
        return warning(
            Cause.LAYOUT_UNSUPPORTED,
            f"This is a {cls.name} node. kubejoin can report on it, but cannot renew or repair it.",
            f"{cls.name} runs the kubelet and manages its credentials",
            fix=f"To have {cls.name} check them again, run: systemctl restart {cls.unit}",
        )

    def read(self) -> Installed:
        return replace(FileReader(self.root).kubeconfig(self.kubeconfig), unsupported=self.finding())

    def paths(self) -> list[Path]:
        return []

    def store(self, credentials: Credentials) -> list[State]:
        return []

    def service(self, run: Run) -> AgentService | None:
        return None

    def start_command(self, identity: Identity) -> str:
        return f"systemctl restart {self.unit}"


# `systems.k3s` examines these two. Their profiles keep the lifecycle off their files, as with --profile kubelet.
class K3sProfile(UnmanagedProfile):
    name, unit, usual_kubeconfig = K3S.name, K3S.agent_unit, f"{K3S.data_dir}/{_SUPERVISED}"


class Rke2Profile(UnmanagedProfile):
    name, unit, usual_kubeconfig = RKE2.name, RKE2.agent_unit, f"{RKE2.data_dir}/{_SUPERVISED}"


class K0sProfile(UnmanagedProfile):
    name, unit, usual_kubeconfig = "k0s", "k0sworker", "/var/lib/k0s/kubelet.conf"


UNMANAGED = (K3sProfile, Rke2Profile, K0sProfile)
