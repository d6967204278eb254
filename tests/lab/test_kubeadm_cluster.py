"""A control plane made by a real `kubeadm init`."""

import pytest
from support.aging import approving
from support.cli import trusting

from kubejoin.lab import POD_GREETING, KubeadmCluster, wait_for

pytestmark = pytest.mark.root


def test_a_worker_joins_static_pods_and_logs_work_even_after_the_control_plane_reboots():
    with KubeadmCluster() as cluster, cluster.worker("w1") as worker:

        def static_pods():
            pods = cluster.api("GET", "/api/v1/namespaces/kube-system/pods")["items"]
            return {pod["metadata"]["labels"]["component"] for pod in pods}

        def logs():
            return cluster.kubectl("logs", "hello", check=False).stdout

        line = [cluster.node_endpoint, *trusting(cluster)]
        approving(cluster, "join", *line, "--serving-cert=always", on=worker).succeeded()
        cluster.run_pod("hello", "w1")
        assert wait_for(logs, "the pod's output") == f"{POD_GREETING}\n"
        wait_for(lambda: len(static_pods()) == 4, "the mirror pods")
        assert static_pods() == {"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}

        cluster.host.reboot()
        cluster.wait_for_api()
        assert wait_for(logs, "the pod's output") == f"{POD_GREETING}\n"
