"""Reads the end of a unit's journal or of a log file, within a limit of size and of time."""

import errno
import os
import re
import shutil
import stat
import subprocess
import threading
from dataclasses import field, replace
from enum import StrEnum
from pathlib import Path

from kubejoin.frozen import frozen
from kubejoin.host.programs import inherited
from kubejoin.host.root import Root

MOST_BYTES = 4 * 2**20
MOST_ENTRIES = 5000

_READER = "journalctl"
_JOURNALS = ("/var/log/journal", "/run/log/journal")
# The reader exits 0 with the first of these, and shows the user's own entries (src/shared/journal-util.c).
_DENIED = re.compile("not seeing messages from other users|insufficient permissions|Permission denied")
_ENTRY_START = re.compile(rb"^(?=\S)", re.MULTILINE)  # An entry's further lines are indented.
_NO_PERMISSION = "this user may not read it"


class Reading(StrEnum):
    """How an attempt to read a source went."""

    READ = "read"
    EMPTY = "empty"
    ABSENT = "absent"
    DENIED = "denied"
    FAILED = "failed"


@frozen
class Excerpt:
    """The newest part of a source, oldest line first. `detail` says how much was read, or why nothing was."""

    name: str
    status: Reading
    detail: str
    data: bytes = field(default=b"", repr=False)


def read_end(root: Root, logical: str) -> Excerpt:
    """The last whole lines of a regular file. A pipe or a device is never opened."""
    name = str(root.top / logical.lstrip("/"))
    try:
        path = _confined(root, root.locate(logical, root.top) if root.folder else root.path(logical))
        if not stat.S_ISREG(path.stat().st_mode):
            return Excerpt(name, Reading.FAILED, "it is not a regular file")
        with path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - MOST_BYTES) // 2 * 2)
            data = file.read(MOST_BYTES + 1)
    except OSError as problem:
        return _unread(name, problem, "there is no such file")
    if start:
        cut = data.find(b"\n") + 1  # Half a secret would not be recognised as one.
        data = data[cut + (cut % 2 if b"\0" in data[:2] else 0) :]  # UTF-16 has two bytes to a character.
        return Excerpt(name, Reading.READ, f"the last {MOST_BYTES // 2**20} MiB", data)
    return (
        Excerpt(name, Reading.READ, "all of it", data)
        if data
        else Excerpt(name, Reading.EMPTY, "it is empty")
    )


def read_journal(root: Root, unit: str, seconds: float, invocation: str | None = None) -> Excerpt:
    """A unit's newest entries, or only those of one run of it.

    Under --root they come from that directory's journal, and never the host's.
    """
    match = f"_SYSTEMD_INVOCATION_ID={invocation}" if invocation else f"--unit={unit}"
    name = f"the journal of {unit}"
    try:
        places = [[]] if root.is_host else [[f"--directory={each}"] for each in _journals_under(root)]
    except OSError as problem:
        return _unread(name, problem, "there is no journal")
    program = shutil.which(_READER)
    excerpt = Excerpt(name, Reading.ABSENT, "there is no journal")
    if program is None:
        missing = Excerpt(name, Reading.FAILED, f"{_READER} is not installed")
        return missing if places and root.folder else excerpt
    for place in places:
        excerpt = _ask(name, [program, *place, match], seconds / len(places))
        if excerpt.data:
            break
    is_part = invocation and excerpt.status in (Reading.READ, Reading.EMPTY)
    return replace(excerpt, detail=f"{excerpt.detail} since its last start") if is_part else excerpt


def _journals_under(root: Root) -> list[Path]:
    found = []
    for logical in _JOURNALS:
        folder = _confined(root, root.locate(logical, root.top))
        inside = [_confined(root, path) for pattern in ("*", "*/*") for path in folder.glob(pattern)]
        if folder.is_dir() and not all(os.access(path, os.R_OK) for path in (folder, *inside)):
            raise PermissionError(errno.EACCES, _NO_PERMISSION)
        found += [folder] if inside else []
    return found


def _confined(root: Root, path: Path) -> Path:
    if root.folder and not Path(os.path.realpath(path)).is_relative_to(root.folder):
        raise OSError(errno.EXDEV, f"a link leads out of {root.folder}")
    return path


def _unread(name: str, problem: OSError, absent: str) -> Excerpt:
    if isinstance(problem, FileNotFoundError | NotADirectoryError):
        return Excerpt(name, Reading.ABSENT, absent)
    if isinstance(problem, PermissionError):
        return Excerpt(name, Reading.DENIED, _NO_PERMISSION)
    return Excerpt(name, Reading.FAILED, f"it cannot be read ({problem.strerror})")


def _ask(name: str, argv: list[str], seconds: float) -> Excerpt:
    """The newest entries are asked for first, so that a limit cuts off only the oldest."""
    flags = ["--reverse", f"--lines={MOST_ENTRIES}", "--output=short-iso", "--all", "--no-pager"]
    try:
        output, errors, status = _first_bytes([*argv, *flags], seconds)
    except OSError as problem:
        return Excerpt(name, Reading.FAILED, f"{_READER} cannot be run ({problem.strerror})")
    pieces = _ENTRY_START.split(output)
    whole = pieces if status is not None else pieces[:-1]
    entries = [entry for entry in reversed(whole) if entry.strip() and not entry.startswith(b"-- ")]
    if entries:
        count = f"{len(entries):,} {'entries' if entries[1:] else 'entry'}"
        is_all = status == 0 and len(entries) < MOST_ENTRIES
        return Excerpt(name, Reading.READ, count if is_all else f"the last {count}", b"".join(entries))
    if _DENIED.search(errors):
        return Excerpt(name, Reading.DENIED, _NO_PERMISSION)
    if status is None:
        return Excerpt(name, Reading.FAILED, f"{_READER} gave no entry within {seconds:.1f} s")
    if "No journal files were found" in errors:
        return Excerpt(name, Reading.ABSENT, "there is no journal")
    if status or errors.strip():  # It only complains of a damaged file, and goes on without it.
        return Excerpt(
            name, Reading.FAILED, "".join(errors.strip().splitlines()[-1:]) or f"exit status {status}"
        )
    return Excerpt(name, Reading.EMPTY, "it has no entry")


def _first_bytes(argv: list[str], seconds: float) -> tuple[bytes, str, int | None]:
    """A program's output, errors and exit status. The status is None if a limit ended it."""
    environment = inherited() | {"LC_ALL": "C", "SYSTEMD_COLORS": "0"}
    with subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment
    ) as process:
        assert process.stdout and process.stderr
        timer = threading.Timer(seconds, process.kill)
        timer.start()
        try:
            output = process.stdout.read(MOST_BYTES)
            if is_cut := len(output) == MOST_BYTES:
                process.kill()
            errors, status = process.stderr.read(MOST_BYTES), process.wait()
        finally:
            timer.cancel()
            process.kill()
    return output, errors.decode(errors="replace"), None if is_cut or status < 0 else status
