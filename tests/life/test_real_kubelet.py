"""What happens next to a real kubelet under systemd: upgrades, reboots, crashes, resets and the timer."""

import stat

import pytest
import yaml
from support.aging import EXPIRED, minted, put_in_store
from support.agreement import approver
from support.node import CLIENT, CONFIG, FLAGS, SERVING, certificate, csr_to_approve, kubelet_runs, load
from support.real_node import RealNode

from kubejoin.lab import wait_for

pytestmark = pytest.mark.root

TOO_MUCH = "--kube-reserved=memory=900Gi"


@pytest.fixture
def node(net_cluster, worker):
    return RealNode(net_cluster, worker)


def age(node, store, share):
    names = {"dns": [node.name], "ips": [node.worker.ip]} if store == SERVING else {}
    put_in_store(node.worker.path(store, follow=False), minted(node.cluster.ca, node.name, share, **names))


@pytest.mark.parametrize("by", ["join", "repair"])
def test_logs_work_after_an_upgrade_and_a_reboot(node, by):
    if by == "join":
        node.join()
    else:
        node.worker.set_default_route(True)
        node.join_with_kubeadm()
        node.approved("repair").succeeded()
    assert stat.S_IMODE(node.worker.path("/var/lib/kubelet").stat().st_mode) == 0o700
    served = certificate(node.worker.path(SERVING))
    node.check_logs()

    node.execute("kubeadm", "upgrade", "node")
    assert "serverTLSBootstrap" not in load(node.worker.path(CONFIG))
    for restart in (lambda: node.execute("systemctl", "restart", "kubelet"), node.worker.reboot):
        restart()
        assert node.run("status").succeeded().findings == []
        node.check_logs()
    assert certificate(node.worker.path(SERVING)) == served
    age(node, SERVING, 0.95)
    assert node.approved("renew").succeeded().result["renewed"] == ["serving"]


def test_a_serving_certificate_that_an_upgrade_would_drop_is_made_to_last(node):
    node.join()
    flags = node.worker.path(FLAGS)
    flags.write_text(flags.read_text().replace("--rotate-server-certificates=true", ""))  # As 0.1.0 wrote it.
    node.execute("systemctl", "restart", "kubelet")
    [warning] = node.run("status").succeeded().findings
    assert "next upgrade" in warning["summary"]

    node.execute("kubeadm", "upgrade", "node")
    node.execute("systemctl", "restart", "kubelet")
    for command in ("status", "renew"):
        node.run(command).failed("serving-cert-self-signed")
    served = certificate(node.worker.path(SERVING))
    node.run("repair").succeeded()  # Nobody approves: the certificate in the store is still good.
    node.execute("kubeadm", "upgrade", "node")
    node.execute("systemctl", "restart", "kubelet")
    assert node.run("status").succeeded().findings == []
    assert certificate(node.worker.path(SERVING)) == served
    node.check_logs()


@pytest.mark.parametrize("command", ["renew", "repair"])
def test_a_restart_into_a_crash_loop_fails_with_the_kubelets_log(node, command):
    node.join()
    node.cluster.wait_ready(node.name)
    node.worker.write("/etc/default/kubelet", f"KUBELET_EXTRA_ARGS={TOO_MUCH}\n")
    if command == "repair":
        age(node, SERVING, EXPIRED)
    outcome = node.approved(command, *(["--force"] if command == "renew" else []))
    assert "reservation" in str(outcome.failed("kubelet-config-wrong")["evidence"])
    assert outcome.result["started"] and "works" not in outcome.err

    # For a moment after each of its restarts, the kubelet runs and renews its Lease.
    for _ in range(2):
        node.execute("systemctl", "restart", "kubelet")
        node.run("status", "--metrics-file=/var/tmp/node.prom").failed("kubelet-config-wrong")
        assert "kubejoin_ok 0\n" in node.worker.path("/var/tmp/node.prom").read_text()


def test_a_new_join_line_changes_only_the_credentials(node):
    node.join()
    config = node.worker.path(CONFIG)
    config.write_text(yaml.safe_dump(load(config) | {"maxPods": 7}))
    settings = [node.worker.path(name).read_bytes() for name in (CONFIG, FLAGS)]
    age(node, CLIENT, EXPIRED)
    node.execute("systemctl", "restart", "kubelet")

    outcome = RealNode(node.cluster, node.worker).run(*node.line).succeeded()
    assert [action["what"] for action in outcome.result["actions"]] == ["client certificate"]
    assert "keeps its settings" in outcome.err
    assert [node.worker.path(name).read_bytes() for name in (CONFIG, FLAGS)] == settings
    wait_for(lambda: node.object()["status"]["capacity"]["pods"] == "7", "the Node to report 7 pods")
    node.check_logs()


