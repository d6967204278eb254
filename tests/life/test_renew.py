"""kubejoin renew"""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.aging import EXPIRED, FolderNode, minted, put_in_store
from support.cli import NODE_IP, finish, kubejoin, read_until, running, trusting
from support.node import CA as CA_FILE
from support.node import CLIENT, KUBECONFIG, SERVING, csr_to_approve, sans, user_of

from kubejoin.lab import CA, CAKind, wait_for

UNITS = "etc/systemd/system"


@pytest.fixture
def node(cluster, tmp_path):
    return FolderNode(cluster, tmp_path / "node")


def test_only_what_is_due_is_renewed_and_with_a_new_key(node):
    node.client(0.69)
    node.serving(0.1)
    before = node.files()
    result = node.run("renew").succeeded().result
    assert (result["renewed"], result["changed"], node.csrs(), node.files()) == ([], False, [], before)
    assert result["next_renewal_seconds"] == pytest.approx(86400, abs=600)

    node.client(0.71)
    old = node.certificate(CLIENT)
    assert "Renewed the client certificate of" in node.run("renew", output=None).succeeded().out
    assert node.certificate(CLIENT).public_key() != old.public_key()
    assert user_of(node.cluster, node.root) == f"system:node:{node.name}"
    assert len(node.csrs()) == 1
    assert all(node.files()[path] == before[path] for path in (KUBECONFIG, CA_FILE, SERVING))


def test_force_makes_a_new_key_each_time(node):
    for _ in range(2):
        old = node.certificate(CLIENT)
        assert node.run("renew", "--force").succeeded().result["renewed"] == ["client"]
        assert node.certificate(CLIENT).public_key() != old.public_key()


@pytest.mark.parametrize("flags", [[], ["--force"]], ids=["due", "forced"])
def test_a_serving_csr_that_waits_is_resumed(node, flags):
    node.client(0.8)
    node.serving(0.8)
    old = node.certificate(SERVING)
    client = node.certificate(CLIENT)
    name = node.left_waiting("renew", *flags)
    assert node.certificate(CLIENT) != client and node.certificate(SERVING) == old
    node.cluster.approve(name)
    assert "serving" in node.run("renew", *flags).succeeded().result["renewed"]
    assert node.certificate(SERVING).public_key() != old.public_key()
    assert sans(node.root / SERVING) == {node.name, NODE_IP}
    assert len(node.csrs()) == 2


def test_approve_is_remembered(node):
    node.may_approve()
    for flags in (["--approve"], []):
        node.serving(EXPIRED)
        assert node.run("renew", *flags).succeeded().result["renewed"] == ["serving"]


def test_the_ca_is_never_changed(node):
    other = CA.create(CAKind.ECDSA)
    (node.root / CA_FILE).write_bytes(node.cluster.ca_pem + other.cert_pem)
    node.run("renew", "--force").succeeded()
    assert (node.root / CA_FILE).read_bytes() == node.cluster.ca_pem + other.cert_pem

    node.belong_to(other)
    before = node.files()
    assert "repair --discovery-token-ca-cert-hash" in node.run("renew").failed("node-ca-wrong")["fix"]
    assert node.files() == before


def test_an_expired_client_certificate_is_beyond_it(node):
    node.client(EXPIRED)
    assert "repair --token" in node.run("renew").failed("client-cert-expired")["fix"]


def test_watch_renews_whenever_one_is_due(node, tmp_path):
    metrics = tmp_path / "node.prom"
    node.client(0.7 - 8 / 8_640_000)  # Due in eight seconds.
    old = node.certificate(CLIENT)
    with running("renew", "--watch", "--root", node.root, "--metrics-file", metrics) as process:
        seen = read_until(process, "Wrote") + read_until(process, "Checking again")
        assert f" {node.certificate(CLIENT).not_valid_after_utc.timestamp():.0f}\n" in metrics.read_text()
        node.run("repair").succeeded()  # It holds no lock while it rests.
        process.send_signal(signal.SIGTERM)
        assert finish(process, seen=seen).succeeded().result["renewed"] == ["client"]
    assert node.certificate(CLIENT).public_key() != old.public_key()


def test_watch_renews_the_client_certificate_while_a_serving_csr_waits(node):
    node.serving(0.8)
    node.client(0.7 - 10 / 8_640_000)  # Due in ten seconds.
    old = node.certificate(CLIENT)
    with running("renew", "--watch", "--root", node.root) as process:
        waiting = csr_to_approve(read_until(process, "kubectl certificate approve"))
        wait_for(lambda: node.run("repair").code == 0, "the lock")
        wait_for(lambda: node.certificate(CLIENT) != old, "a new client certificate", 90)
        old = node.certificate(SERVING)
        node.cluster.approve(waiting)
        wait_for(lambda: node.certificate(SERVING) != old, "a new serving certificate", 90)
    assert len(node.csrs()) == 2


