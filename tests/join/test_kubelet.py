"""Joins that start a real kubelet, in a cluster whose API server verifies kubelets."""

import base64
import sys

import pytest
from cryptography import x509
from support.cli import finish, kubejoin, read_until, running, trusting
from support.node import CLIENT, KUBECONFIG, SERVING, certificate, csr_to_approve, kubelet_runs, sans

from kubejoin.lab import POD_GREETING, wait_for

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def line(net_cluster):
    return ["join", net_cluster.node_endpoint, *trusting(net_cluster), "--timeout=90s"]


def set_sysctl(worker, name, value):
    """From inside: a network sysctl belongs to the writer's namespace, whichever path leads to it."""
    worker.run("sh", "-c", f"echo {value} > /proc/sys/{name}", check=True)


def addresses(node):
    return [each["address"] for each in node["status"]["addresses"] if each["type"] == "InternalIP"]


@pytest.mark.parametrize("dual_stack", [False, True], ids=["ipv4", "dual-stack"])
def test_a_pod_runs_and_logs_and_exec_work(net_cluster, line, worker, dual_stack):
    ips = [worker.ip6, worker.ip] if dual_stack else [worker.ip]
    more = ["--node-ip", ",".join(ips)] if dual_stack else []
    set_sysctl(worker, "net/ipv6/conf/all/forwarding", int(dual_stack))
    with running(*line, "--serving-cert=always", *more, on=worker) as process:
        seen = read_until(process, "kubectl certificate approve")
        net_cluster.approve(csr_to_approve(seen))
        outcome = finish(process, seen=seen).succeeded()
    assert outcome.findings == [] and outcome.result["registered"]
    assert addresses(net_cluster.wait_ready(worker.name)) == ips
    assert sans(worker.path(SERVING)) == {worker.name, *ips}
    net_cluster.run_pod(worker.name, worker.name)
    wait_for(lambda: POD_GREETING in net_cluster.kubectl("logs", worker.name).stdout, "the pod's output")
    assert net_cluster.kubectl("exec", worker.name, "--", "echo", "inside").stdout == "inside\n"
    again = kubejoin(*line, "--serving-cert=always", *more, on=worker).succeeded().result
    assert (again["changed"], again["started"]) == (False, False)


def test_auto_starts_the_kubelet_and_names_the_csr_that_it_waits_for(net_cluster, line, worker):
    more = ["--taint=gpu=yes:NoSchedule", "--kubelet-extra-arg=node-labels=rack=7"]
    (finding,) = kubejoin(*line, *more, on=worker).succeeded().findings
    assert (
        "repair" not in finding["fix"]
        and "`kubejoin status` reports it as an error" in finding["evidence"][-1]
    )
    kubejoin("status", on=worker).failed("serving-csr-unapproved")
    node = net_cluster.api("GET", f"/api/v1/nodes/{worker.name}")
    assert {"key": "gpu", "value": "yes", "effect": "NoSchedule"} in node["spec"]["taints"]
    assert node["metadata"]["labels"]["rack"] == "7"
    net_cluster.kubectl("certificate", "approve", csr_to_approve(finding["fix"]))
    health = f"/api/v1/nodes/{worker.name}/proxy/healthz"
    wait_for(lambda: net_cluster.api("GET", health, check=False).get("text") == "ok", "a verified kubelet")
    assert sans(worker.path(SERVING)) == {worker.name, worker.ip}


def test_no_start_and_no_wait_with_a_host_name_in_capitals(net_cluster, line, worker):
    worker.run(
        sys.executable, "-c", f"import socket; socket.sethostname({worker.name.upper()!r})", check=True
    )
    # Left to crash-loop, the kubelet would come up by itself once it has its files.
    worker.run("systemctl", "stop", "kubelet", check=True)
    result = kubejoin(*line, "--serving-cert=never", "--no-start", on=worker).succeeded().result
    assert result["node_name"] == worker.name
    assert worker.path(KUBECONFIG).exists() and not kubelet_runs(worker)
    result = kubejoin(*line, "--serving-cert=never", "--no-wait", on=worker).succeeded().result
    assert (result["started"], result["registered"]) == (True, False)
    assert addresses(net_cluster.wait_ready(worker.name)) == [worker.ip]


