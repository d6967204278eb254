"""Decides which kubeconfigs root must not use by default, since one can name a program to run or a file to send."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def others_can_write(path: Path) -> bool:
    """Whether this process is root's, and another user can change the file, or a directory or link in its path."""
    if sys.platform == "win32" or os.geteuid() != 0:
        return False
    ends = (path.absolute(), Path(os.path.realpath(path)))
    return any(_is_open(each) for end in ends for each in (end, *end.parents))


def default_kubeconfigs() -> Iterator[Path]:
    """The files that kubectl would read, in its order."""
    listed = [name for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    for name in listed or [os.path.expanduser("~/.kube/config")]:  # noqa: PTH111
        if os.path.exists(name):  # noqa: PTH110
            yield Path(name)


def _is_open(path: Path) -> bool:
    with suppress(OSError):
        found = path.lstat()
        if found.st_uid != 0:
            return True
        # A link's mode means nothing, and in a sticky directory such as /tmp only a file's owner can replace it.
        if stat.S_ISLNK(found.st_mode) or (stat.S_ISDIR(found.st_mode) and found.st_mode & stat.S_ISVTX):
            return False
        return bool(found.st_mode & stat.S_IWOTH or (found.st_mode & stat.S_IWGRP and found.st_gid != 0))
    return False
