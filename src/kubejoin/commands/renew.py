"""kubejoin renew: replaces a node's certificates before they expire, as the node itself. No CA key is added."""

import threading
from contextlib import ExitStack
from dataclasses import replace

from kubejoin.commands import timer
from kubejoin.commands.agents import Scope, for_each, merged
from kubejoin.commands.local import open_node
from kubejoin.commands.results import ActionResult, ChangeResult, actions, note_changes
from kubejoin.commands.status import with_status_metrics
from kubejoin.findings import Report, bad_input
from kubejoin.lifecycle.desires import for_renew, with_control_plane
from kubejoin.lifecycle.engine import Lifecycle
from kubejoin.lifecycle.metrics import check_metrics_file
from kubejoin.lifecycle.model import Desired
from kubejoin.lifecycle.schedule import in_rounds
from kubejoin.options import RenewOptions
from kubejoin.run import Listener, Run


class RenewResult(ChangeResult, total=False):
    renewed: list[str]
    dry_run: bool
    actions: list[ActionResult]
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
    if waits:
        report = replace(report, result={**report.result, "next_renewal_seconds": min(waits)})
    return report if options.dry_run else with_status_metrics(report, options, run)


def _for_one_agent(options: RenewOptions, run: Run) -> Report:
    result = RenewResult()

    def everything() -> None:
        desired = _read_desired(options)
        with ExitStack() as resources:
            node = resources.enter_context(open_node(options, run, lock=not options.dry_run))
            lifecycle = Lifecycle(node, desired, run, resources)
            if lifecycle.examine().refusals:
                lifecycle.report()
            for_the_timer: list[ActionResult] = []
            try:
                if options.install_timer:
                    timer.install(lifecycle, run, options, for_the_timer)
                lifecycle.dry_run() if options.dry_run else lifecycle.converge(client_first=options.watch)
            finally:
                note_changes(result, lifecycle, run)
                result["renewed"] = [
                    *lifecycle.changes.renewed,
                    *dict.fromkeys(role.name for role in lifecycle.changes.certificates),
                ]
                result.update({"dry_run": options.dry_run, "actions": [*for_the_timer, *actions(lifecycle)]})
            waits = lifecycle.plan.due_in.values()
            result["next_renewal_seconds"] = max(0, int(min(waits)) + 1) if waits else None

    return run.report(everything, result)


def _read_desired(options: RenewOptions) -> Desired:
    if options.ca and not options.control_plane:
        raise bad_input(
            "--ca renews a control plane's CAs.", fix="Add --control-plane, on a control-plane host."
        )
    if options.dry_run and options.watch:
        raise bad_input("--dry-run and --watch exclude each other.", fix="Leave out one of them.")
    check_metrics_file(options.metrics_file)
    desired = for_renew(force=options.force, approve=options.approve)
    return with_control_plane(desired, ca=options.ca) if options.control_plane else desired
