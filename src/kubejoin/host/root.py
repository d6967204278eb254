"""The directory that stands for `/`."""

import errno
import os
import re
import stat
import sys
from contextlib import suppress
from pathlib import Path

from kubejoin.frozen import frozen

_MOST_LINKS = 8
_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
_FROM_THE_TOP = re.compile(r"[A-Za-z]:(?=[\\/])|(?=\\[^\\])")
_PREFIX = "\\\\?\\"


def _system_drive() -> str:
    """On Windows, a path without a drive would follow the working directory."""
    return os.environ.get("SYSTEMDRIVE", "C:") if sys.platform == "win32" else ""


def without_prefix(path: str) -> str:
    r"""Windows spells a link's absolute target as \\?\C:\x or \\?\UNC\host\x, however it was given."""
    if path.startswith(f"{_PREFIX}UNC\\"):
        return "\\" + path.removeprefix(f"{_PREFIX}UNC")
    return path.removeprefix(_PREFIX) if _DRIVE.match(path, len(_PREFIX)) else path


def _leads_straight_down(folder: Path, logical: str) -> bool:
    """Whether the way has no link and no `..`, which is far cheaper to tell than where it ends."""
    *folders, last = logical.strip("/").split("/")
    if os.name != "posix" or last in ("", ".") or ".." in folders:  # `islink` misses Windows' junctions.
        return False
    way = str(folder)
    with suppress(OSError, ValueError):  # Below a directory that is missing there is no link.
        for name in folders:
            if stat.S_ISLNK(os.lstat(way := f"{way}/{name}").st_mode):
                return False
    return True


@frozen
class Root:
    """`folder` is the absolute `--root DIR`, or None for the machine itself."""

    folder: Path | None = None

    @property
    def is_host(self) -> bool:
        return self.folder is None

    @property
    def top(self) -> Path:
        return self.folder or Path(_system_drive() + "/")

    def path(self, logical: str) -> Path:
        """Where a path such as `/etc/kubernetes` really is.

        An unpacked image may link a directory to an absolute path, which from here is the machine's own.
        """
        path = self.top / logical.lstrip("/")
        if self.folder is None or _leads_straight_down(self.folder, logical):
            return path
        if not Path(os.path.realpath(path.parent)).is_relative_to(self.folder.resolve()):
            raise OSError(errno.EXDEV, f"a link on the way to it leads out of {self.folder}", str(path))
        return path

    def holds_plainly(self, path: Path) -> bool:
        """Whether `path` is under DIR, with no link and no `..` on its way or at its end."""
        text, top = str(path), f"{self.folder}/"
        if self.folder is None or not text.startswith(top) or "\0" in text:
            return False
        return _leads_straight_down(self.folder, f"{text.removeprefix(top)}/end")

    def logical(self, path: Path) -> str:
        """The reverse of `path`. The record holds these, so a copied tree never refers to its original."""
        return "/" + path.relative_to(self.top).as_posix()

    def locate(self, named: str, folder: Path) -> Path:
        """A path as a file in `folder` spells it. Under DIR, no absolute path or link leads out."""
        if self.folder is None:
            return folder / named
        path = self._inside(named, folder)
        for _ in range(_MOST_LINKS):
            if not path.is_symlink():
                break
            path = self._inside(str(path.readlink()), path.parent)
        return path

    def _inside(self, named: str, folder: Path) -> Path:
        named = without_prefix(named)
        if (drive := _FROM_THE_TOP.match(named)) and not Path(named).is_relative_to(self.top):
            # DIR stands for the drive, on any system.
            return self.path(named[drive.end() :].replace("\\", "/"))
        path = folder / named
        is_inside = str(path).startswith(f"{self.top}/") or path.is_relative_to(
            self.top
        )  # The first is cheap.
        return path if is_inside else self.path(path.as_posix().removeprefix(path.drive))

    def flags(self) -> tuple[str, ...]:
        """What a suggested command needs to work on the same files."""
        return ("--root", str(self.folder)) if self.folder else ()
