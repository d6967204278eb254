"""Joins into a folder with --root, against a real control plane."""

import json
import re
import stat
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from support.admin import csr_names
from support.cli import NODE_IP, files_under, finish, into, kubejoin, new_name, read_until, running, trusting
from support.node import (
    CA,
    CLIENT,
    CONFIG,
    FLAGS,
    KUBECONFIG,
    SERVING,
    certificate,
    csr_to_approve,
    load,
    sans,
    user_of,
)

from kubejoin import lab

RBAC = "/apis/rbac.authorization.k8s.io/v1"
CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
APPROVERS = "system:bootstrappers:test-approvers"
NARROW = "system:bootstrappers:test-narrow"


@pytest.fixture(scope="module")
def token(cluster):
    return cluster.token()


@pytest.fixture
def root(tmp_path):
    return tmp_path.resolve() / "node"


@pytest.fixture
def name():
    return new_name("files")


@pytest.fixture
def join(cluster, token, root, name):
    def run(*more, token=token, **options):
        return kubejoin(
            "join", cluster.endpoint, *trusting(cluster, token), *into(root, name), *more, **options
        )

    return run


@pytest.fixture(scope="module")
def approving_token(cluster):
    csrs = {"apiGroups": ["certificates.k8s.io"]}
    rules = [
        {**csrs, "resources": ["certificatesigningrequests/approval"], "verbs": ["update"]},
        {**csrs, "resources": ["signers"], "verbs": ["approve"]},
    ]
    cluster.api("POST", f"{RBAC}/clusterroles", {"metadata": {"name": "test-approver"}, "rules": rules})
    bind(cluster, APPROVERS, "test-approver")
    return cluster.token(groups=[lab.KUBEADM_GROUP, APPROVERS])


@pytest.fixture(scope="module")
def narrow_token(cluster):
    """It may ask for a client certificate, and read neither Nodes nor ConfigMaps."""
    bind(cluster, NARROW, "system:node-bootstrapper")
    bind(cluster, NARROW, "system:certificates.k8s.io:certificatesigningrequests:nodeclient")
    return cluster.token(groups=[NARROW])


def bind(cluster, group, role):
    binding = {
        "metadata": {"generateName": "test-"},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "Group", "name": group}],
    }
    cluster.api("POST", f"{RBAC}/clusterrolebindings", binding)


@contextmanager
def config_map(cluster, name, data):
    """Replace a ConfigMap's data for a while; None removes the ConfigMap."""
    path = f"{CONFIG_MAPS}/{name}"
    original = cluster.api("GET", path)["data"]
    cluster.api("DELETE", path)
    try:
        if data:
            cluster.api("POST", CONFIG_MAPS, {"metadata": {"name": name}, "data": data(original)})
        yield
    finally:
        cluster.api("DELETE", path, check=False)
        cluster.api("POST", CONFIG_MAPS, {"metadata": {"name": name}, "data": original})


@pytest.fixture
def expecting_serving(cluster):
    def asking(data):
        return {"kubelet": data["kubelet"] + "serverTLSBootstrap: true\n"}

    with config_map(cluster, "kubelet-config", asking):
        yield


@pytest.fixture
def existing_node(cluster, root, name):
    """Makes a Node of the test's name, and gives the folder the machine ID `aaa…`."""
    write(root / "etc/machine-id", "a" * 32)

    def make(machine_id, *, ready, address="192.0.2.200"):
        now = f"{datetime.now(UTC):%FT%TZ}"
        status = {
            "nodeInfo": {"machineID": machine_id},
            "addresses": [{"type": "InternalIP", "address": address}],
            "conditions": [{"type": "Ready", "status": str(ready), "lastHeartbeatTime": now}],
        }
        cluster.api("POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": status})

    yield make
    cluster.api("DELETE", f"/api/v1/nodes/{name}", check=False)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_files_are_kubeadms_and_hold_no_token(join, approving_token, root):
    outcome = join("--serving-cert=always", "--approve", token=approving_token).succeeded()
    for link in (root / CLIENT, root / SERVING):
        assert link.is_symlink() and link.resolve().parent == link.parent
        assert mode(link) == 0o600
    assert [mode(root / path) for path in (KUBECONFIG, CA, CONFIG, FLAGS)] == [0o600, 0o644, 0o644, 0o644]
    user = load(root / KUBECONFIG)["users"][0]["user"]
    assert user == dict.fromkeys(("client-certificate", "client-key"), str(root / CLIENT))
    configuration = load(root / CONFIG)
    assert configuration["authentication"]["x509"]["clientCAFile"] == str(root / CA)
    assert configuration["rotateCertificates"] and configuration["serverTLSBootstrap"]
    assert list(files_under(root / "var/lib/kubejoin")) == ["record.json"]
    assert approving_token[7:] not in str(files_under(root)) + outcome.out + outcome.err


