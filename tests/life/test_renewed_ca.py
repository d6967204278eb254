"""A node takes up a later certificate of the CA key that it trusts, and no other key."""

import base64

import pytest
from support.aging import EXPIRED, FolderNode
from support.control_plane import redated
from support.node import CA, KUBECONFIG, load

from kubejoin import lab


@pytest.fixture
def node(cluster, tmp_path):
    return FolderNode(cluster, tmp_path.resolve() / "node")


def earlier(cluster, days):
    return redated(cluster.ca.cert, cluster.ca.key, days, 3650)


def held(node):
    inline = load(node.root / KUBECONFIG)["clusters"][0]["cluster"]["certificate-authority-data"]
    return [base64.b64decode(inline), (node.root / CA).read_bytes()]


@pytest.mark.parametrize(("days", "severities"), [(2000, []), (100, ["warning"]), (-1, ["error"])])
def test_renew_takes_it_up_and_leaves_the_other_cas_of_a_bundle(cluster, node, days, severities):
    other = lab.CA.create(lab.CAKind.ECDSA, "people").cert_pem
    node.trust(earlier(cluster, days))
    (node.root / CA).write_bytes(earlier(cluster, days) + other)
    found = [each for each in node.run("status").findings if each["cause"] == "ca-expired"]
    assert [each["severity"] for each in found] == severities
    assert all(each["fix"].startswith("Run: kubejoin renew") for each in found)
    node.run("renew").succeeded()
    assert held(node) == [cluster.ca.cert_pem, cluster.ca.cert_pem + other]
    assert not node.run("renew").succeeded().result["changed"]


@pytest.mark.parametrize("verb", ["repair", "join"])
def test_a_node_whose_own_certificate_ended_with_the_ca_needs_only_a_token(cluster, node, verb):
    node.trust(earlier(cluster, -1))
    node.client(EXPIRED)
    fixes = {each["cause"]: each["fix"] for each in node.run("status").findings}
    assert "kubejoin repair --token TOKEN" in fixes["ca-expired"]
    node.run("renew").failed("client-cert-expired")
    node.run(
        *(node.join_line if verb == "join" else ["repair", "--token", node.token]), "--serving-cert=never"
    ).succeeded()
    assert held(node) == [cluster.ca.cert_pem] * 2
    node.run("status").succeeded()


def test_another_key_needs_the_operator(node):
    former = lab.CA.create(lab.CAKind.ECDSA)
    node.belong_to(former)
    node.trust(redated(former.cert, former.key, -1, 3650))
    before = node.files()
    for words in (["renew"], ["repair", "--token", node.token]):
        assert node.run(*words).code == 1
    assert node.files() == before
