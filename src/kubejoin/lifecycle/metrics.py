"""The file that `status --metrics-file` writes."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from kubejoin.findings import Report
from kubejoin.host import files
from kubejoin.host.backups import write_named
from kubejoin.options import StrPath
from kubejoin.run import Run


def with_metrics(report: Report, file: StrPath | None, run: Run) -> Report:
    """Write the report's metrics to `file`, if there is one. A failure to do so is added to the report."""
    if file is None or report.exit_code == 2:
        return report
    run.note(*report.findings)
    text = textfile(report).encode()
    return run.report(
        lambda: write_named(Path(file), text, files.PUBLIC, is_spent=lambda old: b"\nkubejoin_ok " in old),
        report.result,
    )


def textfile(report: Report) -> str:
    """For the textfile collector of Prometheus's node exporter."""
    result = report.result
    certificates: dict[str, Mapping[str, Any] | None] = {
        "client": result.get("client_certificate"),
        "serving": result.get("serving_certificate"),
        "ca": min(result.get("ca_certificates", []), key=lambda ca: ca["not_after"], default=None),
    }
    ends = {
        f'{{certificate="{kind}"}}': int(datetime.fromisoformat(certificate["not_after"]).timestamp())
        for kind, certificate in certificates.items()
        if certificate
    }
    families = [
        ("ok", "1 if kubejoin status found no error.", {"": int(report.ok)}),
        (
            "accepted",
            "1 if the cluster accepted the node's credential.",
            {"": int(bool(result.get("accepted")))},
        ),
        ("certificate_expiry_timestamp_seconds", "When the certificate ends.", ends),
    ]
    return "".join(
        f"# HELP kubejoin_{name} {meaning}\n# TYPE kubejoin_{name} gauge\n"
        + "".join(f"kubejoin_{name}{labels} {value}\n" for labels, value in samples.items())
        for name, meaning, samples in families
    )