def test_it_needs_no_path_home_or_openssl_configuration(cluster, join, root, name, tmp_path):
    missing = tmp_path / "missing"
    join(env={"PATH": "", "HOME": str(missing), "OPENSSL_CONF": str(missing / "openssl.cnf")}).succeeded()
    assert user_of(cluster, root) == f"system:node:{name}"
    assert not missing.exists()


@pytest.mark.parametrize("paste", [" {} ", '"{}"\r\n', "'{}'"])
def test_pasted_values_work(cluster, token, root, name, paste):
    pin = "sha256:" + cluster.pin.removeprefix("sha256:").upper()
    target = cluster.endpoint.replace("127.0.0.1", "LOCALHOST")
    trust = ["--token", paste.format(token), "--discovery-token-ca-cert-hash", paste.format(pin)]
    result = kubejoin("join", target, *trust, "\\", *into(root, name.upper()), "\r").succeeded().result
    assert (result["node_name"], result["server"]) == (name, f"https://{target.lower()}")


@pytest.mark.parametrize("name", ["n" * 53, "n" * 63, "123e45"])
def test_long_and_numeric_names(cluster, join, approving_token, root, name):
    join("--serving-cert=always", "--approve", token=approving_token).succeeded()
    assert user_of(cluster, root) == f"system:node:{name}"
    assert sans(root / SERVING) == {name, NODE_IP}
    assert join().succeeded().result["changed"] is False


@pytest.mark.parametrize("ips", ["2001:db8::7", "192.0.2.7,2001:db8::7"])
def test_ipv6_and_dual_stack(cluster, approving_token, root, name, ips):
    line = ["--root", root, "--node-name", name, "--node-ip", ips, "--san", "Extra.Example", "--timeout=30s"]
    line += ["--serving-cert=always", "--approve"]
    kubejoin("join", cluster.endpoint, *trusting(cluster, approving_token), *line).succeeded()
    assert sans(root / SERVING) == {name, "extra.example", *ips.split(",")}
    assert f"--node-ip={ips}" in (root / FLAGS).read_text()


def test_a_token_that_may_read_nothing(join, narrow_token, root):
    assert join(token=narrow_token).succeeded().causes == ["serving-cert-self-signed"]
    assert load(root / CONFIG)["evictionHard"] == lab.KUBELET_SETTINGS["evictionHard"]


def test_without_kubelet_config_the_defaults_are_safe(cluster, join, root):
    with config_map(cluster, "kubelet-config", None):
        finding = join("--cluster-dns=10.96.0.53").succeeded().findings[0]
    assert (finding["cause"], finding["severity"]) == ("kubelet-config-missing", "warning")
    configuration = load(root / CONFIG)
    assert configuration["authentication"]["anonymous"] == {"enabled": False}
    assert configuration["authorization"] == {"mode": "Webhook"}
    assert (configuration["clusterDNS"], configuration["clusterDomain"]) == (["10.96.0.53"], "cluster.local")


