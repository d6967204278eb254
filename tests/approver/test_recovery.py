"""Nodes in folders that register recovery keys and come back with them, against the real approver."""

import json
import shlex
import stat

import pytest
from support.admin import CLUSTER_ROLE_BINDINGS, admin, created, token_ids
from support.cli import files_under, finish, into, kubejoin, read_until, running, trusting
from support.node import CONFIG, FLAGS, user_of
from support.pools import register
from support.recovery import KEYS, BoundNode, recovery_on, registered

from kubejoin.cluster.recovery import TOKEN_ID
from kubejoin.kube.nodes import lease_path
from kubejoin.pki.keys import PrivateKey


@pytest.fixture(scope="module")
def site(shared_site):
    with recovery_on(shared_site), shared_site.running():
        yield shared_site


def warnings(outcome):
    return [each["cause"] for each in outcome.findings if each["cause"].startswith("recovery-")]


def test_a_node_registers_at_its_join_and_returns_with_its_settings_as_they_were(site, tmp_path):
    node = BoundNode(site, tmp_path, "r1", "192.0.2.201")
    assert registered(site, "r1").counter == 1 and warnings(node.joined) == []
    assert stat.S_IMODE((tmp_path / KEYS).stat().st_mode) == 0o600
    assert not node.run("renew").succeeded().result["changed"]
    settings = [(tmp_path / each).read_bytes() for each in (CONFIG, FLAGS)]

    node.expire()
    assert node.run("status").failed("client-cert-expired")["fix"].startswith("Run: kubejoin renew")
    before = files_under(tmp_path)
    assert node.run("renew", "--dry-run").succeeded().result["actions"] and files_under(tmp_path) == before
    back = node.run("renew").succeeded()
    assert user_of(site.cluster, tmp_path) == "system:node:r1" and registered(site, "r1").counter == 2
    assert back.result["renewed"] == ["client", "serving"]
    assert [(tmp_path / each).read_bytes() for each in (CONFIG, FLAGS)] == settings
    secret = json.loads((tmp_path / KEYS).read_text())["token"][7:]
    assert secret not in back.out + back.err
    assert not node.run("renew").succeeded().result["changed"]

    node.expire()
    node.run("repair").succeeded()
    node.run("leave").succeeded()
    assert not (tmp_path / "var/lib/kubejoin").exists()


@pytest.mark.parametrize("since", ["recovered", "rotated"])
def test_an_older_copy_of_the_disk_fails_and_is_reported(site, tmp_path, since):
    node = BoundNode(site, tmp_path / "disk", f"r-{since}", f"192.0.2.{202 + len(since)}")
    with node.kept_aside():
        if since == "recovered":
            node.expire()
        node.run("renew", "--force").succeeded()
    assert warnings(node.run("status")) == ["recovery-key-copied"]
    node.expire()
    assert "older copy" in node.run("renew").failed("recovery-refused")["evidence"][0]
    for words in (["binding", "list"], ["doctor", "cluster", "--no-direct"]):
        found = [
            each for each in admin(site.cluster, *words).findings if each["cause"] == "recovery-key-copied"
        ]
        assert [each for each in found if node.name in each["summary"]]
    site.admin("binding", "delete", node.name)


def test_a_machine_that_is_replaced_keeps_no_recovery(site, tmp_path):
    old = BoundNode(site, tmp_path / "old", "r2", "192.0.2.202")
    line = site.bound("r2", old.ip, "--replace")["line"]
    assert warnings(old.run("renew")) == ["recovery-unavailable"] and registered(site, "r2") is None
    assert warnings(kubejoin(*line, "--root", tmp_path / "new").succeeded()) == []
    old.expire()
    old.run("renew").failed("recovery-refused")


