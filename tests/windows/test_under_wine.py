"""Windows Python, under Wine, against a real API server."""

from contextlib import contextmanager
from pathlib import Path

import pytest
from support import windows
from support.cli import NODE_IP, files_under, finish, new_name, read_until, trusting
from support.node import certificate, load
from support.windows import ADDRESS, CONFIG, CRT, KEY, put, signed_names
from windows.wine import on_z

from kubejoin.lab.errors import wait_for

HOLD = "import sys; file = open(sys.argv[1]); print('held', file=sys.stderr, flush=True); sys.stdin.read()"
LOCK = """
import sys, pathlib, kubejoin.host.lock, kubejoin.run
with kubejoin.host.lock.locked(pathlib.Path('C:/var/lib/kubejoin'), kubejoin.run.Run(60, None)):
    print('held', file=sys.stderr, flush=True)
    sys.stdin.read()
"""
HOLD_DESKTOP = """
import ctypes, sys
ctypes.windll.user32.GetDesktopWindow()
print('held', file=sys.stderr, flush=True)
sys.stdin.read()
"""
IMPORT_ALL = """
import importlib, pathlib, sys, kubejoin
top = pathlib.Path(kubejoin.__file__).parent
names = ['.'.join(path.relative_to(top.parent).with_suffix('').parts) for path in top.rglob('*.py')]
names = [name for name in names if '.lab.' not in name and '__main__' not in name and 'demo_script' not in name]
print(sys.platform, len([importlib.import_module(name.removesuffix('.__init__')) for name in names]))
"""


def start(pc, *words):
    return pc.popen(pc.python, "-m", "kubejoin", *words, "-o", "json")


def kubejoin(pc, *words):
    return finish(start(pc, *words))


@contextmanager
def holding(pc, program, *arguments):
    with pc.popen(pc.python, "-c", program, *arguments) as holder:
        read_until(holder, "held")
        yield


def broken_node(pc, cluster):
    name = new_name("win")
    windows.install_calico(pc.c, cluster, windows.admin(cluster))
    windows.as_if_the_kubelet_ran(pc.c, cluster, name)
    return name


def repair_words(name, *more):
    return ["repair", "--profile", "windows", "--approve", "--node-name", name, *more]


@pytest.fixture
def service(pc, cluster):
    """Installs and starts the stand-in kubelet in Wine's service manager."""

    def install(name):
        program = Path(__file__).with_name("kubelet_service.py")
        put(pc.c / "k/kubelet.py", pc.launcher(program).encode())
        line = f"{on_z(pc.python.with_name('pythonw.exe'))} C:\\k\\kubelet.py {name}"
        for words in (["create", "kubelet", "binpath=", line], ["start", "kubelet"]):
            assert pc.run("sc", *words).returncode == 0
        cluster.wait_ready(name)

    yield install
    put(pc.c / "k/stoppable", b"")
    pc.run("net", "stop", "kubelet")
    pc.run("sc", "delete", "kubelet")


@pytest.fixture
def desktop(pc):
    """Otherwise schtasks starts Wine's explorer, which keeps its pipes open for as long as kubejoin lives."""
    with holding(pc, HOLD_DESKTOP):
        yield


def test_every_module_but_the_labs_can_be_imported(pc):
    done = pc.run(pc.python, "-c", IMPORT_ALL)
    assert done.returncode == 0, done.stderr
    platform, count = done.stdout.split()
    assert (platform, int(count) > 100) == ("win32", True)


def test_repair_installs_the_pair_and_restarts_the_service(pc, cluster, service):
    name = broken_node(pc, cluster)
    config = (pc.c / CONFIG).read_bytes()
    service(name)
    process = start(pc, *repair_words(name, "-v"))
    seen = read_until(process, "is not ready to stop")
    put(pc.c / "k/stoppable", b"")
    done = finish(process, seen=seen).succeeded()
    assert signed_names(pc.c, cluster) == {name, ADDRESS}
    assert done.result["started"]
    assert certificate(pc.c / "k/served-2") == certificate(pc.c / CRT) != certificate(pc.c / "k/served-1")
    assert "C:\\var\\lib\\kubelet\\pki\\kubelet.key" in done.result["files"]
    assert done.causes == ["kubelet-api-open"]
    assert b"\r" not in (pc.c / CRT).read_bytes() + (pc.c / KEY).read_bytes()
    # Wine turns an ACL into a mode: all this shows is that one came with each file.
    private = [pc.c / KEY, pc.c / "var/lib/kubejoin/private"]
    assert [path.stat().st_mode & 0o007 for path in private] == [0, 0]

    assert not kubejoin(pc, "repair").succeeded().result["changed"]
    assert kubejoin(pc, "renew", "--force").succeeded().result["renewed"] == ["serving"]
    assert certificate(pc.c / "k/served-3") == certificate(pc.c / CRT)
    assert kubejoin(pc, "status").succeeded().result["ready"]
    assert (pc.c / CONFIG).read_bytes() == config


