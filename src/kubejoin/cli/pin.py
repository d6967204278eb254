"""kubejoin pin"""

import click

import kubejoin
from kubejoin.cli import flags
from kubejoin.cli.console import Console


@click.command("pin", cls=flags.Command, epilog="\b\nExample:\n  kubejoin pin /etc/kubernetes/pki/ca.crt")
@click.argument("file")
@flags.with_console
def command(console: Console, file: str) -> None:
    """Print a CA's pin, which is kubeadm's CA cert hash.

    It prints one line for each certificate in FILE.
    """
    console.finish(kubejoin.ca_pins(file), lambda result: result["ca_cert_hashes"])
