"""The RBAC that joining needs, and the changes that give it to a cluster."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from kubejoin.cluster import binding, rbac
from kubejoin.cluster.rbac import RBACSubject, Right, RoleSet, subjects_of
from kubejoin.cluster.rights import ASK, BE_ANY_NODE, ROTATE, read_roles
from kubejoin.cluster.session import name_of, remove, write
from kubejoin.cluster.switches import Switch, annotations_for, namespace_path, switches_of
from kubejoin.cluster.token_secret import PLAIN_GROUP
from kubejoin.findings import Cause, Finding, Json, warning
from kubejoin.formats.fields import objects_at, text_at
from kubejoin.frozen import frozen
from kubejoin.kube import cluster_info, csr
from kubejoin.kube.admission import BOUND_GROUP
from kubejoin.kube.api import Api, path_of
from kubejoin.kube.transport import Reply
from kubejoin.pki.names import NODES_GROUP

OWN_LABELS = {"app.kubernetes.io/managed-by": "kubejoin"}

_POD_SECURITY = "pod-security.kubernetes.io/enforce"
_PRIVILEGED = {_POD_SECURITY: "privileged"}
_HOST_NETWORK = "the approver's pods may use the host's network"
# By these, kubectl knows an object that it applied, and prunes it once the manifests lack it.
_PRUNED_BY = (
    ("annotations", "kubectl.kubernetes.io/last-applied-configuration"),
    ("labels", "applyset.kubernetes.io/part-of"),
)
_CSR_ROLES = f"system:{csr.GROUP}:{csr.RESOURCE}"
BOOTSTRAPPER = "system:node-bootstrapper"
_PLAIN, _BOUND, _NODES = (RBACSubject("Group", name) for name in (PLAIN_GROUP, BOUND_GROUP, NODES_GROUP))


@frozen
class Grant:
    """A right that joining needs, and who is given it.

    With `built_in`, a binding to that ClusterRole. Otherwise a role of `rules`, or of `right` alone, and its
    binding. It is left out where a binding whose name starts with one of `installers` gives the subject `right`.
    """

    name: str
    purpose: str
    subject: RBACSubject
    right: Right
    built_in: str = ""
    namespace: str = ""
    rules: tuple[Json, ...] = ()
    installers: tuple[str, ...] = ("kubeadm:",)


@frozen
class Change:
    """One object that `cluster prepare` creates, updates or deletes, and why."""

    action: Literal["create", "update", "delete"]
    kind: str
    namespace: str
    name: str
    purpose: str

    def to_dict(self) -> Json:
        return dict(vars(self))


Step = tuple[Change, Json]

PUBLIC_CLUSTER_INFO = Grant(
    "kubejoin:cluster-info",
    "anyone may read cluster-info",
    RBACSubject("User", "system:anonymous"),
    Right("get", "", "configmaps", cluster_info.NAME),
    namespace=cluster_info.NAMESPACE,
)
AUTO_APPROVAL = Grant(
    "kubejoin:approve-plain-tokens",
    "plain tokens are approved as any node",
    _PLAIN,
    BE_ANY_NODE,
    f"{_CSR_ROLES}:nodeclient",
)
# `kubeadm init` makes it, and every `kubeadm upgrade apply` makes it again.
KUBEADM_APPROVAL = replace(AUTO_APPROVAL, name="kubeadm:node-autoapprove-bootstrap")
FOR_BOUND_TOKENS = (
    Grant("kubejoin:bound-tokens", "bound tokens may ask for a certificate", _BOUND, ASK, BOOTSTRAPPER),
    Grant(
        "kubejoin:bound-token-events",
        "bound tokens may read why a CSR is pending",
        _BOUND,
        Right("get", "", "events"),
        namespace="default",
    ),
)


def for_joining(kubelet_config: str) -> list[Grant]:
    """All but automatic approval. `kubelet_config` is the name of the kubelet's ConfigMap."""
    return [
        PUBLIC_CLUSTER_INFO,
        Grant("kubejoin:plain-tokens", "plain tokens may ask for a certificate", _PLAIN, ASK, BOOTSTRAPPER),
        Grant(
            "kubejoin:node-rotation",
            "nodes may renew their own client certificates",
            _NODES,
            ROTATE,
            f"{_CSR_ROLES}:selfnodeclient",
        ),
        *(
            Grant(
                f"kubejoin:{name}",
                f"nodes may read {name}",
                _NODES,
                Right("get", "", "configmaps", name),
                namespace="kube-system",
            )
            for name in (kubelet_config, "kubeadm-config")
        ),
        *FOR_BOUND_TOKENS,
    ]


