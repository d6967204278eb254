"""Renders progress and reports, for a terminal and for a log alike: whole lines, never redrawn."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, TextIO

import click

from kubejoin.cli.streams import output_fault
from kubejoin.findings import Finding, Report
from kubejoin.findings.text import inert, masked
from kubejoin.run import Progress

Lines = Callable[[Mapping[str, Any]], Iterable[str]]
"""Turns a report's `result` into lines of text."""

_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan", "waiting": "yellow"}


def for_each_agent(lines: Lines) -> Lines:
    """`lines` for a node's result, and again for each other agent on its machine."""

    def all_of(result: Mapping[str, Any]) -> Iterable[str]:
        yield from lines(result)
        for other in result.get("others", ()):
            yield ""
            yield from lines(other)

    return all_of


class Console:
    def __init__(self, output: str, verbose: bool) -> None:
        self.output = output
        self.verbose = verbose
        self._started = time.monotonic()

    def progress(self, progress: Progress) -> None:
        if progress.detail and not self.verbose:
            return
        clock = _styled(sys.stderr, f"[{time.monotonic() - self._started:6.2f}s]", dim=True)
        if progress.finding:
            label = "waiting" if progress.finding.severity == "error" else progress.finding.severity
            click.echo(f"{clock} {_finding(sys.stderr, progress.finding, label)}", sys.stderr)
        else:
            step = _styled(sys.stderr, f"{progress.step:<8}", bold=True)
            click.echo(f"{clock} {step} {progress.message}", sys.stderr)

    def structured(self, progress: Progress) -> None:
        """Progress as one JSON object a line."""
        if progress.detail and not self.verbose:
            return
        level = "debug" if progress.detail else "warning" if progress.finding else "info"
        entry = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "level": level,
            "event": progress.step,
        }
        finding = progress.finding.to_dict() if progress.finding else {}
        click.echo(json.dumps(entry | {"message": progress.message, **progress.fields} | finding), sys.stderr)

    def show(self, report: Report, lines: Lines | None = None) -> None:
        if self.output == "json":
            click.echo(json.dumps(report.to_dict(), indent=2), sys.stdout)
            self._rescue(report)
            return
        self.complain(*report.findings)
        # In one piece, so that a reader that stops after its first line has not lost the rest.
        if shown := list(lines(report.result) if lines else ()):
            click.echo("\n".join(map(inert, shown)), sys.stdout)

    def complain(self, *findings: Finding) -> None:
        """Show findings as text on standard error, whatever the form of the report."""
        for finding in findings:
            click.echo(_finding(sys.stderr, finding, finding.severity), sys.stderr)

    def _rescue(self, report: Report) -> None:
        """Findings that standard output has lost may still reach standard error."""
        if output_fault():
            self.complain(*report.findings)

    def finish(self, report: Report, lines: Lines | None = None) -> None:
        """Show the report and end the command with its exit code. `lines` is for a run that succeeded."""
        self.conclude(report, lines if report.ok else None)

    def conclude(self, report: Report, lines: Lines | None) -> None:
        """Like `finish`, for a command whose `lines` also say what a run that failed has done."""
        self.show(report, lines)
        click.get_current_context().exit(report.exit_code)

    def details(self, progress: Progress) -> None:
        """For a command whose result is its list of steps: progress only with -v."""
        if self.verbose:
            self.progress(progress)

    def diagnose(self, report: Report, lines: Lines | None = None, *, all_clear: bool = True) -> None:
        """Like `finish`, for a command whose findings are its result."""
        context = click.get_current_context()
        shown = list(lines(report.result)) if lines else []
        if self.output == "json":
            self.show(report)
        elif self.output == "markdown":
            from kubejoin.cli.markdown import markdown

            click.echo("\n".join(markdown(context.command_path, report, shown)), sys.stdout)
            self._rescue(report)
        else:
            parts = [
                "\n".join(map(inert, shown)),
                *(_finding(sys.stdout, f, f.severity) for f in report.findings),
            ]
            parts += ["No error found."] if report.ok and all_clear else []
            click.echo("\n\n".join(filter(None, parts)), sys.stdout)
            self._rescue(report)
        context.exit(report.exit_code)

    def heading(self, text: str) -> None:
        stream = self._story
        click.echo("\n" + _styled(stream, f"# {text}", fg="cyan", bold=True), stream)

    def echo(self, line: str) -> None:
        click.echo(inert(masked(line)), self._story)

    @property
    def _story(self) -> TextIO:
        return sys.stderr if self.output == "json" else sys.stdout

    def raw_error(self, text: str) -> None:
        click.echo("\n".join(map(inert, masked(text).splitlines())), sys.stderr)


def _finding(stream: TextIO, finding: Finding, label: str) -> str:
    head = _styled(stream, f"{label} [{finding.cause}]", fg=_COLOURS[label], bold=True)
    fix = [f"    {_styled(stream, 'fix:', bold=True)} {finding.fix}"] if finding.fix else []
    return "\n".join([f"{head} {finding.summary}", *(f"    - {line}" for line in finding.evidence), *fix])


def _styled(stream: TextIO, text: str, **style: Any) -> str:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" or not stream.isatty()
    return text if plain else click.style(text, **style)
