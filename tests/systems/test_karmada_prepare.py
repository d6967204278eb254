"""A real API server as Karmada's operator leaves it: its resources, and no cluster-info or bootstrap RBAC."""

import shlex

import pytest
from support import karmada as stand_in
from support.admin import CLUSTER_INFO, CLUSTER_ROLE_BINDINGS, admin, created, paste
from support.cli import kubejoin, new_name
from support.karmada import GROUP, RBAC
from support.manual import lines, result_fields

from kubejoin.cluster.publication import Survey
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.server import Server
from kubejoin.lab import CA, CAKind, ControlPlane
from kubejoin.lab.errors import wait_for
from kubejoin.pki.certificate import load_bundle
from kubejoin.systems.karmada.advice import CONTROL_PLANE

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
SERVICE = "/apis/apiregistration.k8s.io/v1/apiservices/v1alpha1.cluster.karmada.io"
OURS = "?labelSelector=app.kubernetes.io/managed-by=kubejoin"
CSR_ROLES = "system:certificates.k8s.io:certificatesigningrequests"
LOOPBACK = "advertised-address-unreachable"
# Work gained the second field in 1.12.
CURRENT, EARLY = ["workload", "preserveResourcesOnDeletion"], ["workload"]
# What applying Karmada's own template without filling it in leaves.
TEMPLATE = (
    "clusters:\n- cluster:\n    certificate-authority-data: {{ca_crt}}\n    server: {{apiserver_address}}\n"
)


def define(cp, kind, scope, fields=()):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    spec = anything | {"properties": dict.fromkeys(fields, anything)}
    schema = {"openAPIV3Schema": anything | {"properties": {"spec": spec}}}
    plural, group = f"{kind.lower()}s", f"{kind.lower()}.karmada.io"
    versions = [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}]
    body = {
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": versions,
        },
    }
    if "spec" in cp.api("GET", path := f"{DEFINITIONS}/{plural}.{group}", check=False):
        cp.api("PATCH", path, body)
    else:
        cp.api("POST", DEFINITIONS, body)


@pytest.fixture(scope="module")
def installed():
    with ControlPlane(kubeadm_objects=False) as cp, stand_in.Approver(cp):
        define(cp, "Cluster", "Cluster")
        cp.api("POST", "/api/v1/namespaces", {"metadata": {"name": "karmada-system"}})
        wait_for(lambda: "spec" in cp.api("GET", SERVICE, check=False), "Karmada's APIService")
        yield cp


@pytest.fixture
def operator(installed):
    define(installed, "Work", "Namespaced", CURRENT)
    yield installed
    installed.api("DELETE", CLUSTER_INFO, check=False)
    for kind in ("clusterroles", "clusterrolebindings", "namespaces/kube-public/rolebindings"):
        installed.api("DELETE", f"{RBAC}/{kind}{OURS}")


@pytest.fixture
def member(cluster):
    """The flags of a registration of the shared cluster, which is left as it was."""
    name = new_name("prepared")
    yield ["--kubeconfig", cluster.admin_kubeconfig, "-n", name, "--cluster-name", name, "--timeout", "60s"]
    for path in (
        f"/apis/apps/v1/namespaces/{name}/deployments",
        f"/api/v1/namespaces/{name}/secrets",
        *(f"{RBAC}/clusterrole{kind}s/karmada-agent" for kind in ("", "binding")),
    ):
        cluster.api("DELETE", path, check=False)


def follow(cp, finding):
    """Run the command that ends a fix."""
    assert "kubeadm" not in finding["fix"]
    _, *words = shlex.split(finding["fix"].rpartition(": ")[2])
    return kubejoin(*(cp.admin_kubeconfig if word == "KARMADA_KUBECONFIG" else word for word in words))


def granted(cp):
    bindings = cp.api("GET", CLUSTER_ROLE_BINDINGS + OURS)["items"]
    return {(each["subjects"][0]["name"], each["roleRef"]["name"]) for each in bindings}


@pytest.mark.parametrize("start", ["pin", "ca-file", "template"])
def test_each_fix_that_register_gives_works(operator, member, start):
    if start == "template":
        info = {"metadata": {"name": "cluster-info"}, "data": {"kubeconfig": TEMPLATE}}
        operator.api("POST", CLUSTER_INFO.rpartition("/")[0], info)
        for line in (
            "-n kube-public create role template --verb=get --resource=configmaps",
            "-n kube-public create rolebinding template --role=template --user=system:anonymous",
        ):
            operator.kubectl(*line.split())
    trust = (
        ["--ca-file", operator.ca_file]
        if start == "ca-file"
        else ["--discovery-token-ca-cert-hash", operator.pin]
    )
    line = [
        "register",
        operator.endpoint,
        "--token",
        operator.token(groups=[GROUP]),
        *trust,
        *member,
        "--dry-run",
    ]
    finding = kubejoin(*line).failed(
        "bootstrap-rbac-missing" if start == "ca-file" else "cluster-info-missing"
    )
    operator.api("DELETE", f"{RBAC}/namespaces/kube-public/rolebindings/template", check=False)
    follow(operator, finding).succeeded()
    kubejoin(*line).succeeded()


