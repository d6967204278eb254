"""Looks at the file system that holds a directory. It writes nothing there."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

from kubejoin.frozen import frozen
from kubejoin.host.machine import runs_systemd

_EUCLEAN = 117  # What ext4 and XFS give for a damaged structure. Only Linux has it.


@frozen
class Disk:
    """`folder` is the one that was asked about or, if it does not exist yet, the nearest above it.

    `free` counts the bytes that root may use and `available` those that anyone may. A count is None
    where the file system keeps none. `failure` is the system's message for an I/O error.
    """

    folder: Path
    failure: str = ""
    is_read_only: bool = False
    free: int | None = None
    available: int | None = None
    free_inodes: int | None = None


def disk_at(folder: Path) -> Disk | None:
    """None on Windows, and where this user may not look."""
    if sys.platform == "win32":
        return None
    try:
        counts = os.statvfs(folder)
        # The counts come from memory, so only a read shows a disk that has failed.
        with os.scandir(folder) as entries:
            next(entries, None)
    except FileNotFoundError:
        return disk_at(folder.parent) if folder.parents else None
    except OSError as problem:
        return Disk(folder, str(problem.strerror)) if problem.errno in (errno.EIO, _EUCLEAN) else None
    return Disk(
        folder,
        is_read_only=bool(counts.f_flag & os.ST_RDONLY) and _is_read_only_for_all(folder),
        free=counts.f_bfree * counts.f_frsize if counts.f_blocks else None,
        available=counts.f_bavail * counts.f_frsize if counts.f_blocks else None,
        free_inodes=counts.f_ffree if counts.f_files else None,
    )


def _is_read_only_for_all(folder: Path) -> bool:
    """Whether a read-only mount is the kubelet's too, and not only that of a container or of ProtectSystem=.

    It is if the file system itself is read-only, or if this process has systemd's mounts.
    """
    with suppress(OSError):
        device, own = folder.stat().st_dev, _mounts("self")
        number = b"%d:%d" % (os.major(device), os.minor(device))
        if any(row[2] == number and b"ro" in row[-1].split(b",") for row in own):
            return True
        # No two mount namespaces share a mount's ID.
        return runs_systemd() and own[:1] == _mounts("1")[:1]
    return False


def _mounts(process: str) -> list[list[bytes]]:
    """The rows of proc_pid_mountinfo(5). The third field is the device, and the last its own options."""
    return [line.split() for line in Path("/proc", process, "mountinfo").read_bytes().splitlines()]
