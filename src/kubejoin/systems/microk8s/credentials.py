"""What a MicroK8s cluster agent gives a worker."""

from dataclasses import KW_ONLY, field

from kubejoin.enroll.base import IssuedCredentials
from kubejoin.frozen import frozen
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import Address


@frozen
class WorkerCredentials(IssuedCredentials):
    """What a cluster agent gives besides the node's certificate. What it left out is empty."""

    _: KW_ONLY
    proxy: KeyPair | None
    callback_token: str = field(repr=False)
    kubelet_args: str
    authorization_mode: str
    cluster_cidr: str
    control_planes: tuple[Address, ...]
