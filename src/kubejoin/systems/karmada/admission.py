"""Recognises a Karmada control plane, and lists the RBAC that `register` needs there.

Helm and `karmadactl init` install the same rights (artifacts/deploy/bootstrap-token-configuration.yaml).
The operator installs none of them.
"""

from dataclasses import replace

from kubejoin.cluster import grants, rbac
from kubejoin.cluster.distribution import MemberAdmission
from kubejoin.cluster.grants import Grant
from kubejoin.cluster.rbac import RBACSubject, Right
from kubejoin.cluster.rights import ASK
from kubejoin.findings import Json
from kubejoin.formats.fields import dig, objects_at
from kubejoin.kube import csr
from kubejoin.kube.api import Api, path_of
from kubejoin.systems.karmada.generation import CURRENT, EARLY, GENERATOR, Generation

TOKEN_GROUP = "system:bootstrappers:karmada:default-cluster-token"

# It is there even while the aggregated server is down, and the cluster that hosts Karmada does not have it.
_SERVICE = "/apis/apiregistration.k8s.io/v1/apiservices/v1alpha1.cluster.karmada.io"
_WORKS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/works.work.karmada.io"
_A_NODE = path_of("/api/v1/nodes", limit=1)
_CURRENT_BINDING = f"{rbac.collection('ClusterRoleBinding')}/system:karmada:agent-autoapprove-bootstrap"
# Work gained this field in the release that changed the agents.
_SINCE_CURRENT = "preserveResourcesOnDeletion"
_INSTALLERS = ("karmada:", "system:karmada:")
_EARLY_AGENT = (
    ("cluster.karmada.io", "clusters", "create get list watch patch update"),
    ("cluster.karmada.io", "clusters/status", "patch update"),
    ("work.karmada.io", "works", "create get list watch update delete"),
    ("work.karmada.io", "works/status", "patch update"),
    (
        "config.karmada.io",
        "resourceinterpreterwebhookconfigurations resourceinterpretercustomizations",
        "get list watch",
    ),
    ("", "namespaces", "create get list watch"),
    ("", "secrets", "create get list watch patch"),
    ("", "events", "create patch update"),
    ("authentication.k8s.io", "tokenreviews", "create"),
    ("coordination.k8s.io", "leases", "create get patch update delete"),
    (csr.GROUP, csr.RESOURCE, "create get list watch"),
)


def read_admission(api: Api) -> MemberAdmission | None:
    """None if this is not Karmada's API server."""
    if not (api.get_or_empty(_SERVICE) and (works := api.get_or_empty(_WORKS))):
        return None
    # Karmada's manifests may have been applied to another cluster by mistake, and its tokens may do anything.
    if objects_at(api.get_or_empty(_A_NODE), "items"):
        return None
    # Helm leaves the definitions as they are when it upgrades, so the newer installers' own binding comes first.
    return admission(CURRENT if api.get_or_empty(_CURRENT_BINDING) else generation_of(works))


def generation_of(works: Json) -> Generation:
    """The generation that the definition of Work shows. Karmada has no version that a request could ask for."""
    path = ("schema", "openAPIV3Schema", "properties", "spec", "properties")
    fields = [dig(version, *path) for version in objects_at(works, "spec", "versions")]
    known = {name for each in fields if isinstance(each, dict) for name in each}
    return EARLY if known and _SINCE_CURRENT not in known else CURRENT


def admission(generation: Generation) -> MemberAdmission:
    """The rights of one generation's tokens and agents."""
    tokens, agents = RBACSubject("Group", TOKEN_GROUP), RBACSubject("Group", generation.group)
    approval, rotation = (
        Right("create", csr.GROUP, f"{csr.RESOURCE}/{prefix}{generation.subresource}")
        for prefix in ("", "self")
    )
    wanted = (
        grants.PUBLIC_CLUSTER_INFO,
        Grant(
            "kubejoin:karmada-tokens", "tokens may ask for a certificate", tokens, ASK, grants.BOOTSTRAPPER
        ),
        Grant("kubejoin:karmada-approve-tokens", "tokens are approved as any agent", tokens, approval),
        Grant("kubejoin:karmada-agent-rotation", "agents may renew their own certificates", agents, rotation),
        _generator(generation) if generation.own_rights else _shared_role(agents),
    )
    return MemberAdmission(
        TOKEN_GROUP, approval, tuple(replace(each, installers=_INSTALLERS) for each in wanted)
    )


def _generator(generation: Generation) -> Grant:
    return Grant(
        "kubejoin:karmada-rbac-generator",
        "the identity that makes each agent's roles, which any token can obtain, may do anything",
        RBACSubject("User", generation.subject(GENERATOR).user),
        Right("*", "*", "*"),
    )


def _shared_role(agents: RBACSubject) -> Grant:
    rules = tuple(
        {"verbs": verbs.split(), "apiGroups": [group], "resources": resources.split()}
        for group, resources, verbs in _EARLY_AGENT
    )
    registering = Right("create", "cluster.karmada.io", "clusters")
    return Grant(
        "kubejoin:karmada-agents", "agents may register and do their work", agents, registering, rules=rules
    )