def test_a_copy_that_has_the_next_key_too_fails_once_the_node_has_used_it(site, tmp_path):
    node = BoundNode(site, tmp_path / "disk", "r6", "192.0.2.206")
    keys = node.root / KEYS
    keys.write_text(json.dumps(json.loads(keys.read_text()) | {"next_key": PrivateKey.generate().pem()}))
    with node.kept_aside():
        node.run("renew", "--force").succeeded()
    node.expire()
    assert "older copy" in node.run("renew").failed("recovery-refused")["evidence"][0]
    site.admin("binding", "delete", "r6")


def test_it_waits_while_the_lease_is_fresh_and_is_refused_once_the_binding_is_deleted(site, tmp_path):
    node = BoundNode(site, tmp_path, "r3", "192.0.2.203")
    node.expire()
    node.renew_lease()
    with running("renew", "--root", tmp_path) as process:
        seen = read_until(process, "is still fresh")
        assert registered(site, "r3").counter == 1
        assert node.run("renew", "--timeout=4s").causes == [
            "client-csr-unapproved"
        ]  # It does not hold the lock.
        site.cluster.api("DELETE", lease_path("r3"))
        finish(process, seen=seen).succeeded()

    node.expire()
    site.admin("binding", "delete", "r3")
    finding = node.run("renew").failed("recovery-refused")
    assert "no binding" in finding["evidence"][0] and "--replace" in finding["fix"]
    node.run("repair", "--token", site.bound("r3", node.ip, "--replace")["token"]).succeeded()
    assert registered(site, "r3").counter == 1


def test_a_node_without_a_binding_is_told_how_to_get_one_and_registers_at_its_next_renew(site, tmp_path):
    joined = kubejoin(
        "join", site.cluster.endpoint, *trusting(site.cluster), *into(tmp_path, "r4")
    ).succeeded()
    (fix,) = (each["fix"] for each in joined.findings if each["cause"] == "recovery-unavailable")
    register(site, "r4", "192.0.2.204")
    site.admin(*shlex.split(fix.split("`")[1])[1:])
    assert warnings(kubejoin("renew", "--root", tmp_path).succeeded()) == []
    assert registered(site, "r4").counter == 1

    (tmp_path / KEYS).write_text("{")
    (finding,) = (
        each for each in kubejoin("status", "--root", tmp_path).findings if "recovery" in each["cause"]
    )
    for command in finding["fix"].split("`")[1].split(" && "):
        site.admin(*shlex.split(command)[1:])
    assert warnings(kubejoin("renew", "--root", tmp_path).succeeded()) == []


def test_the_recovery_token_admits_nobody_by_itself_and_can_be_replaced(site, tmp_path):
    node = BoundNode(site, tmp_path / "node", "r5", "192.0.2.205")
    token = json.loads((node.root / KEYS).read_text())["token"]
    for name in ("r5", "stranger"):
        line = ["join", site.cluster.endpoint, *trusting(site.cluster, token), *into(tmp_path / name, name)]
        assert "no proof" in kubejoin(*line).failed("csr-denied")["evidence"][0]

    assert site.admin("cluster", "prepare").result["changes"] == []
    site.admin("token", "delete", TOKEN_ID)
    site.admin("cluster", "prepare")
    assert warnings(node.run("status")) == ["recovery-unavailable"]
    assert warnings(node.run("renew").succeeded()) == []
    assert json.loads((node.root / KEYS).read_text())["token"] != token


def test_recovery_is_refused_where_kubernetes_would_approve_its_token(site):
    role = "system:certificates.k8s.io:certificatesigningrequests:nodeclient"
    grant = {
        "metadata": {"name": "approve-every-token"},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "Group", "name": "system:bootstrappers"}],
    }
    with created(site.cluster, CLUSTER_ROLE_BINDINGS, grant):
        assert "bound-token-unsafe" in admin(site.cluster, "doctor", "cluster", "--no-direct").causes
        site.admin("cluster", "prepare", "--recovery=false")
        finding = admin(site.cluster, "cluster", "prepare", "--recovery").failed("bound-token-unsafe")
    assert "approve-every-token" in finding["fix"] and TOKEN_ID not in token_ids(site.cluster)
