"""Runs the shell blocks of docs/ca-key-change.md, in order, on a cluster from a real `kubeadm init`."""

import pytest
from support.agreement import approver
from support.cli import kubejoin, trusting
from support.control_plane import HostFiles
from support.manual import blocks

from kubejoin.lab import POD_GREETING, KubeadmCluster, wait_for

pytestmark = [pytest.mark.root, pytest.mark.timeout(1500)]

BEHIND = {"node-ca-wrong", "cluster-info-ca-stale", "csr-signer-missing"}


def test_the_procedure_ends_with_the_old_key_refused():
    gate, function, *steps = blocks("ca-key-change.md", "sh")
    with KubeadmCluster() as cluster, cluster.worker("w1") as worker:
        host, files = cluster.host, HostFiles(cluster.host.path)
        kubejoin("repair", "--control-plane", on=host).succeeded()
        with approver(cluster, "w1"):
            kubejoin("join", cluster.node_endpoint, *trusting(cluster), on=worker).succeeded()
        cluster.run_pod("hello", "w1")
        host.write("/root/old.conf", host.path("/etc/kubernetes/admin.conf").read_text())
        # The lab's own credential ends with the old key, so from here on the host approves.
        approve = "while :; do kubectl get csr -o name | xargs -r kubectl certificate approve; sleep 2; done"
        admin = {"KUBECONFIG": "/etc/kubernetes/admin.conf"}
        approving = host.popen("sh", "-c", f"exec > /dev/null 2>&1; {approve}", env=admin)
        for step in steps:
            if not step.startswith(("kubejoin repair", "kubejoin renew")):
                host.run("bash", "-ec", function + step, check=True, timeout=300)
                continue
            for node in (host, worker):
                node.write("/root/cluster-ca.crt", files.pki("ca.crt").read_text())
                node.run("bash", "-ec", f"cd /root; {step}", check=True, timeout=300)
            assert not BEHIND & set(kubejoin(*gate.split()[1:], on=host).succeeded().causes)

        logs = ("kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", "logs", "hello")
        assert wait_for(lambda: host.run(*logs).stdout, "logs") == f"{POD_GREETING}\n"
        refused = host.run(
            "kubectl", "--kubeconfig=/root/old.conf", "--insecure-skip-tls-verify", "get", "nodes"
        )
        assert "logged in" in refused.stderr or "credentials" in refused.stderr, refused.stderr
        kubejoin("status", on=host).succeeded()
    approving.communicate()
