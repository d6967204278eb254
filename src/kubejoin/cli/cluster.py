"""kubejoin cluster"""

from collections.abc import Iterator, Mapping
from typing import Any

import click

import kubejoin
from kubejoin.cli import flags
from kubejoin.cli.console import Console
from kubejoin.cli.flags import flag
from kubejoin.cli.signals import ending_as_ctrl_c


@click.group("cluster")
def command() -> None:
    """Prepare a cluster for joins, and remove nodes from it."""


@command.command(
    cls=flags.Command,
    epilog="\b\nExamples:\n"
    "  kubejoin cluster prepare --dry-run\n"
    "  kubejoin cluster prepare --endpoint https://10.0.0.10:6443 --bound-only\n"
    "  kubejoin cluster prepare --serving-certs --bound-only",
)
@flag(
    "--endpoint",
    metavar="URL",
    help="The address at which nodes reach the API server.  [default: cluster-info's, else the kubeconfig's]",
)
@flag(
    "--bound-only",
    is_flag=True,
    default=None,
    help="Do not set up automatic approval for plain bootstrap tokens.",
)
@flag(
    "--serving-certs",
    is_flag=True,
    default=None,
    help="Make kubelets ask for CA-signed serving certificates. With --bound-only, it also removes "
    "kubeadm's automatic approval of plain tokens.",
)
@flag(
    "--recovery",
    is_flag=True,
    default=None,
    help="Let a node whose client certificate has expired get a new one without a token.",
)
@flag("--dry-run", is_flag=True, help="Show the changes, and neither make nor test them.")
@flags.admin
@flags.timeout
@flags.with_console
def prepare(console: Console, **given: Any) -> None:
    """Create the cluster-info ConfigMap and the RBAC rules that joins need.

    It is safe to repeat, and safe on a cluster that kubeadm built. It then tests a token and a CSR, and tells
    you if a flag of the control plane must change. On a Karmada control plane, it creates what
    `kubejoin register` needs.

    The cluster remembers --bound-only, --serving-certs and --recovery. To turn one off, add =false to it.
    """
    with ending_as_ctrl_c():
        report = kubejoin.prepare_cluster(kubejoin.PrepareOptions(**given), progress=console.progress)
    console.conclude(report, lambda result: _prepared(result, report.ok))


def _prepared(result: Mapping[str, Any], ok: bool) -> Iterator[str]:
    for change in result.get("changes", ()):
        verb = f"would {change['action']}" if result["dry_run"] else f"{change['action']}d"
        name = "/".join(filter(None, (change["namespace"], change["name"])))
        yield f"{verb} {change['kind']} {name}: {change['purpose']}"
    if ok and not result["changes"]:
        yield f"{result['endpoint']} is already prepared. Nothing was changed."
    elif ok and not result["dry_run"] and "serving-certs" in result["switches"]:
        yield f"{result['endpoint']} is prepared. If any kubelet is still self-signed, next:"
        yield "  1. kubejoin binding import"
        yield "  2. kubejoin approver manifests --image IMAGE | kubectl apply -f -"
        yield "  3. on each node: kubejoin repair"
    elif ok and not result["dry_run"]:
        bound = " --node NAME --ip IP" if result["admits"] == "nodes" else ""
        yield f"{result['endpoint']} is prepared. Next: kubejoin token create{bound}"


@command.command("remove-node", cls=flags.Command, epilog="\b\nExample:\n  kubejoin cluster remove-node cp-3")
@click.argument("node", metavar="NAME")
@click.option("--force", is_flag=True, help="Remove a live node even if it still runs pods.")
@flag("--dry-run", is_flag=True, help="Run every check, and delete nothing.")
@flags.admin
@flags.timeout
@flags.with_console
def remove_node(console: Console, **given: Any) -> None:
    """Delete a Node, its binding and token, and its etcd member.

    It works even if the host is dead. It refuses if etcd would lose its quorum. To remove a control-plane
    host, run it on another one.
    """
    with ending_as_ctrl_c():
        report = kubejoin.remove_node(kubejoin.RemoveNodeOptions(**given), progress=console.progress)
    verb = "would delete" if given["dry_run"] else "deleted"
    console.conclude(report, lambda result: (f"{verb} {what}" for what in result.get("deleted", ())))
