"""How many signatures cluster-info has room for. Pure."""

from kubejoin.findings import Cause, Finding, warning
from kubejoin.kube.cluster_info import ClusterInfo
from kubejoin.pki.token import BootstrapToken

MOST_BYTES = 2**20  # Of a ConfigMap's values; the API server does not count its keys.
SIGNATURE_BYTES = len(BootstrapToken("000000", "").sign(""))


def room_in(info: ClusterInfo) -> int:
    """How many signatures fit in all, beside the other values of `info`."""
    other_bytes = len(info.kubeconfig.encode(errors="replace")) + info.extra_bytes
    return max(0, MOST_BYTES - other_bytes) // SIGNATURE_BYTES


def overflow(signers: int, room: int) -> Finding | None:
    """The finding for more tokens that sign than there is `room` for."""
    if signers <= room:
        return None
    return warning(
        Cause.CLUSTER_INFO_FULL,
        "cluster-info is full, so additional tokens get no signature. They work only in kubejoin's joins with a "
        "pin or a discovery file.",
        f"a ConfigMap holds 1 MiB, which leaves room for {room:,} signatures, and {signers:,} are needed",
        fix=f"On the control plane, delete at least {signers - room:,} of the signing tokens that "
        "`kubejoin token list` shows, and one more for each token to come: kubejoin token delete ID...",
    )


def no_room_in(info: ClusterInfo | None) -> Finding | None:
    """The same for a reader who sees no tokens, and misses a signature in `info`."""
    if info is None:
        return None
    return overflow(len(info.signatures) + 1, room_in(info))
