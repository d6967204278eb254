"""kubejoin token"""

from collections.abc import Iterator, Mapping
from typing import Any

import click

import kubejoin
from kubejoin.cli import flags
from kubejoin.cli.console import Console
from kubejoin.cli.flags import flag
from kubejoin.cli.signals import ending_as_ctrl_c
from kubejoin.cli.streams import Unprinted, output_fault, unprinted
from kubejoin.cli.table import table
from kubejoin.findings import Report
from kubejoin.formats.duration import format_duration
from kubejoin.pki.token import BootstrapToken

_REFUSED = {
    "--certificate-key": "Use --control-plane, which uploads the keys and makes their certificate key.",
    "--config": "Give the token's settings as flags.",
}


@click.group("token")
def command() -> None:
    """Create, list and delete bootstrap tokens."""


# What names one machine or one file has no variable: KUBEJOIN_DISCOVERY_FILE is a file for `join` to read.
@command.command(
    cls=flags.Command,
    topics={
        "A bound token, for one node": "--node --ip --dns --replace --control-plane",
        "A pool token, for an autoscaling group": "--pool --allow-name --allow-cidr --max-nodes",
        "Any token": "--ttl --usages --groups --description --dry-run",
        "What is printed or written": "--endpoint --cloud-init --discovery-file --print-join-command",
    },
    epilog="\b\nExamples:\n"
    "  kubejoin token create --node worker-7 --ip 10.0.0.17\n"
    "  kubejoin token create --node cp-2 --ip 10.0.0.11 --control-plane\n"
    "  kubejoin token create --pool web --allow-name 'web-[0-9]+' --allow-cidr 10.0.1.0/24\n"
    "  kubejoin token create --ttl 1h --discovery-file cluster.conf",
)
@click.argument("token", required=False)
@click.option("--node", metavar="NAME", help="Make a bound token, which admits only this node, once.")
@click.option("--ip", "ips", metavar="IP", multiple=True, help="The node's IP address. May be repeated.")
@click.option(
    "--dns", metavar="NAME", multiple=True, help="An additional DNS name for its serving certificate."
)
@click.option("--replace", is_flag=True, help="Let the token take the name of a node that has joined before.")
@click.option(
    "--control-plane",
    is_flag=True,
    help="Admit the node to the control plane. The token lasts 2h at most. Run it on a control-plane host.",
)
@click.option("--pool", metavar="NAME", help="Make a pool token, for machines whose names are not known yet.")
@click.option("--allow-name", metavar="REGEX", help="The pattern that each node's whole name must match.")
@click.option(
    "--allow-cidr",
    "allow_cidrs",
    metavar="CIDR",
    multiple=True,
    help="The range that each node's addresses must be in. May be repeated.",
)
@click.option(
    "--max-nodes", type=int, metavar="N", help="The largest number of nodes in the pool.  [default: 1000]"
)
@flag(
    "--ttl",
    type=flags.Duration(),
    help="How long the token lasts. With 0 it never expires.  [default: 24h, and 0 for a pool]",
)
@flag(
    "--usages",
    metavar="LIST",
    multiple=True,
    default=["signing,authentication"],
    help="What the token may be used for.  [default: signing,authentication]",
)
@flag(
    "--groups",
    metavar="LIST",
    multiple=True,
    help="The extra groups that it authenticates as.  [default: kubeadm's, for a plain token]",
)
@flag("--description", metavar="TEXT", default="", help="A note that `token list` shows.")
@flag("--endpoint", metavar="URL", help="The address in the join command.  [default: cluster-info's]")
@click.option(
    "--discovery-file",
    metavar="FILE",
    help="Write a kubeconfig with the CA and the token, readable only by you.",
)
@click.option(
    "--print-join-command",
    is_flag=True,
    expose_value=False,
    help="Accepted for compatibility with kubeadm. The command is always printed.",
)
@flag("--cloud-init", is_flag=True, help="Print cloud-init user data in place of the command.")
@flag("--dry-run", is_flag=True, help="Run every check, and create nothing.")
@flags.several(*(click.option(name, hidden=True) for name in _REFUSED))
@flags.admin
@flags.timeout
@flags.with_console
def create(console: Console, cloud_init: bool, **given: Any) -> None:
    """Create a token, and print the join command that uses it.

    A plain token admits any number of machines, under any names. With --node it admits one, and with
    --pool those that meet the pool's rules. These two kinds need a running approver. Their limits protect the
    cluster only after `kubejoin cluster prepare --bound-only`.
    """
    if refused := flags.refusal(given, _REFUSED):
        console.finish(refused)
    if fault := output_fault(probe=True):
        raise Unprinted(unprinted(fault, "No token was made."))
    from kubejoin.cli.delivery import create_and_print

    if given["ttl"] is None:
        del given["ttl"]
    options, field = kubejoin.TokenOptions(**given), "cloud_init" if cloud_init else "join_command"
    with ending_as_ctrl_c():
        exit_code = create_and_print(console, options, lambda result: result[field].splitlines())
    click.get_current_context().exit(exit_code)


@command.command("list", cls=flags.Command, epilog="\b\nExample:\n  kubejoin token list -o json")
@flags.admin
@flags.timeout
@flags.with_console
def list_(console: Console, **given: Any) -> None:
    """List the tokens, without their secrets."""
    console.finish(kubejoin.list_tokens(kubejoin.AdminOptions(**given), progress=console.progress), _listed)


@command.command(cls=flags.Command, epilog="\b\nExample:\n  kubejoin token delete abcdef")
@click.argument("names", metavar="ID|TOKEN...", nargs=-1)
@flag("--dry-run", is_flag=True, help="Show what would be deleted, and delete nothing.")
@flags.admin
@flags.timeout
@flags.with_console
def delete(console: Console, **given: Any) -> None:
    """Delete tokens.

    Nodes that joined with them stay, and so do their bindings.
    """
    report = kubejoin.delete_tokens(kubejoin.DeleteOptions(**given), progress=console.progress)
    show_deleted(console, report, "token")


@command.command(
    cls=flags.Command, epilog='\b\nExample:\n  kubejoin token create "$(kubejoin token generate)"'
)
@flags.with_console
def generate(console: Console) -> None:
    """Print a random token, without contacting a cluster."""
    console.finish(Report({"token": BootstrapToken.generate().reveal()}), lambda result: [result["token"]])


def show_deleted(console: Console, report: Report, kind: str) -> None:
    """Also for a run that failed: some may have been deleted."""
    verb = "would delete" if report.result.get("dry_run") else "deleted"
    console.conclude(report, lambda result: (f"{verb} {kind} {name}" for name in result.get("deleted", ())))


def _listed(result: Mapping[str, Any]) -> Iterator[str]:
    rows = (
        (
            each["id"],
            "<invalid>"
            if not each["valid"]
            else format_duration(each["seconds_left"])
            if each["expires"]
            else "<forever>",
            each["expires"] or "<never>",
            ",".join(each["usages"]),
            "pool {pool} ({nodes} of {max_nodes})".format(**each["pool"]) if each["pool"] else each["node"],
            each["description"],
            ",".join(each["groups"]),
        )
        for each in result["tokens"]
    )
    return table(("ID", "TTL", "EXPIRES", "USAGES", "NODE", "DESCRIPTION", "EXTRA GROUPS"), rows)
