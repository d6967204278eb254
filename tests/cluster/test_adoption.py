"""`cluster prepare --serving-certs` and `binding import`, against a real API server."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from support.admin import CLUSTER_ROLE_BINDINGS, admin, created

import kubejoin
from kubejoin.cluster import batch_binder, kubelet_config, probes
from kubejoin.cluster.binding import COLLECTION
from kubejoin.enroll.csr_enrollment import held_by_policy
from kubejoin.findings import Cause, Failure, error
from kubejoin.kube.admin import connect_admin
from kubejoin.kube.csr import SERVING_SIGNER, Csr, Csrs
from kubejoin.lab import ControlPlane
from kubejoin.run import start_run

CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
DEFAULT = "/api/v1/namespaces/default"
KUBELET_CONFIG = f"{CONFIG_MAPS}/kubelet-config"
KUBEADMS = "kubeadm:node-autoapprove-bootstrap"
HASH = {"kubeadm.kubernetes.io/component-config.hash": "sha256:0"}


@pytest.fixture(scope="module")
def lab():
    with ControlPlane() as control_plane:
        yield control_plane


@pytest.fixture
def nodes(lab):
    def add(name, *addresses):
        status = {"addresses": [{"type": "InternalIP", "address": each} for each in addresses]}
        lab.api("POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": status})

    yield add
    lab.api("DELETE", "/api/v1/nodes")
    lab.api("DELETE", f"{COLLECTION}?labelSelector=app.kubernetes.io/component")


def prepare(lab, *flags):
    return admin(lab, "cluster", "prepare", *flags)


def changed(outcome):
    return {(each["action"], each["name"]) for each in outcome.succeeded().result["changes"]}


def found(outcome, cause):
    return [each for each in outcome.findings if each["cause"] == cause]


def follow(lab, finding):
    """Run the command that a fix ends in."""
    return admin(lab, *shlex.split(finding["fix"].rpartition(": kubejoin ")[2])).succeeded()


def configuration(lab):
    return yaml.safe_load(lab.api("GET", KUBELET_CONFIG)["data"]["kubelet"])


def states(outcome):
    return {each["node"]: each["state"] for each in outcome.result["nodes"]}


def bindings(lab):
    listed = admin(lab, "binding", "list").succeeded()
    assert listed.findings == []
    return {each["node"]: each["ips"] for each in listed.result["bindings"]}


def test_serving_certs_is_set_remembered_restored_and_ended(lab):
    before, stored = configuration(lab), lab.api("PATCH", KUBELET_CONFIG, {"metadata": {"annotations": HASH}})
    planned = prepare(lab, "--serving-certs", "--dry-run")
    assert lab.api("GET", KUBELET_CONFIG) == stored
    done = prepare(lab, "--serving-certs")
    assert ("update", "kubelet-config") in changed(done) == changed(planned)
    assert configuration(lab) == before | {"serverTLSBootstrap": True}
    assert lab.api("GET", KUBELET_CONFIG)["metadata"]["annotations"] == HASH
    (absent,), (seen,) = (found(each, "approver-absent") for each in (done, admin(lab, "doctor", "cluster")))
    assert absent["severity"] == seen["severity"]
    assert changed(prepare(lab)) == set()

    lab.api("PATCH", KUBELET_CONFIG, {"data": stored["data"]})
    (lost,) = found(admin(lab, "doctor", "cluster"), "serving-cert-self-signed")
    assert changed(follow(lab, lost)) == {("update", "kubelet-config")}
    assert not found(admin(lab, "doctor", "cluster"), "serving-cert-self-signed")

    assert prepare(lab, "--serving-certs=false").succeeded().result["switches"] == []
    assert lab.api("GET", KUBELET_CONFIG)["data"] == stored["data"]


def test_both_switches_withdraw_kubeadms_approval_each_time_that_it_returns(lab):
    (waits,) = found(prepare(lab, "--serving-certs"), "plain-tokens-approved")
    assert "control planes' kubelets wait" in waits["evidence"][1]
    assert ("delete", KUBEADMS) in changed(follow(lab, waits))
    assert not found(admin(lab, "doctor", "cluster"), "plain-tokens-approved")

    lab.kubeadm("init", "phase", "bootstrap-token", "--skip-token-print")
    (restored,) = found(admin(lab, "doctor", "cluster"), "plain-tokens-approved")
    assert "`kubeadm upgrade apply` has restored" in restored["summary"]
    bound = admin(lab, "token", "create", "--node", "late", "--ip", "192.0.2.9", "--dry-run")
    assert found(bound, "plain-tokens-approved") == [restored]
    again = follow(lab, restored)
    assert changed(again) == {("delete", KUBEADMS)}
    assert "`kubeadm upgrade apply` had restored" in found(again, "plain-tokens-approved")[0]["summary"]
    assert lab.api("GET", f"{CLUSTER_ROLE_BINDINGS}/{KUBEADMS}", check=False)["code"] == 404

    reopened = prepare(lab, "--bound-only=false", "--serving-certs=false")
    assert ("create", "kubejoin:approve-plain-tokens") in changed(reopened)


def test_the_advice_of_a_bound_token_on_an_unprepared_cluster_lasts(lab):
    lab.kubeadm("init", "phase", "bootstrap-token", "--skip-token-print")
    lab.api("DELETE", f"{CLUSTER_ROLE_BINDINGS}/kubejoin:approve-plain-tokens", check=False)
    bound = ("token", "create", "--node", "early", "--ip", "192.0.2.8", "--dry-run")
    (warned,) = found(admin(lab, *bound), "plain-tokens-approved")
    for program, words in re.findall(r"(kubejoin|kubectl) ([^`]+)", warned["fix"]):
        lab.kubectl(*words.split()) if program == "kubectl" else admin(lab, *words.split()).succeeded()
    prepare(lab).succeeded()  # As for the approver's namespace, or after an upgrade of kubejoin.
    assert not found(admin(lab, *bound), "plain-tokens-approved")
    prepare(lab, "--bound-only=false").succeeded()


@pytest.mark.parametrize(("manager", "is_alive"), [("kubelet", True), ("someone", False)])
def test_a_node_whose_clock_is_behind_is_not_removed_as_a_dead_one(manager, is_alive, lab, nodes):
    """The API server dates each write of a kubelet's by its own clock."""
    nodes(name := f"behind-{manager}", "192.0.2.7")
    spec = {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": "2001-01-01T00:00:00.000000Z"}
    leases = f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases?fieldManager={manager}"
    lab.api("POST", leases, {"metadata": {"name": name}, "spec": spec})
    lab.api("POST", f"{DEFAULT}/serviceaccounts", {"metadata": {"name": "default"}}, check=False)
    pod = {"nodeName": name, "containers": [{"name": "app", "image": "app"}]}
    lab.api("POST", f"{DEFAULT}/pods", {"metadata": {"name": name}, "spec": pod})
    outcome = admin(lab, "cluster", "remove-node", name, "--dry-run")
    assert bool(found(outcome, "node-not-drained")) is is_alive


def test_remove_node_names_a_token_only_if_it_deletes_one(lab):
    admin(lab, "binding", "set", "without", "--ip", "192.0.2.4").succeeded()
    admin(lab, "token", "create", "--node", "with", "--ip", "192.0.2.5").succeeded()
    deleted = [admin(lab, "cluster", "remove-node", name).result["deleted"] for name in ("without", "with")]
    assert deleted == [["the binding of without"], ["the binding of with, with its token"]]


@pytest.mark.parametrize(
    ("rule", "may_overrule"), [("Ownership", True), ("Reserved", False), ("ControlPlane", False)]
)
def test_nobody_is_advised_to_approve_a_name_of_the_api_server(rule, may_overrule, lab):
    csr = Csr({"metadata": {"name": "pending", "uid": rule.lower()}, "spec": {"signerName": SERVING_SIGNER}})
    event = {"metadata": {"name": csr.event_path.rpartition("/")[2]}, "involvedObject": {"name": csr.name}}
    lab.api("POST", f"{DEFAULT}/events", event | {"reason": f"Kubejoin{rule}", "message": "a rule"})
    options = kubejoin.AdminOptions(kubeconfig=lab.admin_kubeconfig)
    with connect_admin(options, start_run(options, None)) as api:
        assert ("certificate approve" in held_by_policy(csr, [api]).fix) is may_overrule


def test_a_signer_that_could_not_be_tried_is_said_to_be_unchecked(lab, monkeypatch):
    decide = Csrs.decide  # Another approver gets to the probe's CSR first.
    monkeypatch.setattr(Csrs, "decide", lambda csrs, csr, _, *words: decide(csrs, csr, "Denied", *words))
    monkeypatch.setattr(probes.Subject, "node", lambda name: probes.Subject(name))  # Not for Kubernetes' own.
    report = kubejoin.prepare_cluster(kubejoin.PrepareOptions(kubeconfig=lab.admin_kubeconfig))
    assert report.ok and Cause.SECOND_APPROVER in [each.cause for each in report.findings]


def test_an_approver_that_is_deployed_and_down_is_not_to_be_deployed_again(lab):
    prepare(lab).succeeded()
    labels = {"app": "approver"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "approver", "image": "none"}]}}
    spec = {"selector": {"matchLabels": labels}, "template": pod}
    deployment = {"metadata": {"name": "kubejoin-approver"}, "spec": spec}
    lab.api("POST", deployments := "/apis/apps/v1/namespaces/kubejoin-system/deployments", deployment)
    bound = admin(lab, "token", "create", "--node", "down", "--ip", "192.0.2.6", "--dry-run")
    for outcome in (bound, prepare(lab, "--serving-certs", "--dry-run")):
        (absent,) = found(outcome, "approver-absent")
        assert "get pods" in absent["fix"] and "kubectl apply" not in absent["fix"]
    lab.api("DELETE", deployments)


