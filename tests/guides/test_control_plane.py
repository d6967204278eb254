"""Follows the two guides about control planes on one cluster from `kubeadm init`. The tests run in order."""

import re
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from support.cli import kubejoin, trusting
from support.control_plane import (
    COMPONENTS,
    HostFiles,
    admin_kubectl,
    days_left,
    members,
    new_host,
    pids,
    served,
)
from support.guides import Guide
from support.manual import blocks

from kubejoin.lab import KubeadmCluster, wait_for

pytestmark = [pytest.mark.root, pytest.mark.timeout(900)]

CERTIFICATES, HOSTS = Guide("control-plane-certificates.md"), Guide("control-plane-hosts.md")
SLOW = {"timeout": 400}


@pytest.fixture(scope="module")
def lab():
    """As kubeadm's own instructions leave a cluster. kubejoin has never run on it."""
    settings = {"encryptionAlgorithm": "ECDSA-P256"}  # Such keys are quick to make and to check.
    with (
        KubeadmCluster(verify_kubelets=False, cluster_configuration=settings) as cluster,
        ExitStack() as stack,
    ):
        copy_admin_conf(cluster.host)
        yield SimpleNamespace(cluster=cluster, stack=stack, hosts={})


def copy_admin_conf(host):
    host.write("/root/.kube/config", host.path("/etc/kubernetes/admin.conf").read_text())


def shortest_life(files):
    return min(days_left(files.certificate(name)) for name in files.names())


def test_certificates_are_renewed_now_and_later_by_the_timer(lab):
    host, files = lab.cluster.host, HostFiles(lab.cluster.host.path)
    files.age(20)
    copy_admin_conf(host)
    before = pids(host)
    seen = CERTIFICATES.run("1. See when they expire, on each control-plane host", host)
    assert re.search(r"apiserver .*19d", seen.stdout) and "warning [api-cert-expired]" in seen.stderr

    CERTIFICATES.run("2. Turn on automatic renewal, on each control-plane host", host, **SLOW)
    assert shortest_life(files) > 364 and days_left(served(host, 6443)) > 364
    restarted = [name for name, pid in pids(host).items() if pid != before[name]]
    assert restarted == ["kube-controller-manager", "kube-scheduler"]

    seen = CERTIFICATES.run("3. Check the result, on each control-plane host", host)
    assert "1 timers listed" in seen.stdout
    assert "cert-expired" not in seen.stderr and "kubeconfig-copy-old" in seen.stderr
    CERTIFICATES.run("4. Update your copies of admin.conf", host)
    assert "kubeconfig-copy-old" not in kubejoin("status", on=host).succeeded().causes

    files.age(100, ["apiserver"])
    host.run("systemctl", "start", "kubejoin-renew.service", check=True, **SLOW)
    assert days_left(served(host, 6443)) > 364
    # The next test needs a cluster that nothing renews.
    host.run(
        "systemctl", "disable", "--now", "kubejoin-renew.timer", "kubejoin-renew-boot.service", check=True
    )


def test_an_expired_control_plane_and_its_worker_are_recovered(lab):
    cluster, host, files = lab.cluster, lab.cluster.host, HostFiles(lab.cluster.host.path)
    [quoted] = blocks("guides/control-plane-certificates.md", "text")
    with cluster.worker("w1", resolvable=True) as worker:
        worker.run("kubeadm", "join", cluster.node_endpoint, *trusting(cluster), check=True, **SLOW)
        files.age(-2)
        files.age_kubelet(-2)
        HostFiles(worker.path).age_kubelet(-2, files.key("ca"))
        wait_for(lambda: quoted.strip() in host.run("kubectl", "get", "nodes").stderr, "the quoted error", 90)
        for machine in (host, worker):
            machine.reboot()
        wait_for(lambda: "refused" in host.run("kubectl", "get", "nodes").stderr, "a refused connection")

        CERTIFICATES.run("Recover an expired control plane", host, **SLOW)
        assert shortest_life(files) > 364 and list(pids(host)) == list(COMPONENTS)
        listed = CERTIFICATES.run("Recover an expired control plane", host, 1).stdout
        assert re.search(rf"^{host.name} +Ready ", listed, re.M)

        heading = "Recover workers that stay NotReady"
        assert kubejoin("status", on=worker).code == 1
        token = re.search(r"--token (\S+)", CERTIFICATES.run(heading, host).stdout)[1]
        CERTIFICATES.run(heading, worker, 1, {"TOKEN": token}, **SLOW)
        cluster.run_pod("hello", worker.name)
        cluster.kubectl("delete", "pod/hello", "node/w1", "--force")
    CERTIFICATES.run("4. Update your copies of admin.conf", host)
    assert CERTIFICATES.not_run() == []


