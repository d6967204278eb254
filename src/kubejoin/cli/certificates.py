"""Certificates as the node's commands print them."""

from collections.abc import Iterator, Mapping
from typing import Any

from kubejoin.formats.duration import format_duration


def line(label: str, text: object) -> str:
    return f"  {label + ':':<21}{text}"


def time_left(certificate: Mapping[str, Any]) -> str:
    seconds = certificate["seconds_left"]
    return f"{format_duration(seconds)} left" if seconds >= 0 else f"expired {format_duration(seconds)} ago"


def unchecked_lines(result: Mapping[str, Any]) -> Iterator[str]:
    words = {
        "cluster": "the cluster's answer",
        "process": "the process",
        "heartbeat": "its heartbeat",
        "port": "its port",
    }
    if unchecked := result.get("unchecked"):
        yield line("not checked", ", ".join(words[each] for each in unchecked))


def certificate_lines(result: Mapping[str, Any], *, issuers: bool = False) -> Iterator[str]:
    for kind in ("client", "serving"):
        if certificate := result.get(f"{kind}_certificate"):
            names = ", ".join(certificate["names"]) or certificate["subject"]
            issuer = f"from {certificate['issuer']}, " if issuers else ""
            yield line(f"{kind} certificate", f"{names} ({issuer}{time_left(certificate)})")
