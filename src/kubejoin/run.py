"""One run of a command: its deadline, its progress, its retries and the report that it ends in."""

import copy
import errno
import math
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol, TypeVar

from kubejoin.findings import (
    Cause,
    Failure,
    Finding,
    Report,
    TransientFailure,
    bad_input,
    error,
    printable,
)
from kubejoin.findings.advice import PlatformAdvice, SystemAdvice
from kubejoin.findings.platforms import THIS_PLATFORM
from kubejoin.frozen import frozen
from kubejoin.network import Network

T = TypeVar("T")

DEFAULT_TIMEOUT = 300.0
DOCTOR_TIMEOUT = 20.0  # For `doctor join` and `doctor node`.
STATUS_TIMEOUT = 15.0

# On a slow link, a limit that kubejoin chose grows by as many round trips as its work may need.
_ANSWER_TRIPS = 2
_PART_TRIPS = 6
_COMMAND_TRIPS = 40

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 3.0
_RANK = {"error": 0, "warning": 1, "info": 2}


@dataclass(frozen=True)
class Progress:
    """Something that happened during a run.

    `finding` is set when a fault that may pass is first seen. `detail` marks what only `-v` shows.
    `fields` are for structured logs.
    """

    step: str
    message: str
    finding: Finding | None = None
    detail: bool = False
    fields: Mapping[str, str] = field(default_factory=dict)


Listener = Callable[[Progress], None]


def backoff(attempt: int, at_least: float, chance: float) -> float:
    """Seconds to wait before a retry. `chance`, from 0 to 1, spreads out clients that failed together."""
    ceiling = min(_LONGEST_PAUSE, _FIRST_PAUSE * 2.0 ** min(attempt, 16))
    return at_least + max(ceiling, at_least) * (1 + chance) / 2 - at_least / 2


@frozen
class StepLimits:
    """The seconds that each step of a join may take, within the run's deadline."""

    discovery: float = math.inf
    certificates: float = math.inf
    agent: float = math.inf


@frozen
class _Deadline:
    """A monotonic time, and the round trips by which a slow link puts it off."""

    end: float
    trips: float = 0


class Clock:
    """This machine's time. A test gives a run another."""

    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float, stop: threading.Event) -> None:
        stop.wait(seconds)


