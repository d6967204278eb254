"""Reads files within a size limit, and pipes within the command's deadline."""

import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from kubejoin.background import Background
from kubejoin.findings import Malformed
from kubejoin.run import time_left

LARGEST_FILE = 4 * 2**20
TOO_LARGE = f"it is larger than {LARGEST_FILE // 2**20} MiB"
_BLOCK = 2**16


class Unreadable(Malformed):
    """A file that the system would not let be read. `denied` says that this user lacks the right."""

    def __init__(self, problem: OSError) -> None:
        super().__init__(f"it cannot be read ({problem.strerror})")
        self.denied = isinstance(problem, PermissionError)


def read_file(path: Path) -> bytes:
    """The content of a file or a pipe. A file that cannot be read is `Malformed` too."""

    def read() -> bytes:
        try:
            file = path.open("rb", buffering=0)
        except ValueError:
            raise Malformed("its name is not a valid path") from None
        with file:
            return _to_the_end(file)

    try:
        return read() if path.is_file() else _before_the_deadline(read)
    except OSError as problem:
        raise Unreadable(problem) from None


def read_standard_input() -> bytes:
    """Everything on standard input."""
    if not sys.stdin:
        return b""
    # Python cannot exit while an abandoned thread holds the lock of a buffered stream.
    stream = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    try:
        return _before_the_deadline(lambda: _to_the_end(stream))
    except OSError as problem:
        raise Unreadable(problem) from None


def _before_the_deadline(read: Callable[[], bytes]) -> bytes:
    """A pipe or a terminal may never deliver, so it is read where the read can be abandoned."""
    try:
        return Background(read).result(min(time_left(), threading.TIMEOUT_MAX))
    except TimeoutError:
        raise Malformed("it had not ended when --timeout ran out") from None


def _to_the_end(stream: BinaryIO) -> bytes:
    data = bytearray()
    while more := stream.read(_BLOCK):
        data += more
        if len(data) > LARGEST_FILE:
            raise Malformed(TOO_LARGE)
    return bytes(data)
