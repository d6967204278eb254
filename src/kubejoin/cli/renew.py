"""kubejoin renew"""

import signal
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import click

import kubejoin
from kubejoin.cli import flags, member
from kubejoin.cli.certificates import certificate_lines, restart_lines, unchecked_lines
from kubejoin.cli.console import Console, for_each_agent
from kubejoin.cli.flags import flag
from kubejoin.lifecycle.schedule import TIMER


@click.command(
    "renew",
    cls=flags.Command,
    topics={
        "Renewing": "--force --approve --control-plane --ca --dry-run",
        "Repeating": "--install-timer --watch --metrics-file",
        **member.TOPIC,
    },
    epilog="\b\nExamples:\n  kubejoin renew\n  kubejoin renew --install-timer\n"
    "  kubejoin renew --control-plane --install-timer",
)
@flag("--force", is_flag=True, help="Renew now, whatever their age.")
@flag("--approve", is_flag=True, help="Approve the serving CSR too, if the node has the right to.")
@flag("--watch", is_flag=True, help="Keep running, and renew each certificate when it is due.")
@flag(
    "--install-timer", is_flag=True, help="Also set up a systemd timer that runs this every hour and at boot."
)
@flag("--metrics-file", metavar="FILE", help="After each run, write the metrics of `status` to FILE.")
@flag(
    "--control-plane",
    is_flag=True,
    help="Also renew this host's control-plane certificates, and restart the components that use them.",
)
@click.option("--ca", is_flag=True, help="With --control-plane, first renew the CAs. They keep their keys.")
@flag("--dry-run", is_flag=True, help="Show what would be renewed, and change nothing.")
@flags.node
@member.where
@flags.with_console
def command(console: Console, **given: Any) -> None:
    """Renew certificates that are past 70% of their lifetime.

    If a running kubelet rotates a certificate itself, kubejoin steps in only when that rotation is overdue.
    """
    stop = threading.Event()

    def progress(step: kubejoin.Progress) -> None:
        # At rest, a signal ends the watch with its last report. During a round it ends it at once.
        for number, usual in handlers.items():
            signal.signal(number, stop_resting if step.step == "watch" else usual)
        console.progress(step)

    def stop_resting(*_: object) -> None:
        threading.Thread(target=stop.set).start()

    handlers = {
        number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if given["watch"]
    }
    console.finish(
        kubejoin.renew(kubejoin.RenewOptions(**given), progress=progress, stop=stop), for_each_agent(_summary)
    )


def _summary(result: Mapping[str, Any]) -> Iterator[str]:
    *others, last = result["renewed"] or [""]
    renewed = (
        f"{', '.join(others)} and {last} certificate{'s' * (len(others) > 1)}"
        if others
        else f"{last} certificate"
    )
    name = member.name_in(result)
    is_one_of_several = "others" in result or "ok" in result
    idle = f"Nothing is due on {name}." if is_one_of_several else "Nothing is due."
    whats = [action["what"] for action in result.get("actions", ())]
    actions = [f"  - the {what}" for what in whats if what != TIMER]
    if last:
        yield f"Renewed the {renewed} of {name}."
    elif actions:
        yield f"Dry run. On {name} it would change:" if result["dry_run"] else f"On {name}, changed:"
        yield from actions
    else:
        yield idle
    if TIMER in whats:
        yield f"Dry run. It would set up the {TIMER}." if result["dry_run"] else f"Set up the {TIMER}."
    yield from certificate_lines(result)
    yield from restart_lines(result)
    yield from unchecked_lines(result)
