"""Leaves, and what a full disk or a read-only folder does to the writing commands."""

import json
import shutil
import sys

import pytest
from support.cli import files_under, into, kubejoin, new_name, read_until, running, trusting
from support.node import CA, CLIENT, CONFIG, FLAGS, KUBECONFIG, kubelet_runs, user_of
from support.tree import exactly

from kubejoin import lab

RECORD = "var/lib/kubejoin/record.json"
MOUNT = "import ctypes, sys; a = sys.argv; b = str.encode; "
MOUNT += "sys.exit(ctypes.CDLL(None).mount(b'tmpfs', b(a[1]), b'tmpfs', int(a[2]), b(a[3])))"
REMOUNT, READ_ONLY = 32, 1


@pytest.fixture
def root(tmp_path):
    return tmp_path.resolve()


@pytest.fixture
def join(cluster, root):
    line = ["join", cluster.endpoint, *trusting(cluster)]
    return lambda name, *more: kubejoin(*line, *into(root, name), *more).succeeded()


@pytest.fixture
def leave(root):
    return lambda *more, **options: kubejoin("leave", "--root", root, *more, **options)


def write(path, content, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)


def test_an_empty_root_is_empty_again(join, leave, root):
    join(name := new_name("leave"))
    kubejoin("renew", "--force", "--root", root).succeeded()
    before = exactly(root)
    assert str(root / KUBECONFIG) in leave("--dry-run").succeeded().result["removed"]
    assert exactly(root) == before
    planned = leave("--dry-run", output=None).succeeded().out
    order = [
        planned.index(step) for step in (f"kubectl drain {name}", "kubejoin leave", "kubectl delete node")
    ]
    assert order == sorted(order)
    said = leave(output=None).succeeded().out
    assert f"kubectl delete node {name}" in said and "kubectl drain" not in said  # It would wait for ever.
    assert list(root.iterdir()) == []
    assert leave().succeeded().result["changed"] is False
    assert list(root.iterdir()) == []


def test_what_was_replaced_comes_back_exactly_and_a_lost_backup_stops_everything(join, leave, root):
    write(root / CA, lab.CA.create(lab.CAKind.ECDSA).cert_pem, 0o440)
    write(root / CONFIG, b"\xef\xbb\xbfmaxPods: 7\r\n", 0o664)
    write(root / "etc/kubernetes/bootstrap-kubelet.conf", b"", 0o400)
    write(root / "srv/flags", b"# elsewhere\n")
    (root / FLAGS).symlink_to("../../../srv/./flags")
    write((root / CLIENT).with_name("kubelet-client-2020-01-01-00-00-00.pem"), b"earlier", 0o600)
    (root / CLIENT).symlink_to("kubelet-client-2020-01-01-00-00-00.pem")
    before = exactly(root)
    join(new_name("leave"), "--force")

    (backup,) = (root / "var/lib/kubejoin/private/backups").glob("config.yaml.*")
    content = backup.read_bytes()
    for damage in (lambda: backup.write_bytes(b"changed"), backup.unlink):
        damage()
        joined = exactly(root)
        assert str(backup) in leave().failed("record-unreadable")["fix"]
        assert exactly(root) == joined
    backup.write_bytes(content)
    leave().succeeded()
    assert exactly(root) == before


def test_the_membership_before_a_forced_join_comes_back(cluster, join, leave, root):
    join(first := new_name("leave"))
    before = exactly(root)
    join(new_name("leave"), "--force")
    leave().succeeded()
    assert exactly(root) == before
    assert user_of(cluster, root) == f"system:node:{first}"
    leave().succeeded()
    assert list(root.iterdir()) == []


def test_refusals_change_nothing(join, leave, root):
    def refused(cause):
        before = files_under(root)
        finding = leave().failed(cause)
        assert files_under(root) == before
        return finding["summary"]

    join(new_name("leave"))
    write(manifest := root / "etc/kubernetes/manifests/kube-apiserver.yaml", b"kind: Pod\n")
    refused("control-plane-host")
    manifest.unlink()
    (root / RECORD).unlink()
    assert "Another tool" in refused("node-not-joined")
    kubejoin("renew", "--force", "--root", root).succeeded()
    assert json.loads((root / RECORD).read_text())["origin"] == "repair"
    assert "only repaired" in refused("node-not-joined")


