"""What `cluster prepare --recovery` makes, and what `--recovery=false` takes away."""

from kubejoin.cluster import grants, probes
from kubejoin.cluster.approver_check import absent_approver, approved_as_any_node, outdated_approver
from kubejoin.cluster.binding import NAMESPACE
from kubejoin.cluster.grants import Change, Grant
from kubejoin.cluster.new_token import NewToken
from kubejoin.cluster.rbac import RBACSubject, Right
from kubejoin.cluster.recovery import TOKEN_ID, is_recovery_token
from kubejoin.cluster.rights import ASK
from kubejoin.cluster.session import remove
from kubejoin.cluster.token_secret import StoredToken, secret_name, secret_path, server_time
from kubejoin.findings import Cause, Failure, error
from kubejoin.kube.admission import RECOVERY_GROUP
from kubejoin.kube.api import Api
from kubejoin.pki.names import NODES_GROUP
from kubejoin.pki.token import BootstrapToken

_RECOVERY, _NODES = RBACSubject("Group", RECOVERY_GROUP), RBACSubject("Group", NODES_GROUP)
_PURPOSE = "a node whose certificate has expired submits its CSR with this token"
GRANTS = (
    Grant(
        "kubejoin:recovery",
        "the recovery token may ask for a certificate",
        _RECOVERY,
        ASK,
        grants.BOOTSTRAPPER,
    ),
    Grant(
        "kubejoin:recovery-events",
        "the recovery token may read why a CSR is pending",
        _RECOVERY,
        Right("get", "", "events"),
        namespace="default",
    ),
    Grant(
        "kubejoin:recovery-token",
        "nodes may read the recovery token",
        _NODES,
        Right("get", "", "secrets", secret_name(TOKEN_ID)),
        namespace="kube-system",
    ),
    Grant(
        "kubejoin:recovery-bindings",
        "nodes may see whether their bindings have their recovery keys",
        _NODES,
        Right("get", "", "configmaps"),
        namespace=NAMESPACE,
    ),
)


def check(api: Api) -> None:
    """Refuses recovery before anything has been changed. Every node's disk would hold the token for good."""
    if finding := approved_as_any_node(api, "the recovery token", TOKEN_ID, [RECOVERY_GROUP]):
        raise Failure(finding)
    stored = _stored(api)
    if stored and not is_recovery_token(stored, server_time(api)):
        summary = (
            f"A token with the id {TOKEN_ID} exists, and is not the recovery token as kubejoin makes it."
        )
        raise Failure(error(Cause.TOKEN_EXISTS, summary, fix=f"Run: kubejoin token delete {TOKEN_ID}"))


def switch_on(api: Api, *, dry_run: bool, made: list[Change]) -> None:
    """The token comes last, because nodes take it for the sign that all is ready."""
    grants.ensure_grants(api, GRANTS, dry_run=dry_run, made=made)
    if _stored(api) is None:
        token = BootstrapToken(TOKEN_ID, BootstrapToken.generate().secret)
        stored = StoredToken(
            TOKEN_ID, token, None, ("authentication",), (RECOVERY_GROUP,), "kubejoin's recovery token"
        )
        if not dry_run:
            NewToken(api, stored).store()
            probes.authenticates(api, token)  # The probes report it if tokens are off.
        made.append(Change("create", "Secret", "kube-system", secret_name(TOKEN_ID), _PURPOSE))
    waits = "expired nodes wait"
    api.run.note(outdated_approver(api, waits) or absent_approver(api, waits))


def switch_off(api: Api, *, dry_run: bool, made: list[Change]) -> None:
    """The keys stay in the bindings. Without the token, no node can use one."""
    if (stored := _stored(api)) and RECOVERY_GROUP in stored.groups:
        if not dry_run:
            remove(api, secret_path(TOKEN_ID))
        made.append(Change("delete", "Secret", "kube-system", secret_name(TOKEN_ID), "recovery is off"))
    grants.ensure_grants(api, (), GRANTS, dry_run=dry_run, made=made)


def _stored(api: Api) -> StoredToken | None:
    secret = api.get_or_none(secret_path(TOKEN_ID))
    return StoredToken.of(secret) if secret else None
