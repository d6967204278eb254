"""The rule for a bound token's client request."""

from kubejoin.approver.model import ClusterSnapshot, Ruling
from kubejoin.approver.request import Requested
from kubejoin.cluster.token_secret import USER_PREFIX
from kubejoin.kube.csr import Csr


def bound_token(csr: Csr, node: str, requested: Requested, snapshot: ClusterSnapshot) -> Ruling:
    """Whether the requester is the live, unspent token that is bound to `node`."""
    binding = snapshot.binding
    if binding is None:
        return Ruling("token", (f"there is no binding for node {node} that can be read",), patient=True)
    if not binding.token_id or csr.requester != USER_PREFIX + binding.token_id:
        return Ruling("token", (f"{csr.requester} is not the token that is bound to node {node}",))
    if not binding.is_for(binding.token_id, csr.groups):
        return Ruling("token", (f"it was filed with another token that had the id {binding.token_id}",))
    if snapshot.now and binding.has_expired(snapshot.now):
        return Ruling("token", (f"token {binding.token_id} has expired or was deleted",))
    if binding.expires and not snapshot.now:
        return Ruling("token", (f"whether token {binding.token_id} has expired is not known",), patient=True)
    if binding.key and binding.key != requested.key:
        return Ruling("token", (f"token {binding.token_id} has been spent, by another key",))
    if not binding.key and snapshot.node_exists and not binding.replace:
        return Ruling(
            "token", (f"Node {node} exists, and the token was not made with --replace",), patient=True
        )
    return Ruling("token")
