"""kubejoin renew: replaces a node's certificates before they end, as the node itself. The CA never changes."""

import threading
from contextlib import ExitStack
from dataclasses import replace

from kubejoin.commands import timer
from kubejoin.commands.agents import Scope, for_each, merged
from kubejoin.commands.local import open_node
from kubejoin.commands.results import ChangeResult, note_changes
from kubejoin.findings import Report
from kubejoin.lifecycle.desires import for_renew
from kubejoin.lifecycle.engine import Lifecycle
from kubejoin.lifecycle.schedule import in_rounds
from kubejoin.options import RenewOptions
from kubejoin.run import Listener, Run


class RenewResult(ChangeResult, total=False):
    renewed: list[str]
    next_renewal_seconds: int | None


def renew(
    options: RenewOptions, *, progress: Listener | None = None, stop: threading.Event | None = None
) -> Report:
    return in_rounds(_one_round, options, progress, stop)


def _one_round(options: RenewOptions, run: Run) -> Report:
    # A watch can remember of only one agent whether its forced renewal is done.
    reports = for_each(
        _for_one_agent, options, run, Scope.ONE if options.watch and options.force else Scope.OURS
    )
    report = merged(reports)
    waits = [wait for _, each in reports if (wait := each.result.get("next_renewal_seconds")) is not None]
    return replace(report, result={**report.result, "next_renewal_seconds": min(waits)}) if waits else report


def _for_one_agent(options: RenewOptions, run: Run) -> Report:
    result = RenewResult()

    def everything() -> None:
        with ExitStack() as resources:
            node = resources.enter_context(open_node(options, run, lock=True))
            lifecycle = Lifecycle(
                node, for_renew(force=options.force, approve=options.approve), run, resources
            )
            if lifecycle.examine().refusals:
                lifecycle.report()
            try:
                if options.install_timer:
                    timer.install(lifecycle, run, approve=options.approve)
                lifecycle.converge(client_first=options.watch)
            finally:
                note_changes(result, lifecycle, run)
                result["renewed"] = [role.name for role in lifecycle.changes.certificates]
            waits = lifecycle.plan.due_in.values()
            result["next_renewal_seconds"] = max(0, int(min(waits)) + 1) if waits else None

    return run.report(everything, result)
