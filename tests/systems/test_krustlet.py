"""Krustlet itself cannot run here. Its files are used by real kubectl and by a real TLS handshake."""

import os
import shlex
import socket
import ssl
import sys
from base64 import b64encode

import pytest
import yaml
from support.cli import NODE_IP, files_under, finish, into, kubejoin, read_until, running, trusting
from support.microk8s import MicroK8s
from support.node import certificate, csr_to_approve, load, sans
from support.servers import listening, relay

from kubejoin.host.files import apply
from kubejoin.host.root import Root
from kubejoin.kubelet.settings import KubeletSettings
from kubejoin.lab import CA, CAKind
from kubejoin.lifecycle.profile import Credentials
from kubejoin.pki.certificate import load_bundle
from kubejoin.pki.keys import KeyPair, PrivateKey
from kubejoin.systems.krustlet import KrustletProfile


def serves(config, ca_pem, name):
    """Whether the pair completes a handshake with a client that trusts the cluster and dials `name`."""
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    server.load_cert_chain(config / "krustlet.crt", config / "krustlet.key")
    client.load_verify_locations(cadata=ca_pem.decode())
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = [client.wrap_bio(down, up, server_hostname=name), server.wrap_bio(up, down, server_side=True)]
    for end in ends:
        with pytest.raises(ssl.SSLWantReadError):
            end.do_handshake()
    ends[0].do_handshake()
    return ends[0].version() is not None


def approved(cluster, *words):
    with running(*words) as process:
        seen = read_until(process, "kubectl certificate approve")
        cluster.approve(csr_to_approve(seen))
        return finish(process, seen=seen).succeeded()


def kubeconfig(server, user, **cluster):
    return yaml.safe_dump(
        {
            "clusters": [{"name": "c", "cluster": {"server": server, **cluster}}],
            "users": [{"name": "tls-bootstrap-token-user", "user": user}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "tls-bootstrap-token-user"}}],
            "current-context": "x",
        }
    )


@pytest.mark.root
def test_failure_a_krustlet_gets_its_files_from_a_plain_microk8s_1_25():
    with MicroK8s("1.25", old_agent=True, network=True) as microk8s, microk8s.cp.worker("wasm1") as node:
        cp = microk8s.cp
        address = cp.node_endpoint.rpartition(":")[0]
        # The first address is this machine's own, where nothing listens.
        node.write("/etc/hosts", f"127.0.0.1 localhost\n{node.ip} k8s.test\n{address} k8s.test\n")
        node.write("/etc/passwd", node.path("/etc/passwd").read_text() + "krustlet:x:987:986::/:/bin/false\n")

        # The three things that stop Krustlet's own bootstrap, as the real server answers them.
        node.write("/var/stray.crt", CA.create(CAKind.RSA, "stray").cert_pem)
        node.write("/var/ca.crt", cp.ca_pem)
        fetch = "import sys, ssl, urllib.request as r; r.urlopen(sys.argv[1], context=ssl.create_default_context(cafile=sys.argv[2]))"  # noqa: E501
        stray = node.run(sys.executable, "-c", fetch, f"https://{cp.node_endpoint}/version", "/var/stray.crt")
        assert "unable to get local issuer certificate" in stray.stderr
        assert (
            cp.api("GET", "/apis/certificates.k8s.io/v1beta1/certificatesigningrequests", check=False)["code"]
            == 404
        )
        secret = {
            "token-id": "abcdef",
            "token-secret": "0123456789abcdef",
            "usage-bootstrap-authentication": "true",
        }
        token = {"metadata": {"name": "bootstrap-token-abcdef"}, "type": "bootstrap.kubernetes.io/token"}
        cp.api("POST", "/api/v1/namespaces/kube-system/secrets", token | {"stringData": secret})
        user, ca = {"token": "abcdef.0123456789abcdef"}, {"certificate-authority": "/var/ca.crt"}
        node.write("/var/bootstrap.conf", kubeconfig(f"https://{cp.node_endpoint}", user, **ca))
        assert (
            "must be logged in"
            in node.run("kubectl", "--kubeconfig=/var/bootstrap.conf", "get", "--raw=/api").stderr
        )

        joined = kubejoin(
            "join", microk8s.target("k8s.test"), "--profile", "krustlet", "--approve", on=node
        ).succeeded()

        variable, *start = shlex.split(joined.result["start_command"])
        assert variable == "KUBECONFIG=/etc/krustlet/config/kubeconfig"
        assert start == [
            *("krustlet-wasi", "--data-dir=/etc/krustlet", "--node-name=wasm1", "--hostname=wasm1"),
            f"--node-ip={node.ip}",
        ]
        assert node.run("env", variable, "kubectl", "get", "--raw=/api/v1/nodes").returncode == 0
        config = node.path("/etc/krustlet/config")
        assert serves(config, cp.ca_pem, node.ip)
        assert {(path.stat().st_uid, path.stat().st_gid) for path in config.iterdir()} == {(987, 986)}


