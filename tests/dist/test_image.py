"""The image, run by a real containerd and kubelet from `approver manifests`."""

import shlex
import shutil

import pytest
from support.cli import finish
from support.shipped import run

from kubejoin.kube.csr import CLIENT_SIGNER, SERVING_SIGNER, Csr
from kubejoin.lab import POD_GREETING, ControlPlane, LabError, wait_for
from release.image import NAME
from release.project import IMAGE

pytestmark = pytest.mark.root
PODS = "/api/v1/namespaces/kubejoin-system/pods"


def test_the_approver_in_a_pod_admits_the_next_node(bundle):
    with ControlPlane(network=True) as cluster, cluster.worker("first") as first:

        def admin(*words):
            return run(bundle, *words, "--kubeconfig", cluster.admin_kubeconfig, "-o", "json").succeeded()

        def join(worker, *flags):
            line = shlex.split(admin("token", "create", *flags).result["join_command"])[1:]
            finish(worker.popen(bundle, *line, "--node-ip", worker.ip, "-o", "json")).succeeded()
            cluster.wait_ready(worker.name)

        def ready():
            pods = cluster.api("GET", PODS)["items"]
            return any(c["ready"] for pod in pods for c in pod["status"].get("containerStatuses", []))

        join(first)
        shutil.copy(IMAGE, first.path("/var/tmp/image.tar"))
        first.run("ctr", "-n", "k8s.io", "images", "import", "/var/tmp/image.tar", check=True)
        cluster.kubectl("label", "node", "first", "node-role.kubernetes.io/control-plane=")
        admin("cluster", "prepare", "--bound-only", "--endpoint", cluster.node_endpoint)
        # The lab has no kube-proxy, and its API server is not on the node.
        manifests = run(
            bundle, "approver", "manifests", "--image", NAME, "--api-server", cluster.node_endpoint
        )
        cluster.kubectl("apply", "-f", "-", input=manifests.succeeded().out)
        try:
            wait_for(ready, "the approver's pod to be ready", 120)
        except LabError as error:
            logs = [log.read_text() for log in first.path("/var/log/pods").rglob("*.log")]
            pytest.fail(f"{error}\n{cluster.kubectl('describe', 'pods', '-A').stdout}\n{logs}")
        cluster.kubectl(
            "rollout", "status", "-n", "kubejoin-system", "deploy/kubejoin-approver", "--timeout=30s"
        )

        with cluster.worker("next") as following:
            join(following, "--node", "next", "--ip", following.ip)
            cluster.run_pod("hello", "next")
            output = wait_for(
                lambda: cluster.kubectl("logs", "hello", check=False).stdout, "the pod's output"
            )
        assert POD_GREETING in output
        approved = [csr for csr in map(Csr, cluster.csrs()) if csr.condition("Approved")]
        ours = {csr.signer for csr in approved if csr.condition("Approved")["reason"] == "KubejoinApproved"}
        assert ours == {CLIENT_SIGNER, SERVING_SIGNER}
