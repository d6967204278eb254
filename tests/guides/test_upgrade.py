"""Follows the upgrade guide, from kubejoin 0.1.0 and Kubernetes 1.33. The tests run in order."""

import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import checkout_image
from support.admin import CLUSTER_ROLE_BINDINGS
from support.cli import kubejoin
from support.control_plane import pids
from support.guides import Guide
from support.released import released_source

from kubejoin.lab import POD_GREETING, KubeadmCluster, programs, wait_for

pytestmark = [pytest.mark.root, pytest.mark.timeout(1200)]

GUIDE = Guide("upgrade.md")
SLOW = {"timeout": 600}
BUNDLE = "kubejoin-VERSION-linux-amd64.tar.gz"
KUBEADMS_APPROVAL = f"{CLUSTER_ROLE_BINDINGS}/kubeadm:node-autoapprove-bootstrap"
# The lab has no CoreDNS, and kubeadm's trial Job does not finish in it.
LAB_FLAGS = (
    f"--patches={KubeadmCluster.PATCHES} "
    "--ignore-preflight-errors=CoreDNSUnsupportedPlugins,CoreDNSMigration,CreateJob"
)


def sh(machine, script):
    return machine.run("bash", "-e", "-o", "pipefail", "-c", script, check=True, **SLOW).stdout


def pack_bundle(machine, source):
    """A stand-in for a release's files, in /: its program runs `source` on the tests' Python."""
    program = f'#!/bin/sh\nPYTHONPATH={source} exec {sys.executable} -m kubejoin "$@"\n'
    machine.write("/var/tmp/kubejoin/kubejoin", program).chmod(0o755)
    sh(machine, f"tar -czf {BUNDLE} -C /var/tmp kubejoin; sha256sum {BUNDLE} > SHA256SUMS")


def install(machine, *binaries):
    """A stand-in for the package manager."""
    for binary in binaries:
        (target := machine.path(f"/usr/bin/{binary.name}")).unlink()
        shutil.copy(binary, target)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """kubejoin 0.1.0 has prepared the cluster, applied its manifests, joined a worker and installed its timer."""
    old = released_source(tmp_path_factory.mktemp("released"))
    settings = {"encryptionAlgorithm": "ECDSA-P256"}  # Such keys are quick to make and to check.
    with (
        KubeadmCluster("1.33", verify_kubelets=False, cluster_configuration=settings) as cluster,
        cluster.worker("node-1") as worker,
    ):
        host = cluster.host
        host.write("/root/.kube/config", host.path("/etc/kubernetes/admin.conf").read_text())
        for machine in (host, worker):
            pack_bundle(machine, old)
            sh(machine, f"tar -xf {BUNDLE} -C /opt; ln -s /opt/kubejoin/kubejoin /usr/local/bin/kubejoin")
        sh(host, "kubejoin cluster prepare --bound-only")
        cluster.api("DELETE", KUBEADMS_APPROVAL)
        # There is no image of that release, so its approver runs beside its Deployment.
        sh(host, "kubejoin approver manifests --image lab.invalid/kubejoin:0.1.0 | kubectl apply -f -")
        with host.popen("kubejoin", "approver", "run") as approver:
            try:
                sh(worker, sh(host, f"kubejoin token create --node {worker.name} --ip {worker.ip}"))
            finally:
                approver.terminate()
        sh(worker, "kubejoin renew --install-timer")
        yield SimpleNamespace(cluster=cluster, host=host, worker=worker)


def kubelet_state(machine):
    """Its process, and its certificates."""
    pid = sh(machine, "systemctl show kubelet --value -p MainPID")
    return pid, sh(machine, "sha256sum /var/lib/kubelet/pki/kubelet-*-current.pem")


def test_kubejoin_is_upgraded_and_the_kubelet_is_left_alone(lab):
    heading, worker = "Upgrade kubejoin, on each machine", lab.worker
    for machine in (lab.host, worker):
        before = kubelet_state(machine)
        assert "--pool" not in sh(machine, "kubejoin token create --help")
        pack_bundle(machine, Path(__file__).parents[2] / "src")
        GUIDE.run(heading, machine)
        assert "--pool" in sh(machine, "kubejoin token create --help")
        assert kubelet_state(machine) == before

    runs_at_boot = ("systemctl", "is-enabled", "kubejoin-renew-boot.service")
    assert worker.run(*runs_at_boot).returncode
    GUIDE.run(heading, worker, 1)
    worker.run(*runs_at_boot, check=True)
    worker.run("systemctl", "start", "kubejoin-renew.service", check=True)
    assert kubelet_state(worker) == before