def test_a_token_gives_the_three_files_and_they_live_a_whole_life(cluster, tmp_path):
    line = ["join", cluster.endpoint, *trusting(cluster), "--profile", "krustlet", *into(tmp_path, "wasm2")]
    approved(cluster, *line)
    config = tmp_path / "etc/krustlet/config"
    modes = {path.name: path.stat().st_mode & 0o777 for path in config.iterdir()}
    assert modes == {"kubeconfig": 0o600, "krustlet.key": 0o600, "krustlet.crt": 0o644}
    assert (config / "krustlet.key").read_text().startswith("-----BEGIN PRIVATE KEY-----")
    assert sans(config / "krustlet.crt") == {"wasm2", NODE_IP}
    assert "system:node:wasm2" in cluster.kubectl("auth", "whoami", kubeconfig=config / "kubeconfig").stdout
    assert not kubejoin(*line).succeeded().result["changed"]

    first = certificate(config / "krustlet.crt")
    assert approved(cluster, "renew", "--force", "--root", tmp_path).result["renewed"] == [
        "client",
        "serving",
    ]
    assert certificate(config / "krustlet.crt") != first
    assert serves(config, cluster.ca_pem, NODE_IP)

    (config / "krustlet.key").unlink()
    kubejoin("status", "--root", tmp_path).failed("credential-file-broken")
    approved(cluster, "repair", "--root", tmp_path)
    assert serves(config, cluster.ca_pem, NODE_IP)
    kubejoin("leave", "--root", tmp_path).succeeded()
    assert files_under(tmp_path) == {}


def test_its_own_bootstrap_file_and_another_data_dir(cluster, tmp_path):
    bootstrap = tmp_path / "bootstrap.conf"
    ca = {"certificate-authority": str(cluster.ca_file)}
    bootstrap.write_text(kubeconfig(cluster.url, {"token": cluster.token()}, **ca))
    root = tmp_path / "root"
    line = [
        "join",
        "--discovery-file",
        bootstrap,
        "--profile",
        "krustlet",
        "--data-dir",
        "/opt/my wasm",
        *into(root),
    ]
    start = shlex.split(approved(cluster, *line).result["start_command"])
    assert start[0] == f"KUBECONFIG={root}/opt/my wasm/config/kubeconfig"
    assert kubejoin("status", "--root", root).succeeded().result["accepted"]
    kubejoin(*line, "--owner", "nobody-here").failed("join-input-malformed", 2)


def test_key_and_certificate_match_after_every_step_of_a_renewal(tmp_path):
    ca, profile = CA.create(CAKind.ECDSA), KrustletProfile(Root(tmp_path), {}, KubeletSettings())
    for number in range(2):
        pem = ca.issue("system:node:w", dns=["w"]).pem
        pair = KeyPair(load_bundle(pem), PrivateKey.load(pem))
        for step in profile.store(Credentials(None, None, pair)):
            apply(step)
            assert number == 0 or serves(tmp_path / "etc/krustlet/config", ca.cert_pem, "w")
        assert profile.read().serving == pair
        assert profile.store(Credentials(None, None, pair)) == []


@pytest.mark.root
def test_krustlets_user_cannot_have_root_send_another_file_as_its_token(tmp_path):
    config, ca = tmp_path / "etc/krustlet/config/kubeconfig", CA.create(CAKind.ECDSA)
    config.parent.mkdir(parents=True)
    (tmp_path / "secret").write_text("for-root-alone")
    (tmp_path / "ca.crt").write_bytes(ca.cert_pem)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server, trust = f"https://127.0.0.1:{listener.getsockname()[1]}", {"certificate-authority": "/ca.crt"}
        config.write_text(kubeconfig(server, {"tokenFile": "/secret"}, **trust))
        os.chown(config, 987, 986)
        outcome = kubejoin("status", "--root", tmp_path, "--timeout", "1s")
        assert "another user" in outcome.failed("credential-file-broken")["summary"]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.root
