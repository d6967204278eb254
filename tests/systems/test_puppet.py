"""A real control plane with puppet-k8s's objects and none of kubeadm's."""

import base64
import os
import re
from pathlib import Path

import pytest
import yaml
from support.cli import files_under, into, kubejoin
from support.node import certificate

from kubejoin.host.fqdn import qualified
from kubejoin.lab import CA, KUBELET_SETTINGS, CAKind, ControlPlane

TOKEN = "puppet.0123456789abcdef"
CA_FILE = "var/lib/kubelet/pki/ca.pem"
PIN = "--discovery-token-ca-cert-hash"
CSR_ROLES = "system:certificates.k8s.io:certificatesigningrequests"


def as_the_module_does(cp):
    cluster = {
        "server": "https://kubernetes:6443",
        "certificate-authority-data": base64.b64encode(cp.ca_pem).decode(),
    }
    config = yaml.safe_dump({"clusters": [{"name": "default", "cluster": cluster}], "current-context": ""})
    info = {"metadata": {"name": "cluster-info"}, "data": {"ca": cp.ca_pem.decode(), "kubeconfig": config}}
    cp.api("POST", "/api/v1/namespaces/kube-system/configmaps", info)
    token = {"token-id": "puppet", "token-secret": TOKEN[7:], "usage-bootstrap-authentication": "true"}
    secret = {"metadata": {"name": "bootstrap-token-puppet"}, "type": "bootstrap.kubernetes.io/token"}
    cp.api("POST", "/api/v1/namespaces/kube-system/secrets", secret | {"stringData": token})
    for line in (
        "-n kube-system create role reader --verb=get --resource=configmaps --resource-name=cluster-info",
        "-n kube-system create rolebinding reader --role=reader --group=system:unauthenticated",
        "create clusterrolebinding ask --clusterrole=system:node-bootstrapper --group=system:bootstrappers",
        f"create clusterrolebinding first --clusterrole={CSR_ROLES}:nodeclient --group=system:bootstrappers",
        f"create clusterrolebinding again --clusterrole={CSR_ROLES}:selfnodeclient --group=system:nodes",
    ):
        cp.kubectl(*line.split())
    return cp


@pytest.fixture(scope="module")
def cp():
    with ControlPlane(kubeadm_objects=False, network=os.geteuid() == 0) as control_plane:
        yield as_the_module_does(control_plane)


@pytest.mark.root
def test_failure_c_the_documented_exec_gets_the_ca_that_kubectl_cannot(cp):
    url = f"https://{cp.node_endpoint}"
    failing = f"""
        exec {{ 'Retrieve K8s CA':
          command => "kubectl --server={url} --username=anonymous --insecure-skip-tls-verify -n kube-system \
get configmap cluster-info -o jsonpath={{.data.ca}} > /{CA_FILE}",
          unless => 'test -s /{CA_FILE}', path => $facts['path'], provider => shell, logoutput => true,
        }}"""
    documented = re.search(
        r"```puppet\n(.*?)```", (Path(__file__).parents[2] / "docs/puppet.md").read_text(), re.S
    )[1]
    with cp.worker("puppet-node", resolvable=True, packages=["puppet-agent"]) as node:
        node.run("mkdir", "-p", "/var/lib/kubelet/pki", check=True)

        def apply(manifest):
            node.write("/var/site.pp", manifest)
            # Facter's cloud facts would ask a metadata address.
            node.write("/etc/facter/facter.conf", 'facts: { blocklist: ["EC2", "az_metadata", "gce"] }')
            return node.run(
                "puppet", "apply", "--detailed-exitcodes", "--color=false", "/var/site.pp", timeout=120
            )

        broken = apply(failing)
        assert "Error from server (Forbidden): unknown" in broken.stdout, broken
        assert node.path(f"/{CA_FILE}").read_bytes() == b""

        mended = apply(f"$control_plane_url = '{url}'\n$ca_pin = '{cp.pin}'\n{documented}{failing}")
        assert mended.returncode == 2, mended
        assert node.path(f"/{CA_FILE}").read_bytes() == cp.ca_pem


@pytest.mark.root
def test_a_real_kubelet_runs_under_its_fqdn_on_puppets_paths(cp):
    with cp.worker("web7") as node:
        node.write("/etc/hosts", f"127.0.0.1 localhost\n{node.ip} web7.corp.test web7\n")
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            **KUBELET_SETTINGS,
        }
        settings |= {"rotateCertificates": True, "serverTLSBootstrap": True}
        settings |= {"authentication": {"x509": {"clientCAFile": f"/{CA_FILE}"}}}
        puppets = node.write("/etc/kubernetes/kubelet.conf", yaml.safe_dump(settings))
        before = puppets.read_bytes()
        node.set_kubelet_command(
            *(
                "kubelet",
                "--config=/etc/kubernetes/kubelet.conf",
                "--kubeconfig=/srv/kubernetes/kubelet.kubeconf",
            ),
            "--hostname-override=web7.corp.test",
        )
        line = ["join", cp.node_endpoint, "--token", TOKEN, PIN, cp.pin, "--serving-cert", "never"]
        assert "--profile puppet" in kubejoin(*line, on=node).failed("leftover-state")["fix"]
        joined = kubejoin(*line, "--profile", "puppet", on=node).succeeded()
        assert (joined.result["node_name"], joined.result["registered"]) == ("web7.corp.test", True)
        cp.wait_ready("web7.corp.test")
        assert puppets.read_bytes() == before


