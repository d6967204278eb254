"""Looks a cause up in the catalogue."""

import difflib
from dataclasses import asdict
from typing import TypedDict

from kubejoin.findings import Json, Report, bad_input
from kubejoin.findings.catalogue import causes
from kubejoin.formats.text import unpadded
from kubejoin.run import Run


class ExplainResult(TypedDict, total=False):
    """The result of `explain`."""

    causes: list[Json]


def explain(cause: str | None = None) -> Report:
    """Look a cause up in the catalogue. `result["causes"]` holds its entry, or without `cause` every entry."""
    run = Run(None)
    result: ExplainResult = {}

    def look_up() -> None:
        known = causes()
        slug = None if cause is None else unpadded(cause).strip("[]").lower()
        if slug is not None and slug not in known:
            near = [each for each in known if slug and slug in each] or difflib.get_close_matches(slug, known)
            fix = f"Did you mean {', '.join(near[:5])}?" if near else "`kubejoin explain` lists them all."
            raise bad_input(f"There is no cause named {slug[:80]!r}.", fix=fix)
        result["causes"] = [asdict(entry) for entry in known.values() if slug in (None, entry.slug)]

    return run.report(look_up, result)