def test_host_checks_are_reported_together(line, worker):
    more = ["--cri-socket=/run/missing.sock", "--node-ip=192.0.2.99"]
    set_sysctl(worker, "net/ipv4/ip_forward", 0)
    outcome = kubejoin(*line, *more, on=worker)
    outcome.failed("host-not-ready")
    assert outcome.causes == ["host-not-ready", "node-ip-wrong", "host-not-ready"]
    assert not worker.path(KUBECONFIG).exists() and not worker.path("/var/lib/kubejoin").exists()


def test_flags_that_the_kubelet_refuses_stop_a_join_before_any_certificate(net_cluster, line, worker):
    worker.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--network-plugin=cni\n")
    for words in (line, [*line, "--dry-run"], ["doctor", *line]):
        finding = kubejoin(*words, on=worker).failed("kubelet-config-wrong")
        assert "--network-plugin" in finding["summary"]
        assert "KUBELET_EXTRA_ARGS in /etc/default/kubelet" in finding["fix"]
    worker.write("/etc/default/kubelet", "")
    label = "--kubelet-extra-arg=node-labels=node-role.kubernetes.io/worker="
    assert "--kubelet-extra-arg" in kubejoin(*line, label, on=worker).failed("kubelet-config-wrong")["fix"]
    asked = [base64.b64decode(csr["spec"]["request"]) for csr in net_cluster.csrs()]
    names = {x509.load_pem_x509_csr(request).subject.rfc4514_string() for request in asked}
    assert not any(f"system:node:{worker.name}," in f"{name}," for name in names)


def test_a_kubelet_that_dies_is_explained_and_a_rerun_finishes(line, worker):
    too_much = "--kubelet-extra-arg=kube-reserved=memory=900Ti"
    finding = kubejoin(*line, "--serving-cert=never", too_much, on=worker).failed("kubelet-config-wrong")
    assert "reserv" in str(finding["evidence"])
    first = certificate(worker.path(CLIENT))
    assert kubejoin(*line, "--serving-cert=never", on=worker).succeeded().result["registered"]
    assert certificate(worker.path(CLIENT)) == first


def test_a_takeover_is_not_confirmed_by_the_other_machines_lease(net_cluster, line, worker):
    leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
    status = {
        "nodeInfo": {"machineID": "b" * 32},
        "addresses": [{"type": "InternalIP", "address": "192.0.2.9"}],
    }
    net_cluster.api("POST", "/api/v1/nodes", {"metadata": {"name": worker.name}, "status": status})
    worker.set_kubelet_command("sleep", "1000")
    with running(*line, "--serving-cert=never", "--force", "--timeout=5s", on=worker) as process:
        seen = read_until(process, "Started kubelet")
        lease = {"metadata": {"name": worker.name}, "spec": {"renewTime": "2030-01-01T00:00:00.000000Z"}}
        net_cluster.api("POST", leases, lease)
        finish(process, seen=seen).failed("node-not-registered")


def test_the_kubelet_rotates_its_client_certificate(net_cluster, line, worker):
    # Certificates are backdated by 5 minutes, so one that lasts 30 s is due for rotation at once.
    net_cluster.start_controller_manager("--cluster-signing-duration=30s")
    try:
        worker.run("systemctl", "stop", "kubelet", check=True)
        kubejoin(*line, "--serving-cert=never", "--no-start", on=worker).succeeded()
        given = certificate(worker.path(CLIENT))
        worker.run("systemctl", "start", "kubelet", check=True)
        wait_for(
            lambda: worker.path(CLIENT).exists() and certificate(worker.path(CLIENT)) != given, "rotation"
        )
        worker.run("systemctl", "stop", "kubelet", check=True)
    finally:
        net_cluster.start_controller_manager()
    assert any(
        csr["spec"]["username"] == f"system:node:{worker.name}" and csr["status"].get("certificate")
        for csr in net_cluster.csrs()
    )
