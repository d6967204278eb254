"""A worker is machine enough for the real kubeadm."""

from pathlib import Path

import pytest

from kubejoin.lab import POD_GREETING, ControlPlane, LabError, cgroups, wait_for

pytestmark = pytest.mark.root


def test_kubeadm_joins_a_worker_and_a_pod_runs(net_cluster):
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
    shown = worker.run("systemctl", "show", "--all", name, check=True).stdout
    return dict(line.split("=", 1) for line in shown.splitlines())


def test_the_packaged_kubelet_crash_loops_under_systemd_until_a_join(worker):
    assert worker.run("cat", "/proc/1/comm").stdout == "systemd\n"
    assert worker.run("systemctl", "is-system-running").stdout == "running\n"
    assert unit(worker, "containerd")["SubState"] == "running"
    wait_for(lambda: unit(worker)["SubState"] == "auto-restart", "the kubelet to fail")
    kubelet = unit(worker)
    assert (kubelet["Restart"], kubelet["RestartUSec"]) == ("always", "10s")
    assert kubelet["UnitFileState"] == "enabled" and kubelet["DropInPaths"].endswith("/10-kubeadm.conf")
    wait_for(lambda: "/var/lib/kubelet/config.yaml" in worker.kubelet_log(), "the cause in the journal")


def kubeadm_join(cluster, worker, *more):
    line = cluster.kubeadm("token", "create", "--print-join-command").stdout
    worker.run(*line.split(), *more, check=True)


def identity(worker):
    return worker.run(
        "sh", "-c", "hostname; cat /etc/machine-id; ip -o address show eth0 scope global", check=True
    ).stdout


def boot_id(worker):
    return worker.run("cat", "/proc/sys/kernel/random/boot_id", check=True).stdout


@pytest.mark.parametrize("asked", [None, ["systemctl", "reboot"], ["systemctl", "reboot", "--force"]])
def test_a_reboot_keeps_the_disk_and_the_identity_and_nothing_that_ran(worker, asked):
    kept = [worker.write(name, name) for name in ("/etc/kept", "/var/lib/kept")]
    lost, command = worker.write("/run/lost", ""), worker.popen("sleep", "1000")
    before, first_boot = identity(worker), boot_id(worker)
    if asked:
        worker.run(*asked)
        worker.wait_for_boot(2)
    else:
        worker.reboot()
    command.communicate()
    assert command.returncode < 0 and not lost.exists()
    assert [path.read_text() for path in kept] == ["/etc/kept", "/var/lib/kept"]
    assert identity(worker) == before and boot_id(worker) != first_boot
    assert "Started containerd" in worker.run("journalctl", "--boot=-1").stdout


def test_a_worker_that_powers_off_stays_off_until_it_is_powered_on(worker):
    kept = worker.write("/etc/kept", "kept")
    worker.run("systemctl", "poweroff")
    wait_for(lambda: not worker.is_on, "the worker to go down")
    with pytest.raises(LabError, match="is off"):
        worker.run("true")
    worker.power_on()
    assert (worker.boots, kept.read_text()) == (2, "kept")


@pytest.fixture(params=["1.34", "1.33"])
def release(request, net_cluster):
    if net_cluster.version.startswith(request.param):
        yield net_cluster
    else:
        with ControlPlane(request.param, network=True) as cluster:
            yield cluster


def test_kubeadm_upgrades_and_resets_a_worker_with_its_own_socket(release):
    with release.worker("upgraded", resolvable=True, containerd_socket="/run/other/cri.sock") as worker:
        assert not worker.path("/run/containerd/containerd.sock").exists()
        kubeadm_join(release, worker, f"--cri-socket={worker.cri_socket}")
        config = worker.path("/var/lib/kubelet/config.yaml")
        config.write_text(config.read_text() + "maxPods: 7\n")
        worker.run("kubeadm", "upgrade", "node", check=True)
        assert "maxPods" not in config.read_text()
        worker.reboot()
        release.run_pod("upgraded", worker.name)
        assert (
            release.wait_ready(worker.name)["status"]["nodeInfo"]["kubeletVersion"] == f"v{release.version}"
        )
        worker.run("kubeadm", "reset", "-f", f"--cri-socket={worker.cri_socket}", check=True)
        assert not config.exists() and unit(worker)["ActiveState"] == "inactive"
        assert worker.ctr("containers", "list", "--quiet") == ""
    release.kubectl("delete", "pod/upgraded", "node/upgraded", "--force", "--grace-period=0")


def test_the_node_shows_a_missing_network_plugin_and_a_new_address(net_cluster):
    def status():
        return net_cluster.api("GET", "/api/v1/nodes/moving", check=False)["status"]

    with net_cluster.worker("moving", default_route=True, cni=False) as worker:
        first = worker.ip
        kubeadm_join(net_cluster, worker)
        wait_for(lambda: "NetworkPluginNotReady" in str(status()), "the Node to lack a network")
        assert {"type": "InternalIP", "address": first} in status()["addresses"]
        worker.install_cni()
        assert worker.change_address() != first and f" {first}/" not in identity(worker)
        worker.run("systemctl", "restart", "kubelet", check=True)
        wait_for(lambda: {"type": "InternalIP", "address": worker.ip} in status()["addresses"], "the address")
        net_cluster.wait_ready(worker.name)
        worker.set_default_route(False)
        routes = worker.run("sh", "-c", "ip route; ip -6 route", check=True).stdout
        assert "default" not in routes and f"src {worker.ip}" in routes
    net_cluster.api("DELETE", "/api/v1/nodes/moving")


def test_the_kubelets_unit_can_be_replaced(worker):
    worker.set_kubelet_unit("[Service]\nExecStart=sleep 1000\n[Install]\nWantedBy=multi-user.target\n")
    assert (unit(worker)["ActiveState"], unit(worker)["DropInPaths"]) == ("inactive", "")
    worker.reboot()
    assert worker.run("ps", "-o", "args=", unit(worker)["MainPID"]).stdout == "sleep 1000\n"
