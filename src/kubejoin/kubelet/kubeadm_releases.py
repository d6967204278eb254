"""What `kubeadm join` tells the kubelet about its container runtime, release by release.

`kubeadm upgrade node` rewrites config.yaml and keeps kubeadm-flags.env. It finds the runtime's socket again
only where its own join would have put it.
"""

from kubejoin.findings import Json
from kubejoin.formats.fields import dig, text_at
from kubejoin.formats.version import Release
from kubejoin.frozen import frozen
from kubejoin.kubelet.flags import Flag, before

_SOCKET_ANNOTATION = "kubeadm.alpha.kubernetes.io/cri-socket"
# The first minor release with each tag (cmd/kubeadm/app/constants/constants.go).
_PAUSE_TAGS = {
    18: "3.2",
    21: "3.4.1",
    22: "3.5",
    23: "3.6",
    24: "3.7",
    25: "3.8",
    26: "3.9",
    31: "3.10",
    34: "3.10.1",
}


@frozen
class RuntimeNaming:
    """With `node_local`, the socket is in instance-config.yaml and config.yaml, and not among the flags."""

    node_local: bool
    flags: tuple[Flag, ...]
    annotations: dict[str, str]


def runtime_naming(socket: str, kubelet: Release | None, kubeadm: Json | None) -> RuntimeNaming:
    """Where the runtime is named, for this kubelet in a cluster with this ClusterConfiguration.

    It follows cmd/kubeadm/app/phases/kubelet/flags.go and cmd/kubeadm/app/cmd/phases/join/kubelet.go. The
    kubeadm that joins a node has the cluster's release, and the kubelet may be older.
    """
    release = Release.find(text_at(kubeadm, "kubernetesVersion")) or kubelet
    node_local = _gate_is_on(release, kubeadm) and not before(kubelet, 27)
    # Until 1.24 Docker is built into the kubelet, and is its default.
    docker = before(kubelet, 24) and socket.endswith(("/dockershim.sock", "/pipe/dockershim"))
    flags: list[Flag] = []
    if docker:
        flags.append(("network-plugin", "cni"))
    elif not node_local:
        if before(kubelet, 24) or (before(release, 26) and before(kubelet, 27)):
            flags.append(("container-runtime", "remote"))
        flags.append(("container-runtime-endpoint", socket))
    if (docker or not before(release, 21)) and before(kubelet, 35) and (image := _pause(release, kubeadm)):
        flags.append(("pod-infra-container-image", image))
    annotations = {_SOCKET_ANNOTATION: socket} if kubeadm is not None and not node_local else {}
    return RuntimeNaming(node_local, tuple(flags), annotations)


def _gate_is_on(release: Release | None, kubeadm: Json | None) -> bool:
    """NodeLocalCRISocket exists from 1.32, is on by default from 1.34, and is always on from 1.36."""
    chosen = dig(kubeadm, "featureGates", "NodeLocalCRISocket")
    if isinstance(chosen, bool) and not before(release, 32) and before(release, 36):
        return chosen
    return not before(release, 34)


def _pause(release: Release | None, kubeadm: Json | None) -> str | None:
    """The image that the kubelet must not collect as garbage. From 1.35 only the runtime says which it is."""
    repository = text_at(kubeadm, "imageRepository")
    tags = [tag for first, tag in _PAUSE_TAGS.items() if not before(release, first)]
    return f"{repository}/pause:{tags[-1]}" if repository and tags and before(release, 35) else None
