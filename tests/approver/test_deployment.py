"""The manifests, given to a real API server, controller manager and scheduler.

The Nodes are only objects. In place of their kubelets, the tests report pods as ready or as gone.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from support.cli import kubejoin
from support.helm import CHART, Helm

import kubejoin as library
from kubejoin.lab import ControlPlane, wait_for

NAMESPACE = "/api/v1/namespaces/kubejoin-system"
PODS = f"{NAMESPACE}/pods"
POD_SECURITY = "pod-security.kubernetes.io/enforce"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
CRITICAL = {"scopeName": "PriorityClass", "operator": "In", "values": ["system-cluster-critical"]}
ADMISSION = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "AdmissionConfiguration",
    "plugins": [
        {
            "name": "ResourceQuota",
            "configuration": {
                "apiVersion": "apiserver.config.k8s.io/v1",
                "kind": "ResourceQuotaConfiguration",
                "limitedResources": [{"resource": "pods", "matchScopes": [CRITICAL]}],
            },
        },
        {
            "name": "PodSecurity",
            "configuration": {
                "apiVersion": "pod-security.admission.config.k8s.io/v1",
                "kind": "PodSecurityConfiguration",
                "defaults": {"enforce": "baseline"},
            },
        },
    ],
}
APPLIED_NAMESPACE = {
    "apiVersion": "v1",
    "kind": "Namespace",
    "metadata": {"name": "kubejoin-system", "labels": {POD_SECURITY: "privileged"}},
}


@pytest.fixture(scope="module")
def strict_cluster(tmp_path_factory):
    """It limits critical priority as GKE does, and keeps pods off the host's network by default."""
    admission = tmp_path_factory.mktemp("admission") / "admission.json"
    admission.write_text(json.dumps(ADMISSION))
    with ControlPlane(
        network=True,
        kubeadm_objects=False,
        apiserver_args=[f"--admission-control-config-file={admission}"],
        controller_args=["--controllers=deployment,replicaset,resourcequota"],
    ) as cluster:
        admin(cluster, "binding", "set", "kept", "--ip=192.0.2.1")
        yield cluster


@pytest.fixture
def plane(strict_cluster):
    yield strict_cluster
    for kind in ("deployments", "replicasets"):
        strict_cluster.api("DELETE", f"/apis/apps/v1/namespaces/kubejoin-system/{kind}")
    strict_cluster.api("DELETE", PODS, {"gracePeriodSeconds": 0})
    strict_cluster.api("DELETE", "/api/v1/nodes")


def admin(cluster, *words):
    return kubejoin(*words, "--kubeconfig", cluster.admin_kubeconfig).succeeded()


def manifests(*flags, image="kubejoin:1"):
    return kubejoin("approver", "manifests", f"--image={image}", *flags, output=None).succeeded().out


def add_node(cluster, name, *taints, os="linux", control_plane=False):
    labels = {"kubernetes.io/os": os} | ({CONTROL_PLANE: "true"} if control_plane else {})
    spec = {"taints": [dict(zip(("key", "value", "effect"), taint, strict=True)) for taint in taints]}
    status = {"capacity": {"cpu": "2", "memory": "2Gi", "pods": "10"}}
    node = {"metadata": {"name": name, "labels": labels}, "spec": spec, "status": status}
    cluster.api("POST", "/api/v1/nodes", node)


def act_as_kubelets(cluster):
    for pod in cluster.api("GET", PODS)["items"]:
        path = f"{PODS}/{pod['metadata']['name']}"
        if "deletionTimestamp" in pod["metadata"]:
            cluster.api("DELETE", path, {"gracePeriodSeconds": 0}, check=False)
        elif "nodeName" in pod["spec"] and pod["status"]["phase"] == "Pending":
            ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            cluster.api("PATCH", f"{path}/status", {"status": ready}, check=False)


def roll_out(cluster, text):
    """The node and the image of each pod, once `kubectl rollout status` has succeeded."""
    cluster.kubectl("apply", "-f", "-", input=text)
    words = ("rollout", "status", "-n", "kubejoin-system", "deployment/kubejoin-approver", "--timeout=50s")
    with ThreadPoolExecutor(1) as pool:
        status = pool.submit(cluster.kubectl, *words)
        wait_for(lambda: act_as_kubelets(cluster) or status.done(), "the rollout")
    assert "successfully rolled out" in status.result().stdout
    specs = [pod["spec"] for pod in cluster.api("GET", PODS)["items"]]
    return sorted((spec["nodeName"], spec["containers"][0]["image"]) for spec in specs)


