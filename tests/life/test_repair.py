"""kubejoin repair, on nodes in folders."""

import pytest
from support.aging import EXPIRED, FolderNode, encoded, minted
from support.approver import Site
from support.cli import NODE_IP, read_until, running
from support.node import CA as CA_FILE
from support.node import CLIENT, CONFIG, KUBECONFIG, SERVING, load, sans, user_of, written_cluster

from kubejoin.lab import CA, CAKind, ControlPlane
from kubejoin.lab.ports import reserved_port


@pytest.fixture
def node(cluster, tmp_path):
    return FolderNode(cluster, tmp_path / "node")


def actions(outcome):
    return [action["what"] for action in outcome.succeeded().result["actions"]]


def mend(node, *flags, approve=False):
    """Check that a dry run foretells the repair and changes nothing, and that the node is then sound."""
    before, csrs = node.files(), node.cluster.csrs()
    foretold = actions(node.run("repair", *flags, "--dry-run"))
    assert node.files() == before and len(node.cluster.csrs()) <= len(csrs)
    assert actions((node.approving if approve else node.run)("repair", *flags)) == foretold
    assert node.run("status").succeeded().findings == []
    assert user_of(node.cluster, node.root) == f"system:node:{node.name}"
    return foretold


def test_a_healthy_node_is_left_byte_for_byte(node):
    node.serving(0.5)
    node.register()
    before = node.files()
    assert "needs no repair" in node.run("repair", output=None).succeeded().out
    assert actions(node.run("repair", *["--token", node.token, "--ca-file", node.cluster.ca_file])) == []
    assert (node.files(), node.csrs()) == (before, [])


@pytest.mark.parametrize("fault", ["self-signed", "expired", "wrong-address"])
def test_a_serving_certificate_gets_the_addresses_of_the_node(node, fault):
    if fault == "self-signed":
        own = CA.create(CAKind.ECDSA, f"{node.name}-ca@1")
        pair = own.issue(f"{node.name}@1", dns=[node.name])
        (node.root / "var/lib/kubelet/pki/kubelet.crt").write_bytes(pair.cert_pem + own.cert_pem)
        (node.root / "var/lib/kubelet/pki/kubelet.key").write_bytes(pair.key_pem)
    else:
        node.serving(EXPIRED if fault == "expired" else 0.1)
    address = NODE_IP if fault == "expired" else "192.0.2.99"
    node.register(address)
    client = node.certificate(CLIENT)
    assert mend(node, approve=True) == ["serving certificate"]
    assert sans(node.root / SERVING) == {node.name, address}
    node.certificate(SERVING).verify_directly_issued_by(node.cluster.ca.cert)
    assert load(node.root / CONFIG)["serverTLSBootstrap"] is True
    assert node.certificate(CLIENT) == client


def test_the_client_certificate_does_not_wait_for_the_serving_one(node):
    node.client(EXPIRED)
    node.serving(EXPIRED)
    name = node.left_waiting("repair", "--token", node.token)
    assert user_of(node.cluster, node.root) == f"system:node:{node.name}"
    node.cluster.approve(name)
    assert actions(node.run("repair", "--token", node.token)) == ["serving certificate"]
    assert node.csrs() == [name]


@pytest.mark.parametrize("fault", ["expired", "lost", "empty", "no kubeconfig either"])
def test_a_client_certificate_needs_a_token(node, fault):
    uid = node.register()["metadata"]["uid"]
    if fault == "expired":
        node.client(EXPIRED)
    elif fault == "empty":
        (node.root / CLIENT).write_bytes(b"")
    else:
        (node.root / CLIENT).unlink()
    if fault == "no kubeconfig either":
        (node.root / KUBECONFIG).unlink()
    cause = "client-cert-expired" if fault == "expired" else "credential-file-broken"
    assert "--token TOKEN" in node.run("repair").failed(cause)["fix"]
    assert "client certificate" in mend(node, "--token", node.token)
    assert node.cluster.api("GET", f"/api/v1/nodes/{node.name}")["metadata"]["uid"] == uid


def test_a_bound_token_replaces_an_expired_or_a_lost_certificate(tmp_path):
    with ControlPlane() as cluster:
        node, site = FolderNode(cluster, tmp_path), Site(cluster)
        node.register()
        site.admin("cluster", "prepare", "--bound-only")
        with site.running():
            node.client(EXPIRED)
            node.serving(EXPIRED)
            token = site.bound(node.name, NODE_IP, "--replace")["token"]
            assert mend(node, "--token", token, "--timeout=30s") == [
                "client certificate",
                "serving certificate",
            ]
            (node.root / CLIENT).unlink()
            token = site.bound(node.name, NODE_IP, "--replace")["token"]
            assert "client certificate" in mend(node, "--token", token, "--timeout=30s")


