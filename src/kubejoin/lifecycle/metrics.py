"""Writes metrics files for the textfile collector of Prometheus's node exporter, and gives a node's metrics."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from kubejoin.findings import Report, bad_input
from kubejoin.host import files
from kubejoin.host.backups import write_named
from kubejoin.options import StrPath
from kubejoin.run import Run

_FAMILIES = {
    "ok": "1 if kubejoin status found no error.",
    "accepted": "1 if the cluster accepted the node's credential.",
    "last_run_timestamp_seconds": "When kubejoin examined the node.",
    "certificate_expiry_timestamp_seconds": "When the certificate expires.",
    "component_healthy": "1 if a control-plane component's current process was seen to be healthy.",
    "component_outdated": "1 if a control-plane component uses an older certificate than is on disk.",
}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


class Sample(NamedTuple):
    """One value of the gauge `kubejoin_` + `family`. An empty label is left out."""

    family: str
    value: int
    labels: Mapping[str, str] = {}


def check_metrics_file(file: StrPath | None) -> None:
    """Refuse a name that is no file's, or that a timer's definition could not hold."""
    if file is not None and not (str(file) and str(file).isprintable()):
        raise bad_input(
            "--metrics-file is empty or holds control characters.", fix="Name a file, or leave it out."
        )


def with_metrics(
    report: Report, file: StrPath | None, run: Run, agents: Mapping[str, Report] | None = None
) -> Report:
    """Write a node's metrics to `file`, if there is one. A failure to do so is added to the report.

    `agents` holds each agent's own report by its `profile` label, which one of them goes without.
    """
    if file is None or report.exit_code == 2:
        return report
    samples = (
        sample._replace(labels={**sample.labels, "profile": profile})
        for profile, each in (agents or {"": report}).items()
        for sample in _samples(each, run.clock.now())
    )
    return with_textfile(report, file, textfile(_FAMILIES, samples))


def with_textfile(report: Report, file: StrPath, text: str) -> Report:
    """Write `text` to `file` atomically. An old file that lacks its first family is kept beside it."""
    mark = next(line for line in text.splitlines(keepends=True) if line.startswith("# TYPE")).encode()
    written = Run(None).report(
        lambda: write_named(Path(file), text.encode(), files.PUBLIC, is_spent=lambda old: mark in old), {}
    )
    return report if written.ok else Report(report.result, (*written.findings, *report.findings), 1)


def textfile(families: Mapping[str, str], samples: Iterable[Sample]) -> str:
    """Prometheus's text format. `families` gives each one's meaning, and one without samples is left out."""
    lines: dict[str, list[str]] = {name: [] for name in families}
    for name, value, pairs in samples:
        labels = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in pairs.items() if text)
        lines[name].append(f"kubejoin_{name}{labels and f'{{{labels}}}'} {value}\n")
    return "".join(
        f"# HELP kubejoin_{name} {families[name]}\n# TYPE kubejoin_{name} gauge\n{''.join(family)}"
        for name, family in lines.items()
        if family
    )


def epoch_seconds(stamp: str) -> int:
    """A result's time as a sample's value."""
    return int(datetime.fromisoformat(stamp).timestamp())


def _samples(report: Report, now: datetime) -> Iterator[Sample]:
    result = report.result
    yield Sample("ok", int(report.ok))
    yield Sample("accepted", int(bool(result.get("accepted"))))
    yield Sample("last_run_timestamp_seconds", int(now.timestamp()))
    certificates: dict[str, Mapping[str, Any] | None] = {
        "client": result.get("client_certificate"),
        "serving": result.get("serving_certificate"),
        **(own := {each["name"]: each for each in result.get("control_plane", [])}),
    }
    cas = [*result.get("ca_certificates", []), *filter(None, [own.get("ca")])]
    certificates["ca"] = min(cas, key=lambda ca: ca["not_after"], default=None)
    for component in result.get("components", []):
        yield Sample("component_healthy", int(component["healthy"]), {"component": component["name"]})
        yield Sample("component_outdated", int(component["outdated"]), {"component": component["name"]})
    for kind, certificate in certificates.items():
        if certificate:
            end = epoch_seconds(certificate["not_after"])
            yield Sample("certificate_expiry_timestamp_seconds", end, {"certificate": kind})