def refusals(cluster):
    conditions = [c for pod in cluster.api("GET", PODS)["items"] for c in pod["status"].get("conditions", [])]
    return " ".join(c["message"] for c in conditions if c.get("reason") == "Unschedulable")


@pytest.mark.root
def test_rollouts_finish_with_one_control_plane_and_with_three(plane):
    k3s = ("CriticalAddonsOnly", "true", "NoExecute")
    add_node(plane, "worker")
    add_node(plane, "cp1", k3s, control_plane=True)
    assert roll_out(plane, manifests()) == [("cp1", "kubejoin:1")]

    # An upgrade from two replicas, of which one has no node.
    plane.kubectl("apply", "-f", "-", input=manifests("--replicas=2"))
    wait_for(lambda: "free ports" in refusals(plane), "the second replica to find no node")
    assert roll_out(plane, manifests(image="kubejoin:2")) == [("cp1", "kubejoin:2")]

    for name in ("cp2", "cp3"):
        add_node(plane, name, (CONTROL_PLANE, "", "NoSchedule"), control_plane=True)
    everywhere = roll_out(plane, manifests("--replicas=3", image="kubejoin:3"))
    assert everywhere == [(name, "kubejoin:3") for name in ("cp1", "cp2", "cp3")]
    ((node, image),) = roll_out(plane, manifests(image="kubejoin:4"))
    assert node.startswith("cp") and image == "kubejoin:4"


@pytest.mark.root
def test_any_node_is_any_linux_node_whose_taints_are_tolerated(plane):
    add_node(plane, "windows", os="windows")
    add_node(plane, "infra", ("example.com/pool", "infra", "NoSchedule"), ("quiet", "yes", "NoExecute"))
    plane.kubectl("apply", "-f", "-", input=manifests("--any-node"))
    wait_for(lambda: "0/2 nodes" in refusals(plane), "the scheduler to refuse both nodes")
    tolerant = manifests("--any-node", "--toleration=example.com/pool=infra:NoSchedule", "--toleration=quiet")
    assert roll_out(plane, tolerant) == [("infra", "kubejoin:1")]


@pytest.mark.root
def test_the_bindings_outlive_a_chart_that_helm_waited_for(plane, tmp_path):
    helm = Helm(4, tmp_path, plane)
    plane.kubectl("delete", "--ignore-not-found", "--wait=false", "-f", "-", input=manifests())
    add_node(plane, "worker")
    add_node(plane, "cp1", (CONTROL_PLANE, "", "NoSchedule"), control_plane=True)
    with ThreadPoolExecutor(1) as pool:
        installed = pool.submit(helm, "install", "approver", CHART, "--wait", "--timeout=100s")
        wait_for(lambda: act_as_kubelets(plane) or installed.done(), "helm", 120)
    assert "STATUS: deployed" in installed.result()
    ((node, phase),) = (
        (pod["spec"]["nodeName"], pod["status"]["phase"]) for pod in plane.api("GET", PODS)["items"]
    )
    assert (node, phase) == ("cp1", "Running")
    helm("uninstall", "approver")
    assert [each["node"] for each in admin(plane, "binding", "list").result["bindings"]] == ["kept"]


@pytest.mark.root
def test_only_the_quota_admits_a_critical_pod(plane):
    *others, quota, deployment = yaml.safe_load_all(manifests())
    plane.kubectl("apply", "-f", "-", input=yaml.safe_dump_all(others))
    path, pod = f"{NAMESPACE}/resourcequotas", deployment["spec"]["template"]
    pod["metadata"]["name"] = "trial"
    plane.api("DELETE", path)

    def attempt():
        return plane.api("POST", f"{PODS}?dryRun=All", pod, check=False)

    wait_for(lambda: "insufficient quota" in attempt().get("message", ""), "a refusal")
    plane.api("POST", path, quota)
    assert wait_for(lambda: attempt().get("spec"), "admission")["hostNetwork"]