def test_a_missing_service_is_named(pc, cluster):
    finding = kubejoin(pc, *repair_words(broken_node(pc, cluster))).failed("host-not-ready")
    assert "Install the kubelet service" in finding["fix"]


def test_a_replace_waits_for_an_open_file(pc, cluster):
    name = broken_node(pc, cluster)
    key, crt = (pc.c / KEY).read_bytes(), (pc.c / CRT).read_bytes()
    with holding(pc, HOLD, f"C:/{CRT}"):
        process = start(pc, *repair_words(name, "--root", "C:\\"))
        wait_for(lambda: (pc.c / KEY).read_bytes() != key, "the first of the two renames", 120)
        assert (pc.c / CRT).read_bytes() == crt
    finish(process).succeeded()
    assert signed_names(pc.c, cluster) == {name, ADDRESS}


def test_a_file_that_stays_open_leaves_the_old_pair(pc, cluster):
    words = repair_words(name := broken_node(pc, cluster), "--root", "C:\\")
    before = files_under(pc.c / "var/lib/kubelet")
    with holding(pc, HOLD, f"C:/{CRT}"):
        assert "holds it open" in kubejoin(pc, *words).failed("file-access-failed")["summary"]
    assert files_under(pc.c / "var/lib/kubelet").items() >= before.items()
    kubejoin(pc, *words).succeeded()
    assert signed_names(pc.c, cluster) == {name, ADDRESS}


def test_the_lock_keeps_a_second_run_out_and_leaves_nothing(pc):
    with holding(pc, LOCK):
        kubejoin(pc, "leave", "--timeout", "3s").failed("another-run-active")
    assert not (pc.c / "var").exists()


@pytest.mark.parametrize(
    ("profile", "config", "client"),
    [
        ("windows", CONFIG, "kubejoin-client.pem"),
        ("kubelet", "etc/kubernetes/kubelet.conf", "kubelet-client.pem"),
    ],
)
def test_a_node_joins_renews_and_leaves_without_links(pc, cluster, profile, config, client):
    name, root = new_name("win"), ["--root", "C:\\"]
    join = ["join", cluster.endpoint, *trusting(cluster), "--profile", profile]
    join += ["--node-name", name, "--node-ip", NODE_IP, "--serving-cert", "always", *root]

    def approving(*words):
        process = start(pc, *words)
        seen = read_until(process, "Asked for a serving certificate")
        cluster.approve(seen.split()[-1])
        return finish(process, seen=seen).succeeded()

    approving(*join)
    user = load(pc.c / config)["users"][0]["user"]
    assert user["client-key"] == f"C:\\var\\lib\\kubelet\\pki\\{client}"
    assert not list(pc.c.glob("var/lib/kubelet/pki/*current*"))
    assert not kubejoin(pc, *join).succeeded().result["changed"]
    assert approving("renew", "--force", *root).result["renewed"] == ["client", "serving"]
    status = kubejoin(pc, "status", *root).succeeded()
    assert (status.result["accepted"], status.causes) == (True, [])
    kubejoin(pc, "leave", *root).succeeded()
    assert [*pc.c.glob("var"), *pc.c.glob("etc"), *pc.c.glob("k/config")] == []


def test_the_scheduled_task_is_registered_and_leave_removes_it(pc, cluster, desktop):
    windows.install_calico(pc.c, cluster, windows.admin(cluster))
    name = new_name("win")
    flags = ["--profile=windows", "--approve", "--node-name", name, "--node-ip", ADDRESS]
    kubejoin(pc, "join", cluster.endpoint, *trusting(cluster), *flags, "--no-start").succeeded()
    cluster.api("POST", "/api/v1/nodes", {"metadata": {"name": name}})
    for flags, changed in (([], True), (["--approve"], True), (["--approve"], False)):
        outcome = kubejoin(pc, "renew", "--install-timer", *flags).succeeded()
        assert outcome.result["changed"] == changed, (outcome.result["actions"], outcome.result["files"])
    (task,) = pc.c.glob("windows/system32/[Tt]asks/kubejoin-renew")
    # Wine keeps a task without its actions, so they are read from the definition that it was given.
    assert "Renew this node" in task.read_text()
    assert "-m kubejoin renew --approve" in (pc.c / "var/lib/kubejoin/kubejoin-renew.xml").read_text("utf-16")
    kubejoin(pc, "leave").succeeded()
    assert not task.exists() and not (pc.c / "var").exists()


def test_a_join_approves_with_the_admins_config_that_it_keeps(pc, cluster):
    windows.install_calico(pc.c, cluster, windows.admin(cluster))
    config, name = (pc.c / CONFIG).read_bytes(), new_name("win")
    flags = ["--profile", "windows", "--approve", "--node-name", name, "--node-ip", NODE_IP, "--no-start"]
    kubejoin(pc, "join", cluster.endpoint, *trusting(cluster), *flags).succeeded()
    assert signed_names(pc.c, cluster) == {name, NODE_IP}
    assert (pc.c / CONFIG).read_bytes() == config