@pytest.mark.parametrize(
    ("fields", "user"),
    [(CURRENT, "system:karmada:agent:"), (EARLY, "system:node:")],
    ids=["from-1.12", "before-1.12"],
)
def test_a_prepared_control_plane_registers_with_the_printed_line(operator, member, fields, user):
    define(operator, "Work", "Namespaced", fields)
    planned = admin(operator, "cluster", "prepare", "--dry-run").succeeded().result["changes"]
    assert granted(operator) == set()
    done = admin(operator, "cluster", "prepare").succeeded()
    assert (done.result["changes"], done.causes) == (planned, [LOOPBACK])
    assert admin(operator, "cluster", "prepare", "--dry-run").result["changes"] == []

    # Karmada would copy a namespace into every member.
    assert "Namespace" not in {change["kind"] for change in planned}
    holders = {holder for holder, _ in granted(operator)}
    agents = {"system:nodes"} if fields == EARLY else {"system:karmada:agents", stand_in.GENERATOR}
    assert holders == {GROUP, *agents}

    token = admin(operator, "token", "create").succeeded()
    assert token.causes == [LOOPBACK]
    assert token.result["join_command"].startswith("kubejoin register ")
    registered = paste(token.result["join_command"], *member, "--no-wait").succeeded()
    assert f"Requested a certificate for {user}{registered.result['cluster_name']} " in registered.err
    assert admin(operator, "doctor", "cluster", "--no-direct").succeeded()


def test_a_cluster_of_nodes_is_not_taken_for_karmada_by_its_stray_manifests(operator):
    with created(operator, "/api/v1/nodes", {"metadata": {"name": "w1"}}):
        assert admin(operator, "cluster", "prepare", "--dry-run").succeeded().result["admits"] == "nodes"


def test_the_doctors_fix_names_karmadas_kubeconfig(operator):
    operator.token(groups=[GROUP])
    findings = admin(operator, "doctor", "cluster", "--no-direct").findings
    assert [each["cause"] for each in findings] == ["cluster-info-missing", "bootstrap-rbac-missing"]
    assert all(each["fix"].endswith("cluster prepare --kubeconfig KARMADA_KUBECONFIG") for each in findings)


def test_helms_inner_address_is_to_be_replaced_by_the_one_that_is_known_to_work():
    """Outside the cluster that hosts it, Karmada has another port."""
    served = load_bundle(CA.create(CAKind.ECDSA).issue("api", dns=["a.test", "b.test"]).cert_pem)
    found = Survey(Server(Endpoint("b.test", 32443), None), served)
    [finding] = found.doubts(
        Endpoint("karmada-apiserver.karmada-system.svc.cluster.local", 5443), CONTROL_PLANE
    )
    assert finding.fix.endswith(" --endpoint https://b.test:32443")


def test_the_manuals_lines(operator):
    values = {
        "karmada.conf": operator.admin_kubeconfig,
        "https://10.0.0.10:32443": f"https://{operator.endpoint}",
    }
    prepared, token = (
        kubejoin(*(values.get(word, word) for word in words)).succeeded().result
        for words in lines("karmada.md")
        if "karmada.conf" in words
    )
    assert prepared["admits"] == "members" and set(prepared) <= result_fields()["cluster prepare"]
    assert token["join_command"].startswith(f"kubejoin register {operator.endpoint} ")


def test_what_another_installer_granted_is_left_alone(operator):
    rules = [stand_in.rule("certificates.k8s.io", "certificatesigningrequests/clusteragent", "create")]
    name = "system:karmada:agent-autoapprove-bootstrap"
    binding = {
        "roleRef": {"kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "Group", "name": GROUP}],
    }
    define(operator, "Work", "Namespaced", EARLY)  # Helm does not upgrade the definitions.
    with (
        created(operator, f"{RBAC}/clusterroles", {"metadata": {"name": name}, "rules": rules}),
        created(operator, CLUSTER_ROLE_BINDINGS, {"metadata": {"name": name}, **binding}),
    ):
        planned = admin(operator, "cluster", "prepare", "--dry-run").succeeded().result["changes"]
    assert {change["name"] for change in planned if change["kind"] == "ClusterRoleBinding"} == {
        "kubejoin:karmada-tokens",
        "kubejoin:karmada-agent-rotation",
        "kubejoin:karmada-rbac-generator",
    }


def test_the_rights_of_nodes_that_an_earlier_release_gave_are_taken_back(operator):
    name, labels = "kubejoin:approve-plain-tokens", {"app.kubernetes.io/managed-by": "kubejoin"}
    group = "system:bootstrappers:kubeadm:default-node-token"
    binding = {
        "metadata": {"name": name, "labels": labels},
        "roleRef": {"kind": "ClusterRole", "name": f"{CSR_ROLES}:nodeclient"},
        "subjects": [{"kind": "Group", "name": group}],
    }
    operator.api("POST", CLUSTER_ROLE_BINDINGS, binding)
    admin(operator, "cluster", "prepare").succeeded()
    assert group not in {holder for holder, _ in granted(operator)}


@pytest.mark.parametrize(
    "line",
    ["cluster prepare --bound-only", "token create --node a --ip 192.0.2.1", "binding set a --ip 192.0.2.1"],
)
def test_what_is_for_nodes_is_refused(operator, line):
    admin(operator, *line.split()).failed("option-unsupported", 2)
    assert "spec" not in operator.api("GET", "/api/v1/namespaces/kubejoin-system", check=False)
