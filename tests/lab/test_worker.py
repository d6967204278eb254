"""A worker is machine enough for the real kubeadm, and leaves the host alone."""

import socket
from pathlib import Path

import pytest

from kubejoin.lab import POD_GREETING, cgroups, wait_for

pytestmark = pytest.mark.root

HOST_SYSCTLS = ["vm/overcommit_memory", "kernel/panic", "kernel/panic_on_oops", "net/ipv4/ip_forward"]


def host_state():
    sysctls = [Path("/proc/sys", name).read_text() for name in HOST_SYSCTLS]
    return sysctls, socket.if_nameindex(), socket.gethostname(), Path("/etc/kubernetes").exists()


def test_kubeadm_joins_a_worker_and_a_pod_runs(net_cluster):
    before = host_state()
    with net_cluster.worker("by-kubeadm") as worker:
        worker.write("/etc/default/kubelet", f"KUBELET_EXTRA_ARGS=--node-ip={worker.ip} --v=1\n")
        line = net_cluster.kubeadm("token", "create", "--print-join-command").stdout
        worker.run(*line.split(), check=True)
        node = net_cluster.wait_ready(worker.name)
        assert {"type": "InternalIP", "address": worker.ip} in node["status"]["addresses"]
        assert node["status"]["nodeInfo"]["machineID"] == worker.machine_id
        pod = net_cluster.run_pod("by-kubeadm", worker.name)
        log = worker.path(f"/var/log/pods/default_by-kubeadm_{pod['metadata']['uid']}/main/0.log")
        wait_for(lambda: POD_GREETING in log.read_text(), "the pod's output")
        assert "doesn't contain any IP SANs" in net_cluster.kubectl("logs", "by-kubeadm", check=False).stderr
        store = "/var/lib/kubelet/pki/kubelet-client-current.pem"
        assert worker.path(store, follow=False).is_symlink()
        assert "BEGIN CERTIFICATE" in worker.path(store).read_text()
        assert host_state() == before
    assert not any(path.exists() for path in cgroups.paths(worker.cgroup).values())
    net_cluster.kubectl("delete", "pod/by-kubeadm", "node/by-kubeadm", "--force", "--grace-period=0")


def test_worker_reaches_the_api_server_by_both_families_and_nothing_else(net_cluster, worker):
    kubeconfig = worker.write("/etc/admin.conf", net_cluster.admin_kubeconfig.read_bytes())
    assert kubeconfig.exists() and not Path("/etc/admin.conf").exists()
    for endpoint in (net_cluster.node_endpoint, net_cluster.node_endpoint6):
        flags = ["--kubeconfig=/etc/admin.conf", f"--server=https://{endpoint}"]
        assert worker.run("kubectl", *flags, "get", "--raw=/readyz", check=True).stdout == "ok"
    assert "default" not in worker.run("ip", "route", check=True).stdout


def unit(worker, name="kubelet"):
    return dict(line.split("=", 1) for line in worker.run("systemctl", "show", name).stdout.splitlines())


def test_the_packaged_kubelet_crash_loops_under_systemd_until_a_join(worker):
    assert worker.run("cat", "/proc/1/comm").stdout == "systemd\n"
    assert worker.run("systemctl", "is-system-running").stdout == "running\n"
    assert unit(worker, "containerd")["SubState"] == "running"
    wait_for(lambda: unit(worker)["SubState"] == "auto-restart", "the kubelet to fail")
    kubelet = unit(worker)
    assert (kubelet["Restart"], kubelet["RestartUSec"]) == ("always", "10s")
    assert kubelet["UnitFileState"] == "enabled" and kubelet["DropInPaths"].endswith("/10-kubeadm.conf")
    wait_for(lambda: "/var/lib/kubelet/config.yaml" in worker.kubelet_log(), "the cause in the journal")
