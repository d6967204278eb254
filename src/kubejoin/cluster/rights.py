"""What a cluster lets bootstrap tokens do."""

from collections.abc import Sequence

from kubejoin.cluster.rbac import RBACSubject, Right, RoleSet, collection, subjects_of
from kubejoin.cluster.session import list_all, name_of
from kubejoin.cluster.token_secret import BOOTSTRAPPERS, PLAIN_GROUP, USER_PREFIX
from kubejoin.findings import Cause, Failure, error
from kubejoin.formats.fields import dig, text_at
from kubejoin.frozen import frozen
from kubejoin.kube import csr
from kubejoin.kube.admission import BOUND_GROUP
from kubejoin.kube.api import Api
from kubejoin.pki.names import NODES_GROUP, node_user

ASK = Right("create", csr.GROUP, csr.RESOURCE)
BE_ANY_NODE = Right("create", csr.GROUP, f"{csr.RESOURCE}/nodeclient")
ROTATE = Right("create", csr.GROUP, f"{csr.RESOURCE}/selfnodeclient")
ALWAYS_ALLOW = "the API server allows every request, as with --authorization-mode=AlwaysAllow"

_AUTHENTICATED = "system:authenticated"
_ANY_ID = "000000"


@frozen
class Opening:
    """Something that has a token approved as any node. `binding` is empty when it is not RBAC."""

    description: str
    binding: str = ""


@frozen
class AccessReview:
    """The authorizer's answer to a SubjectAccessReview."""

    allowed: bool
    reason: str

    def __bool__(self) -> bool:
        return self.allowed


def open_bootstrap(api: Api) -> list[str]:
    """Whatever lets some bootstrap identity be approved as any node. Raises `Failure` if it cannot tell."""
    return [opening.description for opening in openings(api)]


def openings(api: Api) -> list[Opening]:
    """Every way in which a bootstrap token could be approved as any node."""
    found = bound_openings(read_roles(api))
    if allows_everything(api):
        return [Opening(ALWAYS_ALLOW), *found]
    if not found and (decision := token_may(api, BE_ANY_NODE, _ANY_ID, [PLAIN_GROUP, BOUND_GROUP])):
        return [Opening(f"an authorizer lets tokens create {BE_ANY_NODE.resource} ({decision.reason})")]
    return found


def bound_openings(policy: RoleSet) -> list[Opening]:
    """The openings that ClusterRoleBindings make."""
    return [
        Opening(
            f"ClusterRoleBinding {name_of(binding)} gives {text_at(binding, 'roleRef', 'name')} "
            f"to {', '.join(map(str, holders))}",
            name_of(binding),
        )
        for binding in policy.granting(BE_ANY_NODE)
        if (holders := list(filter(_covers_tokens, subjects_of(binding))))
    ]


def read_roles(api: Api, namespace: str = "") -> RoleSet:
    """Read the cluster's roles and bindings, or those of one namespace."""
    kind = "Role" if namespace else "ClusterRole"
    roles, bindings = (list_all(api, collection(each, namespace)) for each in (kind, f"{kind}Binding"))
    return RoleSet(roles, bindings, kind)


def token_may(api: Api, right: Right, token_id: str, groups: Sequence[str]) -> AccessReview:
    """The question that the built-in approver asks, for a token that need not exist."""
    return review(api, right, USER_PREFIX + token_id, [BOOTSTRAPPERS, *groups, _AUTHENTICATED])


def allows_everything(api: Api) -> bool:
    """Whether the API server's authorizer allows every request."""
    return review(api, Right("*", "*", "*"), "kubejoin:nobody", []).allowed


def restricts_nodes(api: Api) -> bool | None:
    """Whether NodeRestriction is on, by a dry run in which one node that does not exist registers another."""
    headers = {"Impersonate-User": node_user("kubejoin-doctor"), "Impersonate-Group": NODES_GROUP}
    with Api(api.server, api.credential, api.run, impersonation=headers) as node:
        reply = node.call("POST", "/api/v1/nodes?dryRun=All", {"metadata": {"name": "kubejoin-doctor-other"}})
        if reply.ok:
            # A gateway that drops the headers would have made this the administrator's own request.
            return None if node.can_i("*", "*", "*") and not allows_everything(api) else False
    return True if "modify node" in reply.message else None


def _covers_tokens(subject: RBACSubject) -> bool:
    if subject.kind == "User":
        return subject.name.startswith(USER_PREFIX)
    in_groups = subject.name in (_AUTHENTICATED, BOOTSTRAPPERS) or subject.name.startswith(
        f"{BOOTSTRAPPERS}:"
    )
    return subject.kind == "Group" and in_groups


def review(api: Api, right: Right, user: str, groups: Sequence[str]) -> AccessReview:
    """Ask the authorizer whether a user has a right."""
    resource, _, subresource = right.resource.partition("/")
    wanted = {"verb": right.verb, "group": right.group, "resource": resource, "subresource": subresource}
    spec = {"user": user, "groups": list(groups), "resourceAttributes": wanted}
    answer = api.request_or_fail("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
    allowed = dig(answer, "status", "allowed") is True
    trouble = text_at(answer, "status", "evaluationError")
    # RBAC reports a binding to a missing role this way, and its answer stands all the same.
    if trouble and not allowed and "not found" not in trouble:
        summary = f"The API server cannot say whether {user} may {right.verb} {right.resource}."
        fix = "Repair the authorizer that the message names, then run the same command again."
        raise Failure(error(Cause.API_REQUEST_REFUSED, summary, trouble, fix=fix))
    return AccessReview(allowed, text_at(answer, "status", "reason") or "no reason given")