@pytest.mark.parametrize("link", ["config", "config/krustlet.key"])
def test_root_does_not_follow_a_link_from_krustlets_user_to_files_of_its_own(tmp_path, link):
    planted, own = tmp_path / "etc/krustlet" / link, tmp_path / "private" / link
    for path in (planted, own):
        path.parent.mkdir(parents=True)
    own.mkdir() if link == "config" else own.write_text("a key")
    planted.symlink_to(own)
    os.lchown(planted, 987, 986)
    (tmp_path / "etc/krustlet/config/kubeconfig").write_text("")
    outcome = kubejoin("repair", "--root", tmp_path, "--profile", "krustlet")
    assert "another user" in outcome.failed("file-access-failed")["summary"]


@pytest.mark.root
def test_repair_sends_no_token_on_the_word_of_krustlets_user(tmp_path):
    config, ca = tmp_path / "etc/krustlet/config/kubeconfig", CA.create(CAKind.ECDSA)
    config.parent.mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        trust = {"certificate-authority-data": b64encode(ca.cert_pem).decode()}
        config.write_text(kubeconfig(f"https://127.0.0.1:{listener.getsockname()[1]}", {}, **trust))
        os.chown(config, 987, 986)
        outcome = kubejoin("repair", "--token", "abcdef.0123456789abcdef", "--root", tmp_path, "--timeout=1s")
    assert "--discovery-token-ca-cert-hash" in outcome.failed("join-input-malformed", 2)["fix"]
    advice = kubejoin("status", "--root", tmp_path, "--timeout=1s").failed("credential-file-broken")["fix"]
    assert "repair --token TOKEN --discovery-token-ca-cert-hash PIN" in advice


UNNAMED = "127.0.0.9"  # The lab's API servers have no certificate for it.


def written_server(root):
    cluster = load(root / "etc/krustlet/config/kubeconfig")["clusters"][0]["cluster"]
    return {key: value for key, value in cluster.items() if key != "certificate-authority-data"}


def test_a_microk8s_address_that_the_certificate_lacks_is_refused_before_the_token_is_spent(tmp_path):
    with (
        MicroK8s() as microk8s,
        listening(microk8s.handler, host=UNNAMED, port=microk8s.port),
        listening(relay(microk8s.cp.endpoint), host=UNNAMED, port=int(microk8s.api_port)),
    ):
        target, flags = microk8s.target(UNNAMED), ["--profile=krustlet", *into(tmp_path)]
        refused = kubejoin("join", target, *flags).failed("api-cert-san-missing")
        assert "127.0.0.1" in refused["evidence"][0] and len(microk8s.tokens) == 1
        kubejoin("doctor", "join", target, *flags).failed("api-cert-san-missing")
        kubejoin("join", target, *flags, "--server", microk8s.cp.url).succeeded()
        assert written_server(tmp_path) == {"server": microk8s.cp.url}
        kubejoin("repair", microk8s.target(UNNAMED), "--root", tmp_path).failed("api-cert-san-missing")
        assert len(microk8s.tokens) == 1


def test_a_server_is_verified_as_krustlet_would_without_tls_server_name(cluster, tmp_path):
    root, file, flags = tmp_path / "root", tmp_path / "bootstrap.conf", ["--root", tmp_path / "root"]
    trust = {"certificate-authority": str(cluster.ca_file), "tls-server-name": "kubernetes"}
    line = ["join", "--discovery-file", file, "--profile=krustlet", *into(root)]
    with listening(relay(cluster.endpoint), host=UNNAMED) as balancer:
        file.write_text(kubeconfig(f"https://{balancer.endpoint}", {"token": cluster.token()}, **trust))
        kubejoin(*line, "--timeout=5s").failed("api-cert-san-missing")
        approved(cluster, *line, cluster.endpoint)
        assert written_server(root) == {"server": cluster.url}
        kubejoin("repair", "--discovery-file", file, *flags).failed("api-cert-san-missing")
        kubejoin("repair", balancer.endpoint, *flags).failed("api-cert-san-missing")

        # What version 0.1.0 wrote for that file.
        config = load(path := root / "etc/krustlet/config/kubeconfig")
        config["clusters"][0]["cluster"] |= {
            "server": f"https://{balancer.endpoint}",
            "tls-server-name": "kubernetes",
        }
        path.write_text(yaml.safe_dump(config))
        assert "kubejoin repair HOST:PORT" in kubejoin("status", *flags).failed("api-cert-san-missing")["fix"]
        kubejoin("repair", cluster.endpoint, *flags).succeeded()
    assert written_server(root) == {"server": cluster.url}
