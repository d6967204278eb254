"""The file that `status --metrics-file` writes."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from kubejoin.findings import Report
from kubejoin.host import files
from kubejoin.host.backups import write_named
from kubejoin.options import StrPath
from kubejoin.run import Run

_FAMILIES = {
    "ok": "1 if kubejoin status found no error.",
    "accepted": "1 if the cluster accepted the node's credential.",
    "certificate_expiry_timestamp_seconds": "When the certificate ends.",
    "component_healthy": "1 if a control-plane component's current process was seen to be healthy.",
    "component_outdated": "1 if a control-plane component uses an older certificate than is on disk.",
}


def with_metrics(
    report: Report, file: StrPath | None, run: Run, agents: Mapping[str, Report] | None = None
) -> Report:
    """Write the report's metrics to `file`, if there is one. A failure to do so is added to the report.

    `agents` holds each agent's own report by its `profile` label, which one of them goes without.
    """
    if file is None or report.exit_code == 2:
        return report
    run.note(*report.findings)
    text = textfile(agents or {"": report}).encode()
    return run.report(
        lambda: write_named(
            Path(file), text, files.PUBLIC, is_spent=lambda old: b"# TYPE kubejoin_ok gauge\n" in old
        ),
        report.result,
    )


def textfile(agents: Mapping[str, Report]) -> str:
    """For the textfile collector of Prometheus's node exporter."""
    lines = {
        name: [f"# HELP kubejoin_{name} {meaning}", f"# TYPE kubejoin_{name} gauge"]
        for name, meaning in _FAMILIES.items()
    }
    for profile, report in agents.items():
        for name, kind, value in _samples(report):
            pairs = {"component" if name.startswith("component") else "certificate": kind, "profile": profile}
            labels = ",".join(f'{label}="{text}"' for label, text in pairs.items() if text)
            lines[name].append(f"kubejoin_{name}{labels and f'{{{labels}}}'} {value}")
    return "".join(
        f"{line}\n"
        for name, family in lines.items()
        if family[2:] or not name.startswith("component")
        for line in family
    )


def _samples(report: Report) -> Iterator[tuple[str, str, int]]:
    """Each sample's family, its `certificate` or `component` label if it has one, and its value."""
    result = report.result
    yield "ok", "", int(report.ok)
    yield "accepted", "", int(bool(result.get("accepted")))
    certificates: dict[str, Mapping[str, Any] | None] = {
        "client": result.get("client_certificate"),
        "serving": result.get("serving_certificate"),
        **(own := {each["name"]: each for each in result.get("control_plane", [])}),
    }
    cas = [*result.get("ca_certificates", []), *filter(None, [own.get("ca")])]
    certificates["ca"] = min(cas, key=lambda ca: ca["not_after"], default=None)
    for component in result.get("components", []):
        yield "component_healthy", component["name"], int(component["healthy"])
        yield "component_outdated", component["name"], int(component["outdated"])
    for kind, certificate in certificates.items():
        if certificate:
            end = datetime.fromisoformat(certificate["not_after"])
            yield "certificate_expiry_timestamp_seconds", kind, int(end.timestamp())
