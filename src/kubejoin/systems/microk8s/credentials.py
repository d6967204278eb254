"""What a MicroK8s cluster agent gives a worker."""

from dataclasses import dataclass, field

from kubejoin.enroll.base import IssuedCredentials
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import Address


@dataclass(frozen=True, kw_only=True)
class WorkerCredentials(IssuedCredentials):
    """What a cluster agent gives besides the node's certificate. What it left out is empty."""

    proxy: KeyPair | None
    callback_token: str = field(repr=False)
    kubelet_args: str
    authorization_mode: str
    cluster_cidr: str
    control_planes: tuple[Address, ...]