def plan(grants: Sequence[Grant], withdrawn: Sequence[Grant], policies: Mapping[str, RoleSet]) -> list[Step]:
    """The changes that bring RBAC to the wanted grants.

    `policies` are by namespace, with the cluster's under the empty name.
    """
    steps: list[Step] = []
    for grant in grants:
        if not _made_by_installer(grant, policy := policies[grant.namespace]):
            steps += [*_role_steps(grant, policy), *_binding_steps(grant, policy)]
    for grant in withdrawn:
        if _named((policy := policies[grant.namespace]).bindings, grant.name):
            kind, purpose = f"{policy.role_kind}Binding", f"it granted that {grant.purpose}"
            steps.append((Change("delete", kind, grant.namespace, grant.name, purpose), {}))
    return steps


def ensure_grants(
    api: Api, grants: Sequence[Grant], withdrawn: Sequence[Grant] = (), *, dry_run: bool, made: list[Change]
) -> None:
    """Each change is added to `made` once it is done, so a run that fails halfway still shows them."""

    def attempt() -> None:
        namespaces = dict.fromkeys(grant.namespace for grant in (*grants, *withdrawn))
        for change, body in plan(grants, withdrawn, {each: read_roles(api, each) for each in namespaces}):
            if not dry_run:
                _apply(api, change, body)
            made.append(change)

    api.run.retry(attempt)


def withdrawn_by(switches: Collection[Switch]) -> list[Grant]:
    """The automatic approvals that `cluster prepare` deletes.

    kubeadm's goes only with both switches: while it stands, no control plane's kubelet gets a serving certificate.
    """
    if Switch.BOUND_ONLY not in switches:
        return []
    return [AUTO_APPROVAL, *([KUBEADM_APPROVAL] if Switch.SERVING_CERTS in switches else [])]


def ensure_namespace(
    api: Api, *, dry_run: bool, made: list[Change], switches: Mapping[Switch, bool] | None = None
) -> None:
    """Create kubejoin's namespace if it is missing, and make it fit for the bindings and the approver.

    It also remembers `switches`, so that preparing for another reason does not undo them.
    """
    path = namespace_path()

    def attempt() -> None:
        found = api.get_or_none(path)
        flipped = {each: on for each, on in (switches or {}).items() if on != (each in switches_of(found))}
        mark = {"annotations": annotations_for(flipped)} if flipped else {}
        if found is None:
            if not dry_run:
                _create_namespace(api, mark)
            made.append(Change("create", "Namespace", "", binding.NAMESPACE, "it holds the bindings"))
            return
        if flipped:
            if not dry_run:
                write(api, "PATCH", path, {"metadata": mark})
            purpose = "; ".join(
                f"it {'remembers' if on else 'forgets'} {each.flag}" for each, on in flipped.items()
            )
            made.append(Change("update", "Namespace", "", binding.NAMESPACE, purpose))
        for purpose, patch in _namespace_repairs(found):
            reply = None if dry_run else api.call("PATCH", path, {"metadata": patch})
            if reply and _is_refusal(reply):
                api.run.note(_unchanged(purpose, reply))
                continue
            if reply:
                api.expect(reply)
            made.append(Change("update", "Namespace", "", binding.NAMESPACE, purpose))

    api.run.retry(attempt)