def test_another_writers_change_is_kept(lab, monkeypatch):
    stored, write = lab.api("GET", KUBELET_CONFIG)["data"], kubelet_config.write

    def late(*request):
        monkeypatch.undo()
        lab.api("PATCH", KUBELET_CONFIG, {"data": {"kubelet": stored["kubelet"] + "maxPods: 7\n"}})
        write(*request)

    monkeypatch.setattr(kubelet_config, "write", late)
    options = kubejoin.PrepareOptions(kubeconfig=lab.admin_kubeconfig, serving_certs=True)
    assert kubejoin.prepare_cluster(options).ok
    assert {"maxPods": 7, "serverTLSBootstrap": True}.items() <= configuration(lab).items()
    prepare(lab, "--serving-certs=false").succeeded()


def test_a_missing_damaged_or_versioned_configuration(lab):
    data = lab.api("GET", KUBELET_CONFIG)["data"]
    kubeadm = lab.api("GET", f"{CONFIG_MAPS}/kubeadm-config")["data"]
    lab.api("PATCH", KUBELET_CONFIG, {"data": {"kubelet": "a: ["}})
    prepare(lab, "--serving-certs").failed("kubelet-config-wrong")
    lab.api("DELETE", KUBELET_CONFIG)
    prepare(lab, "--serving-certs").failed("kubelet-config-missing")
    assert prepare(lab, "--dry-run").succeeded().result["switches"] == []

    old = {"ClusterConfiguration": "kubernetesVersion: v1.23.4\n"}
    lab.api("PATCH", f"{CONFIG_MAPS}/kubeadm-config", {"data": old})
    with created(lab, CONFIG_MAPS, {"metadata": {"name": "kubelet-config-1.23"}, "data": data}):
        assert ("update", "kubelet-config-1.23") in changed(prepare(lab, "--serving-certs"))
    (gone,) = found(admin(lab, "doctor", "cluster"), "kubelet-config-missing")
    assert follow(lab, gone).result["switches"] == []
    lab.api("PATCH", f"{CONFIG_MAPS}/kubeadm-config", {"data": kubeadm})
    lab.api("POST", CONFIG_MAPS, {"metadata": {"name": "kubelet-config"}, "data": data})


