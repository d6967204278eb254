"""kubejoin leave: undoes a join, and restores what it replaced."""

from kubejoin.commands.agents import Scope, for_each, merged, passed_over
from kubejoin.commands.local import neighbours, open_node
from kubejoin.commands.undo import LeaveResult, clear_after_reset, undo
from kubejoin.findings import Cause, Failure, Finding, Report, command, error
from kubejoin.host import files
from kubejoin.lifecycle.installed import Installed
from kubejoin.lifecycle.membership import (
    current_record,
    has_joined,
    has_left,
    no_control_plane,
    on_control_plane,
)
from kubejoin.lifecycle.node import LocalNode
from kubejoin.lifecycle.record import Record
from kubejoin.options import LeaveOptions
from kubejoin.run import Listener, Run, start_run


def leave(options: LeaveOptions, *, progress: Listener | None = None) -> Report:
    """Stop the agent and put the machine's files back as they were. Only a control plane contacts its cluster."""
    return merged(for_each(_for_one_agent, options, start_run(options, progress), Scope.UNDO))


def _for_one_agent(options: LeaveOptions, run: Run) -> Report:
    result = LeaveResult()

    def everything() -> None:
        with open_node(options, run, lock=not options.dry_run) as node:
            installed = node.profile.read()
            record = current_record(node.ledger.load(), installed)
            held = node.profile.control_plane()
            if refusal := _refusal(
                node, installed, record, is_kubeadms=held is not None, asked=options.control_plane
            ):
                raise Failure(refusal)
            result.update({"changed": False, "dry_run": options.dry_run, "removed": [], "restored": []})
            if held:
                from kubejoin.commands.control_plane_leave import (
                    leave_control_plane,  # A worker has no use for it.
                )

                leave_control_plane(node, held, installed, record, options, run, result)
            elif record and record.origin == "join":
                stops = node.profile.root.is_host and not has_left(record, installed)
                result.update(undo(node, record, run, stops_agent=stops, dry_run=options.dry_run))
            elif has_joined(installed, record):
                raise Failure(_not_ours(record, node))
            elif record:
                result.update(clear_after_reset(node, record, run, dry_run=options.dry_run))
            else:
                # Version 0.1.0 kept the keys of any unfinished join in the kubelet's directory.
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


def _refusal(
    node: LocalNode, installed: Installed, record: Record | None, *, is_kubeadms: bool, asked: bool
) -> Finding | None:
    """A control plane leaves only with --control-plane, and a worker only without."""
    evidence = installed.control_plane_file
    if is_kubeadms:
        fix = f"To remove it from the cluster, run: {command('kubejoin', 'leave', '--control-plane', *node.flags)}"
        return None if asked else on_control_plane(evidence, "leaving it needs --control-plane", fix)
    if evidence or (asked and node.other_server):
        fix = f"Drain the node, then {node.profile.advice.agent.undo_join}."
        return on_control_plane(evidence, "kubejoin changes only one that has kubeadm's layout", fix)
    if asked and has_joined(installed, record) and not (record and record.phase in ("installing", "leaving")):
        return no_control_plane()
    return None


def _not_ours(record: Record | None, node: LocalNode) -> Finding:
    again = (
        f" To remove kubejoin's timer and keys after that, run: {command('kubejoin', 'leave', *node.flags)}"
    )
    return error(
        Cause.NODE_NOT_JOINED,
        "Another tool joined this node"
        + (", and kubejoin only repaired it." if record and record.originals else "."),
        "kubejoin does not know what was here before that join",
        fix=f"Drain the node, then {node.profile.advice.agent.undo_join}.{again if record else ''}",
    )
