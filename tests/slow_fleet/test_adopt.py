"""A cluster that kubeadm made, with self-signed kubelets, is adopted and then upgraded. The tests run in order."""

import re
import shlex
import sys
from contextlib import ExitStack
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
import yaml
from support.admin import CLUSTER_ROLE_BINDINGS, admin
from support.approver import Site
from support.cli import kubejoin, trusting
from support.control_plane import pids

from kubejoin.lab import ControlPlane, KubeadmCluster, wait_for

pytestmark = [pytest.mark.root, pytest.mark.timeout(900)]

CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
KUBEADMS_APPROVAL = f"{CLUSTER_ROLE_BINDINGS}/kubeadm:node-autoapprove-bootstrap"
# What metrics-server does without --kubelet-insecure-tls: it dials the address, and trusts only the cluster's CA.
_SCRAPE = """
import ssl, sys, urllib.request
context = ssl.create_default_context(cafile="/etc/kubernetes/pki/ca.crt")
context.load_cert_chain(*(f"/etc/kubernetes/pki/apiserver-kubelet-client.{kind}" for kind in ("crt", "key")))
print(urllib.request.urlopen(f"https://{sys.argv[1]}:10250/metrics/resource", context=context).read().decode())
"""


@pytest.fixture(scope="module")
def fleet():
    with ExitStack() as stack:
        cluster = stack.enter_context(KubeadmCluster(verify_kubelets=False))
        worker = stack.enter_context(cluster.worker("w1", resolvable=True))
        worker.run("kubeadm", "join", cluster.node_endpoint, *trusting(cluster), check=True)
        cluster.wait_ready(worker.name)
        cluster.run_pod("hello", worker.name)
        yield SimpleNamespace(cluster=cluster, host=cluster.host, worker=worker, stack=stack)


def scrape(fleet, machine):
    return fleet.host.run(sys.executable, "-c", _SCRAPE, machine.ip)


def is_verified(fleet, machine):
    return "resource_scrape_error" in scrape(fleet, machine).stdout


def containers(machine):
    """Each running container's id and process."""
    return {tuple(line.split()) for line in machine.ctr("tasks", "list").splitlines() if "RUNNING" in line}


def found(cluster, cause):
    outcome = admin(cluster, "doctor", "cluster", "--no-direct")
    assert outcome.result["checks"], outcome.out + outcome.err
    return [each for each in outcome.findings if each["cause"] == cause]


def held_back(cluster):
    """The findings for the CSRs that the approver has judged and left waiting."""
    return [each for each in found(cluster, "serving-csr-unapproved") if "holds back" in each["summary"]]


def commands_in(fix):
    """The arguments of each kubejoin command that a fix names, in order."""
    return [
        shlex.split(quoted or last)
        for quoted, last in re.findall(r"`kubejoin ([^`]+)`|: kubejoin (.+)$", fix)
    ]


def ask_again(machine):
    """Make the kubelet itself file a serving CSR, as it does when its certificate is due."""
    machine.run(
        "sh", "-c", "rm -f /var/lib/kubelet/pki/kubelet-server-* && systemctl restart kubelet", check=True
    )


def set_endpoint(cluster, host):
    path = f"{CONFIG_MAPS}/kubeadm-config"
    configuration = yaml.safe_load(cluster.api("GET", path)["data"]["ClusterConfiguration"])
    text = yaml.safe_dump(configuration | {"controlPlaneEndpoint": f"{host}:6443"})
    cluster.api("PATCH", path, {"data": {"ClusterConfiguration": text}})


def test_three_commands_and_a_repair_on_each_host_leave_every_kubelet_verified(fleet):
    cluster, machines = fleet.cluster, (fleet.host, fleet.worker)
    assert all("CERTIFICATE_VERIFY_FAILED" in scrape(fleet, each).stderr for each in machines)
    wait_for(lambda: len(cluster.api("GET", "/api/v1/pods")["items"]) == 5, "the mirror pods")
    before = [containers(each) for each in machines], pids(fleet.host)
    assert [len(each) for each in before[0]] == [8, 2]

    admin(cluster, "cluster", "prepare", "--serving-certs", "--bound-only").succeeded()
    imported = admin(cluster, "binding", "import").succeeded().result["nodes"]
    assert [(each["ips"], each["control_plane"]) for each in imported] == [
        ([fleet.host.ip], True),
        ([fleet.worker.ip], False),
    ]
    # The lab has no image of kubejoin, so the approver is a process that has the Deployment's ServiceAccount.
    fleet.site = Site(cluster)
    cluster.kubectl("delete", "deployment", "--namespace=kubejoin-system", "kubejoin-approver")
    with fleet.site.running():
        for machine in machines:
            kubejoin("repair", on=machine).succeeded()
        assert all(is_verified(fleet, each) for each in machines)
        assert [kubejoin("repair", on=each).succeeded().result["actions"] for each in machines] == [[], []]
        assert not found(cluster, "plain-tokens-approved") + found(cluster, "serving-csr-unapproved")

    assert ([containers(each) for each in machines], pids(fleet.host)) == before
    pods = [
        pod
        for pod in cluster.api("GET", "/api/v1/pods")["items"]
        if "approver" not in pod["metadata"]["name"]
    ]
    assert [each["restartCount"] for pod in pods for each in pod["status"]["containerStatuses"]] == [0] * 5


