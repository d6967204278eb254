"""A real node of a pool that returns by itself, and recovery under kills and beside the released approver."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.aging import EXPIRED, minted, put_in_store
from support.approver import Site
from support.cli import files_under, kubejoin, read_until, running
from support.forks import run_forked
from support.node import CLIENT, SERVING, user_of
from support.pools import Pool, has_binding
from support.real_node import RealNode
from support.recovery import BoundNode, registered
from support.released import released_source

from kubejoin.kube.csr import Csr
from kubejoin.lab import ControlPlane, wait_for


@pytest.fixture(scope="module")
def site():
    with ControlPlane(controller_args=["--kube-api-qps=500"]) as cluster:
        site = Site(cluster)
        site.admin("cluster", "prepare", "--recovery")
        yield site


@pytest.mark.root
@pytest.mark.timeout(600)
def test_a_node_that_expired_while_it_was_off_is_ready_after_a_boot():
    with ControlPlane(network=True) as cluster, cluster.worker("web-1") as worker:
        site, node = Site(cluster), RealNode(cluster, worker)
        site.admin("cluster", "prepare", "--recovery", "--endpoint", cluster.node_endpoint)
        with site.running():
            node.run(*Pool(site, "web", f"{worker.ip}/32").line).succeeded()
            node.check_logs()
            assert [
                each for each in node.run("status").succeeded().findings if "recovery" in each["cause"]
            ] == []
            uid, settings = node.object()["metadata"]["uid"], node.files()

            # Its files can be reached only while it is on, so they are aged once its kubelet has stopped.
            node.execute("systemctl", "stop", "kubelet", "kubejoin-renew.timer", "kubejoin-renew.service")
            put_in_store(worker.path("/") / CLIENT, minted(cluster.ca, "web-1", EXPIRED))
            served = minted(cluster.ca, "web-1", EXPIRED, dns=["web-1"], ips=[worker.ip])
            put_in_store(worker.path("/") / SERVING, served)
            worker.power_off()

            def ready():
                return next(each for each in node.object()["status"]["conditions"] if each["type"] == "Ready")

            wait_for(lambda: ready()["status"] == "Unknown", "the Node to be given up", 120)
            worker.power_on()
            wait_for(lambda: ready()["status"] == "True", "the Node to be Ready again", 120)
            wait_for(lambda: node.run("status").code == 0, "the node to be healthy", 90)
            node.check_logs()
            assert node.object()["metadata"]["uid"] == uid and registered(site, "web-1").counter == 2
            assert all(node.files()[each] == settings[each] for each in ("config.yaml", "kubeadm-flags.env"))

            # A copy of this disk, which has the present key, is refused while the real kubelet runs.
            copy = Path(cluster.dir, "copy")
            for folder in ("etc/kubernetes", "var/lib/kubelet/pki", "var/lib/kubejoin"):
                shutil.copytree(worker.path(f"/{folder}"), copy / folder, symlinks=True)
            with cluster.worker("thief") as thief:
                shutil.copytree(copy, thief.path("/"), symlinks=True, dirs_exist_ok=True)
                put_in_store(thief.path("/") / CLIENT, minted(cluster.ca, "web-1", EXPIRED))
                thief.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--hostname-override=web-1\n")
                refusal = kubejoin("renew", on=thief).failed("recovery-refused")
            assert "is running" in refusal["evidence"][0] and registered(site, "web-1").counter == 2

            worker.power_off()
            cluster.api("DELETE", "/api/v1/nodes/web-1")
            wait_for(lambda: not has_binding(site, "web-1"), "its place to be freed")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("expired", [True, False], ids=["recovery", "new-key"])
def test_killed_between_every_two_file_operations(site, tmp_path, expired):
    """Each round starts from where the last one ended, since the binding moves on and a copy would be refused."""
    with site.running():
        node = BoundNode(site, tmp_path, f"killed-{expired}".lower(), f"192.0.2.{10 + expired}")
        for point in itertools.count(1):
            put_in_store(tmp_path / CLIENT, minted(site.cluster.ca, node.name, EXPIRED if expired else 0.1))
            ending = run_forked(["renew", "--root", tmp_path, "--timeout=60s"], kill_before=point)
            assert ending.code in (0, -signal.SIGKILL), ending
            assert not [each for each in node.run("renew").succeeded().causes if "recovery" in each], point
            assert not node.run("renew").succeeded().result["changed"]
            assert not [name for name in files_under(tmp_path) if "draft" in name]
            if ending.code == 0:
                break
    assert user_of(site.cluster, tmp_path) == f"system:node:{node.name}"
    assert point > 5 and registered(site, node.name).copy_seen is None


def released(folder):
    """Runs the released version from git's history."""
    source = released_source(folder)

    def run(*words):
        environment = os.environ | {"PYTHONPATH": str(source)}
        argv = [sys.executable, "-m", "kubejoin", *map(str, words)]
        return subprocess.run(argv, env=environment, capture_output=True, text=True, check=True)

    assert "--pool" not in run("token", "create", "--help").stdout
    return run


def test_the_released_approver_approves_nothing_wrongly_on_the_new_objects(site, tmp_path):
    old, pool = released(tmp_path), Pool(site, "mixed", "198.51.100.0/24")
    kubeconfig = f"--kubeconfig={site.cluster.admin_kubeconfig}"
    with site.running():
        pool.join(tmp_path / "member", "mixed-1", "198.51.100.1").succeeded()
        expired = BoundNode(site, tmp_path / "expired", "mixed-old", "192.0.2.30")
    site.cluster.api("DELETE", site.cluster.csr_path)

    pool.ask(("mixed-2", "198.51.100.2"), ("mixed-1", "198.51.100.1"), ("mixed-old", "198.51.100.3"))
    site.client("mixed-1", pool.token)
    site.serving("mixed-1", "mixed-1", "198.51.100.2")
    site.serving("other", "other", "198.51.100.1")
    own = site.serving("mixed-1", "mixed-1", "198.51.100.1")
    expired.expire()
    with running("renew", "--root", expired.root) as process:
        read_until(process, "upgrade it")
    put_in_store(tmp_path / "member" / CLIENT, minted(site.cluster.ca, "mixed-1", 0.1))
    (unanswered,) = (
        each
        for each in kubejoin("renew", "--root", tmp_path / "member").succeeded().findings
        if "recovery" in each["cause"]
    )
    assert "upgrade it" in unanswered["fix"]

    old("approver", "run", "--once", "--allow-cidr=198.51.100.0/24", kubeconfig)
    assert site.approved() == {own} and sum(csr.undecided for csr in map(Csr, site.cluster.csrs())) == 8
    assert "mixed-1" in old("binding", "list", kubeconfig).stdout

    # Its `binding set` keeps the recovery key, and its new token for the node ends it.
    old("binding", "set", "mixed-old", "--ip=192.0.2.31", kubeconfig)
    assert registered(site, "mixed-old")
    old("token", "create", "--node=mixed-old", "--ip=192.0.2.31", "--replace", kubeconfig)
    assert registered(site, "mixed-old") is None
    with site.running():
        expired.run("renew").failed("recovery-refused")
