"""Kills the commands that change a control plane's files, between every two file operations."""

import itertools
import shutil
import signal

import pytest
from support.aging import FolderNode
from support.cli import files_under
from support.control_plane import HostFiles, days_left, redated
from support.forks import run_forked
from support.host_folder import KUBEADM_CONFIG, PRIVATE, copy_of, made_by_kubeadm

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    with made_by_kubeadm(tmp_path_factory.mktemp("made").resolve()) as cluster_and_tree:
        yield cluster_and_tree


@pytest.fixture
def host(made, tmp_path):
    with copy_of(made, tmp_path) as folder:
        yield folder


def kills(host, words, at_least=30):
    """Gives after each kill, with the host as that left it. The next run starts from the first state again."""
    start = host.root.with_name("start")
    shutil.copytree(host.root, start, symlinks=True)
    for point in itertools.count(1):
        ending = run_forked([*words, "--root", host.root], kill_before=point)
        if ending.code == 0:
            assert point > at_least
            return
        assert ending.code == -signal.SIGKILL, ending
        yield point
        shutil.rmtree(host.root)
        shutil.copytree(start, host.root, symlinks=True)


@pytest.mark.timeout(900)
def test_a_revival_that_is_killed_between_every_two_file_operations(host, made, record_property):
    """Every kind of write is in it: the CAs, their copies, the certificates, a new name, the kubelet's, the backups."""
    host.age_cas(-1)
    host.age(-1)
    host.age_kubelet(-1)
    words = ["repair", "--control-plane", "--serving-cert=never", "--api-san=api.example.com"]
    for point in kills(host, words):
        record_property("points", point)
        host.check_whole()
        host.run(*words).succeeded()
        host.check_whole()
        assert min(days_left(host.certificate(name)) for name in host.names()) > 364
        assert {host.ca_in(name) for name in ("admin.conf", "kubelet.conf")} == {host.certificate("ca")}
        assert not [name for name in host.all() if "draft" in name]
    assert "api.example.com" in made[0].api("GET", KUBEADM_CONFIG)["data"]["ClusterConfiguration"]


@pytest.mark.timeout(900)
def test_a_leave_that_is_killed_between_every_two_file_operations(host):
    (data := host.path("/var/lib/etcd/member/snap")).mkdir(parents=True)
    (data / "db").write_text("the cluster")
    before, words = set(host.all().values()) | {b"the cluster"}, ["leave", "--control-plane"]
    for _ in kills(host, words):
        # No API server is left to start on an etcd that has lost its data.
        assert data.exists() or not host.path("/etc/kubernetes/manifests/kube-apiserver.yaml").exists()
        host.check_private()
        host.run(*words).succeeded()
        assert host.all() == {} and not data.exists()
        assert before <= set(files_under(host.root / PRIVATE).values())


def test_a_worker_that_is_killed_while_it_takes_up_a_renewed_ca(made, tmp_path):
    cluster = made[0]
    node = FolderNode(cluster, tmp_path.resolve() / "node")
    node.trust(redated(cluster.ca.cert, cluster.ca.key, -1, 3650))
    files = HostFiles(lambda logical: node.root / logical.lstrip("/"))
    for _ in kills(node, ["renew"], at_least=10):
        node.run("renew").succeeded()
        assert files.ca_in("kubelet.conf") == files.certificate("ca") == cluster.ca.cert
        assert node.run("status").succeeded().findings == []
