"""The approver's modes, and what it learns from a real cluster."""

import socket
from contextlib import ExitStack

from support.approver import Site, page
from support.cli import kubejoin

import kubejoin as library
from kubejoin.lab import ControlPlane, wait_for
from kubejoin.lab.ports import reserved_port

ANYTHING = ("--allow-cidr=0.0.0.0/0", "--allow-name=.*")
NARROW = "--allow-cidr=10.0.0.0/24"
RBAC = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"


def test_dry_run_check_once_and_deny(site):
    good, bad = site.serving("w1", "w1", "10.0.0.5"), site.serving("w2", "w2", "10.9.0.5")
    assert site.once(NARROW, "--dry-run", "--deny").result == {"approved": 1, "denied": 1, "waiting": 0}
    assert site.approver("check", good, NARROW).succeeded().result["outcome"] == "approve"
    checked = site.approver("check", bad, NARROW, output=None)
    assert checked.code == 1 and "pass  identity" in checked.out and "STOP  ownership" in checked.out
    assert site.states(good, bad) == [None, None]

    outcome = site.once(NARROW)
    assert outcome.result == {"approved": 1, "denied": 0, "waiting": 1}
    assert outcome.causes == ["serving-csr-unapproved"]
    assert site.states(good, bad) == ["Approved", "KubejoinOwnership"]
    site.once(NARROW, "--deny")
    assert site.csr(bad).condition("Denied")["reason"] == "KubejoinOwnership"


def test_approval_by_hand_is_advised_only_for_a_pending_request_that_a_binding_could_allow(site):
    unlisted, denied = site.serving("h1", "h1", "10.9.0.6"), site.serving("h2", "h2", "10.9.0.7")
    site.cluster.kubectl("certificate", "deny", denied)
    impostor = site.serving("h3", "h3", "kubernetes.default")
    other_name = site.client("h5", site.bound("h4", "192.0.2.44")["token"])

    def by_hand(findings):
        return [each["fix"].split()[-1] for each in findings if "certificate approve" in each["fix"]]

    checks = [site.approver("check", name).findings for name in (unlisted, denied, impostor, other_name)]
    assert [by_hand(findings) for findings in checks] == [[unlisted], [], [], []]
    waiting = site.once().findings
    assert len(waiting) == 3 and by_hand(waiting) == [unlisted]


def test_the_clusters_own_identities_are_learnt_and_beat_what_a_node_reports(site):
    api = site.cluster.api
    api(
        "POST",
        "/api/v1/namespaces/default/services",
        {"metadata": {"name": "db"}, "spec": {"ports": [{"port": 1}], "externalIPs": ["10.0.0.78"]}},
    )
    names = ["api.example.test", "cp1", "10.0.0.1", "10.96.0.1", "10.96.9.9", "10.112.0.9", "x.k8s.test"]
    names += ["db.default", "kubernetes", "10.0.0.77", "db", "10.0.0.78"]
    addresses = [
        {"type": "InternalIP" if name[0] == "1" else "InternalDNS", "address": name} for name in names
    ]
    api("POST", "/api/v1/nodes", {"metadata": {"name": "liar"}, "status": {"addresses": addresses}})
    filed = {name: site.serving("liar", name) for name in [*names, "fine.example.test"]}
    site.once(*ANYTHING, "--reserve=10.0.0.77")
    api("DELETE", "/api/v1/nodes/liar")
    expected = dict.fromkeys(names, "KubejoinReserved") | {"fine.example.test": "Approved"}
    assert {name: site.state(csr) for name, csr in filed.items()} == expected


def test_a_control_plane_needs_a_binding_and_no_open_bootstrap(site):
    api = site.cluster.api
    own = {
        "metadata": {"name": "kubernetes", "labels": {"kubernetes.io/service-name": "kubernetes"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["10.0.0.1"]}],
    }
    api("POST", "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", own)
    name = site.serving("cp1", "cp1", "10.0.0.1")
    site.once(*ANYTHING)
    assert site.state(name) == "KubejoinReserved"
    site.admin("binding", "set", "cp1", "--ip=10.0.0.1", "--dns=api.example.test")
    greedy = site.serving("cp1", "cp1", "10.0.0.1", "api.example.test")
    site.once()
    assert site.state(name) == "KubejoinControlPlane"
    grant = api("GET", f"{RBAC}/kubeadm:node-autoapprove-bootstrap")
    with ExitStack() as stack:
        api("DELETE", f"{RBAC}/kubeadm:node-autoapprove-bootstrap")
        stack.callback(api, "POST", RBAC, grant | {"metadata": {"name": grant["metadata"]["name"]}})
        site.once()
    assert site.states(name, greedy) == ["Approved", "KubejoinReserved"]


def test_probes_metrics_logs_and_kubelet_csr_approvers_variables(site):
    with reserved_port() as health, reserved_port() as metrics:
        env = {
            "PROVIDER_REGEX": r"^w\d\.example\.test$",
            "PROVIDER_IP_PREFIXES": "10.0.0.0/24,10.0.1.0/24",
            "BYPASS_DNS_RESOLUTION": "true",
            "SKIP_DENY_STEP": "false",
            "HEALTH_PROBE_BIND_ADDRESS": f"127.0.0.1:{health}",
            "METRICS_BIND_ADDRESS": f"127.0.0.1:{metrics}",
        }
        with site.running(env=env) as replica:
            good, bad = (site.serving(node, "w3.example.test", "10.0.1.3") for node in ("w3", "w4"))
            assert replica.wait(csr=good, outcome="approve")["requester"] == "system:node:w3"
            assert replica.wait(csr=bad, outcome="deny")["rule"] == "ownership"
            assert [page(health, path)[0] for path in ("/healthz", "/readyz", "/metrics")] == [200, 200, 404]
            lines = page(metrics, "/metrics")[1].splitlines()
    assert replica.process.returncode == 0
    expected = ['decisions_total{outcome="deny",rule="ownership"} 1.0', "leader 1.0", "pending 0.0"]
    assert {f"kubejoin_approver_{line}" for line in [*expected, "decision_seconds_count 2.0"]} <= set(lines)


def test_verify_dns(site, monkeypatch):
    real, records = socket.getaddrinfo, {"right.example.test": "10.0.0.8", "other.example.test": "10.0.0.9"}

    def resolver(host, *more, **options):
        if host == "127.0.0.1":
            return real(host, *more, **options)
        if host not in records:
            raise socket.gaierror(socket.EAI_AGAIN if host.startswith("slow") else socket.EAI_NONAME, "")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (records[host], 0))]

    monkeypatch.setattr(socket, "getaddrinfo", resolver)
    names = [site.serving("w8", f"{n}.example.test", "10.0.0.8") for n in ("right", "other", "none", "slow")]
    options = library.ApproverOptions(
        kubeconfig=str(site.kubeconfig), allow_cidrs=["10.0.0.0/24"], verify_dns=True, deny=True, once=True
    )
    assert library.run_approver(options).ok
    assert site.states(*names) == ["Approved", "Denied", "Denied", "KubejoinOwnership"]


def test_1_18(tmp_path):
    with ControlPlane("1.18") as cluster:
        site = Site(cluster, "--validate=false")  # It has no seccompProfile.
        line = site.bound("old", "192.0.2.18")["line"]
        with site.running():
            result = kubejoin(*line, "--root", tmp_path, "--serving-cert=always").succeeded().result
            name = site.serving("old", "kubernetes")
            assert wait_for(lambda: site.state(name), "an Event") == "KubejoinReserved"
    assert result["serving_certificate"]
