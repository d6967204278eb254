"""A cluster that kubeadm made, with self-signed kubelets, is adopted and then upgraded. The tests run in order."""

import re
import shlex
from contextlib import ExitStack
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
import yaml
from support.admin import CLUSTER_ROLE_BINDINGS, admin
from support.approver import Site
from support.cli import kubejoin, trusting
from support.metrics_server import is_verified

from kubejoin.lab import ControlPlane, KubeadmCluster, wait_for

pytestmark = [pytest.mark.root, pytest.mark.timeout(900)]

CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
KUBEADMS_APPROVAL = f"{CLUSTER_ROLE_BINDINGS}/kubeadm:node-autoapprove-bootstrap"


@pytest.fixture(scope="module")
def fleet():
    with ExitStack() as stack:
        cluster = stack.enter_context(KubeadmCluster(verify_kubelets=False))
        worker = stack.enter_context(cluster.worker("w1", resolvable=True))
        worker.run("kubeadm", "join", cluster.node_endpoint, *trusting(cluster), check=True)
        cluster.wait_ready(worker.name)
        yield SimpleNamespace(cluster=cluster, host=cluster.host, worker=worker, stack=stack)


def found(cluster, cause):
    outcome = admin(cluster, "doctor", "cluster", "--no-direct")
    assert outcome.result["checks"], outcome.out + outcome.err
    return [each for each in outcome.findings if each["cause"] == cause]


def held_back(cluster):
    """The findings for the CSRs that the approver has judged and left waiting."""
    return [
        each
        for each in found(cluster, "serving-csr-unapproved")
        if "The approver has not approved" in each["summary"]
    ]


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


def test_a_plain_repair_is_enough_where_the_api_server_does_not_verify_kubelets(fleet):
    """The guide's own test has an API server that does."""
    cluster = fleet.cluster
    admin(cluster, "cluster", "prepare", "--serving-certs", "--bound-only").succeeded()
    admin(cluster, "binding", "import").succeeded()
    # The tests start and stop the approver, so it is a process that has the Deployment's ServiceAccount.
    fleet.site = Site(cluster)
    cluster.kubectl("delete", "deployment", "--namespace=kubejoin-system", "kubejoin-approver")
    with fleet.site.running():
        for machine in (fleet.host, fleet.worker):
            assert not is_verified(cluster, machine)
            kubejoin("repair", on=machine).succeeded()
            assert is_verified(cluster, machine)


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
        wait_for(lambda machine=machine: is_verified(cluster, machine), "the kubelet to be verified")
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
        wait_for(lambda: is_verified(cluster, late), "the kubelet to be verified")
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
        wait_for(lambda: is_verified(cluster, fleet.host), "the kubelet to be verified")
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
        assert is_verified(cluster, host)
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
