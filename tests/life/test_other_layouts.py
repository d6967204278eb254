"""Nodes whose files are not where, or not what, kubejoin's own join would have made them."""

import os

import pytest
import yaml
from support.aging import EXPIRED, FolderNode, minted, put_in_store
from support.cli import NODE_IP, new_name
from support.node import CA as CA_FILE
from support.node import CLIENT, CONFIG, FLAGS, SERVING, certificate, load, sans
from support.servers import https, listening

from kubejoin.lab import CA, CAKind

RECORD = "var/lib/kubejoin/record.json"


@pytest.fixture
def node(cluster, tmp_path):
    return FolderNode(cluster, tmp_path.resolve() / "node")


def give_flags(node, flags, where=FLAGS):
    variable = "KUBELET_KUBEADM_ARGS" if where == FLAGS else "KUBELET_EXTRA_ARGS"
    (node.root / where).parent.mkdir(exist_ok=True)
    (node.root / where).write_text(f'{variable}="{flags}"\n')


@pytest.mark.parametrize("where", [FLAGS, "etc/default/kubelet", None], ids=["kubeadm", "extra", "unseen"])
def test_the_store_in_another_cert_dir_is_the_one_that_counts(node, where):
    current = node.root / "certs/kubelet-client-current.pem"
    current.parent.mkdir()
    put_in_store(current, minted(node.cluster.ca, node.name, EXPIRED))
    node.edit_kubeconfig(user={"client-certificate": str(current), "client-key": str(current)})
    give_flags(node, "--cert-dir=/certs" if where else "", where or FLAGS)
    unused = node.certificate(CLIENT)

    node.run("status").failed("client-cert-expired")
    node.run("repair", "--token", node.token).succeeded()
    repaired = certificate(current)
    assert node.run("status").succeeded().result["accepted"]
    node.run("renew", "--force").succeeded()
    assert certificate(current) != repaired
    assert node.certificate(CLIENT) == unused


def test_a_ca_file_elsewhere_is_the_one_that_is_mended(node):
    (node.root / RECORD).unlink()
    moved = (node.root / CA_FILE).rename(node.root / "etc/ca.crt")
    config = load(node.root / CONFIG)
    config["authentication"]["x509"]["clientCAFile"] = "/etc/ca.crt"
    (node.root / CONFIG).write_text(yaml.safe_dump(config))
    assert node.run("repair").succeeded().result["actions"] == []

    moved.write_bytes(CA.create(CAKind.ECDSA).cert_pem)
    assert "node-ca-wrong" in node.run("status").causes
    node.run("repair", "--discovery-token-ca-cert-hash", node.cluster.pin).succeeded()
    assert certificate(moved) == node.cluster.ca.cert
    assert not (node.root / CA_FILE).exists()


@pytest.mark.parametrize("where", [FLAGS, "etc/default/kubelet"])
def test_a_certificate_that_flags_name_is_not_reported_mended(node, where):
    node.serving(0.1)
    homemade = CA.create(CAKind.ECDSA)
    (node.root / "own.pem").write_bytes(homemade.issue(node.name, dns=[node.name]).pem + homemade.cert_pem)
    give_flags(node, "--tls-cert-file=/own.pem --tls-private-key-file=/own.pem", where)
    before = node.files()
    assert "serving-cert-self-signed" in node.run("status").causes
    assert "--tls-cert-file" in node.run("repair").failed("kubelet-config-wrong")["fix"]
    assert (node.files(), node.csrs()) == (before, [])


def test_a_later_join_by_another_tool_is_not_kubejoins_to_undo(node):
    name = new_name("successor")
    put_in_store(node.root / CLIENT, minted(node.cluster.ca, name, 0.1))
    give_flags(node, f"--hostname-override={name}")
    before = node.files()
    result = node.run("status").succeeded().result
    assert (result["node_name"], result["joined_by"]) == (name, "another tool")
    node.run("leave").failed("node-not-joined")
    assert node.files() == before
    node.run("renew", "--force").succeeded()
    assert load(node.root / RECORD)["node_name"] == name


def test_a_host_name_that_the_node_reports_gets_into_the_certificate(node):
    node.serving(0.1)
    addresses = [
        {"type": "InternalIP", "address": NODE_IP},
        {"type": "Hostname", "address": "w.example.test"},
    ]
    node.cluster.api(
        "POST", "/api/v1/nodes", {"metadata": {"name": node.name}, "status": {"addresses": addresses}}
    )
    assert node.run("status").succeeded().causes == ["node-ip-wrong"]
    node.approving("repair").succeeded()
    assert sans(node.root / SERVING) == {node.name, NODE_IP, "w.example.test"}


def test_other_commands_spare_a_waiting_serving_request(node):
    waiting = node.left_waiting("repair", "--serving-cert=always")
    node.run("renew", "--force").succeeded()
    node.run("repair", "--serving-cert=never").succeeded()
    node.cluster.approve(waiting)
    node.run("repair", "--serving-cert=always", "--timeout=60s").succeeded()
    assert [name for name in node.csrs() if "serving" in name] == [waiting]
    assert not (node.root / "var/lib/kubejoin/private/pending").exists()


def test_leave_spares_the_operators_files_in_the_store(node):
    notes = (node.root / CLIENT).with_name("kubelet-server-notes.txt")
    notes.write_text("mine")
    node.run("leave").succeeded()
    assert list(notes.parent.iterdir()) == [notes]


def test_a_huge_file_in_the_way_is_refused_unread(node):
    os.truncate(node.root / CONFIG, 2**33)
    assert "larger than 4 MiB" in node.run("leave").failed("file-access-failed")["summary"]
    (node.root / CONFIG).unlink()


def test_the_metrics_file_replaces_only_metrics(node, tmp_path):
    folder = tmp_path / "metrics"
    folder.mkdir()
    (folder / "precious").write_text("mine")
    (folder / "link").symlink_to("precious")
    for _ in range(2):
        node.run("status", "--metrics-file", folder / "link").succeeded()
        node.client(0.2)
    (kept,) = folder.glob("precious.*")
    assert kept.read_text() == "mine" and (folder / "link").is_symlink()
    assert "kubejoin_ok 1" in (folder / "precious").read_text()

    os.mkfifo(folder / "pipe")
    node.run("status", "--metrics-file", folder / "pipe").failed("file-access-failed")
    assert (folder / "pipe").is_fifo()


def test_a_node_that_arrives_anonymous_is_not_accepted(node):
    refusal = b'{"kind": "Status", "message": "forbidden: User \\"system:anonymous\\" cannot get it"}'
    balancer = https(node.cluster.ca.issue("balancer", ips=["127.0.0.1"]), lambda _: (403, {}, refusal))
    with listening(balancer) as server:
        node.edit_kubeconfig({"server": f"https://{server.endpoint}"})
        status = node.run("status")
        status.failed("tls-terminated-in-path")
        assert status.result["accepted"] is False
        node.run("repair").failed("tls-terminated-in-path")


def test_renew_says_that_a_serving_certificate_is_missing(node):
    node.serving(0.1)
    (node.root / SERVING).unlink()
    assert "kubejoin repair" in node.run("renew").succeeded().findings[0]["fix"]
