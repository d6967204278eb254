"""`status` and `doctor node` on k3s and RKE2: a stand-in supervisor, and the lab's API server behind it."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest
from support.cli import files_under, into, kubejoin, trusting
from support.doctor import healthy, steps, warned
from support.k3s import PASSWORD, Node, Supervisor, full_token, own_host, server_ca, write, write_unit
from support.manual import result_fields
from support.servers import closed_port, listening, relay

from kubejoin.host.root import Root
from kubejoin.lab import CA, CAKind
from kubejoin.run import Run
from kubejoin.systems.k3s.distribution import K3S
from kubejoin.systems.k3s.faults import faults
from kubejoin.systems.k3s.installation import read_installation
from kubejoin.systems.k3s.observe import observe


@pytest.fixture
def supervisor(cluster):
    with own_host() as host, Supervisor(host, cluster=cluster) as running:
        yield running
    assert running.credentials == []  # Only `doctor join` sends the token.


@pytest.fixture
def node(cluster, supervisor, tmp_path):
    with Node(tmp_path, supervisor).registered(cluster) as joined:
        yield joined


def status(node, *more, **how):
    outcome = kubejoin("status", "--root", node.root, *more, **how)
    assert PASSWORD not in outcome.out + outcome.err
    return outcome


def test_a_working_agent(node, tmp_path_factory):
    before, metrics = files_under(node.root), tmp_path_factory.mktemp("metrics") / "node.prom"
    result = healthy(status(node, "--metrics-file", metrics)).result
    facts = [result[key] for key in ("node_name", "profile", "role", "accepted", "registered", "ready")]
    assert facts == [node.name, "k3s", "agent", True, True, True]
    assert tuple(each["name"] for each in result["certificates"]) == node.leaves
    assert result["unchecked"] == ["process", "port", "password", "token"]
    assert set(result) <= result_fields()["status"] and "kubejoin_accepted 1" in metrics.read_text()
    assert "the node password" in status(node, output="text").out
    examined = steps(healthy(kubejoin("doctor", "node", "--root", node.root)))
    assert [name for name, outcome in examined.items() if outcome != "ok"] == ["password", "agent"]
    assert files_under(node.root) == before


def test_rke2_asks_the_api_server_on_its_own_port(cluster, tmp_path):
    with own_host() as host, Supervisor(host, "rke2", ca=cluster.ca, client_ca=cluster.ca) as supervisor:
        node = Node(tmp_path, supervisor, data_dir="/srv/rke2", loopback="127.0.0.1:6443")
        with node.registered(cluster):
            assert f"{host}:6443" in status(node).failed("api-server-down")["summary"]
            node.save_servers(cluster.url, [cluster.endpoint], "-api-server")
            assert healthy(status(node)).result["unit"] == "rke2-agent"
        assert set(supervisor.paths) == {"/cacerts", "/v1-rke2/client-ca.crt"}


def test_a_server(node, supervisor):
    def put(name, certificate):
        write(node.root, f"{node.data_dir}/server/tls/{name}.crt", certificate.cert_pem)

    node.configure(server="")
    node.point_kubelet_at(supervisor.endpoint)
    put("server-ca", supervisor.ca)
    result = healthy(status(node)).result
    assert (result["role"], [each["name"] for each in result["control_plane"]]) == ("server", ["server-ca"])
    put("etcd/client", supervisor.ca.issue("etcd-client", not_after=datetime.now(UTC) - timedelta(days=1)))
    assert status(node).failed("control-plane-cert-expired")["fix"].endswith("systemctl restart k3s")


@pytest.mark.parametrize("number", range(4))
def test_each_leaf_is_judged_by_its_dates_and_by_the_right_ca(node, supervisor, number):
    leaf = node.leaves[number]
    cause = "serving-cert-expired" if leaf == "serving-kubelet" else "client-cert-expired"
    node.issue(leaf, days=30)
    warned(status(node), cause)
    node.issue(leaf, days=-1)
    assert status(node).failed(cause)["fix"].endswith("systemctl restart k3s-agent")
    node.issue(leaf, by=supervisor.client_ca if leaf == "serving-kubelet" else supervisor.ca)
    assert any(each["cause"] == "node-ca-wrong" and leaf in each["summary"] for each in status(node).findings)


def test_broken_files(node):
    node.put("serving-kubelet.key", node.supervisor.ca.key_pem)
    assert "not for this private key" in status(node).failed("credential-file-broken")["summary"]
    node.issue("serving-kubelet")
    node.put("client-ca.crt", "").unlink()
    assert "client-ca.crt" in status(node).failed("credential-file-broken")["summary"]
    shutil.rmtree(node.root / "var")
    assert "kubejoin doctor join" in status(node).failed("node-not-joined")["fix"]


def test_what_breaks_only_the_next_start_is_a_warning_until_one_is_needed(node):
    node.configure(token=full_token(server_ca().cert_pem))
    (node.root / "etc/rancher/node/password").unlink()
    outcome = status(node).succeeded()
    assert outcome.causes == ["ca-pin-mismatch", "node-name-taken"]
    assert outcome.findings[1]["fix"].endswith(f"delete secret {node.name}.node-password.k3s")
    node.issue("client-kubelet", days=-1)
    status(node).failed("ca-pin-mismatch")


def test_settings_that_cannot_be_used(node):
    write(node.root, "/etc/rancher/k3s/config.yaml", f"token: {PASSWORD}\n\tserver: x\n")
    outcome = status(node)
    assert "line 2" in warned(outcome, "join-input-malformed")["summary"] and outcome.result["accepted"]


def test_a_name_that_changes_at_the_next_start(node):
    prefix, _, number = node.name.partition("-")
    node.configure(**{"node-name": prefix.upper(), "with-node-id": True})
    warned(status(node), "node-name-mismatch")
    write(node.root, "/etc/rancher/node/id", f"{number}\n")
    healthy(status(node))


def test_saved_servers_count_only_for_the_url_that_they_were_saved_with(node, supervisor):
    dead = f"https://{supervisor.host}:6443"
    node.configure(server=dead)
    status(node).failed("api-server-down")
    node.save_servers(dead, [supervisor.endpoint])
    outcome = status(node)
    assert "configured server" in warned(outcome, "api-server-down")["summary"]
    assert len(outcome.findings) == 1 and outcome.result["accepted"]


def test_a_ca_that_has_changed(node, supervisor):
    new = server_ca()
    supervisor.cacerts = new.cert_pem + supervisor.ca.cert_pem
    node.configure()
    assert "new CA" in warned(status(node), "node-ca-wrong")["summary"]
    supervisor.serving, supervisor.requests[:] = new.issue("k3s", ips=[supervisor.host]), []
    assert status(node).failed("node-ca-wrong")["fix"].endswith("systemctl restart k3s-agent")
    supervisor.serving = server_ca().issue("gateway", ips=[supervisor.host])
    status(node).failed("tls-terminated-in-path")
    assert set(supervisor.paths) == {"/cacerts"}


def test_a_client_ca_that_the_api_server_does_not_know(cluster, supervisor, tmp_path):
    supervisor.client_ca = CA.create(CAKind.ECDSA, cluster.ca.cert.subject.rfc4514_string()[3:])
    outcome = status(Node(tmp_path, supervisor))
    assert outcome.failed("credential-refused") and outcome.result["accepted"] is False


def test_the_node_and_its_lease(cluster, supervisor, tmp_path):
    node = Node(tmp_path, supervisor)
    outcome = status(node)
    assert "systemctl restart k3s-agent" in outcome.failed("node-not-registered")["fix"]
    assert outcome.result["registered"] is False
    for silence in ({"silent_for": 300}, {"silent_for": 600, "lease": False}):
        with node.registered(cluster, **silence):
            outcome = status(node)
            assert "systemctl restart k3s-agent" in outcome.failed("node-not-registered")["fix"]
            assert outcome.result["registered"]
    with node.registered(cluster, ready="False"):
        assert "journalctl -u k3s-agent" in status(node).failed("node-not-ready")["fix"]


def test_a_nodes_conditions_have_the_severity_that_they_have_on_any_node(cluster, supervisor, tmp_path):
    node = Node(tmp_path, supervisor)
    with node.registered(cluster, disk_pressure="True"):
        warned(status(node), "node-disk-unusable")
    with node.registered(cluster, ready="False", message="NetworkPluginNotReady"):
        warned(status(node), "cni-not-ready")
    with node.registered(cluster, lease=False):  # A new Node has none yet.
        healthy(status(node))


@pytest.mark.parametrize(
    ("state", "balances", "causes", "words"),
    [
        ("active running", True, [], ""),
        ("active running", False, ["local-api-proxy-down"], "balancer"),
        (None, False, ["local-api-proxy-down"], "balancer"),
        ("inactive dead", False, ["agent-not-started"], "is inactive"),
        ("activating start", True, ["agent-not-started"], "has not finished starting"),
        ("activating auto-restart", False, ["agent-not-started"], "keeps failing"),
    ],
)
def test_the_service_and_its_balancer(node, monkeypatch, state, balances, causes, words):
    if state:
        shown = "LoadState=loaded\\nActiveState={}\\nSubState={}\\n".format(*state.split())
        write(node.root, "bin/systemctl", f'#!/bin/sh\n[ "$3" = k3s-agent ] && printf "{shown}"\n').chmod(
            0o755
        )
    monkeypatch.setenv("PATH", str(node.root / "bin"))
    write_unit(node.root, "k3s-agent", "agent", "--node-name", node.name)
    with listening(relay(node.supervisor.endpoint)) if balances else closed_port() as loopback:
        node.point_kubelet_at(loopback.endpoint)
        observed = observe(read_installation(Root(node.root), K3S), Run(30), live=True)
    found = [finding for _, finding in faults(observed)]
    assert [each.cause for each in found] == causes and all(words in each.summary for each in found)


def test_a_kubelet_of_kubejoins_comes_before_what_k3s_left_behind(cluster, tmp_path):
    write(tmp_path, "/etc/rancher/k3s/config.yaml", "node-name: earlier\n")
    kubejoin("join", cluster.endpoint, *trusting(cluster), *into(tmp_path)).succeeded()
    write(tmp_path, "/var/lib/rancher/k3s/agent/kubelet.kubeconfig", "")
    assert kubejoin("status", "--root", tmp_path).succeeded().result["profile"] == "kubelet"
    kubejoin("renew", "--root", tmp_path).succeeded()
