"""What a command found, and the exceptions that carry findings up to it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from kubejoin.findings.causes import Cause
from kubejoin.findings.text import printable

Json = dict[str, Any]
Severity = Literal["error", "warning", "info"]

REPORT_VERSION = 1


@dataclass(frozen=True)
class Finding:
    """One cause, what shows it, and what to do about it.

    The texts are cleaned here, so a finding may be built from anything that a server or a file said.
    """

    cause: Cause
    severity: Severity
    summary: str
    evidence: tuple[str, ...] = ()
    fix: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "summary", printable(self.summary))
        object.__setattr__(self, "evidence", tuple(printable(line) for line in self.evidence if line))
        object.__setattr__(self, "fix", printable(self.fix))

    def as_warning(self) -> "Finding":
        return replace(self, severity="warning")

    def to_dict(self) -> Json:
        return {
            "cause": str(self.cause),
            "severity": self.severity,
            "summary": self.summary,
            "evidence": list(self.evidence),
            "fix": self.fix,
        }


def error(cause: Cause, summary: str, *evidence: str, fix: str) -> Finding:
    """A finding that fails the command."""
    return Finding(cause, "error", summary, evidence, fix)


def warning(cause: Cause, summary: str, *evidence: str, fix: str) -> Finding:
    """A finding that needs attention and does not fail the command."""
    return Finding(cause, "warning", summary, evidence, fix)


def info(cause: Cause, summary: str, *evidence: str, fix: str) -> Finding:
    """A finding that is only for the reader's information."""
    return Finding(cause, "info", summary, evidence, fix)


@dataclass(frozen=True)
class Report:
    """The outcome of a command. `to_dict()` is the document that `-o json` prints."""

    result: Mapping[str, Any] = field(repr=False)  # That of `token create` holds the token.
    findings: tuple[Finding, ...] = ()
    exit_code: int = 0

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def to_dict(self) -> Json:
        return {
            "version": REPORT_VERSION,
            "ok": self.ok,
            "result": dict(self.result),
            "findings": [finding.to_dict() for finding in self.findings],
        }


class Failure(Exception):
    """Ends a command. The first finding is the likeliest root cause."""

    exit_code: ClassVar[int] = 1

    def __init__(self, finding: Finding, *more: Finding) -> None:
        super().__init__(f"{finding.cause}: {finding.summary}")
        self.finding = finding
        self.findings = (finding, *more)


class BadInput(Failure):
    """Bad usage or malformed input, found before anything was contacted."""

    exit_code = 2


class Pending(Failure):
    """A CSR still awaits approval; the same command resumes it."""

    exit_code = 3


class TransientFailure(Failure):
    """A failure that may pass, and so is retried.

    `after` is the least wait that the server asked for. `retry_for` ends the retries before the
    deadline, for a refusal that only a lagging cache could take back.
    """

    def __init__(self, finding: Finding, *, after: float = 0, retry_for: float | None = None) -> None:
        super().__init__(finding)
        self.after = after
        self.retry_for = retry_for


class Malformed(ValueError):
    """A parser's complaint. It never quotes a secret, and the caller says which input it is about."""


def bad_input(summary: str, *evidence: str, fix: str) -> BadInput:
    """The failure for input that is malformed."""
    return BadInput(error(Cause.JOIN_INPUT_MALFORMED, summary, *evidence, fix=fix))


def unsupported(what: str, *, fix: str) -> BadInput:
    """The failure for an option that kubejoin does not support."""
    return BadInput(error(Cause.OPTION_UNSUPPORTED, f"{what} is not supported.", fix=fix))


@contextmanager
def as_input(what: str, *, fix: str) -> Iterator[None]:
    """Turn a parser's complaint about the operator's input into exit code 2."""
    try:
        yield
    except Malformed as problem:
        raise bad_input(f"{what}: {problem}.", fix=fix) from None
