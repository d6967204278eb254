"""Files on Windows, where an ACL takes the place of a mode and an open file cannot be replaced."""

import ctypes
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from kubejoin.host.machine import is_privileged
from kubejoin.host.root import without_prefix
from kubejoin.host.windows_api import BOOL, DWORD, HANDLE, POINTER, TEXT, code_of, function

_DENIED, _IN_USE, _LOCKED = 5, 32, 33
_RETRY_SECONDS = 10.0
_WRITE, _CREATE_NEW, _OPEN_ALWAYS, _NORMAL, _DELETE_ON_CLOSE = 0x40000000, 1, 4, 0x80, 0x04000000
_REPLACE_DURABLY = 0x1 | 0x8
_DACL = 4
# Everyone, Users, Authenticated Users, Interactive and Domain Users.
_CROWDS = re.compile(r"\(A;[^)]*;(WD|BU|AU|IU|DU)\)")

_create_file = function("kernel32", "CreateFileW", HANDLE, TEXT, DWORD, DWORD, POINTER, DWORD, DWORD, HANDLE)
_create_directory = function("kernel32", "CreateDirectoryW", BOOL, TEXT, POINTER)
_move_file = function("kernel32", "MoveFileExW", BOOL, TEXT, TEXT, DWORD)
_get_security = function("advapi32", "GetFileSecurityW", BOOL, TEXT, DWORD, POINTER, DWORD, POINTER)
_from_sddl = function(
    "advapi32", "ConvertStringSecurityDescriptorToSecurityDescriptorW", BOOL, TEXT, DWORD, POINTER, POINTER
)
_to_sddl = function(
    "advapi32",
    "ConvertSecurityDescriptorToStringSecurityDescriptorW",
    BOOL,
    *(POINTER, DWORD, DWORD, POINTER, POINTER),
)
_local_free = function("kernel32", "LocalFree", HANDLE, POINTER)


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("length", DWORD), ("descriptor", POINTER), ("inherit", BOOL))


def sddl(mode: int, *, folder: bool, elevated: bool) -> str:
    """The ACL that stands for `mode`. It inherits nothing, since C:\\ lets every user read and add files.

    A user who is not elevated, and so works under --root, must be able to read what they wrote.
    """
    grants = [("FA", "SY"), ("FA", "BA"), *([] if elevated else [("FA", "OW")])]
    grants += [("FRFX", "BU")] if mode & 0o004 else []
    passed_on = "OICI" if folder else ""
    entries = "".join(f"(A;{passed_on};{rights};;;{who})" for rights, who in grants)
    return f"{'O:BA' if elevated else ''}D:P{entries}"


def mode_for(acl: str) -> int:
    """The reverse of `sddl`. In doubt a file counts as private, so restoring it never opens it up."""
    return 0o644 if _CROWDS.search(acl) else 0o600


def mode_of(path: Path, status: os.stat_result) -> int:
    descriptor, needed, text = ctypes.create_string_buffer(2**17), DWORD(), TEXT()
    try:
        _get_security(str(path), _DACL, descriptor, len(descriptor), ctypes.byref(needed))
        _to_sddl(descriptor, 1, _DACL, ctypes.byref(text), None)
    except OSError:
        return mode_for("")
    acl = text.value or ""
    _free(text)
    return mode_for(acl)


def read_link(path: Path) -> str:
    return without_prefix(os.readlink(path))  # noqa: PTH115 - Path would tidy the target


def write_new(path: Path, content: bytes, mode: int, owner: tuple[int, int] | None) -> None:
    """`owner` has no meaning here."""
    with _security(mode, folder=False) as security:
        handle = _create_file(str(path), _WRITE, 0, security, _CREATE_NEW, _NORMAL, None)
    with os.fdopen(_descriptor(handle), "wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def make_folder(path: Path, mode: int) -> None:
    with _security(mode, folder=True) as security:
        try:
            _create_directory(str(path), security)
        except OSError as problem:
            problem.filename = str(path)
            raise


def replace(draft: Path, path: Path) -> None:
    _retrying(lambda: _move_file(str(draft), str(path), _REPLACE_DURABLY))


def unlink(path: Path) -> None:
    _retrying(path.unlink)


def sync(folder: Path) -> None:
    """A directory cannot be opened here; `replace` writes through instead."""


def try_lock(folder: Path) -> int | None:
    """A descriptor of a file that nobody else can open, and that goes when its holder does."""
    path = str(folder / "lock")
    try:
        return _descriptor(_create_file(path, _WRITE, 0, None, _OPEN_ALWAYS, _DELETE_ON_CLOSE, None))
    except OSError as problem:
        if code_of(problem) == _IN_USE or isinstance(problem, FileNotFoundError):
            return None
        problem.filename = path
        raise


@cache
def links_work() -> bool:
    """They need a privilege, which policy can take even from administrators."""
    import tempfile

    with suppress(OSError), tempfile.TemporaryDirectory(prefix="kubejoin-") as folder:
        (link := Path(folder, "link")).symlink_to("target")
        return link.is_symlink()
    return False


def _retrying(step: Callable[[], object]) -> None:
    """The kubelet, a virus scanner or an editor may have the file open for a moment."""
    deadline = time.monotonic() + _RETRY_SECONDS
    while True:
        try:
            step()
            return
        except OSError as problem:
            if code_of(problem) not in (_DENIED, _IN_USE, _LOCKED):
                raise
            if time.monotonic() > deadline:
                raise OSError(0, "another program holds it open, or it is read-only") from problem
        time.sleep(0.02)


@contextmanager
def _security(mode: int, *, folder: bool) -> Iterator[object]:
    descriptor = POINTER()
    _from_sddl(sddl(mode, folder=folder, elevated=is_privileged()), 1, ctypes.byref(descriptor), None)
    try:
        yield ctypes.byref(_SecurityAttributes(ctypes.sizeof(_SecurityAttributes), descriptor, False))
    finally:
        _free(descriptor)


def _free(memory: object) -> None:
    with suppress(OSError):  # LocalFree returns zero when it succeeds.
        _local_free(memory)


def _descriptor(handle: int) -> int:
    if sys.platform == "win32":
        import msvcrt

        return msvcrt.open_osfhandle(handle, os.O_WRONLY | os.O_BINARY | os.O_NOINHERIT)
    raise OSError("handles exist only on Windows")
