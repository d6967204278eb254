"""A doctor's steps, and how each went."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, TypedDict

from kubejoin.findings import Failure, Finding, printable
from kubejoin.run import Run


class CheckResult(TypedDict):
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str


class Checklist:
    """A doctor's steps. `rows` is what goes into its result, and stays up to date."""

    def __init__(self, run: Run, steps: Sequence[str]) -> None:
        self._run = run
        self._checks = {step: CheckResult(name=step, status="skipped", detail="") for step in steps}
        self.rows = list(self._checks.values())

    def add(self, step: str) -> None:
        """Add a step, for what only some machines have."""
        self._checks[step] = CheckResult(name=step, status="skipped", detail="")
        self.rows.append(self._checks[step])

    def passed(self, step: str, detail: str = "") -> None:
        if self._checks[step]["status"] == "skipped":
            self._checks[step].update({"status": "ok", "detail": printable(detail)})

    def skipped(self, step: str, why: str) -> None:
        if self._checks[step]["status"] == "skipped":
            self._checks[step]["detail"] = printable(why)

    def found(self, step: str, *findings: Finding | None) -> None:
        check = self._checks[step]
        for finding in filter(None, findings):
            self._run.note(finding)
            if finding.severity != "info" and check["status"] != "failed":
                check["status"] = "failed" if finding.severity == "error" else "warning"
                check["detail"] = finding.summary

    def failed(self, step: str) -> bool:
        return self._checks[step]["status"] == "failed"

    @contextmanager
    def step(self, step: str, detail: str = "") -> Iterator[None]:
        """What fails or is noted inside counts against `step`, and the examination goes on."""
        before = len(self._run.findings)
        try:
            yield
        except Failure as failure:
            # The run keeps one of equal findings, and an earlier step may have failed in the same way.
            self.found(step, *failure.findings)
        self.found(step, *self._run.findings[before:])
        if not self._checks[step]["detail"]:
            self.passed(step, detail)
