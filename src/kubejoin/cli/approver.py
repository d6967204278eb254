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
    "`kubejoin cluster prepare` creates it, and keeps `kubectl apply --prune` from deleting it."
)
_policy = flags.several(
    flag(
        "--allow-cidr",
        "allow_cidrs",
        metavar="CIDR",
        multiple=True,
        help="Let a node without a binding request IP addresses in this range. May be repeated.",
    ),
    flag(
        "--allow-name",
        "allow_names",
        metavar="REGEX",
        multiple=True,
        help="Let a node without a binding request DNS names that match in full. May be repeated.",
    ),
    flag(
        "--verify-dns",
        is_flag=True,
        help="Also allow a DNS name that resolves only to IP addresses in the CSR.",
    ),
    flag("--deny", is_flag=True, help="Deny a CSR that the policy refuses, instead of leaving it pending."),
    flag(
        "--shared-cidr",
        "shared_cidrs",
        metavar="CIDR",
        multiple=True,
        help="A range that several nodes may report at once, such as a Docker bridge's.",
    ),
    flag(
        "--service-cidr",
        "service_cidrs",
        metavar="CIDR",
        multiple=True,
        help="An additional range that no node may request.",
    ),
    flag(
        "--cluster-domain",
        "cluster_domains",
        metavar="DOMAIN",
        multiple=True,
        help="An additional domain under which no node may request a name.",
    ),
    flag(
        "--reserve",
        metavar="NAME|IP",
        multiple=True,
        help="An additional DNS name or IP address that no node may request.",
    ),
    flag(
        "--max-lifetime",
        type=flags.Duration(),
        help="The longest expirationSeconds that a CSR may ask for.  [default: 8808h]",
    ),
)
_api_servers = flag(
    "--api-server",
    "api_servers",
    metavar="HOST:PORT",
    multiple=True,
    help="Try this API server before the one in the kubeconfig or the pod's environment.",
)


@click.group("approver")
def command() -> None:
    """Run or deploy the approver of kubelets' CSRs."""


@command.command(cls=flags.Command, epilog="\b\nExample:\n  kubejoin approver run --allow-cidr 10.0.0.0/24")
@_policy
@flag("--once", is_flag=True, help="Judge the pending CSRs, then exit.")
@flag("--dry-run", is_flag=True, help="Log each decision, and change nothing in the cluster.")
@click.option(
    "--leader-election/--no-leader-election",
    default=None,
    envvar="KUBEJOIN_LEADER_ELECTION",
    help="Use a Lease so that one replica decides at a time.  [default: on]",
)
@flag(
    "--lease-duration",
    type=flags.Duration(),
    default="15s",
    help="How long the other replicas wait for a leader that has died.  [default: 15s]",
)
@flag(
    "--metrics-bind-address",
    metavar="[HOST]:PORT",
    help="Serve /metrics here; 0 turns it off.  [default: :8080 in a pod, else off]",
)
@flag(
    "--health-probe-bind-address",
    metavar="[HOST]:PORT",
    help="Serve /healthz and /readyz here; 0 turns them off.  [default: :8081 in a pod, else off]",
)
@flag(
    "--log-format",
    type=click.Choice(["json", "text"]),
    default="json",
    help="The format of the log on standard error.  [default: json]",
)
@_api_servers
@flags.admin
@flag(
    "--timeout",
    type=flags.Duration(),
    help="The time limit for the whole command.  [default: 5m with --once, else never]",
)
@flags.with_console
def run(console: Console, log_format: str, **given: Any) -> None:
    """Approve kubelets' CSRs by policy, until stopped.

    It judges every kubelet's serving CSRs, and the client CSRs of bound tokens, pool tokens and recovering
    nodes. Without policy flags, a node may request only its node name and what its binding lists: the names
    and addresses that `kubejoin token create --node` or `kubejoin binding` recorded for it.

    It also reads kubelet-csr-approver's environment variables, such as PROVIDER_REGEX and PROVIDER_IP_PREFIXES.
    """
    level = os.environ.get("LEVEL", "")
    console.verbose |= level.isdecimal() and int(level) > 0
    stop = threading.Event()
    listener = console.structured if log_format == "json" else console.progress
    options = kubejoin.ApproverOptions(**given)
    # Until it has started, a signal ends it at once; after that it releases the Lease first.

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
    """Show why a CSR would or would not be approved.

    It prints each rule's verdict and changes nothing. Give it the same policy flags as the approver.
    """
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
@flag(
    "--image", required=True, metavar="IMAGE", help="The container image, whose entry point must be kubejoin."
)
@_policy
@flag(
    "--any-node",
    is_flag=True,
    help="Run on any Linux node, not only on the control plane. Root on that node can then approve CSRs.",
)
@flag(
    "--node-selector",
    "node_selectors",
    metavar="KEY=VALUE",
    multiple=True,
    help="Run on nodes with this label, instead of on the control plane. May be repeated.",
)
@flag(
    "--toleration",
    "tolerations",
    metavar="KEY[=VALUE][:EFFECT]",
    multiple=True,
    help="Tolerate this taint too. May be repeated.",
)
@flag(
    "--replicas",
    type=int,
    default=1,
    metavar="N",
    help="The number of pods. Each needs a different node.  [default: 1]",
)
@_api_servers
@flags.with_console
def manifests(console: Console, **given: Any) -> None:
    """Print the approver's Deployment and RBAC, for kubectl apply.

    The policy flags are passed on to the Deployment. The namespace, kubejoin-system, is left out because it
    holds the bindings; `kubejoin cluster prepare` creates it. The Helm chart installs the same objects.
    """
    from kubejoin.formats.documents import dump

    report = kubejoin.approver_manifests(kubejoin.ManifestOptions(**given))
    if report.ok:
        console.progress(kubejoin.Progress("note", _NAMESPACE_NOTE))
    console.finish(report, lambda result: [f"# {_NAMESPACE_NOTE}", *dump(*result["items"]).splitlines()])
