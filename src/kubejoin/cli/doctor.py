"""kubejoin doctor"""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

import kubejoin
from kubejoin.cli import flags
from kubejoin.cli.certificates import control_plane_lines
from kubejoin.cli.console import Console, for_each_agent
from kubejoin.cli.join import JOIN_TOPICS, join_flags, with_options
from kubejoin.cli.node_table import node_table
from kubejoin.findings import Report, bad_input
from kubejoin.run import DOCTOR_TIMEOUT

_MARKS = {"ok": "ok", "warning": "WARN", "failed": "FAIL", "skipped": "-"}
_KINDS = {
    "node": "This machine is a node",
    "half-joined": "This machine is half joined",
    "control-plane": "This machine is a control-plane host",
    "workstation": "This machine is a workstation with a kubeconfig",
    "none": "This machine is not part of a cluster",
}


@click.group(
    "doctor",
    cls=flags.CommandWithSubcommands,
    epilog="\b\nExamples:\n  kubejoin doctor\n  kubejoin doctor --root /mnt/disk -o markdown",
)
@flags.node
@flags.flag(
    "--kubeconfig",
    metavar="FILE",
    help="Also examine this cluster.  [default: a control-plane host's admin.conf, or a workstation's kubeconfig]",
)
@flags.with_diagnosis
def command(console: Console, **given: Any) -> None:
    """Diagnose this machine, a join, a cluster or a log.

    With no command, it detects whether this machine is a node, a half-joined one, a control-plane host or a
    workstation with a kubeconfig. It examines that, reads the kubelet's and cloud-init's logs, and lists the
    likeliest cause first. No doctor command changes anything.
    """
    report = kubejoin.diagnose_machine(kubejoin.NodeOptions(**given), progress=console.details)
    console.diagnose(report, _of_a_machine, all_clear=False)


def _of_a_machine(result: Mapping[str, Any]) -> Iterator[str]:
    if "verdict" not in result:
        return
    profile = f" (profile {result['profile']})" if result["profile"] else ""
    yield f"{_KINDS[result['kind']]}{profile}: {'; '.join(result['reasons'])}."
    for name, lines in (
        ("node", for_each_agent(_of_an_agent)),
        ("join", checklist),
        ("cluster", _of_a_cluster),
    ):
        if any(check["detail"] for check in (result[name] or {}).get("checks", ())):
            yield from ("", f"doctor {name}:", *lines(result[name]))
    sources = [each for each in result["sources"] if each["detail"]]
    yield from [""] if sources else []
    yield from (f"{each['status']:<7} {each['name']}: {each['detail']}" for each in sources)
    yield from ("", result["verdict"])


@command.command(
    cls=flags.Command,
    default_timeout=DOCTOR_TIMEOUT,
    topics=JOIN_TOPICS,
    epilog="\b\nExample:\n  kubejoin doctor join 10.0.0.10:6443 --token TOKEN --ca-file ca.crt",
)
@join_flags
@flags.with_diagnosis
def join(console: Console, **given: Any) -> None:
    """Check each step of a join, without joining.

    It takes any line that `kubejoin join` takes.
    """
    report = with_options(given, lambda options: kubejoin.diagnose_join(options, progress=console.details))
    console.diagnose(report, checklist)


@command.command(
    cls=flags.Command,
    default_timeout=DOCTOR_TIMEOUT,
    epilog="\b\nExample:\n  kubejoin doctor node -o markdown",
)
@flags.node
@flags.with_diagnosis
def node(console: Console, **given: Any) -> None:
    """Examine this node, whichever tool joined it."""
    console.diagnose(
        kubejoin.diagnose_node(kubejoin.NodeOptions(**given), progress=console.details),
        for_each_agent(_of_an_agent),
    )


def _of_an_agent(result: Mapping[str, Any]) -> Iterator[str]:
    if "profile" in result and ("others" in result or "ok" in result):
        yield f"{result['profile']}:"
    yield from checklist(result)
    yield from control_plane_lines(result)


@command.command(cls=flags.Command, epilog="\b\nExample:\n  kubejoin doctor cluster --kubeconfig admin.conf")
@flags.flag("--no-direct", is_flag=True, help="Reach kubelets only through the API server.")
@flags.flag("--metrics-file", metavar="FILE", help="Also write Prometheus textfile metrics to FILE.")
@flags.admin
@flags.timeout
@flags.probe_timeout
@flags.with_diagnosis
def cluster(
    console: Console, no_direct: bool, probe_timeout: float, metrics_file: str | None, **given: Any
) -> None:
    """Check that nodes can join, and examine the CSRs and every Node's certificates."""
    report = kubejoin.diagnose_cluster(
        kubejoin.AdminOptions(**given),
        direct=not no_direct,
        probe_timeout=probe_timeout,
        metrics_file=metrics_file,
        progress=console.progress,
    )
    console.diagnose(report, _of_a_cluster)


def _of_a_cluster(result: Mapping[str, Any]) -> list[str]:
    return [*checklist(result), *node_table(result.get("nodes", ()))]


@command.command(cls=flags.Command, epilog="\b\nExample:\n  journalctl -u kubelet | kubejoin doctor log")
@click.argument("file", default="-")
@flags.with_diagnosis
def log(console: Console, file: str) -> None:
    """Find the cause in a log, such as kubeadm's or the kubelet's.

    It reads FILE, or standard input.
    """
    if file == "-" and sys.stdin is None:
        refused = bad_input("Standard input is closed.", fix="Name a log file, or pipe one in.")
        console.diagnose(Report({}, refused.findings, refused.exit_code))
    if file == "-" and sys.stdin.isatty():
        console.raw_error("Paste the output, then press Ctrl-D.")
    try:
        stream = sys.stdin.buffer if file == "-" else Path(file).open("rb")  # noqa: SIM115
    except OSError as problem:
        refused = bad_input(
            f"{file} cannot be read: {problem.strerror}.", fix="Name a log file, or pipe one in."
        )
        console.diagnose(Report({}, refused.findings, refused.exit_code))
    else:
        with stream:
            report = kubejoin.diagnose_log(stream, progress=console.progress)
        console.diagnose(
            report, lambda result: [result["verdict"]] if "verdict" in result else [], all_clear=False
        )


def checklist(result: Mapping[str, Any]) -> Iterator[str]:
    width = max([10, *(len(check["name"]) for check in result.get("checks", ()))])
    for check in result.get("checks", ()):
        detail = check["detail"] if check["status"] in ("ok", "skipped") else ""
        yield f"{_MARKS[check['status']]:<5} {check['name']:<{width}} {detail}".rstrip()
