"""Clean up after a lab, however its owner ended: guardian.py DIRECTORY [CGROUP...].

The lab's daemons join this process's group as they are forked, and a machine's systemd joins its cgroups
before it leaves the group, so none can be missed. Standard input ends when the owner is done or dead.
"""

import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path


def kill_group() -> bool:
    """Kill the other members of this process group; true when none is left."""
    alone = True
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, _, group = (process / "stat").read_bytes().rpartition(b")")[2].split()[:3]
            if int(group) == os.getpid() != int(process.name) and state != b"Z":
                os.kill(int(process.name), signal.SIGKILL)
                alone = False
    return alone


def remove_cgroup(cgroup: Path) -> bool:
    """Kill a cgroup's processes and remove it, with those below it; true when it is gone."""
    for name, _, _ in os.walk(cgroup, topdown=False):
        folder = Path(name)
        with suppress(OSError):
            for pid in filter(None, map(int, (folder / "cgroup.procs").read_text().split())):
                os.kill(pid, signal.SIGKILL)
        with suppress(OSError):
            # runc freezes a container for a moment, and a frozen process does not die.
            if (folder / "freezer.state").exists():
                (folder / "freezer.state").write_text("THAWED")
        with suppress(OSError):
            folder.rmdir()
    return not cgroup.exists()


def remove_cgroups(cgroups: Iterable[str | Path]) -> bool:
    """Each hierarchy gets its turn, since one may hold what keeps another's processes alive."""
    gone = [remove_cgroup(Path(cgroup)) for cgroup in cgroups]
    return all(gone)


def remove_directory(directory: Path) -> bool:
    shutil.rmtree(directory, ignore_errors=True)
    return not directory.exists()


def insist(step: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + 20
    while not step():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def main(directory: str, *cgroups: str) -> int:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.buffer.read(1)
    steps: list[Callable[[], bool]] = [
        kill_group,
        partial(remove_cgroups, cgroups),
        partial(remove_directory, Path(directory)),
    ]
    return [insist(step) for step in steps].count(False)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
