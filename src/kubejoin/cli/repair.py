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
    topics={
        **flags.TRUST_TOPICS,
        "The node": "--server --node-name --node-ip --force --profile --agent-port",
        "The kubelet's serving certificate": "--serving-cert --san --approve",
        "A control-plane host": "--control-plane --api-san",
        **member.TOPIC,
    },
    epilog="\b\nExamples:\n  kubejoin repair --dry-run\n  kubejoin repair --token TOKEN\n"
    "  kubejoin repair new-api.example.com:6443\n  kubejoin repair --control-plane --api-san api.example.com",
)
@click.argument("targets", metavar="[TARGET]...", nargs=-1, envvar="KUBEJOIN_TARGET")
@flag("--server", metavar="URL", help="The cluster's new address. It is the same as TARGET.")
@flags.trust
@flag("--node-name", metavar="NAME", help="The node's name, if its certificates are lost.")
@flag("--node-ip", "node_ips", metavar="IP", multiple=True, help="The node's new IP address.")
@flag("--san", "sans", metavar="NAME|IP", multiple=True, help="An additional SAN. May be repeated.")
@flag(
    "--serving-cert",
    type=click.Choice(["auto", "always", "never"]),
    default="auto",
    help="With auto, it replaces a faulty one. With always, it also gets a CA-signed one where there is "
    "none. With never, it leaves it alone.  [default: auto]",
)
@flag("--approve", is_flag=True, help="Approve the serving CSR too, if the credential has the right to.")
@flag("--dry-run", is_flag=True, help="Show what would be repaired, and change nothing.")
@flag("--force", is_flag=True, help="Take the name even if its Node seems to be another machine's.")
@flag(
    "--control-plane",
    is_flag=True,
    help="Also repair this host's control plane. It needs no working API server.",
)
@flag(
    "--api-san",
    "api_sans",
    metavar="NAME|IP",
    multiple=True,
    help="With --control-plane, an additional SAN for the API server's certificate.",
)
@flags.node
@member.where
@flags.with_console
def command(console: Console, server: str | None, targets: tuple[str, ...], **given: Any) -> None:
    """Repair this node's certificates, whichever tool joined it.

    Most repairs need no flag. If the client certificate has expired or is lost, give --token. If the cluster
    has a new CA, give its pin or file. If the API server has moved, give its new address as TARGET.
    """
    options = kubejoin.RepairOptions(targets=[*targets, *([server] if server else [])], **given)
    console.finish(kubejoin.repair(options, progress=console.progress), for_each_agent(_summary))


def _summary(result: Mapping[str, Any]) -> Iterator[str]:
    name = member.name_in(result)
    if not result["actions"]:
        yield f"{name} needs no repair."
    else:
        yield f"Dry run. On {name} it would change:" if result["dry_run"] else f"Repaired {name}. Changed:"
        yield from (f"  - the {action['what']}" for action in result["actions"])
    if not result["dry_run"]:
        yield from certificate_lines(result)
        yield from restart_lines(result)
    yield from unchecked_lines(result)
