"""Real Kubernetes programs for the demo, the tests and the benchmarks. See docs/lab.md.

The lab imports nothing from the rest of kubejoin, so that it is an independent witness.
"""

from .apiserver import APIServer
from .conda import DEFAULT_VERSION, TESTED_VERSIONS, Programs, programs
from .control_plane import ControlPlane
from .errors import LabError, wait_for
from .images import BUSYBOX_IMAGE, POD_GREETING
from .kubeadm import KUBELET_SETTINGS
from .kubeadm_cluster import KubeadmCluster
from .pki import CA, CAKind, Credential
from .preinstall import SSH_PACKAGES, preinstall
from .tokens import CLUSTER_INFO, KUBEADM_GROUP, new_token
from .worker import Worker

__all__ = [
    "BUSYBOX_IMAGE",
    "CA",
    "CLUSTER_INFO",
    "DEFAULT_VERSION",
    "KUBEADM_GROUP",
    "KUBELET_SETTINGS",
    "POD_GREETING",
    "SSH_PACKAGES",
    "TESTED_VERSIONS",
    "APIServer",
    "CAKind",
    "ControlPlane",
    "Credential",
    "KubeadmCluster",
    "LabError",
    "Programs",
    "Worker",
    "new_token",
    "preinstall",
    "programs",
    "wait_for",
]