@pytest.mark.root
def test_the_bindings_outlive_pruning_and_deleting_the_manifests(plane):
    text = manifests()
    plane.kubectl("apply", "-f", "-", input=f"{yaml.safe_dump(APPLIED_NAMESPACE)}---\n{text}")
    # Both kinds are among those that kubectl prunes by default. Looking through all of them is slow.
    kinds = [f"--prune-allowlist=core/v1/{kind}" for kind in ("Namespace", "ConfigMap")]
    prune = ("apply", "--prune", "--all", *kinds, "-f", "-")
    assert "namespace/kubejoin-system pruned" in plane.kubectl(*prune, "--dry-run=client", input=text).stdout

    admin(plane, "binding", "set", "kept", "--ip=192.0.2.1")
    assert "pruned" not in plane.kubectl(*prune, input=text).stdout
    assert "deployment.apps" in plane.kubectl("delete", "--wait=false", "-f", "-", input=text).stdout
    assert plane.api("GET", NAMESPACE)["status"]["phase"] == "Active"
    assert [each["node"] for each in admin(plane, "binding", "list").result["bindings"]] == ["kept"]


def test_prepare_repairs_a_namespace_and_keeps_a_chosen_security_level(site):
    def relabel(labels):
        return site.cluster.api("PATCH", NAMESPACE, {"metadata": {"labels": labels}})["metadata"]["labels"]

    def prepare(*flags):
        return [(c["action"], c["kind"]) for c in site.admin("cluster", "prepare", *flags).result["changes"]]

    before = relabel({})
    relabel({POD_SECURITY: "restricted"})
    assert prepare() == []
    relabel({POD_SECURITY: None, "applyset.kubernetes.io/part-of": "applyset-x-v1"})
    assert prepare("--dry-run") == prepare() == [("update", "Namespace")] * 2
    assert relabel({}) == before and before[POD_SECURITY] == "privileged"


def test_whoever_may_not_repair_the_namespace_is_told_and_still_binds(site, tmp_path):
    api, roles = site.cluster.api, "/apis/rbac.authorization.k8s.io/v1"
    rules = [
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "patch"]},
    ]
    named = {"metadata": {"name": "binder"}}
    api("POST", f"{roles}/clusterroles", named | {"rules": rules})
    grant = {
        "roleRef": {"kind": "ClusterRole", "name": "binder"},
        "subjects": [{"kind": "User", "name": "b"}],
    }
    api("POST", f"{roles}/clusterrolebindings", named | grant)
    config = yaml.safe_load(site.cluster.admin_kubeconfig.read_text())
    config["users"][0]["user"]["as"] = "b"
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    api("PATCH", NAMESPACE, {"metadata": {"labels": {POD_SECURITY: None}}})
    try:
        outcome = kubejoin("binding", "set", "by-b", "--ip=192.0.2.201", "--kubeconfig", tmp_path / "config")
        assert outcome.succeeded().result["changed"] and outcome.causes == ["permission-denied"]
    finally:
        api("PATCH", NAMESPACE, {"metadata": {"labels": {POD_SECURITY: "privileged"}}})
        api("DELETE", f"{NAMESPACE}/configmaps/node.by-b", check=False)
        for kind in ("clusterrolebindings", "clusterroles"):
            api("DELETE", f"{roles}/{kind}/binder")


@pytest.mark.parametrize(
    ("flag", "fields"),
    [
        *(
            ("--toleration", {"tolerations": [text]})
            for text in ("", ":NoSchedule", "a:Never", "a b", "a=b=c")
        ),
        *(
            ("--node-selector", {"node_selectors": [text]})
            for text in ("a", "=b", "a b=c", "a=b c", "a=b,c=d")
        ),
        ("--node-selector", {"node_selectors": ["zone=a", "zone=b"]}),
        ("--node-selector", {"node_selectors": ["kubernetes.io/os=windows"]}),
        *(("--image", {"image": text}) for text in ("", "a b", " kubejoin", "kubejoin\n")),
        ("--replicas", {"replicas": 0}),
    ],
)
def test_a_flag_that_would_keep_the_pods_from_starting_is_refused(flag, fields):
    report = library.approver_manifests(library.ManifestOptions(**{"image": "kubejoin"} | fields))
    assert report.exit_code == 2 and flag in report.findings[0].summary


def test_a_string_in_place_of_a_list_is_one_item():
    def items(**fields):
        return library.approver_manifests(library.ManifestOptions(image="kubejoin", **fields)).result["items"]

    for given in ({"allow_cidrs": "10.0.0.0/24", "allow_names": "node-1"}, {"tolerations": "quiet"}):
        assert items(**given) == items(**{field: [text] for field, text in given.items()})
