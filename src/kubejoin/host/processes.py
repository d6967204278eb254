"""Finds this machine's processes in /proc, and ends them."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kubejoin.frozen import frozen

_PROC = Path("/proc")
_LONGEST_NAME = 15


@frozen
class Process:
    """`started` is in clock ticks since the boot."""

    pid: int
    started: int
    program: str
    arguments: tuple[str, ...]
    folder: str


def run_by_root(name: str) -> list[Process]:
    """Root's processes of that name, oldest first, and not those in a container or a chroot."""
    return _named(name, 0, _is_beside_us)


def on_the_hosts_network(name: str, user: int) -> list[Process]:
    """A user's processes of that name, oldest first, that share this network, as a control plane's pods do."""
    return _named(name, user, lambda entry: (entry / "ns/net").samefile(_PROC / "self/ns/net"))


def age(process: Process) -> float:
    """The seconds since it started. It is rounded down, so nothing that came before seems to come after."""
    assert sys.platform == "linux"
    return time.clock_gettime(time.CLOCK_BOOTTIME) - (process.started + 1) / os.sysconf("SC_CLK_TCK")


def is_running(process: Process) -> bool:
    with suppress(OSError, ValueError, LookupError):
        return _process(_PROC / str(process.pid)).started == process.started
    return False


def end(process: Process, *, gently: bool) -> None:
    """Signal it, unless it has ended and its number is another's by now."""
    assert sys.platform == "linux"
    if is_running(process):
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGTERM if gently else signal.SIGKILL)


def _named(name: str, user: int, is_wanted: Callable[[Path], bool]) -> list[Process]:
    found = []
    with suppress(OSError):
        for entry in _PROC.iterdir() if sys.platform == "linux" else ():
            with suppress(OSError, ValueError, LookupError):  # It may end while it is being read.
                named = entry.name.isdigit() and _text(entry / "comm") == f"{name[:_LONGEST_NAME]}\n"
                if named and _status(entry)["Uid"][:2] == [str(user)] * 2 and is_wanted(entry):
                    found.append(_process(entry))
    return sorted(found, key=lambda process: (process.started, process.pid))


def _process(entry: Path) -> Process:
    called, *arguments = _text(entry / "cmdline").split("\0")[:-1]  # A zombie has none.
    started = int(_text(entry / "stat").rpartition(")")[2].split()[19])
    program, folder = called, "/"
    with suppress(PermissionError):
        program = str((entry / "exe").readlink()).removesuffix(" (deleted)")
        folder = str((entry / "cwd").readlink())
    return Process(int(entry.name), started, program, tuple(arguments), folder)


def _is_beside_us(entry: Path) -> bool:
    own = _PROC / "self"
    try:
        return all((entry / link).samefile(own / link) for link in ("ns/pid", "root"))
    except PermissionError:  # Only root may follow those links, but anyone may read what follows.
        depths = {len(_status(each).get("NSpid", [])) for each in (entry, own)}
        return len(depths) == 1 and _root_mount(entry) == _root_mount(own)


def _root_mount(entry: Path) -> list[list[str]]:
    """The device and the directory of it that the process has at `/`."""
    mounts = (line.split() for line in _text(entry / "mountinfo").splitlines())
    return [fields[2:4] for fields in mounts if fields[4] == "/"][-1:]


def _status(entry: Path) -> dict[str, list[str]]:
    pairs = (line.partition(":") for line in _text(entry / "status").splitlines())
    return {key: value.split() for key, _, value in pairs}


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes())
