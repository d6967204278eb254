"""kubejoin leave: undoes a join, and restores what it replaced."""

from dataclasses import replace
from typing import TypedDict

from kubejoin.commands import timer
from kubejoin.commands.agents import Scope, for_each, merged, passed_over
from kubejoin.commands.local import neighbours, open_node
from kubejoin.findings import Cause, Failure, Finding, Report, command, error, info, warning
from kubejoin.findings.advice import AgentAdvice
from kubejoin.host import files
from kubejoin.host.services import Systemd, find_services
from kubejoin.host.windows_services import WindowsServices
from kubejoin.lifecycle.ledger import outstanding
from kubejoin.lifecycle.membership import current_record, has_joined, has_left, on_control_plane
from kubejoin.lifecycle.node import LocalNode
from kubejoin.lifecycle.record import Record
from kubejoin.options import LeaveOptions
from kubejoin.run import Listener, Run, start_run


class LeaveResult(TypedDict, total=False):
    changed: bool
    dry_run: bool
    removed: list[str]
    restored: list[str]
    node_name: str
    drain_command: str
    leave_command: str
    delete_command: str


def leave(options: LeaveOptions, *, progress: Listener | None = None) -> Report:
    """Stop the agent and put the machine's files back as they were. The cluster is not contacted."""
    return merged(for_each(_for_one_agent, options, start_run(options, progress), Scope.UNDO))


def _for_one_agent(options: LeaveOptions, run: Run) -> Report:
    result = LeaveResult()

    def everything() -> None:
        with open_node(options, run, lock=not options.dry_run) as node:
            installed = node.profile.read()
            record = current_record(node.ledger.load(), installed)
            if installed.control_plane_file:
                raise Failure(on_control_plane(installed.control_plane_file))
            result.update({"changed": False, "dry_run": options.dry_run, "removed": [], "restored": []})
            if record and record.origin == "join":
                stops = node.profile.root.is_host and not has_left(record, installed)
                result.update(_undo(node, record, run, stops_agent=stops, dry_run=options.dry_run))
            elif has_joined(installed, record):
                raise Failure(_not_ours(record, node.profile.advice.agent))
            else:
                # Version 0.1.0 kept the keys of any unfinished join in the kubelet's folder.
                beside = neighbours(root := node.profile.root, node.profile.name)
                run.note(
                    *(passed_over(each.profile, root) for each in beside if each.has_joined or each.is_ours)
                )
                left = [str(path) for path in node.ledger.pending.paths()]
                result.update({"removed": left, "changed": bool(left) and not options.dry_run})
                if not options.dry_run:
                    node.ledger.abandon()
        if record and not options.dry_run:
            files.remove_empty(map(node.profile.root.path, record.folders))

    return run.report(everything, result)


def _undo(node: LocalNode, record: Record, run: Run, *, stops_agent: bool, dry_run: bool) -> LeaveResult:
    profile, ledger = node.profile, node.ledger
    originals = ledger.originals(record)
    if dry_run:
        return _outcome(node, record, outstanding(_steps(node, record, originals)), dry_run=True)
    service = profile.service(run) if stops_agent else None
    systemd = found if profile.root.is_host and isinstance(found := find_services(run), Systemd) else None
    # While the node still works: it is not stopped for a change that cannot be made.
    files.rehearse(outstanding(_steps(node, record, originals)))
    ledger.save(record := replace(record, phase="leaving"))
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
            summary = f"The files of the earlier membership are back, and {profile.unit} is stopped."
            run.note(
                info(Cause.AGENT_NOT_STARTED, summary, fix=f"To return to it, run: {service.restart_command}")
            )
    files.remove_empty(map(profile.root.path, record.folders))
    ledger.forget(record)
    return _outcome(node, record, changes, dry_run=False)


def _outcome(node: LocalNode, record: Record, changes: list[files.State], *, dry_run: bool) -> LeaveResult:
    drain = ["kubectl", "drain", record.node_name, "--ignore-daemonsets", "--delete-emptydir-data"]
    # Only the kubelet can confirm that a pod has ended, so once it has stopped a drain must not wait for that.
    drain += [] if dry_run else ["--skip-wait-for-delete-timeout=1"]
    result: LeaveResult = {
        "node_name": record.node_name,
        "changed": not dry_run,
        "removed": [str(step.path) for step in changes if isinstance(step, files.Absent)],
        "restored": [str(step.path) for step in changes if not isinstance(step, files.Absent)],
        "leave_command": command("kubejoin", "leave", *node.flags),
    }
    if record.node_name not in node.neighbours.values():
        result["drain_command"] = command(*drain)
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


def _not_ours(record: Record | None, advice: AgentAdvice) -> Finding:
    return error(
        Cause.NODE_NOT_JOINED,
        "Another tool joined this node"
        + (", and kubejoin only repaired it." if record and record.originals else "."),
        "kubejoin does not know what was here before that join",
        fix=f"Drain the node, then {advice.undo_join}.",
    )