def test_the_approver_is_upgraded_and_keeps_the_bindings(lab):
    host, worker = lab.host, lab.worker
    host.write("/var/tmp/approver.tar", checkout_image.archive())
    host.import_images("/var/tmp/approver.tar")
    account = "--as=system:serviceaccount:kubejoin-system:kubejoin-approver"
    may_delete_csrs = ("kubectl", "auth", "can-i", "delete", "certificatesigningrequests", account)
    assert host.run(*may_delete_csrs).stdout == "no\n"
    values = {"IMAGE": checkout_image.IMAGE}
    GUIDE.run("Upgrade the approver, on a control-plane host", host, values=values, **SLOW)
    assert host.run(*may_delete_csrs).stdout == "yes\n"

    # Only the worker's binding lets the new pod approve its address.
    before = kubelet_state(worker)[1]
    sh(worker, "kubejoin renew --force")
    assert set(kubelet_state(worker)[1].splitlines()).isdisjoint(before.splitlines())


def test_the_control_plane_is_upgraded_and_still_admits_only_bound_tokens(lab):
    cluster, host, new = lab.cluster, lab.host, programs("1.34")
    sh(host, "kubejoin cluster prepare --serving-certs; kubejoin binding import; kubejoin repair")
    heading = "1. Check the cluster and its nodes"
    GUIDE.run(heading, host)
    assert "next upgrade" in GUIDE.run(heading, lab.worker, 1).stderr
    sh(lab.worker, "kubejoin repair")
    assert "next upgrade" not in GUIDE.run(heading, lab.worker, 1).stderr

    install(host, new.kubeadm)
    cluster.equip(host, new)
    heading = "2. Upgrade the control plane, on the first control-plane host"
    said = GUIDE.run(heading, host, values={"v1.34.3": f"v{new.version} {LAB_FLAGS}"}, input="y\n", **SLOW)
    assert cluster.api("GET", "/version")["gitVersion"] == f"v{new.version}"
    assert "plain-tokens-approved" in said.stderr
    assert cluster.api("GET", KUBEADMS_APPROVAL, check=False)["code"] == 404


def wait_for_new_static_pods(host, old):
    wait_for(lambda: set(pids(host).values()).isdisjoint(old.values()), "the static pods to restart", 300)
    wait_for(lambda: kubejoin("status", on=host).code == 0, "the control plane to be healthy", 300)


def test_the_nodes_are_upgraded_and_keep_their_certificates(lab):
    cluster, host, new = lab.cluster, lab.host, programs("1.34")
    static_pods = pids(host)
    for machine in (host, lab.worker):
        values, (pid, certificates) = {"node-1": machine.name}, kubelet_state(machine)
        GUIDE.run("3. Upgrade each node", host, values=values, **SLOW)
        assert cluster.api("GET", f"/api/v1/nodes/{machine.name}")["spec"]["unschedulable"]
        install(machine, new.kubeadm, new.kubelet)
        skipped = {"kubeadm upgrade node\n": ""} if machine is host else {}
        GUIDE.run("3. Upgrade each node", machine, 1, skipped, **SLOW)
        if machine is host:
            wait_for_new_static_pods(host, static_pods)
        GUIDE.run("3. Upgrade each node", machine, 2)
        assert kubelet_state(machine)[0] != pid and kubelet_state(machine)[1] == certificates
        GUIDE.run("4. Return the node to service, on a control-plane host", host, values=values)

    said = GUIDE.run("5. Check the result, on a control-plane host", host)
    assert re.findall(rf"^(\S+) +Ready .* v{new.version}$", said.stdout, re.M) == [host.name, lab.worker.name]
    assert "plain-tokens-approved" not in said.stderr and "self-signed" not in said.stderr
    for machine in (host, lab.worker):
        assert (
            kubejoin("status", on=machine).succeeded().result["serving_certificate"]["issuer"]
            == "CN=kubernetes"
        )
    cluster.run_pod("hello", lab.worker.name)
    assert (
        wait_for(lambda: cluster.kubectl("logs", "hello", check=False).stdout, "logs") == f"{POD_GREETING}\n"
    )
    assert GUIDE.not_run() == []
