"""kubejoin repair"""

from collections.abc import Iterator, Mapping
from typing import Any

import click

import kubejoin
from kubejoin.cli import flags, member
from kubejoin.cli.certificates import certificate_lines, restart_lines, unchecked_lines
from kubejoin.cli.console import Console, for_each_agent
from kubejoin.cli.flags import flag


@click.command(
    "repair",
    cls=flags.Command,
    epilog="\b\nExamples:\n  kubejoin repair --dry-run\n  kubejoin repair --token TOKEN\n"
    "  kubejoin repair new-api.example.com:6443\n  kubejoin repair --control-plane --api-san api.example.com",
)
@click.argument("targets", metavar="[TARGET]...", nargs=-1, envvar="KUBEJOIN_TARGET")
@flag("--server", metavar="URL", help="The cluster's new address; the same as TARGET.")
@flags.trust
@flag("--node-name", metavar="NAME", help="The node's name, if no certificate is left to say.")
@flag("--node-ip", "node_ips", metavar="IP", multiple=True, help="Move the node to this address.")
@flag("--san", "sans", metavar="NAME|IP", multiple=True, help="A further name for the serving certificate.")
@flag(
    "--serving-cert",
    type=click.Choice(["auto", "always", "never"]),
    default="auto",
    help="Mend a faulty serving certificate, also add a missing one, or leave it.  [default: auto]",
)
@flag("--approve", is_flag=True, help="Approve this run's serving CSR, if a credential of the run may.")
@flag("--dry-run", is_flag=True, help="Show what would be mended; write and create nothing.")
@flag("--force", is_flag=True, help="Take the name even if its Node seems to be another machine's.")
@flag(
    "--control-plane",
    is_flag=True,
    help="Also bring back this host's control plane; no API server is needed.",
)
@flag(
    "--api-san",
    "api_sans",
    metavar="NAME|IP",
    multiple=True,
    help="With --control-plane, a further name for the API server's certificate.",
)
@flags.node
@member.where
@flags.with_console
def command(console: Console, server: str | None, targets: tuple[str, ...], **given: Any) -> None:
    """Mend this node in place, whichever tool joined it.

    An expired or lost client certificate needs --token. A replaced CA needs its pin or file. A moved cluster
    needs its new address as TARGET.
    """
    options = kubejoin.RepairOptions(targets=[*targets, *([server] if server else [])], **given)
    console.finish(kubejoin.repair(options, progress=console.progress), for_each_agent(_summary))


def _summary(result: Mapping[str, Any]) -> Iterator[str]:
    name = member.name_in(result)
    if not result["actions"]:
        yield f"{name} needs no repair."
    else:
        yield f"Dry run. On {name} it would replace:" if result["dry_run"] else f"Repaired {name}. Replaced:"
        yield from (f"  - the {action['what']}" for action in result["actions"])
    if not result["dry_run"]:
        yield from certificate_lines(result)
        yield from restart_lines(result)
    yield from unchecked_lines(result)
