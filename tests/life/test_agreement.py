"""For each state of a node's files, `status`, the doctors, a dry run and the real command agree."""

import pytest
from support.aging import EXPIRED, FolderNode, encoded, minted
from support.agreement import BOTH, State, check_agreement, each
from support.cli import NODE_IP
from support.node import CA as CA_FILE
from support.node import CLIENT, KUBECONFIG, SERVING

from kubejoin.lab import CA, CAKind

BROKEN = "credential-file-broken"


def inline_certificate(node):
    pair = minted(node.cluster.ca, node.name, 0.1)
    user = {"client-certificate-data": encoded(pair.cert_pem), "client-key-data": encoded(pair.key_pem)}
    node.edit_kubeconfig(user=user)
    (node.root / CLIENT).unlink()


def new_address(node):
    node.serving(0.1)
    status = {"addresses": [{"type": "InternalIP", "address": ip} for ip in (NODE_IP, "192.0.2.99")]}
    node.cluster.api("PATCH", f"/api/v1/nodes/{node.name}/status", {"status": status})


def stranger():
    return CA.create(CAKind.ECDSA)


STATES = [
    State("sound", lambda node: None, None),
    State("client-ending", lambda node: node.client(0.95), "client-cert-expired", severity="warning"),
    State("client-expired", lambda node: node.client(EXPIRED), "client-cert-expired", ("join",)),
    State("client-lost", lambda node: (node.root / CLIENT).unlink(), BROKEN, ("join",)),
    State("client-empty", lambda node: (node.root / CLIENT).write_bytes(b""), BROKEN, ("join",)),
    State("client-of-another-ca", lambda node: node.client(0.1, stranger()), "leftover-state", ("join",)),
    State("client-inline", inline_certificate, BROKEN, ("repair",), "warning"),
    State("kubeconfig-lost", lambda node: (node.root / KUBECONFIG).unlink(), BROKEN, BOTH),
    State("ca-file-empty", lambda node: (node.root / CA_FILE).write_bytes(b""), BROKEN, BOTH),
    State("serving-expired", lambda node: node.serving(EXPIRED), "serving-cert-expired", BOTH),
    State("serving-ending", lambda node: node.serving(0.95), "serving-cert-expired", severity="warning"),
    State(
        "serving-lost",
        lambda node: (node.root / SERVING).unlink(),
        "serving-csr-unapproved",
        ("repair",),
        "warning",
    ),
    State("serving-of-a-former-ca", lambda node: node.serving(0.1, stranger()), "node-ca-wrong", BOTH),
    State("serving-lacks-an-address", new_address, "node-ip-wrong", BOTH),
]


@pytest.fixture
def node(cluster, tmp_path):
    node = FolderNode(cluster, tmp_path)
    node.serving(0.1)
    node.register()
    return node


@each(STATES)
def test_the_commands_agree_and_the_advice_works(node, state):
    check_agreement(node, state)