def test_import_shows_binds_skips_and_repeats(lab, nodes):
    nodes("good", "192.0.2.1", "2001:db8::1")
    nodes("twin-a", "192.0.2.2")
    nodes("twin-b", "192.0.2.2")
    nodes("service", "10.96.0.10")
    nodes("old", "192.0.2.3")
    nodes("squatted", "192.0.2.5")
    admin(lab, "binding", "set", "old", "--ip", "192.0.2.4").succeeded()
    skipped = dict.fromkeys(["twin-a", "twin-b", "service"], "skipped")

    shown = admin(lab, "binding", "import", "--dry-run", output=None)
    assert "good worker 192.0.2.1,2001:db8::1 <none> would import" in " ".join(shown.out.split())
    assert bindings(lab) == {"old": ["192.0.2.4"]}

    with created(lab, COLLECTION, {"metadata": {"name": "node.squatted"}}):
        first = admin(lab, "binding", "import")
    first.failed("identity-reserved")
    assert states(first) == skipped | {"good": "imported", "old": "kept", "squatted": "skipped"}
    assert bindings(lab) == {"good": ["192.0.2.1", "2001:db8::1"], "old": ["192.0.2.4"]}
    follow(lab, *found(first, "node-ip-wrong"))

    again = admin(lab, "binding", "import", "good", "old").succeeded()
    assert (states(again), again.result["changed"], again.findings) == (
        {"good": "kept", "old": "kept"},
        False,
        [],
    )
    admin(lab, "binding", "import", "").failed("join-input-malformed", 2)
    admin(lab, "binding", "import", "absent").failed("node-not-registered")
    admin(lab, "binding", "import", "not a name").failed("node-name-invalid", 2)


