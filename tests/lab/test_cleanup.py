"""Nothing outlives a lab, however its owner ends."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from kubejoin.lab import cgroups, wait_for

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
        cp.wait_ready("doomed")
        cp.run_pod("doomed", "doomed")
        worker.popen("sleep", "1000")
        print(worker.cgroup, flush=True)
        sys.stdin.read()
thread = threading.Thread(target=lab)
thread.start()
thread.join()
"""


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
        pytest.param(
            WITH_A_POD_FROM_A_THREAD, signal.SIGKILL, id="killed-with-a-pod", marks=pytest.mark.root
        ),
    ],
)
def test_nothing_outlives_the_owner(program, number, tmp_path):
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
        assert cgroup and len(started) >= 4 and any(tmp_path.iterdir())
        os.killpg(owner.pid, number)
        owner.wait()
    wait_for(lambda: not started & living_processes().keys(), "the lab's processes to end", 30)
    assert not list(tmp_path.iterdir())
    assert not any(path.exists() for path in cgroups.paths(cgroup).values())
