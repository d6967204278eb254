"""kubejoin's JSON report, as the tasks read it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Report:
    ok: bool = True
    result: Json = field(default_factory=dict, repr=False)  # That of `token create` holds the token.
    findings: tuple[Json, ...] = ()

    @property
    def errors(self) -> list[str]:
        """The causes of its errors, the likeliest root cause first."""
        return [finding["cause"] for finding in self.findings if finding["severity"] == "error"]

    @property
    def cause(self) -> str:
        return next(iter(self.errors), "")

    @property
    def replaces(self) -> set[str]:
        """What a repair or a renewal replaces, or in a dry run would."""
        return {action["what"] for result in self._results for action in result.get("actions", ())}

    @property
    def changes(self) -> bool:
        """Whether the command changed the host, or in a dry run would."""
        if self.result.get("dry_run"):
            return bool(self.replaces)
        return any(result.get("changed") for result in self._results)

    @property
    def _results(self) -> tuple[Json, ...]:
        """One for each agent on the host."""
        return (self.result, *self.result.get("others", ()))

    def checked(self) -> "Report":
        if not self.ok:
            raise Refused(self)
        return self

    def plus(self, findings: Iterable[Json]) -> "Report":
        return replace(
            self, findings=(*self.findings, *(each for each in findings if each not in self.findings))
        )


class Refused(Exception):
    """Fails the task. `is_worded` says that the fixes name the task's options already."""

    def __init__(self, report: Report, *, is_worded: bool = False) -> None:
        super().__init__(report.cause)
        self.report, self.is_worded = report, is_worded


def refusal(cause: str, summary: str, *evidence: str, fix: str) -> Refused:
    """A failure that the task itself has found."""
    finding = {"cause": cause, "severity": "error", "summary": summary, "evidence": [*evidence], "fix": fix}
    return Refused(Report(ok=False, findings=(finding,)), is_worded=True)


def reworded(report: Report, fix: str) -> Refused:
    """A failure's first error, with the fix that the task knows for it."""
    first = next(each for each in report.findings if each["severity"] == "error")
    return Refused(replace(report, findings=(first | {"fix": fix},)), is_worded=True)


def parse(output: str) -> Report | None:
    """The report in a command's output. A login banner may come first, and so may the progress."""
    output = "\n" + output.replace("\r", "")
    at = len(output)
    while (at := output.rfind("\n{\n", 0, at)) >= 0:
        try:
            found = json.JSONDecoder().raw_decode(output, at + 1)[0]
            return Report(found["ok"], found["result"], tuple(found["findings"]))
        except (ValueError, KeyError):
            continue
    return None


def last_line(*outputs: str) -> str:
    """What a command that printed no report said in its place. ssh's own debugging lines do not count."""
    for output in outputs:
        if lines := [line for line in map(str.strip, output.splitlines()) if line and line[:5] != "debug"]:
            return lines[-1]
    return "it printed nothing"


def flags(flag: str, *values: object) -> list[str]:
    """The flag once for each value that is set."""
    return [f"{flag}={value}" for value in values if value]
