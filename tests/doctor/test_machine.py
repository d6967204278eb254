"""`kubejoin doctor` alone, on machines in folders. The logs of k3s, RKE2, k0s and Windows are written here."""

import json
import os

import pytest
from support.aging import EXPIRED, FolderNode
from support.cli import files_under, into, kubejoin, trusting
from support.k3s import Node, Supervisor, full_token, own_host, write_unit
from support.servers import kubeconfig_text

from kubejoin.doctor.machine.ownership import others_can_write
from kubejoin.host.logs import MOST_BYTES
from kubejoin.lab import new_token

BOOTSTRAP = "etc/kubernetes/bootstrap-kubelet.conf"
JOIN_FILE = "run/kubeadm/kubeadm-join-config.yaml"
OUTPUT = "var/log/cloud-init-output.log"
SECRET = "abcdef.0123456789abcdef"
SCRIPT_FAILED = "('scripts-user', RuntimeError('Runparts: 1 failures (runcmd) in 1 attempted commands'))"
BAD_PIN = (
    f"+ kubeadm join 192.0.2.1:6443 --token {SECRET}\n"
    "error execution phase preflight: couldn't validate the identity of the API Server: cluster CA found in "
    'cluster-info ConfigMap is invalid: none of the public keys "sha256:12" are pinned\n'
)
SWAP = (
    'E0101 10:00:00.000000 1 run.go:72] "command failed" '
    'err="failed to run Kubelet: running with swap on is not supported"\n'
)


