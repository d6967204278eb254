"""A node that kubejoin joined cannot be told from one that kubeadm joined, before or after an upgrade."""

import shlex
import stat
import sys

import pytest
from support.cli import kubejoin, trusting
from support.node import CONFIG, FLAGS, KUBECONFIG, load

from kubejoin.lab import ControlPlane, wait_for
from kubejoin.lab.pki import CA, CAKind

pytestmark = pytest.mark.root

SOCKET = "/run/elsewhere/runtime.sock"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
DATED = "kubelet-client-2"  # The rest of the name is the time.
ASK = """
import http.client, ssl
context = ssl._create_unverified_context(certfile="/etc/client.pem")
connection = http.client.HTTPSConnection("127.0.0.1", 10250, context=context)
connection.request("GET", "/pods")
print(connection.getresponse().status)
"""


def files(worker):
    """The mode of everything that a join writes, and of its folders."""
    found = {}
    for folder in ("etc/kubernetes", "etc/kubernetes/pki", "var/lib/kubelet/pki"):
        for path in [worker.path(folder), *worker.path(folder).iterdir()]:
            name = DATED if path.name.startswith(DATED) else path.name
            found[folder, name] = stat.filemode(path.lstat().st_mode)
    own = worker.path("var/lib/kubelet")
    for path in [own, *own.glob("*.yaml"), *own.glob("*.env")]:
        found["var/lib/kubelet", path.name] = stat.filemode(path.lstat().st_mode)
    return found


def portrait(cluster, worker):
    variable, _, value = worker.path(FLAGS).read_text().partition("=")
    instance = worker.path("var/lib/kubelet/instance-config.yaml")
    node = cluster.wait_ready(worker.name)
    return {
        "flags": (variable, sorted(shlex.split(value)[0].split())),
        "instance": load(instance) if instance.exists() else None,
        "annotations": node["metadata"]["annotations"],
        **load(worker.path(CONFIG)),
        **files(worker),
    }


def differences(cluster, *workers):
    one, other = (portrait(cluster, worker) for worker in workers)
    return {key: (one.get(key), other.get(key)) for key in one | other if one.get(key) != other.get(key)}


def restart_and_be_heard(cluster, worker):
    def renewed():
        return cluster.api("GET", f"{LEASES}/{worker.name}", check=False).get("spec", {}).get("renewTime")

    worker.run("systemctl", "stop", "kubelet", check=True)
    last = renewed()
    worker.run("systemctl", "start", "kubelet", check=True)
    wait_for(lambda: renewed() != last, "the restarted kubelet's lease")


@pytest.mark.parametrize(
    ("version", "gate"),
    [("1.34", None), ("1.34", False), ("1.33", None), ("1.33", True), ("1.25", None), ("1.18", None)],
)
def test_both_tools_make_the_same_node(version, gate):
    gates = {} if gate is None else {"featureGates": {"NodeLocalCRISocket": gate}}
    machine = {"resolvable": True, "containerd_socket": SOCKET}
    with (
        ControlPlane(
            version, network=True, advertise_kubelet_ca=False, cluster_configuration=gates
        ) as cluster,
        cluster.worker("theirs", **machine) as theirs,
        cluster.worker("ours", **machine) as ours,
    ):
        line = ["join", cluster.node_endpoint, *trusting(cluster), "--cri-socket", ours.cri_socket]
        theirs.run("kubeadm", *line, "--ignore-preflight-errors=all", check=True)
        kubejoin(*line, "--timeout=90s", on=ours).succeeded()
        assert differences(cluster, ours, theirs) == {}

        for worker in (theirs, ours):
            worker.run("kubeadm", "upgrade", "node", check=True)
        restart_and_be_heard(cluster, ours)
        assert differences(cluster, ours, theirs) == {}
        cluster.run_pod("after-the-upgrade", ours.name)


def test_the_clusters_own_client_ca_is_kept():
    clients, path = CA.create(CAKind.ECDSA), "/etc/kubelet-clients.crt"
    settings = {"authentication": {"x509": {"clientCAFile": path}}, "authorization": {"mode": "AlwaysAllow"}}
    with (
        ControlPlane(network=True, advertise_kubelet_ca=False, kubelet_config=settings) as cluster,
        cluster.worker("w1", resolvable=True) as worker,
    ):
        line = ["join", cluster.node_endpoint, *trusting(cluster), "--timeout=90s"]
        assert path in kubejoin(*line, on=worker).failed("kubelet-config-wrong")["summary"]
        assert not worker.path(KUBECONFIG).exists() and not cluster.csrs()

        worker.write(path, clients.cert_pem)
        kubejoin(*line, on=worker).succeeded()
        assert load(worker.path(CONFIG))["authentication"]["x509"]["clientCAFile"] == path

        def status_for(ca):
            worker.write("/etc/client.pem", ca.issue("someone").pem)
            return worker.run(sys.executable, "-c", ASK, check=True).stdout.strip()

        assert (status_for(clients), status_for(cluster.ca)) == ("200", "401")
        kubejoin("renew", "--force", "--timeout=90s", on=worker).succeeded()
        assert worker.path(path).read_bytes() == clients.cert_pem
