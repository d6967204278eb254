"""Undoes a join, and restores what it replaced."""

from dataclasses import replace

from kubejoin.commands import timer
from kubejoin.commands.local import LocalNode, open_node, refuse_control_plane
from kubejoin.findings import Cause, Failure, Finding, Report, command, error, info, warning
from kubejoin.host import files
from kubejoin.host.services import find_services
from kubejoin.lifecycle.ledger import outstanding
from kubejoin.lifecycle.record import Record
from kubejoin.options import DEFAULT_TIMEOUT, LeaveOptions
from kubejoin.run import Listener, Run


def leave(options: LeaveOptions, *, progress: Listener | None = None) -> Report:
    """Stop the agent and put the machine's files back as they were. The cluster is not contacted."""
    run = Run(options.timeout or DEFAULT_TIMEOUT, progress)

    def everything() -> None:
        with open_node(options, run, lock=not options.dry_run) as node:
            refuse_control_plane(node.profile)
            run.result.update(changed=False, dry_run=options.dry_run, removed=[], restored=[])
            if node.record and node.record.origin == "join":
                _undo(node, node.record, run, dry_run=options.dry_run)
            elif node.record or node.profile.is_present():
                raise Failure(_not_ours(node))
            else:
                left = [str(path) for path in node.ledger.pending.paths()]
                run.result.update(removed=left, changed=bool(left) and not options.dry_run)
                if not options.dry_run:
                    node.ledger.abandon()
        if node.record and not options.dry_run:
            files.remove_empty(map(node.profile.root.path, node.record.folders))

    return run.report(everything)


def _undo(node: LocalNode, record: Record, run: Run, *, dry_run: bool) -> None:
    profile, ledger = node.profile, node.ledger
    originals = ledger.originals(record)
    services = None if dry_run else profile.services(run)
    if not dry_run:
        # While the node still works: it is not stopped for a change that cannot be made.
        files.rehearse(outstanding(_steps(node, record, originals)))
        record = replace(record, phase="leaving")
        ledger.save(record)
    if services:
        profile.stop(services)
        run.say("stop", f"Stopped {profile.unit}")
    elif profile.root.is_host and not dry_run:
        summary = f"There is no service manager here to stop {profile.unit}."
        run.note(warning(Cause.AGENT_NOT_STARTED, summary, fix=f"Stop {profile.unit} yourself, if it runs."))
    has_timer = any(
        original.path == timer.PATH and profile.root.path(timer.PATH).exists()
        for original in record.originals
    )
    if has_timer and profile.root.is_host and not dry_run and (systemd := find_services(run)):
        systemd.stop(timer.UNIT)

    # Only now that the agent has stopped is the list of its keys complete.
    steps = _steps(node, record, originals)
    changes = outstanding(steps)
    run.result.update(
        node_name=record.node_name,
        changed=not dry_run,
        removed=[str(step.path) for step in changes if isinstance(step, files.Absent)],
        restored=[str(step.path) for step in changes if not isinstance(step, files.Absent)],
        drain_command=command(
            "kubectl", "drain", record.node_name, "--ignore-daemonsets", "--delete-emptydir-data"
        ),
        delete_command=command("kubectl", "delete", "node", record.node_name),
    )
    if dry_run:
        return
    # Without its kubeconfig the node has left, so no mixture of two memberships is ever in force.
    first = (
        [files.Absent(profile.kubeconfig)] if any(step.path == profile.kubeconfig for step in changes) else []
    )
    for step in steps:
        files.apply(files.Absent(files.draft_of(step.path)))  # A killed run may have left one.
    files.apply_all([*first, *changes])
    if services:
        profile.after_leaving(services)
        if profile.kubeconfig.exists() and not services.state(profile.unit).running:
            summary = f"The files of the earlier membership are back, and {profile.unit} is stopped."
            run.note(info(Cause.AGENT_NOT_STARTED, summary, fix=f"To return to it, start {profile.unit}."))
    files.remove_empty(map(profile.root.path, record.folders))
    ledger.forget(record)


def _steps(node: LocalNode, record: Record, originals: list[files.State]) -> list[files.State]:
    root, known = node.profile.root, {state.path for state in originals}
    made_since = [
        files.Absent(path)
        for path in node.profile.key_files()
        if path not in known and root.logical(path) not in record.earlier_keys
    ]
    return sorted([*originals, *made_since], key=lambda state: state.path == node.profile.kubeconfig)


def _not_ours(node: LocalNode) -> Finding:
    return error(
        Cause.NODE_NOT_JOINED,
        "Another tool joined this node"
        + (", and kubejoin only repaired it." if node.record and node.record.originals else "."),
        "kubejoin does not know what was here before that join",
        fix="Drain the node, then undo the join with the tool that made it, such as `kubeadm reset`.",
    )
