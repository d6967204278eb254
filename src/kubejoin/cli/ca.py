"""kubejoin ca"""

from typing import Any

import click

import kubejoin
from kubejoin.cli import flags
from kubejoin.cli.console import Console


@click.command(
    "ca",
    cls=flags.Command,
    epilog="\b\nExample:\n  kubejoin ca k8s.example.com:6443 --discovery-token-ca-cert-hash sha256:HASH --out ca.pem",
)
@click.argument("targets", metavar="TARGET...", nargs=-1, envvar="KUBEJOIN_TARGET")
@flags.flag(
    "--discovery-token-ca-cert-hash",
    "pins",
    metavar="PIN",
    multiple=True,
    help="The sha256: hash of the CA's public key.",
)
@flags.flag("--out", metavar="FILE", help="Write the CA to FILE, atomically.  [default: standard output]")
@flags.timeout
@flags.with_console
def command(console: Console, **given: Any) -> None:
    """Fetch a cluster's CA and verify it by its pin."""
    report = kubejoin.fetch_ca(kubejoin.CaOptions(**given), progress=console.progress)
    if given["out"] is None:
        console.finish(report, lambda result: result["ca"].splitlines())
    else:
        console.finish(
            report, lambda r: [f"{given['out']} {'now holds' if r['changed'] else 'holds'} the CA."]
        )
