"""A node that the real kubeadm joined is mended under its running pod."""

import pytest
from support.aging import EXPIRED, approving, minted, put_in_store
from support.cli import kubejoin, trusting
from support.node import CLIENT

from kubejoin.lab import POD_GREETING, wait_for

pytestmark = pytest.mark.root


def test_logs_work_after_repair_and_the_pod_is_not_restarted(net_cluster, worker):
    cluster, token = net_cluster, net_cluster.token()
    worker.write("/etc/default/kubelet", f"KUBELET_EXTRA_ARGS=--node-ip={worker.ip}\n")
    worker.run("kubeadm", "join", cluster.node_endpoint, *trusting(cluster, token), check=True)
    uid = cluster.wait_ready(worker.name)["metadata"]["uid"]
    cluster.run_pod("survivor", worker.name)

    def logs():
        return cluster.kubectl("logs", "survivor", check=False)

    def processes():
        return sorted(worker.run("ctr", "-n", "k8s.io", "tasks", "list", check=True).stdout.splitlines())

    def check_mended():
        wait_for(lambda: POD_GREETING in logs().stdout, "the pod's output")
        status = kubejoin("status", on=worker).succeeded()
        assert (status.findings, status.result["joined_by"]) == ([], "another tool")
        assert cluster.wait_ready(worker.name)["metadata"]["uid"] == uid
        pod = cluster.api("GET", "/api/v1/namespaces/default/pods/survivor")
        assert (pod["status"]["containerStatuses"][0]["restartCount"], processes()) == (0, before)

    before = processes()
    assert "doesn't contain any IP SANs" in logs().stderr
    kubejoin("status", on=worker).failed("serving-cert-self-signed")
    assert approving(cluster, "repair", on=worker).succeeded().result["started"]
    check_mended()

    put_in_store(worker.path(CLIENT, follow=False), minted(cluster.ca, worker.name, EXPIRED))
    worker.run("systemctl", "restart", "kubelet")
    wait_for(lambda: "is expired" in worker.kubelet_log(), "the kubelet to refuse its certificate")
    assert logs().returncode != 0
    kubejoin("status", on=worker).failed("client-cert-expired")
    assert kubejoin("repair", "--token", token, on=worker).succeeded().result["started"]
    check_mended()

    assert "only repaired it" in kubejoin("leave", on=worker).failed("node-not-joined")["summary"]