@pytest.mark.parametrize("by", ["pin", "file"])
def test_a_replaced_ca_needs_the_operators_word(node, by):
    old, cluster = CA.create(CAKind.ECDSA), node.cluster
    node.belong_to(old)
    before = node.files()
    assert (
        "--discovery-token-ca-cert-hash"
        in node.run("repair", "--token", node.token).failed("node-ca-wrong")["fix"]
    )
    trust = ["--discovery-token-ca-cert-hash", cluster.pin] if by == "pin" else ["--ca-file", cluster.ca_file]
    without_token = node.run("repair", *trust)
    assert without_token.code == 1 and "--token TOKEN" in without_token.findings[0]["fix"]
    assert node.files() == before
    mended = mend(node, *trust, "--token", node.token, approve=True)
    assert mended == ["CA", "client certificate", "serving certificate"]
    assert (node.root / CA_FILE).read_bytes() == cluster.ca_pem
    node.certificate(SERVING).verify_directly_issued_by(cluster.ca.cert)


@pytest.mark.parametrize("where", ["ca.crt", "both"])
def test_a_ca_that_the_operator_added_stays(node, where):
    bundle = node.cluster.ca_pem + CA.create(CAKind.ECDSA, "next").cert_pem
    if where == "both":
        node.trust(bundle)
    (node.root / CA_FILE).write_bytes(bundle)
    node.client(EXPIRED)
    assert actions(node.run("repair", "--token", node.token)) == ["client certificate"]
    assert (node.root / CA_FILE).read_bytes() == bundle


def test_a_change_of_ca_is_resumed_until_the_serving_certificate_has_followed(node):
    node.belong_to(CA.create(CAKind.ECDSA, "former"))
    flags = ["--ca-file", node.cluster.ca_file, "--token", node.token]
    node.cluster.approve(node.left_waiting("repair", *flags))
    assert mend(node, *flags) == ["serving certificate"]


def test_a_foreign_ca_file_is_replaced_only_with_a_pin(node):
    (node.root / CA_FILE).write_bytes(CA.create(CAKind.ECDSA).cert_pem)
    outcome = node.run("repair")
    assert (actions(outcome), outcome.causes) == ([], ["node-ca-wrong"])
    assert mend(node, "--discovery-token-ca-cert-hash", node.cluster.pin) == ["CA"]


def test_a_moved_endpoint(node):
    client = node.certificate(CLIENT)
    with reserved_port() as port:
        node.edit_kubeconfig({"server": f"https://127.0.0.1:{port}"})
        assert mend(node, node.cluster.endpoint) == ["endpoint"]
    assert (written_cluster(node.root)["server"], node.certificate(CLIENT)) == (node.cluster.url, client)


def test_an_inline_certificate_moves_to_the_store(node):
    pair = minted(node.cluster.ca, node.name, 0.1)
    node.edit_kubeconfig(
        user={"client-certificate-data": encoded(pair.cert_pem), "client-key-data": encoded(pair.key_pem)}
    )
    (node.root / CLIENT).unlink()
    assert mend(node) == [f"file {node.root / KUBECONFIG}"]
    assert load(node.root / KUBECONFIG)["users"][0]["user"]["client-certificate"] == str(node.root / CLIENT)
    assert (node.certificate(CLIENT), node.csrs()) == (pair.cert, [])


def test_regular_files_in_the_store_become_links(node):
    node.serving(0.1)
    held = {store: node.certificate(store) for store in (CLIENT, SERVING)}
    for store in held:
        (node.root / store).resolve().replace(node.root / store)
    assert mend(node) == [f"file {node.root / store}" for store in held]
    assert all((node.root / store).is_symlink() and node.certificate(store) == held[store] for store in held)


def test_what_it_refuses(node):
    node.client(EXPIRED)
    before = node.files()
    unsafe = node.run("repair", "--token", node.token, "--discovery-token-unsafe-skip-ca-verification")
    assert unsafe.code == 2
    assert node.run("repair", "--token", node.token, "--node-name=other").code == 1
    # kubejoin looks after the kubelet of a control plane that kubeadm made, and of no other.
    (node.root / "etc/kubernetes/certs").mkdir()
    (node.root / "etc/kubernetes/certs/ca.key").touch()
    node.run("repair", "--token", node.token).failed("control-plane-host")
    node.run("renew").failed("control-plane-host")
    assert node.files() == before | {"etc/kubernetes/certs/ca.key": b""}


def test_approve_leaves_alone_a_wildcard_that_the_node_reports(node):
    node.serving(EXPIRED)
    body = node.register()
    body["status"]["addresses"] = [{"type": "InternalDNS", "address": "*.default"}]
    node.cluster.api("PUT", f"/api/v1/nodes/{node.name}/status", body)
    node.may_approve()
    with running("repair", "--approve", "--root", node.root) as process:
        assert "*.default is" in read_until(process, "Choose another")
    (name,) = node.csrs()
    assert node.cluster.api("GET", f"{node.cluster.csr_path}/{name}")["status"] == {}
