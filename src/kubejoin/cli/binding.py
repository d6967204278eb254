"""kubejoin binding"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import click

import kubejoin
from kubejoin.cli import flags
from kubejoin.cli.console import Console
from kubejoin.cli.flags import flag
from kubejoin.cli.signals import ending_as_ctrl_c
from kubejoin.cli.table import table
from kubejoin.cli.token import show_deleted


@click.group("binding")
def command() -> None:
    """Manage the names and IP addresses that each node may claim.

    The approver approves a serving CSR when its SANs are in the node's binding.
    """


@command.command("list", cls=flags.Command, epilog="\b\nExample:\n  kubejoin binding list -o json")
@flags.admin
@flags.timeout
@flags.with_console
def list_(console: Console, **given: Any) -> None:
    """List the bindings, and whether each one's token has been used."""
    console.finish(kubejoin.list_bindings(kubejoin.AdminOptions(**given), progress=console.progress), _listed)


@command.command(
    "set",
    cls=flags.Command,
    epilog="\b\nExample:\n  kubejoin binding set worker-7 --ip 10.0.0.17,fd00::17 --dns worker-7.example.com",
)
@click.argument("node")
@click.option("--ip", "ips", metavar="IP", multiple=True, help="The node's IP address. May be repeated.")
@click.option(
    "--dns", metavar="NAME", multiple=True, help="An additional DNS name for its serving certificate."
)
@flag("--dry-run", is_flag=True, help="Run every check, and change nothing.")
@flags.admin
@flags.timeout
@flags.with_console
def set_(console: Console, **given: Any) -> None:
    """Replace all of a node's addresses and DNS names.

    A node without a binding gets one that has no token: use that for control-plane hosts, and for nodes that
    have already joined.
    """
    with ending_as_ctrl_c():
        report = kubejoin.set_binding(kubejoin.BindingOptions(**given), progress=console.progress)
    console.finish(report, _set)


@command.command(
    "import",
    cls=flags.Command,
    epilog="\b\nExamples:\n  kubejoin binding import --dry-run\n  kubejoin binding import worker-7 worker-8",
)
@click.argument("nodes", metavar="[NODE]...", nargs=-1)
@flag("--dry-run", is_flag=True, help="Show what would be trusted, and change nothing.")
@flags.admin
@flags.timeout
@flags.with_console
def import_(console: Console, **given: Any) -> None:
    """Bind existing Nodes to the names and addresses that they report now.

    A kubelet reports those itself, so first read the list that --dry-run prints. A Node that claims another's
    name or address, or a reserved one, is skipped, and the command exits 1. Existing bindings stay as they are.
    """
    with ending_as_ctrl_c():
        report = kubejoin.import_bindings(kubejoin.ImportOptions(**given), progress=console.progress)
    console.conclude(report, _imported)


@command.command(cls=flags.Command, epilog="\b\nExample:\n  kubejoin binding delete worker-7")
@click.argument("names", metavar="NODE...", nargs=-1)
@flag("--dry-run", is_flag=True, help="Show what would be deleted, and delete nothing.")
@flags.admin
@flags.timeout
@flags.with_console
def delete(console: Console, **given: Any) -> None:
    """Delete bindings and their tokens.

    The Nodes and their certificates stay.
    """
    report = kubejoin.delete_bindings(kubejoin.DeleteOptions(**given), progress=console.progress)
    show_deleted(console, report, "the binding of")


def _listed(result: Mapping[str, Any]) -> Iterator[str]:
    rows = (
        (
            *(each["node"], ",".join(each["ips"]), ",".join(each["dns"]), each["token_id"], each["state"]),
            *(each["pool"], each["recovery_counter"] and f"key {each['recovery_counter']}"),
        )
        for each in result["bindings"]
    )
    return table(("NODE", "ADDRESSES", "DNS NAMES", "TOKEN", "STATE", "POOL", "RECOVERY"), rows)


def _imported(result: Mapping[str, Any]) -> Iterator[str]:
    if not (nodes := result.get("nodes")):
        yield from ["There is no Node to import."] * ("nodes" in result)
        return
    words = {"imported": "would import"} if result["dry_run"] else {}
    states = [words.get(each["state"], each["state"]) for each in nodes]
    roles = ["control-plane" if each["control_plane"] else "worker" for each in nodes]
    rows = (
        (each["node"], role, ",".join(each["ips"]), ",".join(each["dns"]), state)
        for each, role, state in zip(nodes, roles, states, strict=True)
    )
    yield from table(("NODE", "ROLE", "ADDRESSES", "DNS NAMES", "RESULT"), rows)
    yield "; ".join(f"{state}: {count}" for state, count in sorted(Counter(states).items()))


def _set(result: Mapping[str, Any]) -> Iterator[str]:
    verb = "is already" if not result["changed"] else "would be" if result["dry_run"] else "is now"
    yield f"{result['node']} {verb} bound to {', '.join([*result['ips'], *result['dns']])}."
