"""Files on POSIX systems. `windows_files` has the same functions, and `files` chooses between the two."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def mode_of(path: Path, status: os.stat_result) -> int:
    """A file's permission bits."""
    return stat.S_IMODE(status.st_mode)


def read_link(path: Path) -> str:
    """A link's target, as it was given."""
    return os.readlink(path)  # noqa: PTH115 - Path would tidy the target


def write_new(path: Path, content: bytes, mode: int, owner: tuple[int, int] | None) -> None:
    """Create and sync a file, which is private until it is complete."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with os.fdopen(descriptor, "wb") as stream:
        stream.write(content)
        stream.flush()
        status = os.fstat(descriptor)
        if owner and owner != (status.st_uid, status.st_gid):
            os.fchown(descriptor, *owner)
        os.fchmod(descriptor, mode)
        os.fsync(descriptor)


def make_folder(path: Path, mode: int) -> None:
    """Create a directory with exactly this mode."""
    path.mkdir(mode)
    path.chmod(mode)  # Whatever the umask.


def replace(draft: Path, path: Path) -> None:
    """Rename `draft` over `path` atomically."""
    draft.replace(path)


def unlink(path: Path) -> None:
    """Remove a file or a link."""
    path.unlink()


def sync(folder: Path) -> None:
    """Make a directory's entries durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def try_lock(folder: Path) -> int | None:
    """Lock `folder`, and return the descriptor that holds the lock, or None if another process has it.

    Whoever can open a path can flock it, so the lock is on an empty directory inside that only its owner can open.
    """
    import fcntl

    path = folder / "lock"
    with suppress(FileNotFoundError):
        with suppress(FileExistsError):
            make_folder(path, 0o700)
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The run before this one may have removed it between our open and our lock.
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)
    return None


def links_work() -> bool:
    """Whether this process can make symbolic links."""
    return True
