"""Lets a command take back its changes when it is told to end."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def ending_as_ctrl_c() -> Iterator[None]:
    """SIGTERM and SIGHUP raise `KeyboardInterrupt`, unless they are ignored, as under nohup.

    Only the first does: a terminal that closes and a service manager may each send two.
    """
    has_come = False

    def interrupt(*_: object) -> None:
        nonlocal has_come
        if not has_come:
            has_come = True
            raise KeyboardInterrupt

    taken = [number for number in _ENDINGS if signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, interrupt)
        yield
    finally:
        # After one has come, the process has only its report left to print.
        for number in taken:
            signal.signal(number, signal.SIG_IGN if has_come else signal.SIG_DFL)
