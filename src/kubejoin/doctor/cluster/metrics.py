"""The file that `doctor cluster --metrics-file` writes. Pure."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from kubejoin.findings import Report
from kubejoin.lifecycle.metrics import Sample, epoch_seconds, textfile

_FAMILIES = {
    "cluster_ok": "1 if kubejoin doctor cluster found no error.",
    "cluster_last_run_timestamp_seconds": "When kubejoin examined the cluster.",
    "cluster_findings": "The findings of that run, by cause and severity.",
    "cluster_nodes": "The Nodes that were examined. It is 0 if the run did not get that far.",
    "cluster_node_ok": "1 if the Node has no error.",
    "cluster_certificate_known": "1 if it is known when the kubelet's certificate expires.",
    "cluster_certificate_expiry_timestamp_seconds": "When the kubelet's certificate expires.",
    "cluster_certificate_overdue": "1 if the kubelet's certificate should have been rotated by now.",
}


def cluster_textfile(report: Report, now: datetime) -> str:
    return textfile(_FAMILIES, _samples(report, now))


def _samples(report: Report, now: datetime) -> Iterator[Sample]:
    nodes = report.result.get("nodes", ())
    yield Sample("cluster_ok", int(report.ok))
    yield Sample("cluster_last_run_timestamp_seconds", int(now.timestamp()))
    yield Sample("cluster_nodes", len(nodes))
    for (cause, severity), count in Counter((each.cause, each.severity) for each in report.findings).items():
        yield Sample("cluster_findings", count, {"cause": cause, "severity": severity})
    for row in nodes:
        is_ok = all(each["severity"] != "error" for each in row["findings"])
        yield Sample("cluster_node_ok", int(is_ok), {"node": row["name"]})
        for kind, end in (("client", row["client_expires"]), ("serving", row["expires"])):
            labels, is_overdue = {"node": row["name"], "certificate": kind}, kind in row["overdue"]
            yield Sample("cluster_certificate_known", int(bool(end)), labels)
            if end:
                yield Sample("cluster_certificate_expiry_timestamp_seconds", epoch_seconds(end), labels)
            if end or is_overdue:
                yield Sample("cluster_certificate_overdue", int(is_overdue), labels)
