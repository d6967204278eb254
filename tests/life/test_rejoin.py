"""A join on a machine that has been a node, or that another tool left half joined."""

import shutil

import pytest
from support.aging import EXPIRED, FolderNode, minted, put_in_store
from support.agreement import let_approve
from support.cli import into, kubejoin, trusting
from support.node import CA as CA_FILE
from support.node import CLIENT, CONFIG, KUBECONFIG, load, user_of, written_cluster
from support.servers import closed_port, listening, relay

from kubejoin.lab import CA, CAKind


@pytest.fixture
def node(cluster, tmp_path):
    return FolderNode(cluster, tmp_path)


def test_new_credentials_leave_a_local_balancer_and_a_ca_bundle_in_place(node):
    bundle = node.cluster.ca_pem + CA.create(CAKind.ECDSA).cert_pem
    (node.root / CA_FILE).write_bytes(bundle)
    with listening(relay(node.cluster.endpoint)) as balancer:
        node.edit_kubeconfig({"server": f"https://{balancer.endpoint}", "tls-server-name": "kubernetes"})
        before = written_cluster(node.root)
        node.client(EXPIRED)
        outcome = node.run(*node.join_line, "--taint=a=b:NoSchedule").succeeded()
        assert user_of(node.cluster, node.root) == f"system:node:{node.name}"
    assert (written_cluster(node.root), (node.root / CA_FILE).read_bytes()) == (before, bundle)
    assert "option-unsupported" in outcome.causes


def test_a_dead_endpoint_fails_a_join_until_new_credentials_move_it(node):
    with closed_port() as dead:
        node.edit_kubeconfig({"server": f"https://{dead.endpoint}"})
        node.run("status").failed("api-server-down")
        assert f"repair {node.cluster.endpoint}" in node.run(*node.join_line).failed("api-server-down")["fix"]
        node.client(EXPIRED)
        actions = node.run(*node.join_line).succeeded().result["actions"]
    assert [action["what"] for action in actions] == ["endpoint", "client certificate"]
    assert written_cluster(node.root)["server"] == node.cluster.url


def test_what_a_failed_kubeadm_join_leaves_is_not_a_node(node):
    shutil.rmtree(node.root / "var/lib/kubejoin")
    shutil.rmtree((node.root / CLIENT).parent)
    (node.root / KUBECONFIG).unlink()
    node.run(*node.join_line, "--cluster-dns=192.0.2.53").succeeded()
    assert load(node.root / CONFIG)["clusterDNS"] == ["192.0.2.53"]


def test_another_clusters_certificate_in_the_store_is_not_this_nodes(node):
    shutil.rmtree(node.root / "etc/kubernetes")
    put_in_store(node.root / CLIENT, minted(CA.create(CAKind.ECDSA), "elsewhere", 0.1))
    node.run(*node.join_line).succeeded()
    assert user_of(node.cluster, node.root) == f"system:node:{node.name}"


def test_renew_without_a_kubeconfig_names_it(node):
    (node.root / KUBECONFIG).unlink()
    assert "is missing" in node.run("renew", "--force").failed("credential-file-broken")["summary"]


def test_a_record_that_a_rejoin_starts_says_where_the_agents_files_are(cluster, tmp_path):
    flags = ["--profile=krustlet", "--data-dir=/srv/wasm", "--approve", *into(tmp_path, "moved")]
    line = ["join", cluster.endpoint, *trusting(cluster), *flags]
    let_approve(cluster, "moved")
    kubejoin(*line).succeeded()
    shutil.rmtree(tmp_path / "var/lib/kubejoin")
    (tmp_path / "srv/wasm/config/krustlet.key").unlink()
    assert kubejoin(*line).succeeded().result["changed"]
    status = kubejoin("status", "--root", tmp_path).succeeded()
    assert status.result["kubeconfig"] == str(tmp_path / "srv/wasm/config/kubeconfig")
