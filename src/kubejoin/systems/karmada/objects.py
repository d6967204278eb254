"""The objects of a registration, named as karmadactl names them so that either tool can follow the other."""

import base64
from collections.abc import Sequence
from dataclasses import field

from kubejoin.findings import Json
from kubejoin.frozen import frozen
from kubejoin.kube.api import path_of
from kubejoin.systems.karmada.generation import CURRENT

AGENT = "karmada-agent"
SECRET = "karmada-kubeconfig"
PENDING = "karmada-agent-pending"
NAMESPACE = "karmada-system"
CLUSTER_NAMESPACE = "karmada-cluster"
LEASE_NAMESPACE_FLAG = "leader-elect-resource-namespace"
SECRET_NAMESPACE_FLAG = "karmada-kubeconfig-namespace"
_ACCOUNT = "karmada-agent-sa"
_RBAC = "rbac.authorization.k8s.io"
_API_VERSIONS = {"Deployment": "apps/v1"} | dict.fromkeys(
    ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"), f"{_RBAC}/v1"
)


@frozen
class Object:
    """`content` is all of it but its type and metadata."""

    kind: str
    name: str
    namespace: str = ""
    content: Json = field(default_factory=dict, repr=False, compare=False)

    @property
    def collection(self) -> str:
        root = f"/apis/{_API_VERSIONS[self.kind]}" if self.kind in _API_VERSIONS else "/api/v1"
        scope = path_of("/namespaces/{}", self.namespace) if self.namespace else ""
        return f"{root}{scope}/{self.kind.lower()}s"

    @property
    def path(self) -> str:
        return self.collection + path_of("/{}", self.name)

    def body(self, annotations: dict[str, str]) -> Json:
        labels = {"app": AGENT} if self.kind == "Deployment" else {"karmada.io/system": "true"}
        return {"metadata": {"name": self.name, "labels": labels, "annotations": annotations}, **self.content}

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


def execution_namespace(cluster: str) -> str:
    return f"karmada-es-{cluster}"


def secret(namespace: str, name: str, files: dict[str, bytes]) -> Object:
    data = {key: base64.b64encode(content).decode() for key, content in files.items()}
    return Object("Secret", name, namespace, {"type": "Opaque", "data": data})


def agent_account(namespace: str) -> list[Object]:
    """What lets the agent manage the member."""
    rules = [_rule("*", "*", "*"), {"nonResourceURLs": ["*"], "verbs": ["get"]}]
    subject = {"kind": "ServiceAccount", "name": _ACCOUNT, "namespace": namespace}
    return [Object("ServiceAccount", _ACCOUNT, namespace), *_granted(AGENT, "", subject, rules)]


def deployment(
    namespace: str, image: str, replicas: int, flags: dict[str, str], annotations: dict[str, str]
) -> Object:
    flags = {
        "karmada-kubeconfig": f"/etc/kubeconfig/{SECRET}",
        **flags,
        "cluster-status-update-frequency": "10s",
        "metrics-bind-address": ":8080",
        "v": "2",
    }
    container = {
        "name": AGENT,
        "image": image,
        # `karmadactl unregister` finds the Secret through `command`, and does not read `args`.
        "command": [f"/bin/{AGENT}", *(f"--{name}={value}" for name, value in flags.items())],
        "ports": [{"name": "metrics", "containerPort": 8080, "protocol": "TCP"}],
        "volumeMounts": [{"name": "kubeconfig", "mountPath": "/etc/kubeconfig"}],
    }
    pod = {
        "serviceAccountName": _ACCOUNT,
        "tolerations": [{"key": "node-role.kubernetes.io/master", "operator": "Exists"}],
        "containers": [container],
        "volumes": [{"name": "kubeconfig", "secret": {"secretName": SECRET}}],
    }
    template = {"metadata": {"labels": {"app": AGENT}, "annotations": annotations}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": AGENT}}, "template": template}
    return Object("Deployment", AGENT, namespace, {"spec": spec})


def made_by_the_agent(cluster: str, cluster_namespace: str) -> list[Object]:
    """The control plane's ways into the member."""
    grants = [
        Object(kind, name)
        for name in ("karmada-impersonator", f"karmada-controller-manager:karmada-{cluster}")
        for kind in ("ClusterRoleBinding", "ClusterRole")
    ]
    accounts = [
        Object(kind, name, cluster_namespace)
        for name in (f"karmada-{cluster}", "karmada-impersonator")
        for kind in ("Secret", "ServiceAccount")
    ]
    return [*grants, *accounts]


def agent_rights(cluster: str, cluster_namespace: str) -> list[Object]:
    """What an agent may do on a control plane of 1.12 or later."""
    user = {"kind": "User", "name": CURRENT.subject(cluster).user}
    interpreters = "resourceinterpreterwebhookconfigurations resourceinterpretercustomizations"
    general = [
        _rule("cluster.karmada.io", "clusters", "create list watch"),
        _rule("cluster.karmada.io", "clusters", "get delete", [cluster]),
        _rule("cluster.karmada.io", "clusters/status", "update", [cluster]),
        _rule("config.karmada.io", interpreters, "get list watch"),
        _rule("", "namespaces", "get"),
        _rule("", "services", "list watch"),
        _rule("", "events", "patch create update"),
        _rule("coordination.k8s.io", "leases", "get create update"),
        _rule("certificates.k8s.io", "certificatesigningrequests", "get create"),
    ]
    secrets = [
        _rule("", "secrets", "create"),
        _rule("", "secrets", "get patch", [cluster, f"{cluster}-impersonator"]),
    ]
    works = [
        _rule("work.karmada.io", "works", "get create list watch update delete"),
        _rule("work.karmada.io", "works/status", "patch update"),
    ]
    name = f"system:karmada:{cluster}:agent"
    return [
        *_granted(name, "", user, general),
        *_granted(f"{name}-secret", cluster_namespace, user, secrets),
        *_granted(f"{name}-work", execution_namespace(cluster), user, works),
    ]


def _rule(group: str, resources: str, verbs: str, names: Sequence[str] = ()) -> Json:
    rule = {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}
    return rule | {"resourceNames": list(names)} if names else rule


def _granted(name: str, namespace: str, subject: Json, rules: list[Json]) -> list[Object]:
    kind = "Role" if namespace else "ClusterRole"
    binding = {"roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name}, "subjects": [subject]}
    return [
        Object(kind, name, namespace, {"rules": rules}),
        Object(f"{kind}Binding", name, namespace, binding),
    ]
