"""kubejoin explain"""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import click

import kubejoin
from kubejoin.cli import flags
from kubejoin.cli.console import Console
from kubejoin.cli.table import table
from kubejoin.findings.catalogue import DISTRIBUTIONS

_PAGE = """\
# Troubleshooting

Search this page for your error, or let kubejoin do it: `kubejoin doctor log FILE`. Every finding has one of
these causes, and `kubejoin explain CAUSE` prints its entry. The most common come first. `make docs` writes
this page from the catalogue."""


@click.command("explain", cls=flags.Command, epilog="\b\nExample:\n  kubejoin explain ca-pin-mismatch")
@click.argument("cause", required=False)
@flags.with_diagnosis
def command(console: Console, cause: str | None) -> None:
    """Say what a cause means and how to fix it.

    Without CAUSE, it lists them all.
    """
    lines = _page if console.output == "markdown" else _entry if cause else _index
    console.finish(kubejoin.explain(cause), lines)


def _index(result: Mapping[str, Any]) -> Iterator[str]:
    return table(["CAUSE", "MEANING"], ([entry["slug"], entry["title"]] for entry in result["causes"]))


def _parts(entry: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if entry["shows"]:
        yield "Shows as", entry["shows"]
    yield "Fix", entry["fix"]
    for distribution, fix in entry["fixes"].items():
        yield f"On {DISTRIBUTIONS[distribution]}", fix
    if entry["logs_only"]:
        yield (
            "Limit",
            "Known from logs only: the lab does not produce it, and kubejoin finds it only in a log.",
        )


def _entry(result: Mapping[str, Any]) -> Iterator[str]:
    [entry] = result["causes"]
    yield f"{entry['slug']}: {entry['title']}"
    for text in (entry["what"], *(f"{label}: {text}" for label, text in _parts(entry))):
        yield ""
        yield from textwrap.wrap(text, 100, break_long_words=False, break_on_hyphens=False)


def _page(result: Mapping[str, Any]) -> Iterator[str]:
    if len(result["causes"]) > 1:
        yield from _PAGE.splitlines()
    for entry in result["causes"]:
        yield from ("", f"## {entry['slug']}", "", f"{entry['title']}. {entry['what']}", "")
        yield from (f"- **{label}:** {text}" for label, text in _parts(entry))
