"""kubejoin register"""

from typing import Any

import click

import kubejoin
from kubejoin.cli import flags, member
from kubejoin.cli.console import Console
from kubejoin.cli.flags import flag


@click.command(
    "register",
    cls=flags.Command,
    topics={
        **flags.TRUST_TOPICS,
        "The member cluster": "--kubeconfig --context --cluster-name --cluster-namespace --cluster-provider "
        "--cluster-region --cluster-zones --proxy-server-address",
        "karmada-agent": "--namespace --server --karmada-agent-image --karmada-agent-replicas "
        "--cert-expiration-seconds --enable-cert-rotation --ca-cert-path",
    },
    epilog="\b\nExample:\n"
    "  kubejoin register 10.0.0.10:32443 --token TOKEN --discovery-token-ca-cert-hash sha256:HASH \\\n"
    "    --kubeconfig member.conf --cluster-name member1",
)
@click.argument("targets", metavar="TARGET...", nargs=-1, envvar="KUBEJOIN_TARGET")
@flags.trust
@member.agent(hidden=False)
@flag("--server", metavar="URL|advertised", help="Where the agent's pods reach Karmada.  [default: TARGET]")
@flag("--no-wait", is_flag=True, help="Deploy the agent, and do not wait until its Cluster is Ready.")
@flag(
    "--dry-run", is_flag=True, help="Check the member, the control plane and the token, and create nothing."
)
@flags.join_timeout
@flags.with_console
def command(console: Console, **given: Any) -> None:
    """Register a member cluster with Karmada, in pull mode.

    Paste the line that `karmadactl token create --print-register-command` printed, with kubejoin as its first
    word. TARGET is Karmada's API server, and --kubeconfig is the member's.
    """
    report = kubejoin.register(kubejoin.RegisterOptions(**given), progress=console.progress)
    console.finish(report, member.registered)
