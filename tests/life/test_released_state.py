"""Work that release 0.1.0 left waiting is finished by this one.

The sample never changes. It holds two nodes' files and the cluster's objects as that release wrote them, and
the throwaway CA of their lab cluster, because the names of pending keys follow from the CA.
"""

import base64
import json
from pathlib import Path

import pytest
from cryptography import x509
from support.approver import Site
from support.cli import files_under, kubejoin
from support.node import CLIENT, SERVING, certificate, user_of

from kubejoin.lab import CA, ControlPlane, wait_for

SAMPLE = json.loads((Path(__file__).parent / "samples/waiting-format-1.json").read_text())
CLIENT_CSR, SERVING_CSR = SAMPLE["csrs"]


@pytest.fixture(scope="module")
def site():
    ca = CA.load(SAMPLE["ca"]["certificate"].encode(), SAMPLE["ca"]["key"].encode())
    with ControlPlane(ca=ca) as cluster:
        site = Site(cluster)
        site.admin("cluster", "prepare")
        for each in SAMPLE["objects"]:
            cluster.kubectl("create", "-f", "-", input=json.dumps(each))
        yield site


def restore(cluster, name, csr, root):
    def filled(text):
        return text.replace("@ROOT@", str(root)).replace("@URL@", cluster.url)

    for relative, entry in SAMPLE["nodes"][name].items():
        (path := root / relative).parent.mkdir(parents=True, exist_ok=True)
        if "link" in entry:
            path.symlink_to(filled(entry["link"]))
        else:
            path.write_text(filled(entry["text"]))
            path.chmod(int(entry["mode"], 8))
    who = [f"--as={csr['spec']['username']}", *(f"--as-group={group}" for group in csr["spec"]["groups"])]
    cluster.kubectl("create", "--validate=false", "-f", "-", *who, input=json.dumps(csr))


def key_of(csr):
    return x509.load_pem_x509_csr(base64.b64decode(csr["spec"]["request"])).public_key()


def filed_like(cluster, csr):
    same = [each for each in cluster.csrs() if each["spec"]["username"] == csr["spec"]["username"]]
    return [each["metadata"]["name"] for each in same]


def test_a_record_and_a_waiting_serving_csr(site, tmp_path):
    cluster, name = site.cluster, SERVING_CSR["metadata"]["name"]
    restore(cluster, "joined", SERVING_CSR, tmp_path)
    assert kubejoin("status", "--root", tmp_path).succeeded().result["joined_by"] == "kubejoin"
    cluster.approve(name)
    kubejoin("repair", "--serving-cert=always", "--node-ip=192.0.2.77", "--root", tmp_path).succeeded()
    assert certificate(tmp_path / SERVING).public_key() == key_of(SERVING_CSR)
    assert filed_like(cluster, SERVING_CSR) == [name]
    kubejoin("leave", "--root", tmp_path).succeeded()
    assert files_under(tmp_path) == {}


def test_a_binding_and_a_waiting_client_csr(site, tmp_path):
    cluster, token = site.cluster, SAMPLE["token"]
    restore(cluster, "bound", CLIENT_CSR, tmp_path)
    info = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
    wait_for(lambda: f"jws-kubeconfig-{token[:6]}" in cluster.api("GET", info)["data"], "the signature")
    line = ["join", cluster.endpoint, "--token", token, "--discovery-token-ca-cert-hash", cluster.pin]
    with site.running():
        kubejoin(*line, "--node-name=bound", "--node-ip=192.0.2.78", "--root", tmp_path).succeeded()
    assert certificate(tmp_path / CLIENT).public_key() == key_of(CLIENT_CSR)
    assert filed_like(cluster, CLIENT_CSR) == [CLIENT_CSR["metadata"]["name"]]
    assert user_of(cluster, tmp_path) == "system:node:bound"
