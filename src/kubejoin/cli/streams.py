"""Standard output and error that never stop a command, and that remember what could not be written."""

import io
import os
import select
import sys
import time
from contextlib import suppress
from typing import Any, TextIO

from kubejoin.findings import Cause, Failure, Finding, error

AGAIN = "Send the output where it can be written, and run the command again."
_CLOSED = "it is closed"


class Unprinted(Failure):
    """Ends a command that has its own words for a standard output that failed."""


class _Outlet(io.RawIOBase):
    """Lies beneath the buffers, so that it also sees what click prints and what Python flushes at exit."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream  # Its end would close the file.
        self._raw: Any = stream and getattr(stream.buffer, "raw", stream.buffer)
        self.fault: str | None = None

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return bool(self._raw and self._raw.isatty())

    def write(self, data: Any) -> int:
        try:
            if self._raw:
                # Whoever shares the pipe may have made it non-blocking. Its reader is only slow.
                while (written := self._raw.write(data)) is None:
                    time.sleep(0.01)
                return int(written)
            self.fault = _CLOSED
        except OSError as problem:
            self.fault = self.fault or problem.strerror or str(problem)
        return len(data)

    def probe(self) -> None:
        """Notes a fault that shows without writing anything."""
        self.write(b"")
        if not self.fault and sys.platform != "win32":
            watch = select.poll()
            watch.register(self._raw, 0)
            if any(events & (select.POLLERR | select.POLLHUP) for _, events in watch.poll(0)):
                self.fault = "nothing reads it"


_output: _Outlet | None = None


def guard() -> None:
    """Replaces the process's standard output and error."""
    global _output
    # The next file or socket would take the number of a closed stream, and a child would lack that stream.
    for _ in range(sum(stream is None for stream in (sys.stdin, sys.stdout, sys.stderr))):
        with suppress(OSError):  # A bare chroot has no /dev.
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    _output = _Outlet(sys.stdout)
    sys.stdout, sys.stderr = _as_text(_output, sys.stdout), _as_text(_Outlet(sys.stderr), sys.stderr)


def _as_text(outlet: _Outlet, old: TextIO | None) -> TextIO:
    encoding = old.encoding if old else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(outlet), encoding, "backslashreplace", line_buffering=True)


def output_fault(*, probe: bool = False) -> str | None:
    """Why standard output has lost something, or with `probe` why it is sure to."""
    if _output is None:
        return None
    sys.stdout.flush()
    if probe:
        _output.probe()
    return _output.fault


def unprinted(fault: str, *consequences: str, fix: str = AGAIN) -> Finding:
    return error(Cause.OUTPUT_FAILED, f"Standard output cannot be written: {fault}.", *consequences, fix=fix)
