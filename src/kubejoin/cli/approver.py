"""kubejoin approver"""

import os
import signal
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import click

import kubejoin
from kubejoin.cli import flags
from kubejoin.cli.console import Console
from kubejoin.cli.flags import flag

_NAMESPACE_NOTE = (
    "Namespace kubejoin-system holds the bindings, and is not among these objects. "
    "`kubejoin cluster prepare` makes it, and keeps `kubectl apply --prune` from deleting it."
)
_policy = flags.several(
    flag("--allow-cidr", "allow_cidrs", metavar="CIDR", multiple=True, help="Addresses for unbound nodes."),
    flag(
        "--allow-name",
        "allow_names",
        metavar="REGEX",
        multiple=True,
        help="Whole DNS names for unbound nodes.",
    ),
    flag(
        "--verify-dns", is_flag=True, help="Also allow a name that resolves to the addresses in the request."
    ),
    flag("--deny", is_flag=True, help="Deny what the policy refuses, in place of leaving it to wait."),
    flag(
        "--shared-cidr",
        "shared_cidrs",
        metavar="CIDR",
        multiple=True,
        help="Addresses that repeat on all hosts.",
    ),
    flag(
        "--service-cidr",
        "service_cidrs",
        metavar="CIDR",
        multiple=True,
        help="A range that no node may have.",
    ),
    flag(
        "--cluster-domain",
        "cluster_domains",
        metavar="DOMAIN",
        multiple=True,
        help="A domain that no node may use.",
    ),
    flag("--reserve", metavar="NAME|IP", multiple=True, help="A name or address that no node may have."),
    flag(
        "--max-lifetime",
        type=flags.Duration(),
        help="The longest life that may be asked for.  [default: 8808h]",
    ),
)
_api_servers = flag(
    "--api-server",
    "api_servers",
    metavar="HOST:PORT",
    multiple=True,
    help="Try this API server before the usual one.",
)


@click.group("approver")
def command() -> None:
    """Approve kubelets' CSRs by policy."""


@command.command(cls=flags.Command, epilog="\b\nExample:\n  kubejoin approver run --allow-cidr 10.0.0.0/24")
@_policy
@flag("--once", is_flag=True, help="Look at what is pending, then exit.")
@flag("--dry-run", is_flag=True, help="Log each decision, and write nothing.")
@click.option(
    "--leader-election/--no-leader-election",
    default=None,
    envvar="KUBEJOIN_LEADER_ELECTION",
    help="Let one replica work at a time.  [default: on]",
)
@flag(
    "--lease-duration", type=flags.Duration(), default="15s", help="How long a dead leader holds up the rest."
)
@flag("--metrics-bind-address", metavar="[HOST]:PORT", help="Serve /metrics.  [default: :8080 in a pod]")
@flag(
    "--health-probe-bind-address", metavar="[HOST]:PORT", help="Serve /healthz and /readyz.  [:8081 in a pod]"
)
@flag("--log-format", type=click.Choice(["json", "text"]), default="json", help="The form of the log.")
@_api_servers
@flags.admin
@flag(
    "--timeout",
    type=flags.Duration(),
    help="One deadline for the whole run.  [default: 5m with --once, else never]",
)
@flags.with_console
def run(console: Console, log_format: str, **given: Any) -> None:
    """Decide on serving CSRs from any kubelet, and on client CSRs from bound tokens.

    It also reads kubelet-csr-approver's variables, such as PROVIDER_REGEX and PROVIDER_IP_PREFIXES.
    """
    level = os.environ.get("LEVEL", "")
    console.verbose |= level.isdecimal() and int(level) > 0
    stop = threading.Event()
    listener = console.structured if log_format == "json" else console.progress
    options = kubejoin.ApproverOptions(**given)
    # Until it has started, a signal ends it at once; after that it hands on the Lease first.

    def progress(step: kubejoin.Progress) -> None:
        if step.step == "start":
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
        listener(step)

    report = kubejoin.run_approver(options, progress=progress, stop=stop)
    verb = "Would have approved" if options.dry_run else "Approved"
    console.finish(
        report, lambda r: [f"{verb} {r['approved']}, denied {r['denied']}; {r['waiting']} waiting."]
    )


@command.command(
    cls=flags.Command, epilog="\b\nExample:\n  kubejoin approver check csr-x7k2p --allow-cidr 10.0.0.0/24"
)
@click.argument("csr")
@_policy
@flags.admin
@flags.timeout
@flags.with_console
def check(console: Console, csr: str, **given: Any) -> None:
    """Print each rule's verdict on one CSR. Give it the approver's policy flags."""
    report = kubejoin.check_csr(csr, kubejoin.PolicyOptions(**given), progress=console.progress)
    console.conclude(report, _rules if "rules" in report.result else None)


def _rules(result: Mapping[str, Any]) -> Iterator[str]:
    for rule in result["rules"]:
        yield f"{'pass' if rule['passed'] else 'STOP'}  {rule['rule']}"
        yield from (f"        {objection}" for objection in rule["objections"])
    yield f"Outcome: {result['outcome']}" + " (it has already been decided)" * result["decided"]


@command.command(
    cls=flags.Command,
    epilog="\b\nExample:\n  kubejoin cluster prepare\n"
    "  kubejoin approver manifests --image IMAGE | kubectl apply -f -",
)
@flag("--image", required=True, metavar="IMAGE", help="An image whose entry point is kubejoin.")
@_policy
@flag("--any-node", is_flag=True, help="Let it run on workers too. Whoever owns that node can then approve.")
@flag(
    "--node-selector",
    "node_selectors",
    metavar="KEY=VALUE",
    multiple=True,
    help="Run on these nodes instead.",
)
@flag(
    "--toleration",
    "tolerations",
    metavar="KEY[=VALUE][:EFFECT]",
    multiple=True,
    help="Also run on nodes with this taint.",
)
@flag(
    "--replicas",
    type=int,
    default=1,
    metavar="N",
    help="How many pods. Each needs a node of its own.  [default: 1]",
)
@_api_servers
@flags.with_console
def manifests(console: Console, **given: Any) -> None:
    """Print a Deployment and its RBAC, with the policy flags passed on.

    Their namespace holds the bindings, so it is left out. `kubejoin cluster prepare` makes it.
    """
    from kubejoin.formats.documents import dump

    report = kubejoin.approver_manifests(kubejoin.ManifestOptions(**given))
    if report.ok:
        console.progress(kubejoin.Progress("note", _NAMESPACE_NOTE))
    console.finish(report, lambda result: [f"# {_NAMESPACE_NOTE}", *dump(*result["items"]).splitlines()])
