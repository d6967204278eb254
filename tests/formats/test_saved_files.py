"""Every kind of file that kubejoin reads, as editors, Windows and web pages save it."""

import json

import pytest
import yaml
from support.cli import into, kubejoin
from support.servers import kubeconfig_text

from kubejoin.enroll.discovery_file import locate
from kubejoin.enroll.inputs import read_ca, read_tokens
from kubejoin.findings import Failure, Malformed
from kubejoin.formats import documents
from kubejoin.kube.kubeconfig import Kubeconfig, credential_of, server_of
from kubejoin.kubelet.patch_files import load_patches
from kubejoin.lab import CA, CAKind
from kubejoin.options import TrustOptions
from kubejoin.pki.certificate import load_bundle
from kubejoin.systems.kubeadm.join_configuration import parse_join_configuration

ONE, OTHER = CA.create(CAKind.ECDSA), CA.create(CAKind.ECDSA)
BOTH = load_bundle(ONE.cert_pem + OTHER.cert_pem)
TOKEN = "012345.0123456789012345"  # YAML would take it for a number.

TEXT = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no-last-line-end": lambda text: text.rstrip().encode(),
    "comment": lambda text: f"# f\u00fcr Halle 2\n{text}\n# end\n".encode("cp1252"),
    "marks": lambda text: f"---\n{text}...\n---\n".encode(),
}
DOCUMENT = {name: lambda value, save=save: save(yaml.safe_dump(value)) for name, save in TEXT.items()} | {
    "no-break-spaces": lambda value: yaml.safe_dump(value).replace(" ", "\u00a0").encode(),
    "json-tabs": lambda value: json.dumps(value, indent="\t").encode("utf-16"),
    "json-comments": lambda value: b'// 5" disk\n{/* a */ // b\n' + json.dumps(value)[1:].encode(),
    "json-hash-comment": lambda value: b"{ # a\n" + json.dumps(value, indent="\t")[1:].encode(),
}
texts = pytest.mark.parametrize("save", TEXT.values(), ids=TEXT)
forms = pytest.mark.parametrize("save", DOCUMENT.values(), ids=DOCUMENT)


def written(path, data):
    path.write_bytes(data)
    return path


def join_configuration(discovery):
    return {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "JoinConfiguration", "discovery": discovery}


@forms
def test_a_kubeconfig_or_discovery_file_with_relative_paths(save, tmp_path):
    written(tmp_path / "ca.der", BOTH[0].der)
    written(tmp_path / "token", TEXT["powershell"](TOKEN + "\n"))
    text = kubeconfig_text(
        "https://api.example:6443", None, {"tokenFile": "token"}, {"certificate-authority": "./ca.der"}
    )
    path = written(tmp_path / "config", save(yaml.safe_load(text)))
    cluster, user = Kubeconfig.read(path).select()
    found = locate(str(path))
    assert (found.server, found.credential) == (server_of(cluster), credential_of(user))
    assert (found.server.endpoint.url, found.server.ca) == ("https://api.example:6443", BOTH[:1])
    assert found.credential.token == TOKEN


@forms
def test_a_join_configuration(save, tmp_path):
    data = save(join_configuration({"file": {"kubeConfigPath": "d.conf"}, "tlsBootstrapToken": TOKEN}))
    read = parse_join_configuration(data, tmp_path.joinpath)
    assert (read.discovery_file, read.tls_bootstrap_token) == (str(tmp_path / "d.conf"), TOKEN)


@forms
def test_a_patch(save, tmp_path):
    patch = {"maxPods": 50, "evictionHard": {"memory.available": "5%"}, "staticPodURL": "https://a//b/*c*/"}
    written(tmp_path / "kubeletconfiguration.yaml", save(patch))
    assert [each.content for each in load_patches(tmp_path)] == [patch]


@texts
def test_a_ca_file(save, tmp_path):
    text = f"subject=CN = kubernetes\n{BOTH[0].pem}\nBag Attributes\n{BOTH[1].pem}"
    assert read_ca(written(tmp_path / "ca", save(text))) == BOTH


@pytest.mark.parametrize("end", [b"", b"\r\n"])
def test_der_files_joined_into_a_bundle(end):
    assert load_bundle(BOTH[0].der + BOTH[1].der + end) == BOTH
    with pytest.raises(Malformed, match="damaged"):
        load_bundle(BOTH[0].der + BOTH[1].der[:-9] + end)


@texts
def test_a_token_file(save, tmp_path):
    token, _ = read_tokens(TrustOptions(token_file=written(tmp_path / "token", save(TOKEN + "\n"))))
    assert token.reveal() == TOKEN


def test_a_token_file_with_two_tokens(tmp_path):
    path = written(tmp_path / "token", f"{TOKEN}\nabcdef.0123456789abcdef\n".encode())
    with pytest.raises(Failure, match="2 lines"):
        read_tokens(TrustOptions(token_file=path))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("a:\n\tb: 1\n", "line 2: it is indented with a tab"), ("```yaml\na: 1\n```\n", "line 1: .* Markdown")],
)
def test_a_slip_that_cannot_be_seen_is_named(text, complaint):
    with pytest.raises(Malformed, match=complaint):
        documents.load(text)


def test_a_negative_serial_number_prints_no_warning(tmp_path):
    der = bytearray(BOTH[0].der)
    der[der.index(b"\xa0\x03\x02\x01\x02\x02") + 7] = 0x80
    outcome = kubejoin("join", "--ca-file", written(tmp_path / "ca", der), *into(tmp_path / "root"))
    assert "No target" in outcome.failed("join-input-malformed", 2)["summary"]
    assert "Warning" not in outcome.err


def test_a_join_from_files_that_powershell_saved(cluster, tmp_path):
    save = TEXT["powershell"]
    ca = written(tmp_path / "ca.crt", save(f"The cluster's CA\n{cluster.ca_pem.decode()}"))
    token = written(tmp_path / "token", save(cluster.token() + "\n"))
    kubejoin(
        "join", cluster.endpoint, "--ca-file", ca, "--token-file", token, *into(tmp_path / "a")
    ).succeeded()
    assert (tmp_path / "a/etc/kubernetes/pki/ca.crt").read_bytes() == cluster.ca_pem

    text = kubeconfig_text(cluster.url, cluster={"certificate-authority": "ca.crt"})
    written(tmp_path / "d.conf", DOCUMENT["json-tabs"](yaml.safe_load(text)))
    discovery = {"file": {"kubeConfigPath": "d.conf"}, "tlsBootstrapToken": cluster.token()}
    config = written(tmp_path / "join.yaml", DOCUMENT["powershell"](join_configuration(discovery)))
    kubejoin("join", "--config", config, *into(tmp_path / "b")).succeeded()
    assert (tmp_path / "b/etc/kubernetes/pki/ca.crt").read_bytes() == cluster.ca_pem

    admin = written(tmp_path / "admin.conf", save(cluster.admin_kubeconfig.read_text()))
    assert cluster.token()[:6] in kubejoin("token", "list", "--kubeconfig", admin).succeeded().out