def put(root, name, content=""):
    (path := root / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def failed_boot(root, error=SCRIPT_FAILED):
    put(root, "var/lib/cloud/data/result.json", json.dumps({"v1": {"datasource": "x", "errors": [error]}}))


def doctor(root, *flags, **options):
    return kubejoin("doctor", "--root", root, *flags, **options)


def sources(outcome, root):
    return {each["name"].removeprefix(f"{root}/"): each["status"] for each in outcome.result["sources"]}


def test_nothing_is_never_healthy_and_this_users_kubeconfig_is_not_the_roots(tmp_path):
    outcome = doctor(tmp_path, env={"KUBECONFIG": str(tmp_path / "mine")})
    assert "kubejoin doctor join" in outcome.failed("node-not-joined")["fix"]
    assert (outcome.result["kind"], outcome.causes) == ("none", ["node-not-joined"])
    assert set(sources(outcome, tmp_path).values()) == {"absent"}
    assert list(tmp_path.iterdir()) == []


def test_text_and_markdown(tmp_path):
    failed_boot(tmp_path)
    for form in ("text", "markdown"):
        shown = doctor(tmp_path, output=form).out
        assert "This machine has not finished joining" in shown and "No error" not in shown
        assert "The likeliest cause is bootstrap-script-failed." in shown
    assert shown.startswith("## `kubejoin doctor`")


def test_the_flags_are_not_a_subcommands(tmp_path):
    refused = kubejoin("doctor", "--root", tmp_path, "node").failed("join-input-malformed", 2)
    assert refused["summary"] == "Put the flags after `node`."
    kubejoin("doctor", "log", input="", env={"KUBEJOIN_TIMEOUT": "no duration"}).succeeded()
    kubejoin("doctor", "nodes").failed("join-input-malformed", 2)
    doctor(tmp_path, "--profile=other").failed("option-unsupported", 2)
    doctor(put(tmp_path, "file")).failed("join-input-malformed", 2)


def test_a_boot_script_that_failed_and_why(tmp_path):
    failed_boot(
        tmp_path, f"Unexpected error while running command: join --token {SECRET} --password hunter22"
    )
    outcome = doctor(tmp_path)
    assert "result.json: Unexpected error" in outcome.failed("bootstrap-script-failed")["evidence"][0]
    assert outcome.result["kind"] == "half-joined" and "hunter22" not in outcome.out

    put(tmp_path, OUTPUT, BAD_PIN)
    outcome = doctor(tmp_path)
    assert outcome.failed("ca-pin-mismatch")["evidence"][0].startswith(f"{tmp_path / OUTPUT}, line ")
    assert outcome.causes[1:] == ["bootstrap-script-failed", "node-not-joined"]
    assert SECRET[7:] not in outcome.out


@pytest.mark.parametrize(
    ("status", "read", "kind"),
    [
        ({"v1": {"init": {"errors": ["no"]}, "modules-final": {"finished": None}}}, "read", "half-joined"),
        ({"v1": {"errors": [], "recoverable_errors": {"DEPRECATED": ["a key"]}}}, "read", "none"),
        ({"v1": {"errors": "no list"}}, "failed", "none"),
        ({"other": 1}, "failed", "none"),
    ],
)
def test_cloud_inits_status(status, read, kind, tmp_path):
    put(tmp_path, "run/cloud-init/status.json", json.dumps(status))
    outcome = doctor(tmp_path)
    assert (sources(outcome, tmp_path)["run/cloud-init/status.json"], outcome.result["kind"]) == (read, kind)
    assert outcome.code == 1


def test_a_log_that_is_no_text_a_pipe_or_outside_the_root_is_not_read(tmp_path):
    root, outside = tmp_path / "root", put(tmp_path, "outside.log", BAD_PIN)
    log = put(root, OUTPUT, bytes(range(1, 256)) * 20)
    assert sources(doctor(root), root)[OUTPUT] == "failed"
    for make in (os.mkfifo, lambda path: path.symlink_to(f"../../../{outside.name}")):
        log.unlink()
        make(log)
        outcome = doctor(root)
        assert (sources(outcome, root)[OUTPUT], outcome.causes) == ("failed", ["node-not-joined"])
    put(tmp_path, "journal/system.journal")
    (root / "var/log/journal").symlink_to("../../../journal")
    assert "leads out" in doctor(root).result["sources"][0]["detail"]


@pytest.mark.parametrize(
    "name", [BOOTSTRAP, "etc/kubernetes/kubelet.conf", JOIN_FILE, "var/lib/k0s/pki/admin.conf"]
)
def test_a_pipe_in_place_of_a_kubeconfig_is_not_waited_for(name, tmp_path):
    if "k0s" in name:
        put(tmp_path, "var/lib/k0s/pki/ca.key")
    put(tmp_path, name).unlink()
    os.mkfifo(tmp_path / name)
    outcome = doctor(tmp_path, "--timeout=5s")
    assert outcome.code == 1 and "not a regular file" in outcome.out


@pytest.mark.parametrize("name", [BOOTSTRAP, JOIN_FILE])
def test_a_link_out_of_the_root_gives_no_server_to_try(name, tmp_path):
    root, outside = tmp_path / "root", put(tmp_path, "outside", "clusters: [")
    put(root, name).unlink()
    for target, why in ((outside, "cannot be used"), (f"../../../{outside.name}", "leads out")):
        (root / name).symlink_to(target)
        detail = doctor(root).result["sources"][0]["detail"]
        assert why in detail and "YAML" not in detail
        (root / name).unlink()


@pytest.mark.root
@pytest.mark.parametrize(
    "loosen", [lambda path: os.chown(path.parent, 65534, 0), lambda path: path.chmod(0o666)]
)
def test_a_file_that_another_user_can_change_is_told_from_roots_own(loosen, tmp_path):
    (link := tmp_path / "link").symlink_to(path := put(tmp_path, "home/config"))
    assert not others_can_write(link)
    loosen(path)
    assert others_can_write(link)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_only_the_end_of_a_long_log_is_read(encoding, tmp_path):
    filler = "I0101 10:00:00.000000 1 other.go:1] " + "all is well " * 40 + "\n"
    put(tmp_path, OUTPUT, (SWAP + filler * (MOST_BYTES // len(filler) + 1) + BAD_PIN).encode(encoding))
    outcome = doctor(tmp_path)
    assert outcome.causes == ["ca-pin-mismatch", "node-not-joined"]
    assert "the last 4 MiB" in [each["detail"] for each in outcome.result["sources"]]


@pytest.mark.parametrize(
    ("profile", "mark", "log", "unit"),
    [
        ("k3s", "var/lib/rancher/k3s/agent/x", "var/log/k3s-agent.log", "k3s-agent"),
        ("rke2", "etc/rancher/rke2/config.yaml", "var/lib/rancher/rke2/agent/logs/kubelet.log", "rke2-agent"),
        ("k0s", "var/lib/k0s/x", OUTPUT, "k0sworker"),
        ("windows", "k/config", "k/kubelet.err.log", None),
    ],
)
def test_each_systems_own_logs(profile, mark, log, unit, tmp_path):
    put(tmp_path, mark)
    put(tmp_path, log, SWAP)
    outcome = doctor(tmp_path)
    journals = [name for name in sources(outcome, tmp_path) if "journal" in name and "/" not in name]
    assert (outcome.code, outcome.result["profile"]) == (1, profile)
    assert journals == ([f"the journal of {unit}"] if unit else [])
    assert sources(outcome, tmp_path)[log] == "read" and "host-not-ready" in outcome.causes


def test_a_server_of_which_nothing_can_be_examined_is_not_healthy(tmp_path):
    put(tmp_path, "var/lib/k0s/pki/ca.key")
    outcome = doctor(tmp_path)
    outcome.failed("failure-unrecognised")
    assert (outcome.result["kind"], outcome.result["unchecked"]) == (
        "control-plane",
        ["node", "cluster", "logs"],
    )

    plugin = {"exec": {"command": "touch", "args": [str(tmp_path / "ran")]}}
    put(tmp_path, "var/lib/k0s/pki/admin.conf", kubeconfig_text("https://127.0.0.1:1", user=plugin))
    assert "names files or a program" in doctor(tmp_path).result["sources"][1]["detail"]
    assert not (tmp_path / "ran").exists()


def test_a_bootstrap_kubeconfig_that_cannot_be_tried(tmp_path):
    put(tmp_path, BOOTSTRAP, "clusters: [")
    assert BOOTSTRAP in doctor(tmp_path).failed("credential-file-broken")["summary"]
    unverified = {"insecure-skip-tls-verify": True}
    put(tmp_path, BOOTSTRAP, kubeconfig_text("https://127.0.0.1:1", None, {"token": SECRET}, unverified))
    outcome = doctor(tmp_path)
    assert outcome.causes == ["node-not-joined", "failure-unrecognised"]
    assert "join" in outcome.result["unchecked"]


@pytest.mark.parametrize("place", [BOOTSTRAP, "var/lib/k0s/kubelet-bootstrap.conf"])
def test_the_token_in_a_bootstrap_kubeconfig_is_tried(place, cluster, tmp_path):
    put(tmp_path, "etc/ca.crt", cluster.ca_pem)
    named, server = {"certificate-authority": "/etc/ca.crt"}, f"https://{cluster.endpoint}"
    put(tmp_path, place, kubeconfig_text(server, None, {"token": (token := new_token())}, named))
    before, outcome = files_under(tmp_path), doctor(tmp_path, "--timeout=30s")
    assert place in outcome.failed("token-expired-or-unknown")["evidence"][-1]
    assert token[7:] not in outcome.out and files_under(tmp_path) == before

    put(tmp_path, place, kubeconfig_text(server, cluster.ca_pem, {"token": cluster.token()}))
    outcome = doctor(tmp_path, "--timeout=30s")
    assert "The server, CA and token work now" in outcome.failed("node-not-joined")["fix"]
    assert outcome.causes[1] == "failure-unrecognised"


def test_the_token_in_a_join_configuration_is_tried(cluster, tmp_path):
    token = {"apiServerEndpoint": cluster.endpoint, "token": new_token(), "caCertHashes": [cluster.pin]}
    kind = {"apiVersion": "kubeadm.k8s.io/v1beta3", "kind": "JoinConfiguration"}
    put(
        tmp_path,
        JOIN_FILE,
        json.dumps(kind | {"discovery": {"bootstrapToken": token}}),
    )
    doctor(tmp_path, "--timeout=30s").failed("token-expired-or-unknown")


def test_kubejoins_own_join_that_did_not_finish(cluster, tmp_path):
    kubejoin(
        "join", cluster.endpoint, *trusting(cluster), *into(tmp_path), "--serving-cert=never"
    ).succeeded()
    record = tmp_path / "var/lib/kubejoin/record.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"phase": "installing"}))
    outcome = doctor(tmp_path, "--timeout=30s")
    assert (outcome.code, outcome.result["kind"]) == (1, "half-joined")
    assert outcome.findings[0] == kubejoin("doctor", "node", "--root", tmp_path).findings[0]


def test_a_node_in_a_folder(cluster, tmp_path):
    node = FolderNode(cluster, tmp_path)
    node.serving(0.1)
    outcome = doctor(tmp_path, "--timeout=30s")
    assert f"the cluster has no Node {node.name}" in outcome.failed("failure-unrecognised")["evidence"]

    node.register()
    ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    cluster.api("PATCH", f"/api/v1/nodes/{node.name}/status", ready)
    failed_boot(tmp_path)
    put(tmp_path, OUTPUT, BAD_PIN)
    outcome = doctor(tmp_path, "--timeout=30s").succeeded()
    assert (outcome.result["kind"], {each["severity"] for each in outcome.findings}) == ("node", {"info"})
    assert (
        "could not confirm that the node works. Not checked: process, heartbeat, port, logs."
        in outcome.result["verdict"]
    )

    node.client(EXPIRED)
    outcome = doctor(tmp_path, "--timeout=30s")
    assert [f["cause"] for f in outcome.findings if f["severity"] == "error"] == ["client-cert-expired"]
    cluster.api("DELETE", f"/api/v1/nodes/{node.name}")


def test_k3s_with_a_wrong_token_and_once_it_has_joined(cluster, tmp_path):
    with own_host() as host, Supervisor(host, cluster=cluster) as supervisor:
        token = full_token(supervisor.cacerts, "server:another-password")
        write_unit(tmp_path, "k3s-agent", "agent", variables={"K3S_URL": supervisor.url, "K3S_TOKEN": token})
        outcome = doctor(tmp_path, "--timeout=30s")
        outcome.failed("token-wrong")
        assert outcome.result["kind"] == "half-joined" and "another-password" not in outcome.out

        write_unit(tmp_path, "k3s-agent", "agent")
        with Node(tmp_path, supervisor, data_dir="/srv/k3s").registered(cluster):
            result = doctor(tmp_path, "--timeout=30s").succeeded().result
    assert (result["kind"], result["profile"], result["works"]) == ("node", "k3s", True)