def test_after_another_tools_reset_the_timer_and_keys_are_removed(join, root):
    join(new_name("leave"))
    (root / RECORD).unlink()
    kubejoin("renew", "--force", "--install-timer", "--root", root).succeeded()
    write(keys := root / "var/lib/kubejoin/private/recovery.json", b"{}", 0o600)
    assert "run: kubejoin leave" in kubejoin("leave", "--root", root).failed("node-not-joined")["fix"]
    for reset in ("etc/kubernetes", "var/lib/kubelet"):
        shutil.rmtree(root / reset)
    before = files_under(root)
    listed = kubejoin("leave", "--root", root, "--dry-run").succeeded().result["removed"]
    assert {str(keys), str(root / "etc/systemd/system/kubejoin-renew.timer")} <= set(listed)
    assert files_under(root) == before
    assert kubejoin("leave", "--root", root).succeeded().result["removed"] == listed
    assert files_under(root) == {}


@pytest.mark.root
def test_a_real_kubelet_is_stopped_and_its_own_keys_are_removed(net_cluster, worker):
    # Certificates this short make the kubelet rotate within seconds. The signer backdates by five minutes.
    net_cluster.start_controller_manager("--cluster-signing-duration=30s")
    try:
        line = ["join", net_cluster.node_endpoint, *trusting(net_cluster), "--serving-cert=never"]
        before = exactly(worker.path("/etc/kubernetes"))
        written = kubejoin(*line, "--timeout=90s", on=worker).succeeded().result["files"]
    finally:
        net_cluster.start_controller_manager()
    link = worker.path(CLIENT, follow=False)
    lab.wait_for(lambda: link.is_symlink() and str(link.readlink()) not in written, "a rotation", 90)
    rotated = str(link.readlink())
    assert kubelet_runs(worker)
    removed = kubejoin("leave", on=worker).succeeded().result["removed"]
    assert not kubelet_runs(worker)
    assert {rotated, "/var/lib/kubelet/pki/kubelet.key"} <= set(removed)
    assert files_under(link.parent) == {}
    assert exactly(worker.path("/etc/kubernetes")) == before
    assert not worker.path("/var/lib/kubejoin").exists()


@pytest.mark.root
@pytest.mark.parametrize(
    ("folder", "fault"),
    [("var/lib/kubejoin", "full"), ("var/lib/kubelet/pki", "full"), ("var/lib/kubelet/pki", "read-only")],
)
def test_a_disk_that_takes_nothing_gives_a_finding_and_loses_nothing(net_cluster, worker, folder, fault):
    root, disk = worker.path("/srv/node"), f"/srv/node/{folder}"

    def mount(flags):
        worker.run(sys.executable, "-c", MOUNT, disk, str(flags), "size=256k", check=True)

    def agents_files():
        return {name: data for name, data in files_under(root).items() if "var/lib/kubejoin" not in name}

    worker.path(disk).mkdir(parents=True)
    mount(0)
    join = ["join", net_cluster.node_endpoint, *trusting(net_cluster), *into("/srv/node", worker.name)]
    for words in (join, ["renew", "--force", "--root=/srv/node"], ["leave", "--root=/srv/node"]):
        filler = worker.path(f"{disk}/filler")
        if fault == "full":
            with pytest.raises(OSError, match="No space"):
                filler.write_bytes(bytes(1 << 20))
        else:
            mount(REMOUNT | READ_ONLY)
        # Removing keys takes no room.
        if (words[0], folder, fault) != ("leave", "var/lib/kubelet/pki", "full"):
            before = agents_files()
            fix = kubejoin(*words, on=worker).failed("file-access-failed")["fix"]
            assert ("Free some space" if fault == "full" else "Remount") in fix and disk in fix
            assert agents_files() == before
            assert words[0] != "leave" or json.loads((root / RECORD).read_text())["phase"] == "joined"
        mount(REMOUNT)
        filler.unlink(missing_ok=True)
        kubejoin(*words, on=worker).succeeded()
    assert files_under(root) == {}


def test_leave_lists_what_an_unfinished_join_left(cluster, root):
    with running("join", cluster.endpoint, *trusting(cluster), *into(root), "--serving-cert=always") as join:
        read_until(join, "in CSR kubejoin-serving-")
    left = sorted(str(root / name) for name in files_under(root))
    assert "A join has begun" in kubejoin("status", "--root", root).failed("node-not-joined")["fix"]
    assert kubejoin("leave", "--root", root, "--dry-run").succeeded().result["removed"] == left
    assert all(path in kubejoin("leave", "--root", root, output=None).succeeded().out for path in left[:1])
    assert left and not files_under(root)
