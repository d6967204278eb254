"""Nothing outlives a lab and the host is as before, however the owner ends."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from kubejoin.lab import cgroups, wait_for

pytestmark = pytest.mark.lab

LOOPBACK = """
import sys
from kubejoin.lab import ControlPlane
with ControlPlane(kubeadm_objects=False) as cp:
    cp.run_beside("sleeper", ["/bin/sleep", "1000"], {})
    print("no-cgroup", flush=True)
    sys.stdin.read()
"""

WITH_A_POD_FROM_A_THREAD = """
import sys, threading
from kubejoin.lab import ControlPlane
def lab():
    with ControlPlane(network=True) as cp, cp.worker("doomed", resolvable=True) as worker:
        worker.run(*cp.kubeadm("token", "create", "--print-join-command").stdout.split(), check=True)
        worker.reboot()
        cp.wait_ready("doomed")
        cp.run_pod("doomed", "doomed")
        worker.popen("sleep", "1000")
        print(worker.cgroup, flush=True)
        sys.stdin.read()
thread = threading.Thread(target=lab)
thread.start()
thread.join()
"""


# The kernel itself changes these.
RESTLESS_SYSCTLS = {"ns_last_pid", "perf_event_max_sample_rate", "hung_task_warnings", "stat_refresh"}
NODE_FOLDERS = ["/etc/kubernetes", "/etc/cni/net.d", "/var/lib/kubelet", "/var/lib/cni", "/var/log/pods"]


def sysctls() -> dict[Path, bytes]:
    values = {}
    for path in Path("/proc/sys").rglob("*"):
        with suppress(OSError):
            if path.stat().st_mode & 0o200 and path.name not in RESTLESS_SYSCTLS:
                values[path] = path.read_bytes()
    return values


def cgroups_near_the_labs() -> set[Path]:
    """Those at the root of each hierarchy and beside a machine's, less those of labs that run meanwhile."""
    parents = {each for top, lab in cgroups.paths("lab").items() for each in (top, lab.parent)}
    found = {path for parent in parents for path in parent.iterdir() if path.is_dir()}
    return {path for path in found if not path.name.startswith("kubejoin-lab-")}


def host_state() -> dict[str, object]:
    return {
        "cgroups": cgroups_near_the_labs(),
        "hierarchies": [line.split()[:2] for line in Path("/proc/cgroups").read_text().splitlines()],
        "mounts": Path("/proc/self/mountinfo").read_text(),
        "sysctls": sysctls(),
        "interfaces": socket.if_nameindex(),
        "name": socket.gethostname(),
        "folders": [folder for folder in NODE_FOLDERS if Path(folder).exists()],
    }


def living_processes() -> dict[int, int]:
    """Each process with its parent."""
    parents = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                parents[int(process.name)] = int(parent)
    return parents


def descendants(pid: int, parents: dict[int, int]) -> set[int]:
    children = {child for child, parent in parents.items() if parent == pid}
    return children.union(*(descendants(child, parents) for child in children))


@pytest.mark.parametrize(
    ("program", "number"),
    [
        pytest.param(LOOPBACK, signal.SIGINT, id="ctrl-c"),
        pytest.param(LOOPBACK, signal.SIGKILL, id="killed"),
        pytest.param(WITH_A_POD_FROM_A_THREAD, None, id="ended-with-a-pod", marks=pytest.mark.root),
        pytest.param(
            WITH_A_POD_FROM_A_THREAD, signal.SIGKILL, id="killed-with-a-pod", marks=pytest.mark.root
        ),
    ],
)
def test_nothing_outlives_the_owner(program, number, tmp_path):
    before = host_state()
    # A machine shares this folder, and a system that boots would ordinarily empty it.
    bystander = tmp_path / "bystander"
    bystander.touch()
    # A shell's background job inherits an ignored SIGINT, which Python then leaves ignored.
    interruptible = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen(
        [sys.executable, "-c", interruptible + program],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as owner:
        cgroup = owner.stdout.readline().strip()
        started = descendants(owner.pid, living_processes())
        assert cgroup and len(started) >= 4 and any(tmp_path.glob("kubejoin-lab-*"))
        assert host_state() == before
        if number:
            os.killpg(owner.pid, number)
        else:
            owner.stdin.close()
        owner.wait()
    wait_for(lambda: not started & living_processes().keys(), "the lab's processes to end", 30)
    assert list(tmp_path.iterdir()) == [bystander]
    assert host_state() == before
    assert not any(path.exists() for path in cgroups.paths(cgroup).values())
