"""Tries a server's addresses side by side, so that a dead one or a dead backend costs a moment and no more.

The idea is that of RFC 8305, carried on to the end of the TLS handshake.
"""

import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from kubejoin.findings import Failure, TransientFailure

A = TypeVar("A")
T = TypeVar("T")


@dataclass
class Attempts(Generic[A]):
    """Which tries have been made, and so which comes next. Each address gets up to `tries`."""

    addresses: Sequence[A]
    tries: int
    started: list[A] = field(default_factory=list)
    running: list[A] = field(default_factory=list)
    faults: dict[A, Failure] = field(default_factory=dict)

    def next(self) -> A | None:
        """The address that has had the fewest tries. After a final fault, none is started."""
        if not all(isinstance(fault, TransientFailure) for fault in self.faults.values()):
            return None
        hopeful = [
            address
            for address in self.addresses
            if self.started.count(address) < self.tries and not self._timed_out(address)
        ]
        return min(hopeful, key=self.started.count, default=None)

    def note(self, address: A, fault: Failure) -> None:
        """Keep the fault that says most: a final one, or else a timeout, or else the latest."""
        self.running.remove(address)
        is_final = not isinstance(fault, TransientFailure)
        kept = self.faults.get(address)
        if kept is None or is_final or (isinstance(kept, TransientFailure) and not self._timed_out(address)):
            self.faults[address] = fault

    def is_over(self) -> bool:
        """An address that has timed out once has had its time, whatever else is still trying it."""
        return self.next() is None and all(map(self._timed_out, self.running))

    def _timed_out(self, address: A) -> bool:
        return address in self.faults and isinstance(self.faults[address].__cause__, TimeoutError)


def race(
    addresses: Sequence[A],
    attempt: Callable[[A], T],
    discard: Callable[[T], None],
    *,
    tries: int,
    head_start: float,
) -> T | dict[A, Failure]:
    """The first success, or else each address's fault. Later successes go to `discard`.

    A try starts when the one before it has failed, or has been silent for `head_start` seconds.
    """
    attempts, lock, is_over = Attempts(addresses, tries), threading.Lock(), False
    outcomes: queue.SimpleQueue[tuple[A, T | Exception]] = queue.SimpleQueue()

    def run(address: A) -> None:
        outcome: T | Exception
        try:
            outcome = attempt(address)
        except Exception as problem:
            outcome = problem
        with lock:
            if not is_over:
                outcomes.put((address, outcome))
            elif not isinstance(outcome, Exception):
                discard(outcome)

    try:
        while not attempts.is_over():
            if (address := attempts.next()) is not None:
                attempts.started.append(address)
                attempts.running.append(address)
                threading.Thread(target=run, args=(address,), daemon=True).start()
            try:
                address, outcome = outcomes.get(timeout=head_start)
            except queue.Empty:
                continue
            if not isinstance(outcome, Exception):
                return outcome
            if not isinstance(outcome, Failure):
                raise outcome
            attempts.note(address, outcome)
        return attempts.faults
    finally:
        with lock:
            is_over = True
        while not outcomes.empty():
            if not isinstance(late := outcomes.get()[1], Exception):
                discard(late)
