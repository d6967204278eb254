"""How a CSR says which of kubejoin's rules it asks under. The approver and the nodes share these words."""

from collections.abc import Collection
from datetime import timedelta
from enum import Enum, auto

from kubejoin.kube.csr import CLIENT_SIGNER, SERVING_SIGNER, Csr

BOUND_GROUP = "system:bootstrappers:kubejoin:bound"
# Neither is in the group above, so an earlier release's approver leaves their requests alone.
POOL_GROUP = "system:bootstrappers:kubejoin:pool"
RECOVERY_GROUP = "system:bootstrappers:kubejoin:recovery"

REGISTRATION_SIGNER = "kubejoin.internal/recovery-key"
"""Nothing signs for it. A CSR is the one object that a node can write and that says for certain who wrote it."""

# Kubernetes signs no client request that has SANs, so these go in annotations, which the requester cannot change.
NAMES_ANNOTATION = "kubejoin/names"
PROOF_ANNOTATION = "kubejoin/recovery-proof"

TIME_TO_REGISTER = timedelta(minutes=15)
"""For how long a pool keeps the place of a machine that has no Node yet."""


class Kind(Enum):
    """The kinds of request that kubejoin's approver decides on."""

    SERVING = auto()
    BOUND = auto()
    POOL = auto()
    RECOVERY = auto()
    REGISTRATION = auto()


_BY_GROUP = {BOUND_GROUP: Kind.BOUND, POOL_GROUP: Kind.POOL, RECOVERY_GROUP: Kind.RECOVERY}
_BY_SIGNER = {SERVING_SIGNER: Kind.SERVING, REGISTRATION_SIGNER: Kind.REGISTRATION}


def kind_of(csr: Csr) -> Kind | None:
    """None for a request that is another approver's."""
    return token_kind(csr.groups) if csr.signer == CLIENT_SIGNER else _BY_SIGNER.get(csr.signer)


def is_from_a_shared_token(csr: Csr) -> bool:
    """Whether many machines hold the token that filed it, whatever it asks for."""
    return token_kind(csr.groups) in (Kind.POOL, Kind.RECOVERY)


def token_kind(groups: Collection[str]) -> Kind | None:
    """The kind of a token's client requests. None for a plain token."""
    return next((kind for group, kind in _BY_GROUP.items() if group in groups), None)