def _create_namespace(api: Api, more: Json) -> None:
    collection, metadata = "/api/v1/namespaces", {"name": binding.NAMESPACE, "labels": OWN_LABELS, **more}
    reply = api.call("POST", collection, {"metadata": metadata | {"labels": OWN_LABELS | _PRIVILEGED}})
    if reply.ok:
        api.expect(reply)
        return
    # This meets again a conflict, or a refusal that was not about the label.
    write(api, "POST", collection, {"metadata": metadata})
    api.run.note(_unchanged(_HOST_NETWORK, reply))


def _is_refusal(reply: Reply) -> bool:
    """By RBAC or by admission. A policy or a webhook chooses its own status."""
    return not reply.ok and reply.status != 404


def _unchanged(purpose: str, reply: Reply) -> Finding:
    """Only a warning, for tokens and bindings work without the change."""
    return warning(
        Cause.PERMISSION_DENIED if reply.status == 403 else Cause.API_REQUEST_REFUSED,
        f"Namespace {binding.NAMESPACE} could not be changed so that {purpose}.",
        str(reply),
        fix="If an admission policy refuses it, exempt this namespace. "
        "Then, as the cluster's administrator, run: kubejoin cluster prepare",
    )


def _namespace_repairs(namespace: Json) -> Iterator[tuple[str, Json]]:
    """The purpose of each, and its patch to the metadata. A pod security level that someone chose stays."""
    if not text_at(namespace, "metadata", "labels", _POD_SECURITY):
        yield _HOST_NETWORK, {"labels": _PRIVILEGED}
    if marks := {kind: {key: None} for kind, key in _PRUNED_BY if text_at(namespace, "metadata", kind, key)}:
        yield "kubectl apply --prune leaves it and its bindings alone", marks


def _apply(api: Api, change: Change, body: Json) -> None:
    collection = rbac.collection(change.kind, change.namespace)
    if change.action == "create":
        write(api, "POST", collection, body)
    elif change.action == "update":
        write(api, "PATCH", path_of(collection + "/{}", change.name), body)
    else:
        remove(api, path_of(collection + "/{}", change.name))


def _made_by_installer(grant: Grant, policy: RoleSet) -> bool:
    return any(
        name_of(each).startswith(grant.installers) and grant.subject in subjects_of(each)
        for each in policy.granting(grant.right)
    )


def _role_steps(grant: Grant, policy: RoleSet) -> list[Step]:
    found, rules = _named(policy.roles, grant.name), list(grant.rules) or [grant.right.rule()]
    if grant.built_in or objects_at(found, "rules") == rules:
        return []
    return [_step(grant, "update" if found else "create", policy.role_kind, {"rules": rules})]


def _binding_steps(grant: Grant, policy: RoleSet) -> list[Step]:
    kind, found = f"{policy.role_kind}Binding", _named(policy.bindings, grant.name)
    role = {"apiGroup": rbac.GROUP, "kind": policy.role_kind, "name": grant.built_in or grant.name}
    body = {"roleRef": role, "subjects": [{"kind": grant.subject.kind, "name": grant.subject.name}]}
    if not found:
        return [_step(grant, "create", kind, body)]
    if any(text_at(found, "roleRef", key) != role[key] for key in role):  # A binding's role cannot change.
        wrong = Change("delete", kind, grant.namespace, grant.name, "it names the wrong role")
        return [(wrong, {}), _step(grant, "create", kind, body)]
    return [] if subjects_of(found) == [grant.subject] else [_step(grant, "update", kind, body)]


def _step(grant: Grant, action: Literal["create", "update"], kind: str, body: Json) -> Step:
    metadata = {"name": grant.name, "labels": OWN_LABELS}
    return Change(action, kind, grant.namespace, grant.name, grant.purpose), {"metadata": metadata, **body}


def _named(objects: Sequence[Json], name: str) -> Json | None:
    return next((each for each in objects if name_of(each) == name), None)
