"""Windows' Task Scheduler, through schtasks.exe. Only its exit status counts: its words depend on the language."""

import os
from collections.abc import Sequence
from pathlib import Path
from subprocess import list2cmdline
from xml.sax.saxutils import escape

from kubejoin.findings import Cause, Failure, error
from kubejoin.host.programs import ProgramResult, execute
from kubejoin.run import Run

_LEAST_SECONDS = 10.0
# schtasks' own /TR takes at most 261 characters, and its tasks do not start on battery power.
# Task Scheduler does not retry a program that exits with an error, so the boot trigger repeats for a while.
_DEFINITION = """\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>{description}</Description></RegistrationInfo>
  <Triggers>
    <TimeTrigger>
      <Repetition><Interval>PT1H</Interval></Repetition>
      <StartBoundary>2020-01-01T00:00:00</StartBoundary>
      <RandomDelay>PT30M</RandomDelay>
    </TimeTrigger>
    <BootTrigger>
      <Repetition><Interval>PT1M</Interval><Duration>PT10M</Duration></Repetition>
    </BootTrigger>
  </Triggers>
  <Principals>
    <Principal id="Author"><UserId>S-1-5-18</UserId><RunLevel>HighestAvailable</RunLevel></Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <StartWhenAvailable>true</StartWhenAvailable>
    <ExecutionTimeLimit>PT1H</ExecutionTimeLimit>
  </Settings>
  <Actions Context="Author">
    <Exec><Command>{program}</Command><Arguments>{arguments}</Arguments></Exec>
  </Actions>
</Task>
"""


def definition(argv: Sequence[str], description: str) -> bytes:
    """The definition of a task that runs `argv` as SYSTEM, every hour and at boot."""
    text = _DEFINITION.format(
        description=escape(description),
        program=escape(list2cmdline(argv[:1])),
        arguments=escape(list2cmdline(argv[1:])),
    )
    return text.encode("utf-16")


def register_command(name: str, file: Path) -> str:
    return list2cmdline(["schtasks", *_creating(name, file)])


def register(name: str, file: Path, run: Run) -> None:
    """A task of that name is replaced."""
    if not (outcome := _schtasks(run, *_creating(name, file))).ok:
        raise _failure("register", name, outcome)


def is_registered(name: str, run: Run) -> bool:
    return _schtasks(run, "/Query", "/TN", name).ok


def remove(name: str, run: Run) -> None:
    """One that is gone already is no failure."""
    outcome = _schtasks(run, "/Delete", "/TN", name, "/F")
    if not outcome.ok and _schtasks(run, "/Query", "/TN", name).status in (0, None):
        raise _failure("remove", name, outcome)


def _creating(name: str, file: Path) -> list[str]:
    return ["/Create", "/TN", name, "/XML", str(file), "/F"]


def _schtasks(run: Run, *arguments: str) -> ProgramResult:
    # By its full path, since Windows would look in the working directory first.
    program = Path(os.environ.get("SYSTEMROOT", "C:\\Windows"), "System32", "schtasks.exe")
    run.detail("timer", list2cmdline(["schtasks", *arguments]))
    return execute([str(program), *arguments], max(run.left(), _LEAST_SECONDS))


def _failure(verb: str, name: str, outcome: ProgramResult) -> Failure:
    return Failure(
        error(
            Cause.HOST_NOT_READY,
            f"Windows could not {verb} the scheduled task {name}.",
            *outcome.words(),
            fix="Open PowerShell as Administrator, check that `Get-Service Schedule` shows it running, "
            "then run the same command again.",
        )
    )
