"""Tells an administrator which approver, if any, will answer the requests that a command is about to allow."""

from kubejoin.cluster.binding import LEASE, NAMESPACE
from kubejoin.cluster.rbac import Right, collection
from kubejoin.cluster.rights import AccessReview, Opening
from kubejoin.cluster.token_secret import server_time
from kubejoin.findings import Cause, Finding, info, warning
from kubejoin.formats.fields import objects_at
from kubejoin.kube.api import Api, path_of
from kubejoin.kube.leases import is_held

ROLE = "kubejoin:approver"

_DEPLOY = "kubejoin approver manifests --image IMAGE | kubectl apply -f -"


def culprits(decision: AccessReview, found: list[Opening]) -> list[Opening]:
    """The openings by which Kubernetes' own approver would get to a token's request first."""
    named = [each for each in found if each.binding and f'"{each.binding}"' in decision.reason]
    return named or [each for each in found if not each.binding] or found


def approver_finding(api: Api, what_waits: str, *, needs_new_rights: bool) -> Finding | None:
    """`needs_new_rights` is for pools and recovery, which the manifests of version 0.1.0 do not provide for."""
    role = api.get_or_empty(path_of(collection("Role", NAMESPACE) + "/{}", ROLE)) if needs_new_rights else {}
    if role and not any(map(Right("create", "", "configmaps").within, objects_at(role, "rules"))):
        return warning(
            Cause.APPROVER_ABSENT,
            f"The approver was deployed by an earlier release, and {what_waits} until it is upgraded.",
            f"Role {NAMESPACE}/{ROLE} may not create ConfigMaps",
            fix=f"With this release's image, and the flags that you gave before, run: {_DEPLOY}",
        )
    lease = api.get_or_empty(f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/{LEASE}")
    if is_held(lease, server_time(api)):
        return None
    return info(
        Cause.APPROVER_ABSENT,
        f"No approver seems to run, and {what_waits} until one does.",
        f"nothing holds Lease {NAMESPACE}/{LEASE}",
        fix=f"Run `kubejoin approver run` here, or deploy it: {_DEPLOY}",
    )
