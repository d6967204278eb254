"""Durations in Go's syntax, such as 90s, 5m and 1h30m."""

import re

from kubejoin.findings import Malformed

_UNITS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(r"([0-9]{1,19}(?:\.[0-9]{0,19})?|\.[0-9]{1,19})(" + "|".join(_UNITS) + ")")
_LONGEST = 2**63 / 1e9


def parse_duration(text: str) -> float:
    """Seconds. Negative durations are refused: nothing here has a use for one."""
    text = text.strip().removeprefix("+")
    if text == "0":
        return 0.0
    seconds, position = 0.0, 0
    while part := _PART.match(text, position):
        seconds += float(part[1]) * _UNITS[part[2]]
        position = part.end()
    if not text or position != len(text):
        raise Malformed("it is not a duration such as 30s, 5m or 1h30m (the units are ms, s, m and h)")
    if seconds > _LONGEST:
        raise Malformed("it is longer than 292 years")
    return seconds


def format_duration(seconds: float) -> str:
    """A rough length of time for people: 45s, 12m, 5h, 364d."""
    seconds = abs(seconds)
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{int(seconds // size)}{unit}"
    return f"{seconds:.0f}s"
