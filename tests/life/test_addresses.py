"""When a kubelet is given --node-ip, and what happens when the machine's address changes."""

import pytest
from cryptography import x509
from support.agreement import approver
from support.cli import finish, read_until, running
from support.node import SERVING, names_in, sans
from support.real_node import RealNode

from kubejoin.kube.csr import SERVING_SIGNER, Csr
from kubejoin.lab import wait_for
from kubejoin.lab.network import CONTROL_PLANE

pytestmark = pytest.mark.root


@pytest.fixture
def node(net_cluster, worker):
    return RealNode(net_cluster, worker)


def pinned(node):
    return [flag.partition("=")[2] for flag in node.flags() if flag.startswith("--node-ip")]


def serving_requests_for(node, address):
    serving = [csr for csr in map(Csr, node.cluster.csrs()) if csr.signer == SERVING_SIGNER]
    return [csr.name for csr in serving if address in names_in(x509.load_pem_x509_csr(csr.request))]


def status_cut_short(node):
    """`status` looks again and again at a young kubelet. Here its deadline passes in the middle of a request."""
    neighbour = [CONTROL_PLANE.ip, "dev", "eth0"]
    with running("status", "--timeout=8s", "-v", on=node.worker) as process:
        seen = read_until(process, "/leases/")
        node.execute("ip", "neighbour", "replace", *neighbour, "lladdr", "02:00:00:00:00:99")
        outcome = finish(process, seen=seen)
    node.execute("ip", "neighbour", "delete", *neighbour)
    return outcome


def test_a_kubelet_that_picks_the_right_address_follows_a_change(node):
    node.worker.set_default_route(True)
    assert "--node-ip" not in node.join().err
    assert (pinned(node), node.addresses()) == ([], [node.worker.ip])

    new = node.worker.change_address()
    with approver(node.cluster, node.name):
        node.worker.reboot()
        wait_for(lambda: node.addresses() == [new], "the new address")
        node.run("repair").succeeded()
    assert new in sans(node.worker.path(SERVING)) and pinned(node) == []
    node.check_logs()


def test_a_kubelet_that_would_pick_none_is_pinned_and_repair_moves_it(node):
    old = node.worker.ip
    said = node.join().err
    assert f"--node-ip to {old}" in said and "would register no address" in said
    assert pinned(node) == [old]

    new = node.worker.change_address()
    assert f"repair --node-ip {new}" in status_cut_short(node).failed("node-ip-wrong")["fix"]
    node.run("repair").failed("node-ip-wrong")
    before = serving_requests_for(node, old)
    node.approved("repair", "--node-ip", new).succeeded()
    assert (pinned(node), node.addresses()) == ([new], [new])
    assert sans(node.worker.path(SERVING)) == {node.name, new}
    assert serving_requests_for(node, old) == before
    node.check_logs()


def test_a_kubelet_that_would_pick_another_network_is_pinned(node):
    # As on a VirtualBox machine, whose default route is on an address that all the others have too.
    for words in (
        "link add nat type veth peer name outside",
        "address add 10.0.2.15/24 dev nat",
        "link set outside up",
        "link set nat up",
        "route add default via 10.0.2.2",
    ):
        node.execute("ip", *words.split())
    assert "would register 10.0.2.15" in node.join().err
    assert pinned(node) == node.addresses() == [node.worker.ip]


def test_a_cloud_providers_kubelet_is_not_pinned_unasked(node):
    line = [*node.line, "--serving-cert=never", "--kubelet-extra-arg=cloud-provider=external"]
    outcome = node.run(*line).succeeded()
    assert pinned(node) == [] and "--cloud-provider=external" in node.flags()
    assert "cloud controller manager" in str(outcome.findings)
