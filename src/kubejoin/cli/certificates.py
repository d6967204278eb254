"""Certificates as the node's commands print them."""

from collections.abc import Iterator, Mapping
from typing import Any

from kubejoin.cli.table import table
from kubejoin.formats.duration import format_duration


def line(label: str, text: object) -> str:
    return f"  {label + ':':<21}{text}"


def time_left(certificate: Mapping[str, Any]) -> str:
    seconds = certificate["seconds_left"]
    return f"{format_duration(seconds)} left" if seconds >= 0 else f"expired {format_duration(seconds)} ago"


def unchecked_lines(result: Mapping[str, Any]) -> Iterator[str]:
    words = {
        "cluster": "whether the cluster accepts it",
        "process": "the process",
        "heartbeat": "its heartbeat",
        "port": "its port",
        "components": "the control plane's processes",
        "password": "the node password",
        "token": "the token's secret",
    }
    if unchecked := result.get("unchecked"):
        yield line("not checked", ", ".join(words[each] for each in unchecked))


def certificate_lines(result: Mapping[str, Any], *, issuers: bool = False) -> Iterator[str]:
    for kind in ("client", "serving"):
        if certificate := result.get(f"{kind}_certificate"):
            names = ", ".join(certificate["names"]) or certificate["subject"]
            issuer = f"from {certificate['issuer']}, " if issuers else ""
            yield line(f"{kind} certificate", f"{names} ({issuer}{time_left(certificate)})")


def control_plane_lines(result: Mapping[str, Any]) -> Iterator[str]:
    """Every CA, certificate and kubeconfig of a control-plane host, and its components."""
    rows = [
        (each["name"], time_left(each) + " (external)" * each["external"], each["path"])
        for each in result.get("control_plane", ())
    ]
    if rows:
        yield from (f"  {row}" for row in table(("CONTROL PLANE", "EXPIRES", "FILE"), rows))
    for each in result.get("components", ()):
        health = "healthy" if each["healthy"] else "not healthy"
        yield f"  {each['name']} is {health}" + ", and uses an older certificate" * each["outdated"]


def restart_lines(result: Mapping[str, Any]) -> Iterator[str]:
    if restarted := result.get("restarted"):
        yield line("restarted", ", ".join(restarted))
    if backup := result.get("backup"):
        yield line("backup", backup)