def test_the_timer(cluster, tmp_path):
    node = FolderNode(cluster, tmp_path / "50% of $HOME")
    assert node.run("renew", "--install-timer", "--approve").succeeded().result["changed"]
    service, timer = (node.root / UNITS / f"kubejoin-renew.{kind}" for kind in ("service", "timer"))
    words = f'"{sys.executable}" "-m" "kubejoin" "renew" "--approve" "--root" "{tmp_path}/50%% of $$HOME"'
    assert f"ExecStart={words}\n" in service.read_text()
    assert (node.root / UNITS / "timers.target.wants/kubejoin-renew.timer").resolve() == timer
    boot = service.with_stem("kubejoin-renew-boot")
    assert f"ExecStart={words}\n" in boot.read_text()
    assert (node.root / UNITS / "multi-user.target.wants" / boot.name).resolve() == boot
    if analyze := shutil.which("systemd-analyze"):
        verdict = subprocess.run(
            [analyze, "verify", service, timer, boot], capture_output=True, text=True, check=False
        )
        assert verdict.returncode == 0 and "kubejoin-renew" not in verdict.stderr, verdict.stderr
    assert not node.run("renew", "--install-timer", "--approve").succeeded().result["changed"]
    node.run("leave").succeeded()
    assert node.files() == {}


def test_the_result_says_whether_the_timer_changes(node, tmp_path):
    def install(*flags):
        result = node.run("renew", "--install-timer", *flags).succeeded().result
        return result["changed"], [action["what"] for action in result["actions"]]

    metrics = tmp_path / "node.prom"
    for flags in ([], ["--metrics-file", os.path.relpath(metrics)]):
        before = node.files()
        assert install(*flags, "--dry-run") == (False, ["renewal timer"])
        assert node.files() == before and not metrics.exists()
        assert install(*flags) == (True, ["renewal timer"])
        assert install(*flags) == install(*flags, "--dry-run") == (False, [])
    unit = (node.root / UNITS / "kubejoin-renew.service").read_text()
    passed = Path(re.search(r'"--metrics-file" "(.*?)"', unit)[1])
    assert passed.is_absolute() and passed.samefile(metrics)
    without = node.run("renew", "--install-timer", "--dry-run", output=None)
    assert "would set up the renewal timer" in without.out and "timer had --metrics-file" in without.err
    before = node.files()
    for name in ("", "a\nb"):
        node.run("renew", "--install-timer", f"--metrics-file={name}").failed("join-input-malformed", 2)
    assert node.files() == before


def test_it_writes_the_metrics_of_status_also_after_a_failure(node, tmp_path):
    def lasting(file):
        return [line for line in file.read_text().splitlines() if "last_run" not in line]

    ours, theirs = tmp_path / "renew.prom", tmp_path / "status.prom"
    for age, code in ((0.8, 0), (EXPIRED, 1)):
        node.client(age)
        assert node.run("renew", "--metrics-file", ours).code == code
        node.run("status", "--metrics-file", theirs)
        end = int(node.certificate(CLIENT).not_valid_after_utc.timestamp())
        assert f'kubejoin_certificate_expiry_timestamp_seconds{{certificate="client"}} {end}' in lasting(ours)
        assert lasting(ours) == lasting(theirs) and f"kubejoin_ok {1 - code}" in lasting(ours)

    node.client(0.8)
    unwritable = node.run("renew", "--metrics-file", ours / "below")
    assert unwritable.failed("file-access-failed") and unwritable.result["renewed"] == ["client"]
    kubejoin("renew", "--profile=karmada", "--metrics-file", ours).failed("option-unsupported", 2)


@pytest.mark.root
def test_a_real_kubelet_is_restarted_only_when_it_must_be(net_cluster, worker):
    flags = [*trusting(net_cluster), "--serving-cert=never"]
    kubejoin("join", net_cluster.node_endpoint, *flags, on=worker).succeeded()

    def renew_at(age):
        put_in_store(worker.path(CLIENT, follow=False), minted(net_cluster.ca, worker.name, age))
        result = kubejoin("renew", on=worker).succeeded().result
        return (
            result["renewed"],
            result["started"],
            worker.run("systemctl", "is-active", "kubelet").returncode == 0,
        )

    assert renew_at(0.8) == ([], False, True)
    assert renew_at(0.95) == (["client"], True, True)
    worker.run("systemctl", "stop", "kubelet", check=True)
    assert renew_at(0.8) == (["client"], False, False)
