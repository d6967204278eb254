"""Undoes what a record lists: stops the agent, and puts back the files that were there before."""

from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TypedDict

from kubejoin.commands import timer
from kubejoin.findings import Cause, command, info, warning
from kubejoin.host import files
from kubejoin.host.services import Systemd, find_services
from kubejoin.host.windows_services import WindowsServices
from kubejoin.kube.nodes import drain_command
from kubejoin.lifecycle.ledger import outstanding
from kubejoin.lifecycle.node import LocalNode
from kubejoin.lifecycle.record import TIMER_NAME, Phase, Record
from kubejoin.run import Run


class LeaveResult(TypedDict, total=False):
    changed: bool
    dry_run: bool
    removed: list[str]
    restored: list[str]
    node_name: str
    drain_command: str
    leave_command: str
    delete_command: str
    deleted: list[str]


def undo(
    node: LocalNode, record: Record, run: Run, *, stops_agent: bool, dry_run: bool, phase: Phase = "leaving"
) -> LeaveResult:
    """`phase` is the record's meanwhile, which says what command finishes this after a kill."""
    profile, ledger = node.profile, node.ledger
    originals = ledger.originals(record)
    if dry_run:
        return _outcome(node, record, outstanding(_steps(node, record, originals)), dry_run=True)
    service = profile.service(run) if stops_agent else None
    systemd = found if profile.root.is_host and isinstance(found := find_services(run), Systemd) else None
    # While the node still works: it is not stopped for a change that cannot be made.
    files.rehearse(outstanding(_steps(node, record, originals)))
    ledger.save(record := replace(record, phase=phase))
    timer.stop(node, record, run)
    if service:
        service.stop()
        run.say("stop", f"Stopped {profile.unit}")
    elif stops_agent:
        summary = f"There is no service manager here to stop {profile.unit}."
        run.note(warning(Cause.AGENT_NOT_STARTED, summary, fix=f"Stop {profile.unit} yourself, if it runs."))

    # Only now that the agent has stopped is the list of its keys complete.
    steps = _steps(node, record, originals)
    changes = outstanding(steps)
    # Without its kubeconfig the node has left, so no mixture of two memberships is ever in force.
    first = [files.Absent(step.path) for step in changes if step.path == profile.kubeconfig]
    for step in steps:
        files.apply(files.Absent(files.draft_of(step.path)))  # A killed run may have left one.
    files.apply_all([*first, *changes])
    files.apply_all(profile.leftovers())  # What was restored may be another tool's failed join.
    if systemd:
        systemd.reload()
    if service:
        service.resume_earlier_role()
        if isinstance(service.services, WindowsServices):
            service.services.note_stopped_dependents(profile.unit)
        if profile.kubeconfig.exists() and not service.state().running:
            summary = f"The files from before the join are restored, and {profile.unit} is stopped."
            run.note(
                info(
                    Cause.AGENT_NOT_STARTED,
                    summary,
                    fix=f"To start it with them, run: {service.restart_command}",
                )
            )
    files.remove_empty(map(profile.root.path, record.folders))
    ledger.forget(record)
    return _outcome(node, record, changes, dry_run=False)


def clear_after_reset(node: LocalNode, record: Record, run: Run, *, dry_run: bool) -> LeaveResult:
    """Remove what kubejoin added to another tool's node, which has since been reset: the timer, keys and record.

    The agent's earlier files are not restored, since they belong to the membership that the reset ended.
    """
    ledger, root = node.ledger, node.profile.root
    units = tuple(each for each in record.originals if PurePosixPath(each.path).name.startswith(TIMER_NAME))
    steps = outstanding(ledger.originals(replace(record, originals=units)))
    gone = [step.path for step in steps if isinstance(step, files.Absent)]
    gone += filter(Path.exists, [ledger.recovery_keys, *ledger.pending.paths(), ledger.record_file])
    if not dry_run:
        timer.stop(node, record, run)
        files.apply_all(steps)
        if steps and root.is_host and isinstance(services := find_services(run), Systemd):
            services.reload()
        ledger.forget(record)
    restored = [str(step.path) for step in steps if not isinstance(step, files.Absent)]
    return {"changed": not dry_run, "removed": list(map(str, gone)), "restored": restored}


def _outcome(node: LocalNode, record: Record, changes: list[files.State], *, dry_run: bool) -> LeaveResult:
    result: LeaveResult = {
        "node_name": record.node_name,
        "changed": not dry_run,
        "removed": [str(step.path) for step in changes if isinstance(step, files.Absent)],
        "restored": [str(step.path) for step in changes if not isinstance(step, files.Absent)],
        "leave_command": command("kubejoin", "leave", *node.flags),
    }
    if record.node_name not in node.neighbours.values():
        result["drain_command"] = drain_command(record.node_name, kubelet_runs=dry_run)
        result["delete_command"] = command("kubectl", "delete", "node", record.node_name)
    return result


def _steps(node: LocalNode, record: Record, originals: list[files.State]) -> list[files.State]:
    root, known = node.profile.root, {state.path for state in originals}
    made_since = [
        files.Absent(path)
        for path in node.profile.read().key_files
        if path not in known and root.logical(path) not in record.earlier_keys
    ]
    return sorted([*originals, *made_since], key=lambda state: state.path == node.profile.kubeconfig)
