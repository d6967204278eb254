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
_FEW = 100


def sweep(
    items: Sequence[T],
    ask: Callable[[float, T], A],
    timeout: float,
    *,
    patient: float,
    is_likely: Callable[[T], bool],
    is_silent: Callable[[A], bool],
    tell: Callable[[int], None] | None = None,
) -> list[A]:
    """Ask about every item, many at a time, and return the answers in order.

    `ask` gives up after the seconds that it is given. `tell` is given the number asked so far, in the first round.

    Silence is believed only from a round in which the answers that did come were prompt. An item that
    `is_likely` to answer may be behind a slow link, so it gets `patient` seconds: at once among few, and among many if
    most of them are silent.
    """
    likely = {index for index, item in enumerate(items) if is_likely(item)}
    limits = {
        index: patient if index in likely and len(items) <= _FEW else timeout for index in range(len(items))
    }
    answers: dict[int, A] = {}
    for attempt in range(_ROUNDS):
        questions = [partial(ask, limit, items[index]) for index, limit in limits.items()]
        timed = dict(zip(limits, _round(questions, None if attempt else tell), strict=True))
        answers.update((index, answer) for index, (answer, _) in timed.items())
        silent = {
            index for index, (answer, took) in timed.items() if took >= limits[index] and is_silent(answer)
        }
        hurried = {index for index in silent & likely if limits[index] < patient}
        if 2 * len(hurried) > len(likely):
            limits = dict.fromkeys(sorted(hurried), patient)
        elif any(took > limits[index] / 2 for index, (_, took) in timed.items() if index not in silent):
            limits = {index: limits[index] for index in sorted(silent)}
        else:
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