def test_imports_beside_binding_set_give_no_address_twice(lab, nodes):
    for number in range(40):
        nodes(f"n{number}", f"192.0.2.{number}")
    where = {"kubeconfig": lab.admin_kubeconfig}
    rivals = [kubejoin.BindingOptions(node=f"r{n}", ips=[f"192.0.2.{n}"], **where) for n in range(0, 40, 10)]
    with ThreadPoolExecutor(6) as pool:
        imports = [pool.submit(kubejoin.import_bindings, kubejoin.ImportOptions(**where)) for _ in range(2)]
        won = [report.ok for report in pool.map(kubejoin.set_binding, rivals)]
    stored = bindings(lab)
    assert sorted(ip for ips in stored.values() for ip in ips) == sorted(f"192.0.2.{n}" for n in range(40))
    assert won == [rival.node in stored for rival in rivals]
    for each in imports:
        bound = {row["node"] for row in each.result().result["nodes"] if row["state"] in ("imported", "kept")}
        assert bound == {name for name in stored if name.startswith("n")}


@pytest.mark.parametrize("cleans_up", [True, False])
def test_an_import_that_fails_or_is_killed_is_finished_by_the_next(lab, nodes, monkeypatch, cleans_up):
    for number in range(3):
        nodes(f"n{number}", f"192.0.2.{number}")
    write = batch_binder.write_over

    def failing(api, binding, intent):
        if binding.node != "n0":
            raise Failure(error(Cause.API_SERVER_DOWN, "Down.", fix="Wait."))
        write(api, binding, intent)

    monkeypatch.setattr(batch_binder, "write_over", failing)
    if not cleans_up:
        monkeypatch.setattr(batch_binder.BatchBinder, "_own", lambda *_: [])
    report = kubejoin.import_bindings(kubejoin.ImportOptions(kubeconfig=lab.admin_kubeconfig))
    assert (report.ok, states(report)) == (False, {"n0": "imported", "n1": "pending", "n2": "pending"})
    assert admin(lab, "binding", "list").causes == ([] if cleans_up else ["interrupted"] * 2)
    assert states(admin(lab, "binding", "import").succeeded()) == {
        "n0": "kept",
        "n1": "imported",
        "n2": "imported",
    }
    assert len(bindings(lab)) == 3