def test_a_renew_that_runs_out_of_time_names_the_csr_and_still_restarts(node):
    node.join()
    client = certificate(node.worker.path(CLIENT))
    for seconds in (3, 10, 40):  # A slow machine gets longer to reach the CSR.
        outcome = node.run("renew", "--force", f"--timeout={seconds}s")
        if outcome.code == 3:
            break
    name = csr_to_approve(outcome.failed("serving-csr-unapproved", 3)["fix"])
    assert outcome.causes == ["serving-csr-unapproved"] and outcome.result["started"]
    assert certificate(node.worker.path(CLIENT)) != client
    assert node.run("status").succeeded().findings == []
    node.cluster.approve(name)
    assert "serving" in node.run("renew", "--force").succeeded().result["renewed"]
    node.check_logs()


def test_the_timer_renews_and_leave_takes_it_out_of_systemd(node):
    def show(unit, *names):
        return node.execute(
            "systemctl", "show", unit, "--value", *(f"-p{name}" for name in names)
        ).stdout.split()

    node.join()
    node.check_logs()
    node.run("renew", "--install-timer", "--metrics-file=/var/tmp/node.prom").succeeded()
    (metrics := node.worker.path("/var/tmp/node.prom")).unlink()
    node.worker.reboot()
    wait_for(metrics.exists, "the metrics of the run at boot", 90)
    assert show("kubejoin-renew.timer", "ActiveState") == ["active"]
    wait_for(lambda: show("kubejoin-renew-boot.service", "SubState") == ["dead"], "the run at boot", 90)
    age(node, CLIENT, 0.95)
    old = certificate(node.worker.path(CLIENT))
    with approver(node.cluster, node.name):
        node.execute("systemctl", "start", "kubejoin-renew.service")
    assert certificate(node.worker.path(CLIENT)).not_valid_after_utc > old.not_valid_after_utc

    result = node.run("leave").succeeded().result
    assert not kubelet_runs(node.worker)
    for unit in ("kubejoin-renew.timer", "kubejoin-renew.service", "kubejoin-renew-boot.service"):
        assert show(unit, "LoadState", "ActiveState") == ["not-found", "inactive"]
    # The kubelet has stopped, so nothing confirms the end of a pod. These must not wait for that.
    node.cluster.kubectl(*result["drain_command"].split()[1:], "--force", "--timeout=30s")
    node.cluster.kubectl(*result["delete_command"].split()[1:])


def test_kubesprays_layout_is_repaired_in_the_files_that_its_unit_names(node):
    worker = node.worker
    worker.set_default_route(True)
    node.join_with_kubeadm()
    worker.write("/etc/kubernetes/ssl/ca.crt", node.cluster.ca_pem)
    config = load(worker.path(CONFIG))
    config["authentication"]["x509"]["clientCAFile"] = "/etc/kubernetes/ssl/ca.crt"
    used = worker.write("/etc/kubernetes/kubelet-config.yaml", yaml.safe_dump(config))
    arguments = (
        "--config=/etc/kubernetes/kubelet-config.yaml \\\n--kubeconfig=/etc/kubernetes/kubelet.conf \\\n "
    )
    worker.write(
        "/etc/kubernetes/kubelet.env",
        f'KUBELET_ADDRESS="--node-ip={worker.ip}"\nKUBELET_ARGS="{arguments}"\n',
    )
    worker.set_kubelet_unit(
        "[Service]\nEnvironmentFile=-/etc/kubernetes/kubelet.env\n"
        "ExecStart=/usr/bin/kubelet \\\n\t$KUBELET_ADDRESS \\\n\t$KUBELET_ARGS\nRestart=always\n"
        "[Install]\nWantedBy=multi-user.target\n"
    )
    node.execute("systemctl", "start", "kubelet")
    unused = worker.path(CONFIG).read_bytes()

    node.run("status").failed("serving-cert-self-signed")
    node.approved("repair").succeeded()
    assert load(used)["serverTLSBootstrap"] is True and worker.path(CONFIG).read_bytes() == unused
    node.check_logs()


def test_a_drop_in_that_turns_signed_serving_off_is_seen_and_repaired(node):
    node.join()
    flags = node.worker.path(FLAGS)
    flags.write_text(flags.read_text().replace("--rotate-server-certificates=true", ""))
    header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
    drop_in = node.worker.write(
        "/etc/kubernetes/kubelet.conf.d/20-local.conf", f"{header}serverTLSBootstrap: false\n"
    )
    node.restart_with("--config-dir=/etc/kubernetes/kubelet.conf.d")

    node.run("status").failed("serving-cert-self-signed")
    node.run("repair").succeeded()
    assert load(drop_in)["serverTLSBootstrap"] is True
    node.check_logs()
