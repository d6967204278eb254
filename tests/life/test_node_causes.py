"""Faults of a real kubelet's disk, checkpoints and way to its cluster. The tests share one node."""

import re
import sys

import pytest
import yaml
from support.cli import kubejoin
from support.doctor import healthy, printed, warned
from support.node import CONFIG, KUBECONFIG, load
from support.real_node import RealNode

from kubejoin.lab import provision, wait_for

pytestmark = pytest.mark.root

STATE = "/var/lib/kubelet"
AT_ONCE = "--timeout=1s"  # A young kubelet would be given 20 s to start its proxy.


@pytest.fixture(scope="module")
def node(net_cluster):
    with net_cluster.worker("causes", cni=False) as worker:
        yield RealNode(net_cluster, worker)
    net_cluster.api("DELETE", "/api/v1/nodes/causes", check=False)


def shell(node, script):
    node.execute("sh", "-ec", script)


def of_the_cluster(node):
    """The causes that `doctor cluster` gives for this node, among whatever other tests have left."""
    words = ["doctor", "cluster", "--kubeconfig", node.cluster.admin_kubeconfig, "--no-direct"]
    (row,) = (each for each in kubejoin(*words).result["nodes"] if each["name"] == node.name)
    return [each["cause"] for each in row["findings"]]


@pytest.mark.parametrize(
    ("options", "fill", "said"),
    [("ro", "", "read-only"), ("size=64k", f"head -c 64k /dev/zero > {STATE}/fill", "is full")],
    ids=["read-only", "full"],
)
def test_a_join_is_refused_by_a_disk_that_takes_no_write(node, options, fill, said):
    shell(node, f"mkdir -p {STATE}; mount -t tmpfs -o {options} none {STATE}; {fill}")
    try:
        finding = node.run(*node.line).failed("node-disk-unusable")
        assert node.run("doctor", *node.line).failed("node-disk-unusable") == finding
        assert said in finding["summary"] and STATE in node.execute(*last_command(finding)).stdout
    finally:
        node.execute("umount", STATE)


def last_command(finding):
    return finding["fix"].rpartition(": ")[2].split()


def test_a_join_without_a_network_plug_in_succeeds_and_says_so(node):
    finding = warned(node.approved(*node.join_line), "cni-not-ready")
    assert finding["evidence"][-1].startswith("/etc/cni/net.d has no network configuration")
    assert of_the_cluster(node) == ["cni-not-ready"]
    assert "not Ready" in node.run("doctor").succeeded().result["verdict"]
    node.worker.write(provision.CNI_CONFIG, "{")
    assert "10-lab.conflist" in warned(node.run("doctor", "node"), "cni-not-ready")["evidence"][-1]
    node.worker.install_cni()
    node.execute("systemctl", "restart", "containerd", "kubelet")
    node.cluster.wait_ready(node.name)
    # The earlier kubelet may have made the Node Ready, and the next test needs this one to have read its settings.
    healthy(node.run("status"))


def test_a_changed_policy_is_a_warning_and_then_ends_the_kubelet(node):
    config = node.worker.path(CONFIG)
    config.write_text(
        yaml.safe_dump(load(config) | {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"})
    )
    assert 'now "static"' in warned(node.run("status"), "kubelet-checkpoint-stale")["evidence"][0]
    process = ("systemctl", "show", "kubelet", "--property=MainPID")
    before = node.execute(*process).stdout
    renewal = node.approved("renew", "--force")
    assert "left running" in renewal.failed("kubelet-checkpoint-stale")["summary"]
    assert "client" in renewal.result["renewed"] and node.execute(*process).stdout == before
    node.execute("systemctl", "restart", "kubelet")
    finding = node.run("doctor", "node").failed("kubelet-checkpoint-stale")
    assert "start cpu manager error" in finding["evidence"][1]
    node.execute("rm", re.search(r"remove (\S+),", finding["fix"])[1])
    node.execute(*printed(finding))
    healthy(node.run("status"))
    assert node.run("renew").succeeded().result["started"]  # The restart was still owed.


def test_a_dead_proxy_on_loopback_is_not_the_control_planes_fault(node):
    """systemd's TCP proxy stands in for nginx, whose configuration is as kubespray lays it out."""
    path, servers = node.worker.path(KUBECONFIG), f"server {node.cluster.node_endpoint}; server 127.0.0.1:1;"
    before = path.read_text()
    path.write_text(before.replace(node.cluster.node_endpoint, "127.0.0.1:6443"))
    try:
        assert "repair HOST:PORT" in node.run("status", AT_ONCE).failed("local-api-proxy-down")["fix"]
        listener = "server { listen 127.0.0.1:6443; proxy_pass api; }"
        node.worker.write("/etc/nginx/nginx.conf", f"stream {{ upstream api {{ {servers} }} {listener} }}")
        finding = node.run("doctor", "node", AT_ONCE).failed("local-api-proxy-down")
        assert [line.rpartition("which ")[2] for line in finding["evidence"]] == [
            "answers",
            "does not answer",
        ]
        proxy = f"/usr/lib/systemd/systemd-socket-proxyd {node.cluster.node_endpoint}"
        unit = f"[Service]\nExecStart=systemd-socket-activate -l 127.0.0.1:6443 {proxy}\n"
        node.worker.write(
            "/etc/systemd/system/nginx.service", unit + "[Install]\nWantedBy=multi-user.target\n"
        )
        node.execute(*re.search(r"\((systemctl .*?)\)", finding["fix"])[1].split())
        healthy(node.run("status"))
    finally:
        path.write_text(before)


def test_disk_pressure_is_a_warning_and_a_read_only_folder_an_error(node):
    node.restart_with("--eviction-hard=nodefs.available<99.99%")
    wait_for(lambda: of_the_cluster(node) == ["node-disk-unusable"], "DiskPressure", 60)
    assert "DiskPressure" in warned(node.run(*node.join_line), "node-disk-unusable")["summary"]
    # A hardened unit has read-only mounts of its own, which the kubelet does not share.
    sandboxed = ["systemd-run", "--quiet", "--pipe", "--property=ProtectSystem=strict"]
    node.execute(*sandboxed, sys.executable, "-m", "kubejoin", "status")
    shell(node, f"mount --bind {STATE} {STATE}; mount -o remount,bind,ro {STATE}")
    assert "read-only" in node.run("doctor", "node").failed("node-disk-unusable")["summary"]