def test_the_profile_replaces_an_empty_ca_and_lives_a_whole_life(cp, tmp_path):
    for name, content in {CA_FILE: "", "srv/kubernetes/bootstrap-kubelet.kubeconf": "Puppet's"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(content)
    before = files_under(tmp_path)
    line = [
        "join",
        cp.endpoint,
        "--profile",
        "puppet",
        "--token",
        TOKEN,
        PIN,
        cp.pin,
        *into(tmp_path, "a.corp.test"),
    ]
    joined = kubejoin(*line).succeeded()
    assert joined.causes == ["serving-csr-unapproved"]
    assert (tmp_path / CA_FILE).read_bytes() == cp.ca_pem
    cp.approve(joined.findings[0]["fix"].split()[-1])
    assert kubejoin(*line).succeeded().result["serving_certificate"]["names"][0] == "a.corp.test"
    whoami = cp.kubectl("auth", "whoami", kubeconfig=tmp_path / "srv/kubernetes/kubelet.kubeconf")
    assert "system:node:a.corp.test" in whoami.stdout

    client = tmp_path / "var/lib/kubelet/pki/kubelet-client-current.pem"
    first = certificate(client)
    kubejoin("renew", "--force", "--root", tmp_path, "--timeout", "3s").failed("serving-csr-unapproved", 3)
    assert certificate(client) != first
    assert kubejoin("status", "--root", tmp_path).succeeded().result["profile"] == "puppet"
    assert kubejoin("repair", "--root", tmp_path).succeeded().result["actions"] == []
    kubejoin("leave", "--root", tmp_path).succeeded()
    assert files_under(tmp_path) == before


def test_the_unsigned_source_needs_a_pin(cp, tmp_path):
    unsafe = ["--token", TOKEN, "--discovery-token-unsafe-skip-ca-verification"]
    finding = kubejoin("join", cp.endpoint, *unsafe, *into(tmp_path)).failed("cluster-info-missing")
    assert "kubejoin pin" in finding["fix"]
    assert files_under(tmp_path) == {}


def test_flags_that_are_puppets_business_are_refused(cp, tmp_path):
    line = [
        "join",
        cp.endpoint,
        "--profile",
        "puppet",
        "--token",
        TOKEN,
        PIN,
        cp.pin,
        "--taint",
        "a:NoSchedule",
    ]
    assert "--taint" in kubejoin(*line, *into(tmp_path)).failed("option-unsupported", 2)["summary"]


def test_ca_and_pin(cp, tmp_path):
    pin = kubejoin("pin", cp.ca_file, output=None).succeeded().out
    assert pin == f"{cp.pin}\n"
    assert kubejoin("ca", cp.endpoint, PIN, pin, output=None).succeeded().out == cp.ca_pem.decode()

    other, out = CA.create(CAKind.ECDSA), tmp_path / "ca.pem"
    kubejoin("ca", cp.endpoint, PIN, other.pin, "--out", out).failed("ca-pin-mismatch")
    kubejoin("ca", cp.endpoint, "--out", out).failed("join-input-malformed", 2)
    assert files_under(tmp_path) == {}

    out.write_bytes(other.cert_pem)
    written = kubejoin("ca", cp.endpoint, PIN, pin, "--out", out).succeeded().result
    assert (out.read_bytes(), Path(written["backup"]).read_bytes()) == (cp.ca_pem, other.cert_pem)
    assert not kubejoin("ca", cp.endpoint, PIN, pin, "--out", out).succeeded().result["changed"]


def test_before_the_servers_second_run_the_fix_is_to_run_puppet_there(cp, tmp_path):
    """The module grants the right to read cluster-info in its first run, and writes it in the next."""
    path = "/api/v1/namespaces/kube-system/configmaps"
    data = cp.api("GET", f"{path}/cluster-info")["data"]
    cp.api("DELETE", f"{path}/cluster-info")
    try:
        for line in (["ca", "--out", tmp_path / "ca.pem"], ["join", "--token", TOKEN, *into(tmp_path)]):
            fix = kubejoin(*line, cp.endpoint, PIN, cp.pin).failed("cluster-info-missing")["fix"]
            assert "Run Puppet on the server again" in fix
            assert "--ca-file" not in fix and "kubeadm" not in fix
        assert files_under(tmp_path) == {}
    finally:
        cp.api("POST", path, {"metadata": {"name": "cluster-info"}, "data": data})
    kubejoin("ca", cp.endpoint, PIN, cp.pin).succeeded()


@pytest.mark.root
def test_ca_does_not_write_through_another_users_link(cp, tmp_path):
    (own := tmp_path / "own").write_text("for root alone")
    (out := tmp_path / "ca.pem").symlink_to(own)
    os.lchown(out, 987, 986)
    kubejoin("ca", cp.endpoint, PIN, cp.pin, "--out", out).failed("file-access-failed")
    assert own.read_text() == "for root alone"


@pytest.mark.parametrize(
    ("name", "canonical", "resolv_conf", "expected"),
    [
        ("a.b", "", "search c", "a.b"),
        ("a", "a.b", "search c", "a.b"),
        ("a", "localhost", "search c d\ndomain e.", "a.e"),
        ("a", "", "search .", "a"),
    ],
)
def test_the_fqdn(name, canonical, resolv_conf, expected):
    assert qualified(name, canonical, resolv_conf) == expected
