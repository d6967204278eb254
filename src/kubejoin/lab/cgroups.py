"""The cgroups that hold one machine, under cgroup v1 or v2."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from .errors import LabError, wait_for
from .scripts.guardian import remove_cgroups

_ROOT = Path("/sys/fs/cgroup")


def paths(name: str) -> dict[Path, Path]:
    """Where the cgroup `name` lies, by the mount point of each hierarchy.

    Under v1 it lies below the caller's own cgroup, whose limits then hold for the machine too. Under v2 a
    cgroup with processes cannot hand controllers down, so it lies at the root.
    """
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {controllers.split(",")[0]: Path(path) for _, controllers, path in lines}
    found = {}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        _, _, _, top, point, *_, kind, _, options = line.split()
        if kind == "cgroup2" and Path(point).is_relative_to(_ROOT):
            found[Path(point)] = Path(point, name)
        elif kind == "cgroup" and Path(point).is_relative_to(_ROOT):
            mine = next(own[option] for option in options.split(",") if option in own)
            found[Path(point)] = Path(point, mine.relative_to(top), name)
    return found


def create(cgroups: Iterable[Path]) -> None:
    try:
        if (unified := _ROOT / "cgroup.controllers").exists():
            # The kubelet wants its root to have every controller, which only the parent can grant.
            wanted = " ".join(f"+{controller}" for controller in unified.read_text().split())
            (_ROOT / "cgroup.subtree_control").write_text(wanted)
        for cgroup in cgroups:
            cgroup.mkdir()
            # A v1 cpuset admits no process until it has processors and memory.
            for setting in ("cpuset.cpus", "cpuset.mems"):
                if (cgroup.parent / setting).exists():
                    (cgroup / setting).write_text((cgroup.parent / setting).read_text())
    except OSError as error:
        raise LabError(f"a worker needs to create cgroups under {_ROOT}: {error}") from error


def remove(cgroups: Iterable[Path]) -> None:
    """Kill their processes, and remove them."""
    wait_for(partial(remove_cgroups, list(cgroups)), "a machine's processes to end")
