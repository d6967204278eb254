"""Keeps a second run away from the node's files."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kubejoin.findings import Cause, TransientFailure, error
from kubejoin.host.files import make_folders, missing_folders, remove_empty, try_lock
from kubejoin.run import Run

_RETRY_SECONDS = 1.5


@contextmanager
def locked(folder: Path, run: Run) -> Iterator[None]:
    """Hold the lock on kubejoin's directory. A run which wrote nothing leaves nothing behind."""
    made = missing_folders(folder)
    descriptor = run.retry(lambda: _acquire(folder))
    try:
        yield
    finally:
        remove_empty([folder / "lock", folder, *made])
        os.close(descriptor)
        if sys.platform == "win32":  # There the lock is a file in the directory, and has only now gone.
            remove_empty([folder, *made])


def _acquire(folder: Path) -> int:
    make_folders(folder)
    if (descriptor := try_lock(folder)) is not None:
        return descriptor
    raise TransientFailure(
        error(
            Cause.ANOTHER_RUN_ACTIVE,
            "Another kubejoin is working on this node.",
            f"it holds the lock on {folder}",
            fix="Let it finish, or stop it, and run this command again.",
        ),
        retry_for=_RETRY_SECONDS,
    )
