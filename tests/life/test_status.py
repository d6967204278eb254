"""kubejoin status"""

import pytest
from support.aging import EXPIRED, FolderNode
from support.cli import NODE_IP, files_under, kubejoin
from support.node import CLIENT, SERVING

from kubejoin.lab import CA, CAKind
from kubejoin.lab.ports import reserved_port


@pytest.fixture
def node(cluster, tmp_path):
    return FolderNode(cluster, tmp_path / "node")


def samples(path):
    lines = (line.rsplit(" ", 1) for line in path.read_text().splitlines() if not line.startswith("#"))
    return {name: int(value) for name, value in lines}


def test_a_healthy_node(node, tmp_path):
    node.serving(0.5)
    node.register()
    before, metrics = node.files(), tmp_path / "node.prom"
    outcome = node.run("status", "--metrics-file", metrics).succeeded()
    assert outcome.findings == []
    facts = {"node_name": node.name, "server": node.cluster.url, "accepted": True, "registered": True}
    assert facts.items() <= outcome.result.items()
    assert outcome.result["ca_cert_hashes"] == [node.cluster.pin]
    ends = {
        "client": node.certificate(CLIENT),
        "serving": node.certificate(SERVING),
        "ca": node.cluster.ca.cert,
    }
    written = samples(metrics)
    assert written.pop("kubejoin_last_run_timestamp_seconds") == pytest.approx(
        metrics.stat().st_mtime, abs=60
    )
    assert written == {"kubejoin_ok": 1, "kubejoin_accepted": 1} | {
        f'kubejoin_certificate_expiry_timestamp_seconds{{certificate="{kind}"}}': c.not_valid_after_utc.timestamp()
        for kind, c in ends.items()
    }
    assert metrics.stat().st_mode & 0o777 == 0o644
    text = node.run("status", output=None).succeeded().out
    assert f"{node.name}, {NODE_IP} (from CN=kubernetes, " in text and " left)" in text
    assert node.files() == before


def test_an_expired_client_certificate(node, tmp_path):
    node.client(EXPIRED)
    outcome = node.run("status", "--metrics-file", tmp_path / "node.prom")
    assert f"repair --token TOKEN --root {node.root}" in outcome.failed("client-cert-expired")["fix"]
    assert (outcome.causes, outcome.result["accepted"]) == (["client-cert-expired"], False)
    assert {"kubejoin_ok": 0, "kubejoin_accepted": 0}.items() <= samples(tmp_path / "node.prom").items()
    text = node.run("status", output=None)
    assert text.code == 1 and "expired" in text.out and "client-cert-expired" in text.err


def test_each_fault_has_its_finding(node):
    node.client(0.95)
    assert node.run("status").succeeded().causes == ["client-cert-expired"]
    node.client(0.1)
    node.serving(EXPIRED)
    node.run("status").failed("serving-cert-expired")
    node.serving(0.1)
    node.register("192.0.2.99")
    assert "192.0.2.99" in node.run("status").failed("node-ip-wrong")["summary"]
    other = CA.create(CAKind.ECDSA)
    node.client(0.1, other)
    node.run("status").failed("leftover-state")
    node.belong_to(other)
    assert "repair --discovery-token-ca-cert-hash" in node.run("status").failed("node-ca-wrong")["fix"]
    (node.root / CLIENT).unlink()
    assert "--token" in node.run("status").failed("credential-file-broken")["fix"]


def test_the_certificates_are_shown_while_the_cluster_is_down(node):
    with reserved_port() as port:
        node.edit_kubeconfig({"server": f"https://127.0.0.1:{port}"})
        outcome = node.run("status")
    assert (outcome.code, outcome.result["accepted"]) == (1, None)
    assert str(port) in outcome.findings[0]["summary"]
    assert outcome.result["client_certificate"]["seconds_left"] > 0


def test_a_metrics_file_that_cannot_be_written(node, tmp_path):
    (tmp_path / "file").touch()
    node.run("status", "--metrics-file", tmp_path / "file/node.prom").failed("file-access-failed")


@pytest.mark.parametrize("command", [["status"], ["renew"], ["renew", "--watch"], ["repair"]], ids=" ".join)
def test_a_machine_that_has_not_joined(tmp_path, command):
    kubejoin(*command, "--root", tmp_path).failed("node-not-joined")
    assert files_under(tmp_path) == {}