@pytest.mark.parametrize("source", ["flags", "config"])
def test_kubelet_settings(cluster, token, join, root, name, tmp_path, source):
    patches = write(tmp_path / "patches/kubeletconfiguration.yaml", "maxPods: 42\n").parent
    socket = "unix:///run/crio/crio.sock"
    if source == "flags":
        more = ["--taint=gpu=yes:NoSchedule", "--kubelet-extra-arg=node-labels=a=b,c=d"]
        join(*more, "--patches", patches, "--cri-socket", socket).succeeded()
    else:
        discovery = {"apiServerEndpoint": cluster.endpoint, "token": token, "caCertHashes": [cluster.pin]}
        document = {
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "JoinConfiguration",
            "discovery": {"bootstrapToken": discovery},
            "patches": {"directory": str(patches)},
            "nodeRegistration": {
                "name": name,
                "criSocket": socket,
                "taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}],
                "kubeletExtraArgs": [{"name": "node-labels", "value": "a=b,c=d"}],
            },
        }
        config = write(tmp_path / "join.yaml", json.dumps(document))
        kubejoin("join", "--config", config, "--root", root, "--node-ip", NODE_IP).succeeded()
    flags = (root / FLAGS).read_text()
    for flag in (
        "register-with-taints=gpu=yes:NoSchedule",
        "node-labels=a=b,c=d",
        f"hostname-override={name}",
    ):
        assert f"--{flag}" in flags
    assert load(root / CONFIG)["maxPods"] == 42
    assert socket in flags + (root / CONFIG).read_text()


def test_a_second_run_changes_nothing_even_with_a_dead_token(cluster, join, root):
    join().succeeded()
    before = files_under(root), csr_names(cluster)
    assert join().succeeded().result["changed"] is False
    assert "Nothing was changed" in join(token=lab.new_token(), output=None).succeeded().out
    assert (files_under(root), csr_names(cluster)) == before


def test_a_second_run_says_that_it_applies_no_new_address(cluster, join, root, name):
    join().succeeded()
    before = files_under(root)
    for address, warned in ((NODE_IP, False), ("192.0.2.200", True)):
        status = {"addresses": [{"type": "InternalIP", "address": address}]}
        cluster.api("POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": status})
        try:
            outcome = join().succeeded()
        finally:
            cluster.api("DELETE", f"/api/v1/nodes/{name}")
        assert outcome.causes == (["node-ip-wrong"] if warned else [])
    assert NODE_IP in outcome.findings[0]["summary"]
    assert "192.0.2.200" in outcome.findings[0]["evidence"][0]
    assert files_under(root) == before


def test_a_new_name_needs_force(cluster, join, root, name):
    join().succeeded()
    join("--node-name", f"{name}-b").failed("node-name-mismatch")
    join("--node-name", f"{name}-b", "--force").succeeded()
    assert user_of(cluster, root) == f"system:node:{name}-b"


def test_another_clusters_files_need_force_and_are_kept(cluster, join, root):
    other = write(root / CA, lab.CA.create(lab.CAKind.RSA).cert_pem).read_bytes()
    assert "--force" in join().failed("leftover-state")["fix"]
    join("--force=false", env={"KUBEJOIN_FORCE": "1"}).failed("leftover-state")
    assert files_under(root) == {CA: other}
    join("--force").succeeded()
    assert certificate(root / CA) == certificate(cluster.ca_file)
    private = root / "var/lib/kubejoin/private"
    assert mode(private) == 0o700
    assert list(files_under(private).values()) == [other]


def test_a_control_plane_is_refused_even_with_force(join, root):
    write(root / "etc/kubernetes/manifests/kube-apiserver.yaml", "kind: Pod\n")
    before = files_under(root)
    join("--force").failed("control-plane-host")
    assert files_under(root) == before


@pytest.mark.parametrize("folder", ["etc/kubernetes", "var/lib/kubelet/pki", "var/lib/kubejoin"])
def test_a_linked_folder_does_not_lead_out_of_the_root(join, root, tmp_path, folder):
    outside = tmp_path / "outside"
    outside.mkdir()
    (root / folder).parent.mkdir(parents=True)
    (root / folder).symlink_to(outside)
    join().failed("file-access-failed")
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize("ready", [True, False])
def test_another_machines_name_needs_force(cluster, join, narrow_token, existing_node, root, name, ready):
    existing_node("b" * 32, ready=ready)
    join().failed("node-name-taken")
    join(token=narrow_token).failed("node-name-taken")
    assert list(files_under(root)) == ["etc/machine-id"]
    join("--force").succeeded()
    assert user_of(cluster, root) == f"system:node:{name}"