def test_an_upgrade_keeps_the_setting_and_restores_the_approval_which_is_named(fleet):
    cluster = fleet.cluster
    assert cluster.api("GET", KUBEADMS_APPROVAL, check=False)["code"] == 404
    upgrade = ["upgrade", "apply", f"v{cluster.version}", "--yes", "--patches", cluster.PATCHES]
    # The lab has no CoreDNS, and kubeadm's trial Job does not finish in it.
    ignoring = "--ignore-preflight-errors=CoreDNSUnsupportedPlugins,CoreDNSMigration,CreateJob"
    fleet.host.run("kubeadm", *upgrade, ignoring, check=True, timeout=600)
    fleet.worker.run("kubeadm", "upgrade", "node", check=True)
    for machine in (fleet.host, fleet.worker):
        assert yaml.safe_load(machine.path("/var/lib/kubelet/config.yaml").read_text())["serverTLSBootstrap"]
        machine.run("systemctl", "restart", "kubelet", check=True)
        wait_for(lambda machine=machine: is_verified(fleet, machine), "the kubelet to be verified")
    assert not found(cluster, "serving-cert-self-signed")
    (restored,) = found(cluster, "plain-tokens-approved")
    assert "`kubeadm upgrade apply` has restored automatic approval" in restored["summary"]


def test_a_node_that_kubeadm_joins_asks_for_a_serving_certificate(fleet):
    cluster = fleet.cluster
    with cluster.worker("late", resolvable=True) as late, fleet.site.running():
        late.run("kubeadm", "join", cluster.node_endpoint, *trusting(cluster), check=True)
        (waiting,) = wait_for(lambda: held_back(cluster), "the kubelet's CSR")
        assert late.ip in waiting["summary"]
        admin(cluster, "binding", "import", "late").succeeded()
        wait_for(lambda: is_verified(fleet, late), "the kubelet to be verified")
    admin(cluster, "cluster", "remove-node", "late", "--force").succeeded()


def test_the_fix_for_a_control_planes_waiting_csr_has_every_step(fleet):
    """It has no binding, the upgrade has restored automatic approval, and the endpoint is the host's name."""
    cluster = fleet.cluster
    set_endpoint(cluster, fleet.host.name)
    admin(cluster, "binding", "delete", fleet.host.name).succeeded()
    with fleet.site.running():
        ask_again(fleet.host)
        (waiting,) = wait_for(lambda: held_back(cluster), "the kubelet's CSR")
        _, prepared = (admin(cluster, *words).succeeded() for words in commands_in(waiting["fix"]))
        assert "had restored automatic approval" in prepared.out
        wait_for(lambda: is_verified(fleet, fleet.host), "the kubelet to be verified")
        assert not held_back(cluster) + found(cluster, "plain-tokens-approved")


def test_a_virtual_address_on_the_hosts_interface_is_never_given_and_the_fix_works(fleet):
    cluster, host = fleet.cluster, fleet.host
    vip = str(ip_address(host.ip) + 100)
    host.run("ip", "address", "add", f"{vip}/32", "dev", "eth0", check=True)
    set_endpoint(cluster, vip)
    admin(cluster, "binding", "delete", host.name).succeeded()
    flags = host.path("/var/lib/kubelet/kubeadm-flags.env")
    flags.write_text(flags.read_text().replace('="', f'="--node-ip={vip} ', 1))
    host.run("systemctl", "restart", "kubelet", check=True)
    wait_for(
        lambda: vip in str(cluster.api("GET", f"/api/v1/nodes/{host.name}")["status"]), "the Node's address"
    )
    assert vip in admin(cluster, "binding", "import").failed("identity-reserved")["evidence"][0]

    admin(cluster, "binding", "set", host.name, "--ip", f"{host.ip},{vip}").succeeded()
    with fleet.site.running():
        ask_again(host)
        waiting = wait_for(lambda: held_back(cluster), "the kubelet's CSR")[0]
        assert f"{vip} is an address of the API server" in waiting["summary"]
        bind, repair = (
            [host.ip if word == "IP" else word for word in each] for each in commands_in(waiting["fix"])
        )
        admin(cluster, *bind).succeeded()
        kubejoin(*repair, on=host).succeeded()
        assert is_verified(fleet, host)
        assert not found(cluster, "serving-csr-unapproved")


def test_a_thousand_nodes_take_two_writes_each_and_a_few_lists():
    with ControlPlane() as cluster:
        for number in range(1000):
            addresses = [{"type": "InternalIP", "address": str(ip_address("198.18.0.1") + number)}]
            cluster.api(
                "POST",
                "/api/v1/nodes",
                {"metadata": {"name": f"n{number}"}, "status": {"addresses": addresses}},
            )
        seen = len(cluster.audit())
        rows = admin(cluster, "binding", "import").succeeded().result["nodes"]
        assert [row["state"] for row in rows] == ["imported"] * 1000
        verbs = [
            event["verb"]
            for event in cluster.audit()[seen:]
            if "/namespaces/kubejoin-system/configmaps" in event["requestURI"]
        ]
        assert (verbs.count("create"), verbs.count("patch")) == (1000, 1000)
        assert verbs.count("list") < 30
        assert len(admin(cluster, "binding", "list").succeeded().result["bindings"]) == 1000
