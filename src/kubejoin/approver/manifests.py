"""The objects that run the approver inside a cluster.

Their namespace is not among them. It holds the bindings, which `kubectl delete -f` would take with it.
The Helm chart is generated from these objects: after a change here, run `python charts/generate.py`.
"""

from typing import TypedDict

from kubejoin.admin_options import ManifestOptions
from kubejoin.approver import settings
from kubejoin.approver.placement import placement
from kubejoin.cluster.approver_check import ROLE
from kubejoin.cluster.binding import LEASE, NAMESPACE
from kubejoin.findings import Json, Report, bad_input
from kubejoin.kube import csr
from kubejoin.kube.inputs import read_endpoint
from kubejoin.run import Run

_NAME = "kubejoin-approver"
_LABELS = {"app.kubernetes.io/name": _NAME}
_RBAC = "rbac.authorization.k8s.io"
# The pod is on the host's network, where 8080 and 8081 are often taken.
_METRICS_PORT, _HEALTH_PORT = 9580, 9581
LOCAL_API_SERVERS = ("127.0.0.1:6443", "127.0.0.1:16443")
_PRIORITY = "system-cluster-critical"


class ManifestResult(TypedDict, total=False):
    """The result of `approver manifests`."""

    items: list[Json]


def approver_manifests(options: ManifestOptions) -> Report:
    """Build the objects that deploy the approver, in `result["items"]`. Nothing is contacted.

    They go into a namespace that `prepare_cluster` makes.
    """
    run = Run(None)
    result: ManifestResult = {}

    def build() -> None:
        settings.read_policy(options, {})
        settings.read_reserved(options)
        for server in options.api_servers:
            read_endpoint(server, "--api-server")
        if options.image.split() != [options.image]:
            raise bad_input(
                "--image is empty or contains whitespace.", fix="Give the name of kubejoin's image."
            )
        if options.replicas < 1:
            raise bad_input("--replicas is under 1.", fix="Give 1 or more, with a node for each.")
        result["items"] = [*_account_and_rights(), _quota(), _deployment(options)]

    return run.report(build, result)


def _metadata(name: str, namespace: str | None = NAMESPACE) -> Json:
    return {"name": name, **({"namespace": namespace} if namespace else {}), "labels": dict(_LABELS)}


def _rule(group: str, resource: str, verbs: str, *names: str) -> Json:
    rule: Json = {"apiGroups": [group], "resources": resource.split(), "verbs": verbs.split()}
    return rule | ({"resourceNames": list(names)} if names else {})


def _account_and_rights() -> list[Json]:
    rights = {
        None: [
            _rule(csr.GROUP, csr.RESOURCE, "get list watch delete"),
            _rule(csr.GROUP, f"{csr.RESOURCE}/approval", "update"),
            _rule(csr.GROUP, "signers", "approve", csr.SERVING_SIGNER, csr.CLIENT_SIGNER),
            _rule("", "nodes services", "get list watch"),
            _rule("networking.k8s.io", "servicecidrs", "list"),
            # To see whether a token can become any node.
            _rule(_RBAC, "clusterroles clusterrolebindings", "list"),
            _rule("authorization.k8s.io", "subjectaccessreviews", "create"),
        ],
        NAMESPACE: [
            _rule("", "configmaps", "get list watch create patch delete"),
            _rule("coordination.k8s.io", "leases", "create"),
            _rule("coordination.k8s.io", "leases", "get update", LEASE),
        ],
        "default": [
            _rule("", "events", "create patch"),
            _rule("", "endpoints", "get", "kubernetes"),
            _rule("discovery.k8s.io", "endpointslices", "list"),
        ],
        "kube-node-lease": [_rule("coordination.k8s.io", "leases", "get")],
        "kube-public": [_rule("", "configmaps", "get", "cluster-info")],
        "kube-system": [_rule("", "configmaps", "get", "kubeadm-config", "kubelet-config")],
    }
    objects: list[Json] = [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": _metadata(_NAME)}]
    for namespace, rules in rights.items():
        kind = "Role" if namespace else "ClusterRole"
        common = {"metadata": _metadata(ROLE, namespace)}
        binding = {
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": ROLE},
            "subjects": [{"kind": "ServiceAccount", "name": _NAME, "namespace": NAMESPACE}],
        }
        objects.append({"apiVersion": f"{_RBAC}/v1", "kind": kind, **common, "rules": rules})
        objects.append({"apiVersion": f"{_RBAC}/v1", "kind": f"{kind}Binding", **common, **binding})
    return objects


def _arguments(options: ManifestOptions) -> list[str]:
    local = () if options.any_node or options.node_selectors else LOCAL_API_SERVERS
    lists = {
        "allow-cidr": options.allow_cidrs,
        "allow-name": options.allow_names,
        "shared-cidr": options.shared_cidrs,
        "service-cidr": options.service_cidrs,
        "cluster-domain": options.cluster_domains,
        "reserve": options.reserve,
        "max-lifetime": [f"{options.max_lifetime:.0f}s"] if options.max_lifetime else [],
        "api-server": options.api_servers or local,
        "metrics-bind-address": [f":{_METRICS_PORT}"],
        "health-probe-bind-address": [f"127.0.0.1:{_HEALTH_PORT}"],
    }
    words = [f"--{flag}={value}" for flag, values in lists.items() for value in values]
    words += ["--verify-dns"] * options.verify_dns + ["--deny"] * options.deny
    # The kubelet expands $(NAME) in arguments, and reads $$ as one dollar sign.
    return ["approver", "run", *(word.replace("$", "$$") for word in words)]


def _quota() -> Json:
    """GKE admits critical pods only to a namespace where a quota names their class. This one limits nothing."""
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": [_PRIORITY]}
    spec = {"scopeSelector": {"matchExpressions": [scope]}}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": _metadata(_NAME), "spec": spec}


def _deployment(options: ManifestOptions) -> Json:
    def probe(path: str) -> Json:
        return {"httpGet": {"host": "127.0.0.1", "port": _HEALTH_PORT, "path": path}, "timeoutSeconds": 5}

    container = {
        "name": "approver",
        "image": options.image,
        "args": _arguments(options),
        # Declared ports also keep replicas on different nodes.
        "ports": [
            {"name": "metrics", "containerPort": _METRICS_PORT},
            {"name": "health", "containerPort": _HEALTH_PORT},
        ],
        "livenessProbe": probe("/healthz"),
        "readinessProbe": probe("/readyz"),
        "resources": {"requests": {"cpu": "20m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    pod = {
        "serviceAccountName": _NAME,
        "hostNetwork": True,
        "dnsPolicy": "Default",
        "priorityClassName": _PRIORITY,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "runAsGroup": 65532,
            "fsGroup": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        **placement(options),
        "containers": [container],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": _metadata(_NAME),
        "spec": {
            "replicas": options.replicas,
            "selector": {"matchLabels": _LABELS},
            # A surge pod could not start beside the old one. A rolling update without one would call a
            # single replica Available while it is down.
            "strategy": {"type": "Recreate"},
            "template": {"metadata": {"labels": _LABELS}, "spec": pod},
        },
    }