def add_host(lab, name):
    cluster = lab.cluster
    host = lab.hosts[name] = lab.stack.enter_context(new_host(cluster, name))
    cluster.equip(host)
    values = {"cp-2": name, "10.0.0.11": host.ip}
    printed = HOSTS.run("1. Create a token, on an existing control-plane host", cluster.host, values=values)
    token, key = (re.search(rf"{flag} (\S+)", printed.stdout)[1] for flag in ("--token", "--certificate-key"))
    values |= {"k8s.example.com:6443": cluster.node_endpoint, "sha256:HASH": cluster.pin}
    values |= {"TOKEN": token, "KEY": key}
    heading = "2. Join, on the new host"
    assert HOSTS.script(heading, values=values).replace("\\", "").split() == printed.stdout.split()
    HOSTS.run(heading, host, values=values, env={"KUBEJOIN_PATCHES": cluster.PATCHES}, **SLOW)
    assert token[:6] not in kubejoin("token", "list", on=cluster.host).succeeded().out

    listed = HOSTS.run("3. Check the result, on the new host", host).stdout
    assert re.search(rf"^{name} +Ready +control-plane ", listed, re.M)
    assert list(pids(host)) == list(COMPONENTS)


def assert_hosts(cluster, *others):
    """These and the first are the cluster's only Nodes, and etcd's only members, and none is a learner."""
    names = [cluster.host.name, *others]
    assert members(cluster.host) == dict.fromkeys(names, False)
    assert admin_kubectl(cluster.host, "get", "nodes", "-o=name").stdout.split() == [
        f"node/{n}" for n in names
    ]


def test_two_hosts_are_added(lab):
    for name in ("cp-2", "cp-3"):
        add_host(lab, name)
    assert_hosts(lab.cluster, "cp-2", "cp-3")


def test_a_failed_host_is_replaced_by_one_of_the_same_name(lab):
    (failed := lab.hosts["cp-2"]).power_off()
    HOSTS.run("Replace a host that has failed", lab.cluster.host, **SLOW)
    assert_hosts(lab.cluster, "cp-3")
    add_host(lab, "cp-2")
    assert_hosts(lab.cluster, "cp-2", "cp-3")

    # Should the old machine come back, cleaning it up must not remove the new one.
    failed.power_on()
    assert kubejoin("leave", "--control-plane", on=failed).succeeded().result["deleted"] == []
    assert (pids(failed), HostFiles(failed.path).all()) == ({}, {})
    assert_hosts(lab.cluster, "cp-2", "cp-3")


def test_a_working_host_is_removed(lab):
    host = lab.hosts["cp-2"]
    said = HOSTS.run("Remove a host that works", host, **SLOW).stderr
    assert_hosts(lab.cluster, "cp-3")
    assert (pids(host), HostFiles(host.path).all()) == ({}, {})
    kept = re.search(r"/var/lib/kubejoin/private/[\w/-]+", said)[0]
    assert list(host.path(kept).rglob("member/snap/db")) and not host.path("/var/lib/etcd/member").exists()
    assert HOSTS.not_run() == []
