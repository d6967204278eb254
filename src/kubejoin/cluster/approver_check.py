"""Tells an administrator which approver, if any, will answer the requests that a command is about to allow."""

from collections.abc import Sequence

from kubejoin.cluster.binding import LEASE, NAMESPACE
from kubejoin.cluster.rbac import Right, collection
from kubejoin.cluster.remedies import Remedies
from kubejoin.cluster.rights import BE_ANY_NODE, openings, token_may
from kubejoin.cluster.token_secret import server_time
from kubejoin.findings import Cause, Finding, error, info, warning
from kubejoin.formats.fields import objects_at
from kubejoin.kube.api import Api, path_of
from kubejoin.kube.leases import is_held

ROLE = "kubejoin:approver"

_DEPLOY = "kubejoin approver manifests --image IMAGE | kubectl apply -f -"


def approved_as_any_node(api: Api, what: str, token_id: str, groups: Sequence[str]) -> Finding | None:
    """An error if Kubernetes' own approver would approve a token that only kubejoin's is meant to."""
    if not (decision := token_may(api, BE_ANY_NODE, token_id, groups)):
        return None
    found = openings(api)
    named = [each for each in found if each.binding and f'"{each.binding}"' in decision.reason]
    culprits = named or [each for each in found if not each.binding] or found
    return error(
        Cause.BOUND_TOKEN_UNSAFE,
        f"Kubernetes itself would approve {what} as any node, whatever kubejoin's approver says.",
        *(each.description for each in culprits),
        fix=Remedies(api.run.advice.control_plane).closing(culprits),
    )


def outdated_approver(api: Api, what_waits: str) -> Finding | None:
    """The manifests of version 0.1.0 do not provide for pools and recovery."""
    role = api.get_or_empty(path_of(collection("Role", NAMESPACE) + "/{}", ROLE))
    if role and not any(map(Right("create", "", "configmaps").within, objects_at(role, "rules"))):
        return warning(
            Cause.APPROVER_ABSENT,
            f"The approver was deployed by an earlier release, and {what_waits} until it is upgraded.",
            f"Role {NAMESPACE}/{ROLE} may not create ConfigMaps",
            fix=f"With this release's image, and the flags that you gave before, run: {_DEPLOY}",
        )
    return None


def approver_runs(api: Api) -> bool:
    lease = api.get_or_empty(f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/{LEASE}")
    return is_held(lease, server_time(api))


def deployed_approver_fix(api: Api) -> str | None:
    """The fix for an approver that is deployed and not running. Deploying it again would replace its flags."""
    if not api.get_or_empty(f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/kubejoin-approver"):
        return None
    return (
        f"The approver is deployed. To see why its pod is not running, use `kubectl -n {NAMESPACE} get "
        f"pods,events` and `kubectl -n {NAMESPACE} logs deployment/kubejoin-approver`."
    )


def absent_approver(api: Api, what_waits: str) -> Finding | None:
    if approver_runs(api):
        return None
    return info(
        Cause.APPROVER_ABSENT,
        f"No approver seems to run, and {what_waits} until one does.",
        f"nothing holds Lease {NAMESPACE}/{LEASE}",
        fix=deployed_approver_fix(api) or f"Run `kubejoin approver run` here, or deploy it: {_DEPLOY}",
    )