@pytest.mark.parametrize(
    ("machine_id", "ready", "address"),
    [("a" * 32, True, "192.0.2.200"), ("b" * 32, False, NODE_IP)],
    ids=["reset", "rebuilt"],
)
def test_the_same_machine_may_return(join, existing_node, machine_id, ready, address):
    existing_node(machine_id, ready=ready, address=address)
    assert "belongs to this machine" in join().succeeded().err


def test_a_dry_run_creates_nothing(cluster, join, root):
    before = csr_names(cluster)
    assert str(root / KUBECONFIG) in join("--dry-run").succeeded().result["files"]
    assert not root.exists()
    assert csr_names(cluster) == before


def test_server_chooses_where_the_kubeconfig_points(cluster, join, root, name):
    url = cluster.url.replace("127.0.0.1", "localhost")
    assert join("--server", url).succeeded().causes == ["serving-cert-self-signed"]
    assert load(root / KUBECONFIG)["clusters"][0]["cluster"]["server"] == url
    assert user_of(cluster, root) == f"system:node:{name}"


@pytest.mark.usefixtures("expecting_serving")
def test_auto_goes_on_without_approval_and_takes_the_certificate_up_later(cluster, join, root, name):
    (finding,) = join().succeeded().findings
    assert (finding["cause"], finding["severity"]) == ("serving-csr-unapproved", "warning")
    assert (root / KUBECONFIG).exists() and not (root / SERVING).exists()
    cluster.kubectl("certificate", "approve", csr_to_approve(finding["fix"]))
    assert join().succeeded().findings == []
    assert sans(root / SERVING) == {name, NODE_IP}


@pytest.mark.usefixtures("expecting_serving")
def test_never_asks_for_no_serving_certificate(cluster, join, root):
    before = csr_names(cluster)
    assert join("--serving-cert=never").succeeded().result["serving_certificate"] is None
    assert len(csr_names(cluster) - before) == 1


def test_always_exits_3_and_resumes_the_same_csr(cluster, join, root, name):
    outcome = join("--serving-cert=always", "--approve", "--timeout=4s")
    finding = outcome.failed("serving-csr-unapproved", 3)
    assert "no credential of this run has the right" in outcome.err
    assert not (root / KUBECONFIG).exists()
    before = csr_names(cluster)
    cluster.approve(csr_to_approve(finding["fix"]))
    join("--serving-cert=always").succeeded()
    assert sans(root / SERVING) == {name, NODE_IP}
    assert csr_names(cluster) == before


def test_always_adds_a_certificate_to_a_node_that_another_tool_joined(join, approving_token, root, name):
    join().succeeded()
    for path in (FLAGS, "var/lib/kubejoin/record.json"):
        (root / path).unlink()
    join("--serving-cert=always", "--approve", token=approving_token).succeeded()
    assert sans(root / SERVING) == {name, NODE_IP}
    assert load(root / CONFIG)["serverTLSBootstrap"] is True


@pytest.mark.usefixtures("expecting_serving")
def test_approve_leaves_a_reserved_name_alone(cluster, join, approving_token):
    outcome = join("--approve", "--san=kubernetes.default.svc", token=approving_token).succeeded()
    assert outcome.causes == ["identity-reserved", "serving-csr-unapproved"]
    assert (
        cluster.api("GET", f"{cluster.csr_path}/{csr_to_approve(outcome.findings[1]['fix'])}")["status"] == {}
    )


def test_a_join_whose_serving_request_is_denied_leaves_no_credential(cluster, tmp_path):
    with running(
        "join", cluster.endpoint, *trusting(cluster), *into(tmp_path), "--serving-cert=always"
    ) as join:
        seen = read_until(join, "in CSR kubejoin-serving-")
        cluster.deny(re.search(r"in CSR (kubejoin-serving-\w+)", seen)[1])
        finish(join, seen=seen).failed("csr-denied")
    assert not files_under(tmp_path)
