"""kubejoin demo"""

import click

from kubejoin.cli import flags
from kubejoin.cli.console import Console
from kubejoin.findings import Cause, Report, error


@click.command("demo", cls=flags.Command, epilog="\b\nExample:\n  kubejoin demo --keep")
@flags.flag(
    "--keep", is_flag=True, help="Leave the cluster running until Ctrl-C, to try commands against it."
)
@flags.with_console
def command(console: Console, keep: bool) -> None:
    """Start a real control plane here and join a node to it.

    It needs the lab extra, and downloads Kubernetes the first time. As root, the node is a real kubelet
    under systemd in its own namespaces, which is then rebooted and upgraded; otherwise it is a directory.
    Nothing is left behind but the download.
    """
    try:
        from kubejoin.cli.demo_script import play
    except ImportError as problem:
        fix = "On Linux, in kubejoin's checkout, run: pip install '.[lab]'"
        console.finish(
            Report({}, (error(Cause.LAB_UNAVAILABLE, f"The demo needs the lab: {problem}.", fix=fix),), 1)
        )
    else:
        console.finish(play(console, keep=keep))
