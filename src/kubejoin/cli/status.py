"""kubejoin status"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import click

import kubejoin
from kubejoin.cli import flags, member
from kubejoin.cli.certificates import certificate_lines, control_plane_lines, line, time_left, unchecked_lines
from kubejoin.cli.console import Console, for_each_agent
from kubejoin.run import STATUS_TIMEOUT


@click.command(
    "status",
    cls=flags.Command,
    default_timeout=STATUS_TIMEOUT,
    epilog="\b\nExample:\n  kubejoin status --metrics-file /var/lib/node_exporter/kubejoin.prom",
)
@flags.flag("--metrics-file", metavar="FILE", help="Also write Prometheus textfile metrics to FILE.")
@flags.node
@member.where
@flags.with_console
def command(console: Console, **given: Any) -> None:
    """Show this node's certificates, and whether it works.

    It exits 1 when a certificate has expired or the API server rejects it, or when the kubelet or its
    Node is not working.
    """
    report = kubejoin.status(kubejoin.StatusOptions(**given), progress=console.progress)
    console.conclude(report, for_each_agent(_if_joined))


def _if_joined(result: Mapping[str, Any]) -> Iterable[str]:
    return member.or_else(member.status, summary)(result) if "joined_by" in result else ()


def summary(result: Mapping[str, Any]) -> Iterator[str]:
    how = (
        f"{result['role']}, run by {result['unit']}"
        if "role" in result
        else f"joined by {result['joined_by']}"
    )
    yield f"{result['node_name'] or 'This node'} ({result['profile']}{' ' if 'role' in result else ', '}{how})"
    yield line("cluster", result["server"] or "unknown")
    if len(servers := result.get("servers", ())) > 1:
        yield line("servers", ", ".join(servers))
    for ca, pin in zip(result["ca_certificates"], result["ca_cert_hashes"], strict=False):
        yield line("CA", f"{ca['subject']} ({pin[:19]}..., {time_left(ca)})")
    yield from certificate_lines(result, issuers=True)
    shown = [result[f"{kind}_certificate"] for kind in ("client", "serving")]
    for each in result.get("certificates", ()):
        if each["subject"] not in (other["subject"] for other in shown if other):
            yield line("other certificate", f"{each['subject']} (from {each['issuer']}, {time_left(each)})")
    yield line("accepted", {True: "yes", False: "no", None: "unknown"}[result["accepted"]])
    if result["registered"] is not None:
        yield line("Node", {True: "Ready", False: "not Ready", None: "not registered"}[result["ready"]])
    yield from control_plane_lines(result)
    yield from unchecked_lines(result)
