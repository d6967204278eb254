"""The rule for a bound token's client request."""

from kubejoin.approver.model import ClusterSnapshot, Ruling
from kubejoin.approver.request import Requested
from kubejoin.kube.csr import Csr


def bound_token(csr: Csr, node: str, requested: Requested, snapshot: ClusterSnapshot) -> Ruling:
    """Whether the requester is the unspent token that is bound to `node`."""
    binding = snapshot.binding
    if binding is None:
        return Ruling("token", (f"there is no binding for node {node} that can be read",), patient=True)
    if not binding.token_id or csr.requester != f"system:bootstrap:{binding.token_id}":
        return Ruling("token", (f"{csr.requester} is not the token that is bound to node {node}",))
    if binding.key and binding.key != requested.key:
        return Ruling("token", (f"token {binding.token_id} has been spent, by another key",))
    if not binding.key and snapshot.node_exists and not binding.replace:
        return Ruling(
            "token", (f"Node {node} exists, and the token was not made with --replace",), patient=True
        )
    return Ruling("token")
