"""Changes files one atomic, synced step at a time. A private file is private from its creation."""

import errno
import itertools
import math
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import field
from pathlib import Path

from kubejoin.frozen import frozen
from kubejoin.host.reading import LARGEST_FILE, TOO_LARGE

if sys.platform == "win32":
    from kubejoin.host import windows_files as system
else:
    from kubejoin.host import posix_files as system

links_work, try_lock = system.links_work, system.try_lock

PRIVATE = 0o600
PUBLIC = 0o644
_BLOCK = 4096


@frozen
class File:
    """Neighbours in `apply_all` that are `paired`, such as a key and its certificate, change together."""

    path: Path
    content: bytes = field(repr=False)
    mode: int = PRIVATE
    owner: tuple[int, int] | None = None
    paired: bool = False


@frozen
class Link:
    path: Path
    target: str


@frozen
class Absent:
    path: Path


State = File | Link | Absent
"""What is at a path, or what should be."""


def observe(path: Path) -> State:
    try:
        status = path.lstat()
    except FileNotFoundError:
        return Absent(path)
    if stat.S_ISLNK(status.st_mode):
        return Link(path, system.read_link(path))
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "it is not a regular file", str(path))
    if status.st_size > LARGEST_FILE:
        raise OSError(errno.EFBIG, TOO_LARGE, str(path))
    return File(path, path.read_bytes(), system.mode_of(path, status), (status.st_uid, status.st_gid))


def satisfies(found: State, wanted: State) -> bool:
    if isinstance(found, File) and isinstance(wanted, File):
        same = (found.content, found.mode) == (wanted.content, wanted.mode)
        return same and wanted.owner in (None, found.owner)
    return found == wanted


def apply(state: State) -> None:
    """Put `state` in place. Whenever this is cut short, the path holds either its old state or the new."""
    path, draft = state.path, draft_of(state.path)
    with _naming(path):
        _remove(draft)
        if isinstance(state, Absent):
            if not _remove(path):
                return
        else:
            make_folders(path.parent)
            try:
                if isinstance(state, Link):
                    draft.symlink_to(state.target)
                else:
                    _write(draft, state)
                system.replace(draft, path)
            except OSError:
                with suppress(OSError):
                    draft.unlink()
                raise
        system.sync(path.parent)


def apply_all(states: Sequence[State]) -> None:
    """Apply each in order. A read-only directory or a full disk stops the whole change, not its second half."""
    rehearse(states)
    for paired, group in itertools.groupby(states, lambda state: isinstance(state, File) and state.paired):
        if paired:
            _apply_together([state for state in group if isinstance(state, File)])
        else:
            for each in group:
                apply(each)


def _apply_together(group: Sequence[File]) -> None:
    """Nothing but the renames lies between the old set and the new, and one that fails undoes the others."""
    before = [observe(file.path) for file in group]
    with ExitStack() as drafts, ExitStack() as undo:
        for file in group:
            with _naming(file.path):
                _remove(draft := draft_of(file.path))
                drafts.callback(_remove, draft)
                _write(draft, file)
        for file, old in zip(group, before, strict=True):
            with _naming(file.path):
                system.replace(draft_of(file.path), file.path)
            undo.callback(apply, old)
        undo.pop_all()
    for folder in {file.path.parent for file in group}:
        system.sync(folder)


def rehearse(states: Sequence[State]) -> None:
    """Fail unless every directory can be changed, and there is room for all the new files at once."""
    changes = [state for state in states if not isinstance(state, Absent) or os.path.lexists(state.path)]
    with ExitStack() as drafts:
        for folder, path in {state.path.parent: state.path for state in changes}.items():
            with _naming(path):
                make_folders(folder)
                _remove(draft := draft_of(path))
                drafts.callback(_remove, draft)
                with draft.open("xb") as stream:  # Never through a link that the directory's owner put there.
                    stream.write(bytes(sum(_room(each) for each in changes if each.path.parent == folder)))


def _room(state: State) -> int:
    return math.ceil(len(state.content) / _BLOCK) * _BLOCK if isinstance(state, File) else 0


def draft_of(path: Path) -> Path:
    """The name is fixed, so the next run removes a draft that a killed one left."""
    return path.with_name(f".{path.name}.kubejoin-draft")


def missing_folders(folder: Path) -> list[Path]:
    """`folder` and those above it that do not exist, outermost first."""
    return list(
        itertools.takewhile(lambda each: not each.exists(), itertools.chain([folder], folder.parents))
    )[::-1]


def make_folders(folder: Path, mode: int = 0o755) -> None:
    """`mode` is for `folder` itself, if it is new."""
    for each in missing_folders(folder):
        wanted = mode if each == folder else 0o755
        with suppress(FileExistsError):
            system.make_folder(each, wanted)
            system.sync(each.parent)


def move(path: Path, new: Path) -> None:
    """Rename within one directory."""
    system.replace(path, new)
    system.sync(path.parent)


def remove_empty(folders: Iterable[Path]) -> None:
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            folder.rmdir()


def _remove(path: Path) -> bool:
    if found := os.path.lexists(path):
        system.unlink(path)
    return found


def _write(draft: Path, file: File) -> None:
    system.write_new(draft, file.content, file.mode, file.owner)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Errors name the file that the operator knows, not its draft or a descriptor."""
    try:
        yield
    except OSError as problem:
        raise OSError(problem.errno, problem.strerror, str(path)) from problem
