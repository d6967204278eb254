"""kubejoin leave"""

from collections.abc import Iterator, Mapping
from typing import Any

import click

import kubejoin
from kubejoin.cli import flags, member
from kubejoin.cli.console import Console
from kubejoin.findings import command as command_line


@click.command("leave", cls=flags.Command, epilog="\b\nExample:\n  kubejoin leave --dry-run")
@flags.flag("--dry-run", is_flag=True, help="Show what would be removed and restored, and change nothing.")
@click.option(
    "--control-plane",
    is_flag=True,
    help="Take this host out of its control plane: its etcd member, its Node and its files.",
)
@click.option("--force", is_flag=True, help="With --control-plane, leave even if the host still runs pods.")
@flags.node
@member.where
@member.control_plane
@flags.with_console
def command(console: Console, **given: Any) -> None:
    """Undo this machine's join, and restore its earlier files.

    Drain the node first: stopping the kubelet does not stop its containers.
    """
    console.finish(
        kubejoin.leave(kubejoin.LeaveOptions(**given), progress=console.progress),
        member.or_else(member.left, _summary),
    )


def _summary(result: Mapping[str, Any]) -> Iterator[str]:
    if "node_name" not in result:
        if not result["removed"]:
            yield "This machine has not joined a cluster; there is nothing to undo."
            return
        yield "This machine is not a node. kubejoin had left these files" + (
            ":" if result["dry_run"] else ", which are now gone:"
        )
        yield from (f"  {path}" for path in result["removed"])
        return
    yield "Dry run. These would be:" if result["dry_run"] else f"{result['node_name']} has left its cluster."
    for verb in ("removed", "restored"):
        yield from (f"  {verb:<9}{path}" for path in result[verb])
    if "deleted" in result:
        yield from (f"  {'deleted':<9}{what}" for what in result["deleted"])
        return
    if "delete_command" not in result:
        yield f"The Node {result['node_name']} stays, because another agent on this machine uses that name."
        return
    if result["dry_run"]:
        yield "First, while the kubelet still runs, drain the node from the control plane:"
        yield f"  {result['drain_command']}"
        yield f"Then run `{result['leave_command']}` here. Last, on the control plane:"
    else:
        yield "To remove its Node and have any pods that are left scheduled elsewhere, run on the control plane:"
    yield f"  {result['delete_command']}"
    yield "If the node has a binding, run this instead, which deletes both:"
    yield f"  {command_line('kubejoin', 'cluster', 'remove-node', result['node_name'])}"
    if not result["dry_run"]:
        yield "Containers that were not drained go on running here until this machine reboots."
