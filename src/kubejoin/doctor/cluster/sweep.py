"""Asks many hosts at once, without mistaking its own crowding for their silence."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from kubejoin.background import Background

T = TypeVar("T")
A = TypeVar("A")

_MOST_BUSY = 16
_BUSY_SECONDS = 0.25  # A question that is older is probably waiting on dropped packets, which costs nothing.
_MOST_OPEN = 110  # Two sweeps together stay under macOS's default of 256 open files.
_ROUNDS = 3


def sweep(
    items: Sequence[T], ask: Callable[[T], A], timeout: float, tell: Callable[[int], None] = lambda _: None
) -> list[A]:
    """Ask about every item, many at a time, and return the answers in order.

    `ask` gives up after `timeout`. `tell` is given the number asked so far, in the first round.

    Silence is believed only from a round in which the answers that did come were prompt.
    """
    answers: dict[int, A] = {}
    open_ = list(range(len(items)))
    for attempt in range(_ROUNDS):
        timed = _round([partial(ask, items[index]) for index in open_], None if attempt else tell)
        answers.update(zip(open_, (answer for answer, _ in timed), strict=True))
        open_ = [index for index, (_, seconds) in zip(open_, timed, strict=True) if seconds >= timeout]
        if not any(timeout / 2 < seconds < timeout for _, seconds in timed):
            break
    return list(answers.values())


def _round(questions: Sequence[Callable[[], A]], tell: Callable[[int], None] | None) -> list[tuple[A, float]]:
    changed, running = threading.Condition(), dict[int, float]()

    def timed(index: int) -> tuple[A, float]:
        started = time.monotonic()
        try:
            return questions[index](), time.monotonic() - started
        finally:
            with changed:
                del running[index]
                changed.notify()

    def has_room() -> bool:
        newest = deque(running.values(), _MOST_BUSY)
        busy = len(newest) == _MOST_BUSY and time.monotonic() - newest[0] < _BUSY_SECONDS
        return not busy and len(running) < _MOST_OPEN

    asked = []
    for index in range(len(questions)):
        with changed:
            while not has_room():
                changed.wait(_BUSY_SECONDS / 10)
            running[index] = time.monotonic()
        asked.append(Background(partial(timed, index)))
        if tell:
            tell(index + 1)
    return [each.result() for each in asked]
