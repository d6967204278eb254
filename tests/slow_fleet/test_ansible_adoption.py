"""The playbooks on clusters from a real `kubeadm init`, whose kubelets are self-signed."""

import shlex
from contextlib import ExitStack

import pytest
from support.cli import kubejoin, trusting
from support.control_plane import HostFiles, line_for, members
from support.manual import blocks
from support.node import SERVING, sans
from support.plays import Played, open_to, ssh_controller, ssh_machine

from kubejoin.lab import POD_GREETING, SSH_PACKAGES, KubeadmCluster

pytestmark = [pytest.mark.root, pytest.mark.timeout(900)]


def containers(machine):
    """Each one's id, process and state. A restart, even of a static pod, changes them."""
    return sorted(machine.ctr("tasks", "list").splitlines()[1:])


def is_verified(cluster, name):
    """This API server verifies kubelets against the cluster's CA, by their addresses."""
    return cluster.kubectl("get", f"--raw=/api/v1/nodes/{name}/proxy/healthz", check=False).stdout == "ok"


def test_three_commands_and_one_play_leave_every_kubelet_verified(tmp_path):
    [block] = (each for each in blocks("fleets.md", "sh") if "binding import" in each)
    prepare, bind, approver, play = (shlex.split(line.removesuffix("&")) for line in block.splitlines())
    with ExitStack() as stack:
        cluster = stack.enter_context(KubeadmCluster(packages=SSH_PACKAGES))
        controller = stack.enter_context(ssh_controller(cluster, tmp_path))
        workers = [stack.enter_context(ssh_machine(cluster, name)) for name in ("w1", "w2")]
        for worker in workers:
            worker.run("kubeadm", "join", cluster.node_endpoint, *trusting(cluster), check=True)
            cluster.wait_ready(worker.name)
            cluster.run_pod(worker.name, worker.name)
        machines = {machine.name: machine for machine in (cluster.host, *workers)}
        hosts = {name: open_to(controller, machine) for name, machine in machines.items()}
        for variables in hosts.values():
            del variables["kubejoin_ips"]
        assert not any(is_verified(cluster, name) for name in machines)
        before = {name: containers(machine) for name, machine in machines.items()}
        assert [len(each) for each in before.values()] == [8, 2, 2]

        admin = {"KUBECONFIG": controller.env["KUBECONFIG"]}
        for command in (prepare, bind):
            controller.machine.run(*command, env=admin, check=True)
        log = stack.enter_context((tmp_path / "approver.log").open("w"))
        stack.callback(controller.machine.popen(*approver, env=admin, stderr=log).kill)
        play[play.index("hosts.yml")] = controller.inventory(hosts)
        Played(controller.run(*play, "--check")).ended(**dict.fromkeys(hosts, "changed"))
        Played(controller.run(*play)).ended(**dict.fromkeys(hosts, "changed"))

        for name, machine in machines.items():
            assert is_verified(cluster, name)
            assert sans(machine.path(SERVING)) == {name, machine.ip}
        assert POD_GREETING in cluster.kubectl("logs", "w1").stdout
        Played(controller.run(*play)).ended(**dict.fromkeys(hosts, "ok"))
        assert {name: containers(machine) for name, machine in machines.items()} == before

        # What comes next on such a cluster: the timer everywhere, and a worker's join and leave.
        for outcome in ("changed", "ok"):
            played = controller.playbook("kubejoin.fleet.timer", hosts, "-e", "kubejoin_control_plane=true")
            played.ended(**dict.fromkeys(hosts, outcome))
        unit = "/etc/systemd/system/kubejoin-renew.service"
        assert ["--control-plane" in each.path(unit).read_text() for each in machines.values()] == [1, 0, 0]
        new = {"w3": open_to(controller, stack.enter_context(ssh_machine(cluster, "w3")))}
        for playbook, outcome in (("join", "changed"), ("leave", "changed"), ("leave", "ok")):
            controller.playbook(f"kubejoin.fleet.{playbook}", new).ended(w3=outcome)
        played = controller.playbook("kubejoin.fleet.leave", hosts).ended(**{cluster.host.name: "failed"})
        assert "`control_plane: true`" in played.message


def test_an_expired_control_plane_comes_back_and_a_second_host_leaves(tmp_path):
    with KubeadmCluster(packages=SSH_PACKAGES) as cluster, ssh_controller(cluster, tmp_path) as controller:
        name, files = cluster.host.name, HostFiles(cluster.host.path)
        hosts = {name: open_to(controller, cluster.host) | {"kubejoin_timeout": "4m"}}
        files.age(-10)
        files.age_kubelet(-10)
        cluster.host.reboot()
        played = controller.playbook("kubejoin.fleet.repair", hosts, "-e", "kubejoin_timeout=15s")
        assert "`control_plane: true`" in played.ended(**{name: "failed"}).message
        for flags, outcome in ((["--check"], "changed"), ([], "changed"), ([], "ok")):
            played = controller.playbook(
                "kubejoin.fleet.repair", hosts, "-e", "kubejoin_control_plane=true", *flags
            )
            played.ended(**{name: outcome})
        assert is_verified(cluster, name)
        controller.playbook("kubejoin.fleet.join", hosts).ended(**{name: "ok"})

        with cluster.worker("cp-2", packages=SSH_PACKAGES, resolvable=True, default_route=True) as second:
            kubejoin(*line_for(cluster, second), "--serving-cert=always", on=second).succeeded()
            hosts = {"cp-2": open_to(controller, second) | {"kubejoin_leave_control_plane": True}}
            for flags, outcome in ((["--check"], "changed"), ([], "changed"), ([], "ok")):
                controller.playbook("kubejoin.fleet.leave", hosts, *flags).ended(**{"cp-2": outcome})
        assert list(members(cluster.host)) == [name]
        assert cluster.kubectl("get", "nodes", "--output=name").stdout.split() == [f"node/{name}"]