class Run:
    """One run of a command, which ends after `timeout` seconds or when `stop` is set.

    A doctor's run has no `retries`, and gives each wait on the network `step_seconds` at most.
    A `timeout` that `is_default` was not asked for, and so grows on a slow link.
    A command sets `advice` as soon as it knows its system, and findings take their commands from it.
    """

    def __init__(
        self,
        timeout: float | None,
        listener: Listener | None = None,
        *,
        is_default: bool = False,
        retries: bool = True,
        step_seconds: float = math.inf,
        clock: Clock | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        self.clock = clock or Clock()
        self._stop = stop or threading.Event()
        self.retries = retries
        self._step_seconds = step_seconds
        self._timeout = timeout
        self._start = self.clock.monotonic()
        end = math.inf if timeout is None else self._start + timeout
        self._deadlines: tuple[_Deadline, ...] = (_Deadline(end, _COMMAND_TRIPS * is_default),)
        self.limits = StepLimits()
        self.advice = SystemAdvice(THIS_PLATFORM)
        self._listener = listener
        self._announced: set[tuple[str, str]] = set()
        self.findings: list[Finding] = []
        self.network = Network()

    def within(self, seconds: float) -> "Run":
        """A part of this run with a deadline of its own, which grows on a slow link, within this run's."""
        part = copy.copy(self)
        part._deadlines += (_Deadline(self.clock.monotonic() + seconds, _PART_TRIPS),)
        return part

    def share(self, parts: int = 1) -> "Run":
        """A part of this run that has one of `parts` equal shares of the time that is left."""
        part, now = copy.copy(self), self.clock.monotonic()
        part._deadlines = tuple(
            _Deadline(now + (each.end - now) / parts, each.trips / parts) for each in self._deadlines
        )
        return part

    def ending_early(self, seconds: float) -> "Run":
        """A part of this run that leaves `seconds` for the rest."""
        part = copy.copy(self)
        part._deadlines = tuple(_Deadline(each.end - seconds, each.trips) for each in self._deadlines)
        return part

    def with_timeout(self, seconds: float, limits: StepLimits | None = None) -> "Run":
        """This run with another timeout, counted from its start, such as one that a configuration file sets."""
        part = copy.copy(self)
        part._deadlines, part.limits = (_Deadline(self._start + seconds),), limits or self.limits
        return part

    @contextmanager
    def at_most(self, seconds: float) -> Iterator[None]:
        """Bring the deadline forward for one step, also for the clients that hold this run and outlast it."""
        deadlines = self._deadlines
        self._deadlines += (_Deadline(self.clock.monotonic() + seconds),)
        try:
            yield
        finally:
            self._deadlines = deadlines

    def at_least(self, seconds: float) -> "Run":
        """A part of this run that has `seconds` even if the deadline has passed or the run was stopped."""
        part = copy.copy(self)
        end = self.clock.monotonic() + max(self.stretched(seconds), self.left())
        part._deadlines, part._stop = (_Deadline(end),), threading.Event()
        return part

    def for_its_own(self, seconds: float) -> "Run":
        """A part of this run that has `seconds`, however much or little is left of the run's own time."""
        return self.at_least(seconds).within(seconds)

    def without_retries(self) -> "Run":
        """A part of this run in which the first fault is final."""
        part = copy.copy(self)
        part.retries = False
        return part

    def advising(self, advice: SystemAdvice) -> "Run":
        """A part of this run that is about another system."""
        part = copy.copy(self)
        part.advice = advice
        return part

    def left(self) -> float:
        end = min(each.end + each.trips * self.network.round_trip for each in self._deadlines)
        return 0.0 if self._stop.is_set() else max(0.0, end - self.clock.monotonic())

    def stretched(self, seconds: float) -> float:
        """How long a few requests may take on this link, if they may take `seconds` on a fast one."""
        return seconds + _PART_TRIPS * self.network.round_trip

    def allow(self, seconds: float) -> float:
        """How long one answer may take, if it may take `seconds` on a fast link."""
        return min(min(seconds, self._step_seconds) + _ANSWER_TRIPS * self.network.round_trip, self.left())

    def sleep(self, seconds: float) -> None:
        self.clock.sleep(min(seconds, self.left()), self._stop)

    def say(self, step: str, message: str, **fields: str) -> None:
        self._tell(Progress(step, printable(message), fields={k: printable(v) for k, v in fields.items()}))

    def detail(self, step: str, message: str) -> None:
        self._tell(Progress(step, printable(message), detail=True))

    def note(self, *findings: Finding | None) -> None:
        """Keep findings for the report. An error among them fails the run without ending it."""
        self.findings.extend(finding for finding in findings if finding and finding not in self.findings)

    def announce(self, finding: Finding) -> None:
        """Show a fault that may pass, the first time that it is seen."""
        if (finding.cause, finding.summary) not in self._announced:
            self._announced.add((finding.cause, finding.summary))
            self._tell(Progress("waiting", finding.summary, finding))

    def warn(self, finding: Finding) -> None:
        """Show a finding now, because a wait may follow, and keep it for the report."""
        self.announce(finding)
        self.note(finding)

    def retry(self, action: Callable[[], T]) -> T:
        """Repeat `action` while it raises `TransientFailure`, until the deadline."""
        doubted_since = math.inf
        earlier: TransientFailure | None = None
        attempt = 0
        while True:
            try:
                return action()
            except TransientFailure as fault:
                if not self.retries:
                    raise Failure(fault.finding) from fault
                if earlier and not self.left():
                    # The deadline cut this attempt short, so the one before it knows more.
                    raise Failure(earlier.finding) from fault
                now = self.clock.monotonic()
                pause = backoff(attempt, fault.after, random.random())
                if fault.retry_for is not None:
                    doubted_since = min(doubted_since, now)
                    if now + pause > doubted_since + fault.retry_for:
                        raise Failure(fault.finding) from fault
                elif self.left():
                    self.announce(fault.finding)
                self.sleep(pause)
                if not self.left():
                    raise Failure(fault.finding) from fault
                earlier = fault
                attempt += 1

    def report(self, action: Callable[[], object], result: Mapping[str, object]) -> Report:
        """Do `action`, which fills in `result`, and turn however it ends into a report."""
        ending: Failure | None = None
        outer = _reporting.set(self)
        try:
            if self._timeout is not None and not self._timeout > 0:
                raise bad_input("--timeout is not above zero.", fix="Give a duration such as 30s or 5m.")
            action()
        except Failure as failure:
            ending = failure
        except OSError as problem:
            ending = Failure(file_finding(problem, self.advice.platform))
        finally:
            _reporting.reset(outer)
        found = dict.fromkeys([*(ending.findings if ending else ()), *self.findings])
        findings = tuple(sorted(found, key=lambda finding: _RANK[finding.severity]))
        failed = any(finding.severity == "error" for finding in findings)
        return Report(result, findings, ending.exit_code if ending else int(failed))

    def _tell(self, progress: Progress) -> None:
        if self._listener:
            self._listener(progress)


_reporting: ContextVar[Run | None] = ContextVar("run", default=None)


class TimedOptions(Protocol):
    """The options of any command that takes `--timeout`."""

    @property
    def timeout(self) -> float | None: ...


def start_run(
    options: TimedOptions,
    progress: Listener | None,
    *,
    default: float | None = DEFAULT_TIMEOUT,
    retries: bool = True,
    step_seconds: float = math.inf,
    stop: threading.Event | None = None,
) -> Run:
    """Start a command's run. `--timeout` is one deadline for all of it, counted from now, and nothing else.

    `default` applies when no timeout is given, and None means no deadline. `Run.report` refuses a timeout
    that is not above zero before the command does anything.
    """
    timeout = default if options.timeout is None else options.timeout
    is_default = options.timeout is None
    return Run(
        timeout, progress, is_default=is_default, retries=retries, step_seconds=step_seconds, stop=stop
    )


def time_left() -> float:
    """The seconds left to the command that this thread is running, for a reader that is handed no run."""
    run = _reporting.get()
    return run.left() if run else math.inf


def file_finding(problem: OSError, platform: PlatformAdvice = THIS_PLATFORM) -> Finding:
    """What to tell the operator when the file system refuses."""
    where = problem.filename2 or problem.filename or "kubejoin's files"
    fixes = {
        errno.ENOSPC: f"Free some space on the file system that holds {where}",
        errno.EDQUOT: f"Raise the quota on the file system that holds {where}",
        errno.EROFS: f"Remount the file system that holds {where} for writing",
        errno.EIO: f"Check the kernel's log, and repair or replace the disk that holds {where}",
        errno.EACCES: platform.get_permission.format(path=where),
        errno.EPERM: platform.get_permission.format(path=where),
    }
    fix = fixes.get(problem.errno or 0, f"Check {where} and the directories above it")
    return error(
        Cause.FILE_ACCESS_FAILED,
        f"Cannot use {where}: {problem.strerror or problem}.",
        fix=f"{fix}, then run the same command again.",
    )
