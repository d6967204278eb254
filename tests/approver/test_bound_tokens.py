"""Bound tokens, through real joins into folders."""

from datetime import UTC, datetime

import pytest
from support.cli import finish, into, kubejoin, new_name, read_until, running, start, trusting
from support.node import CLIENT, CONFIG, SERVING, load, sans, user_of

from kubejoin.kube.api import Api
from kubejoin.kube.csr import CLIENT_SIGNER, Csr, Csrs
from kubejoin.kube.server import Credential
from kubejoin.lab import wait_for
from kubejoin.pki.keys import PrivateKey
from kubejoin.pki.request import Subject, signing_request


def ask(site, node, token, key=None):
    """File a client CSR with the token itself, so that the API server says whose it is."""
    request = signing_request(Subject.node(node), key or PrivateKey.generate())
    with site.api() as admin, Api(admin.server, Credential(token), admin.run) as api:
        return Csr(api.expect(Csrs(api).create(new_name("csr"), request, CLIENT_SIGNER))).name


def held(*line, rule):
    """What a join says of a request that the approver holds back."""
    with running(*line) as process:
        return read_until(process, f"rule {rule}") + read_until(process, "fix:")


def test_one_name_once_and_again_with_replace(site, tmp_path):
    made = site.bound("b1", "192.0.2.11", "--dns=b1.example.test")
    elsewhere = ["join", site.cluster.endpoint, *trusting(site.cluster, made["token"])]
    with site.running():
        assert "no binding for node b2" in held(*elsewhere, *into(tmp_path / "wrong", "b2"), rule="token")
        kubejoin(*made["line"], "--root", tmp_path / "first", "--serving-cert=always").succeeded()
        assert user_of(site.cluster, tmp_path / "first") == "system:node:b1"
        assert {"b1", "192.0.2.11"} <= sans(tmp_path / "first" / SERVING)
        assert load(tmp_path / "first" / CONFIG)["maxPods"] == 77
        spent = held(*made["line"], "--root", tmp_path / "second", rule="token")
        assert "has been spent" in spent and "certificate approve" not in spent
        site.cluster.api("POST", "/api/v1/nodes", {"metadata": {"name": "b1"}})
        again = site.bound("b1", "192.0.2.11", "--replace")
        kubejoin(*again["line"], "--root", tmp_path / "rebuilt").succeeded()
    assert user_of(site.cluster, tmp_path / "rebuilt") == "system:node:b1"


def test_a_node_that_appeared_since_is_not_taken_over(site):
    token = site.bound("b3", "192.0.2.13")["token"]
    site.cluster.api("POST", "/api/v1/nodes", {"metadata": {"name": "b3"}})
    name = ask(site, "b3", token)
    with site.running("--deny"):
        site.wait(name, "KubejoinToken")
        site.cluster.api("DELETE", "/api/v1/nodes/b3")
        site.wait(name)


def test_the_key_that_spent_a_token_may_return(site, tmp_path):
    line = [*site.bound("b4", "192.0.2.14")["line"], "--root", tmp_path]
    with running(*line) as process:
        read_until(process, "Asked for a client certificate")
    assert site.once().result["approved"] == 1
    site.cluster.api("DELETE", site.cluster.csr_path)
    with site.running():
        kubejoin(*line).succeeded()
    assert user_of(site.cluster, tmp_path) == "system:node:b4"


def test_machines_racing_against_two_replicas_get_one_certificate(site, tmp_path):
    made = site.bound("b5", "192.0.2.15")
    flags = ("--no-leader-election", "--deny")
    with site.running(*flags), site.running(*flags):
        joins = [start(*made["line"], "--root", tmp_path / each, "--timeout=60s") for each in "ab"]
        assert sorted(finish(process).code for process in joins) == [0, 1]
    assert sum((tmp_path / each / CLIENT).exists() for each in "ab") == 1


def test_two_replicas_that_start_on_many_keys_approve_one(site):
    token = site.bound("b6", "192.0.2.16")["token"]
    names = [ask(site, "b6", token) for _ in range(8)]
    replicas = [start("approver", "run", "--once", "--kubeconfig", site.kubeconfig) for _ in range(2)]
    assert sum(finish(process).succeeded().result["approved"] for process in replicas) == 1
    assert sorted(site.states(*names), key=str) == ["Approved", *["KubejoinToken"] * 7]


@pytest.mark.parametrize("kind", ["token", "binding"])
def test_a_deleted_tokens_request_is_not_approved(site, kind):
    node = f"gone-{kind}"
    token = site.bound(node, f"192.0.2.{20 + len(kind)}")["token"]
    name = ask(site, node, token)
    site.admin(kind, "delete", token if kind == "token" else node)
    site.once()
    assert site.state(name) == "KubejoinToken"


@pytest.mark.parametrize("tool", ["kubejoin", "kubeadm", "kubectl"])
def test_a_deleted_tokens_request_does_not_spend_the_next_with_its_id(site, tool):
    node, token_id = f"again-{tool}", tool[-6:]
    address = f"192.0.2.{40 + ['kubejoin', 'kubeadm', 'kubectl'].index(tool)}"
    old, new = f"{token_id}.{'a' * 16}", f"{token_id}.{'b' * 16}"
    site.bound(node, address, old)
    early = site.csr(ask(site, node, old))
    if tool == "kubectl":
        site.cluster.kubectl("-n", "kube-system", "delete", "secret", f"bootstrap-token-{token_id}")
    else:
        (site.admin if tool == "kubejoin" else site.cluster.kubeadm)("token", "delete", token_id)
    site.bound(node, address, new)
    assert site.cluster.csrs() == [], "an earlier release's approver would approve it"

    # As the API server files one while its cache still holds the deleted token.
    with site.api(early.requester, *early.groups) as api:
        request = signing_request(Subject.node(node), PrivateKey.generate())
        late = Csr(api.expect(Csrs(api).create(new_name("csr"), request, CLIENT_SIGNER))).name
    site.once()
    own = ask(site, node, new)
    site.once()
    assert site.states(late, own) == ["KubejoinToken", "Approved"]


def test_the_very_same_token_works_at_once_when_it_is_made_again(site):
    token = site.bound("b8", "192.0.2.18")["token"]
    site.admin("token", "delete", token)
    site.bound("b8", "192.0.2.18", token)
    name = ask(site, "b8", token)
    site.once()
    assert site.state(name) == "Approved"


def test_a_request_is_not_approved_after_its_token_expired(site):
    made = site.bound("b9", "192.0.2.19", "--ttl=3s")
    name = ask(site, "b9", made["token"])
    wait_for(lambda: datetime.now(UTC) > datetime.fromisoformat(made["expires"]), "the token to expire")
    site.once()
    assert "has expired" in site.cluster.api("GET", site.csr(name).event_path)["message"]


def test_the_key_that_spent_a_token_gets_nothing_more_once_that_is_deleted(site):
    token, key = site.bound("b10", "192.0.2.10")["token"], PrivateKey.generate()
    first = ask(site, "b10", token, key)
    site.once()
    second = ask(site, "b10", token, key)
    site.admin("token", "delete", token)
    site.once()
    assert site.states(first, second) == ["Approved", "KubejoinToken"]


def test_a_waiting_request_is_approved_when_its_binding_appears(site):
    with site.running():
        name = site.serving("b7", "b7", "192.0.2.17")
        site.wait(name, "KubejoinOwnership")
        site.admin("binding", "set", "b7", "--ip=192.0.2.17")
        site.wait(name)
    assert [csr.name for csr in map(Csr, site.cluster.csrs())] == [name]
