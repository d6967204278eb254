"""Running code inside Linux namespaces.

Namespaces belong to threads. A throwaway thread enters them, and the sockets and processes that it makes
stay there. Unlike with nsenter, a child is then the program itself, so a signal reaches it.
"""

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Self, TypeVar

from .errors import LabError
from .threads import in_new_thread

T = TypeVar("T")

_CLONE_FS = 0x200
_CLONE_NEWNET = 0x40000000


def _libc(function: str, *args: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*args):
        reason = os.strerror(ctypes.get_errno())
        raise LabError(f"{function} failed: {reason}; namespaces need root with CAP_SYS_ADMIN")


class Namespaces:
    """Open handles on some namespaces. With none, `call` runs on the host."""

    def __init__(self, handles: Sequence[int] = ()) -> None:
        self._handles = list(handles)
        self._closed = False

    @classmethod
    def new_network(cls) -> Self:
        """A nameless network namespace, which ends with its last handle and process."""

        def create() -> int:
            _libc("unshare", _CLONE_NEWNET)
            return os.open("/proc/thread-self/ns/net", os.O_RDONLY)

        return cls([in_new_thread(create)])

    @classmethod
    def of(cls, pid: int) -> Self:
        kinds = ("net", "uts", "ipc", "pid", "cgroup", "mnt")
        namespaces = cls()
        try:
            for kind in kinds:
                namespaces._handles.append(os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY))
        except OSError:
            namespaces.close()
            raise
        return namespaces

    def fileno(self) -> int:
        """The handle on the network namespace."""
        return self._handles[0]

    def call(self, function: Callable[[], T]) -> T:
        def enter_and_call() -> T:
            # A thread that shares its root directory with others may not change mount namespace.
            _libc("unshare", _CLONE_FS)
            for handle in self._handles:
                _libc("setns", handle, 0)
            return function()

        if self._closed:
            raise LabError("this part of the lab has been shut down")
        return in_new_thread(enter_and_call) if self._handles else function()

    def close(self) -> None:
        self._closed = True
        while self._handles:
            os.close(self._handles.pop())
