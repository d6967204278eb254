"""The files of a machine on which the runtime and the Kubernetes packages have just been installed."""

import json
import os
import sysconfig
from pathlib import Path

from .cache import cached
from .conda import Programs
from .images import PAUSE_IMAGE
from .units import unit_files

CNI_CONFIG = "/etc/cni/net.d/10-lab.conflist"

# Without the OOM, AppArmor and hugetlb settings, pods need privileges and cgroups that a machine lacks.
_CONTAINERD = """\
version = 2
[grpc]
address = {socket}
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
"""

CNI = json.dumps(
    {
        "cniVersion": "0.4.0",
        "name": "lab",
        "plugins": [
            {
                "type": "bridge",
                "bridge": "cni0",
                "isGateway": True,
                "ipMasq": False,
                "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]},
            }
        ],
    }
)


def release_layer(programs: Programs) -> Path:
    """A tree with a release's kubelet, kubeadm and kubectl where its packages put them."""

    def link(target: Path, _scratch: Path) -> None:
        (target / "usr/bin").mkdir(parents=True)
        (target / "etc/kubernetes/manifests").mkdir(parents=True)
        for folder, _, _ in os.walk(target):
            Path(folder).chmod(0o755)
        for program in (programs.kubelet, programs.kubeadm, programs.kubectl):
            (target / "usr/bin" / program.name).hardlink_to(program)

    return cached(f"node-{programs.version}", link)


def hosts(line: str = "") -> str:
    return f"127.0.0.1 localhost\n::1 localhost\n{line}"


def machine_files(name: str, machine_id: str, containerd_socket: str) -> dict[str, str | Path]:
    """Path to content; a `Path` as content is a symbolic link's target."""
    containerd = _CONTAINERD.format(socket=json.dumps(containerd_socket), pause=PAUSE_IMAGE)
    return {
        **unit_files(),
        "/usr/bin/kubejoin": Path(sysconfig.get_path("scripts"), "kubejoin"),
        "/etc/hostname": f"{name}\n",
        "/etc/machine-id": f"{machine_id}\n",
        "/etc/resolv.conf": "nameserver 127.0.0.1\n",
        "/etc/default/kubelet": "KUBELET_EXTRA_ARGS=\n",
        "/etc/containerd/config.toml": containerd,
    }
