"""kubejoin leave --control-plane: takes this host out of its control plane, whichever tool joined it."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kubejoin.cluster.control_plane import etcd_endpoints, read_hosts
from kubejoin.cluster.removal import RemovalResult, remove_from_cluster
from kubejoin.commands.undo import LeaveResult, undo
from kubejoin.findings import Cause, Failure, command, error, info, warning
from kubejoin.host import files, machine
from kubejoin.kube.api import Api, node_path
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.nodes import Node
from kubejoin.kube.server import Server
from kubejoin.lifecycle.control_plane import clients, restarts
from kubejoin.lifecycle.control_plane.model import ControlPlaneFiles, Job
from kubejoin.lifecycle.control_plane.replacement import is_replaced
from kubejoin.lifecycle.installed import Installed
from kubejoin.lifecycle.node import LocalNode
from kubejoin.lifecycle.record import Original, Record
from kubejoin.options import LeaveOptions
from kubejoin.pki.pin import pins_of
from kubejoin.run import Run

_ANSWER_SECONDS = 4.0
_KUBERNETES_PROGRAMS = 3


def leave_control_plane(
    node: LocalNode,
    held: ControlPlaneFiles,
    installed: Installed,
    record: Record | None,
    options: LeaveOptions,
    run: Run,
    result: LeaveResult,
) -> None:
    """Remove the host from the cluster, and only then stop its components and remove its files."""
    name = (record and record.phase == "leaving" and record.node_name) or installed.node_name
    name = name or (record and record.node_name) or installed.settings.name or node.profile.default_name()
    paths = [*_own_files(node, held), *node.profile.paths(), *installed.key_files]
    if not options.dry_run:
        files.rehearse([files.Absent(path) for path in paths])
    # A join that has not written the manifests has no member, and a leave that has removed one has none left.
    is_whole = sum(each.job is not Job.ETCD for each in held.components) == _KUBERNETES_PROGRAMS
    is_out = bool(record and record.phase in ("installing", "leaving")) and not is_whole
    removal, etcd = RemovalResult(), held.etcd
    try:
        if node.profile.root.is_host and not is_out:  # A tree under --root may be the copy of a live host's.
            with _another_api_server(held, name, run) as api:
                if _was_replaced(api, name, held, run):
                    summary = (
                        f"Another machine is now {name} in the cluster, so only this host is cleaned up."
                    )
                    fix = "To remove that machine as well, run this command on it."
                    run.note(info(Cause.NODE_NAME_TAKEN, summary, fix=fix))
                else:
                    remove_from_cluster(
                        api,
                        name,
                        clients.etcd_access(held, run),
                        removal,
                        holder=name,
                        force=options.force,
                        dry_run=options.dry_run,
                        manifest=(etcd.name, etcd.peers) if etcd else None,
                    )
    finally:
        result.update({"deleted": removal.get("deleted", []), "changed": removal.get("changed", False)})
        result.update({"drain_command": removal["drain_command"]} if "drain_command" in removal else {})
    if not node.profile.root.is_host:
        summary = f"Under --root only files change, so the cluster still has {name} and its etcd member."
        remove = command("kubejoin", "cluster", "remove-node", name)
        run.note(warning(Cause.LEFTOVER_STATE, summary, fix=f"On another control-plane host, run: {remove}"))
    if options.dry_run:
        gone = [str(path) for path in dict.fromkeys(paths) if path.exists()]
        result.update(
            {
                "node_name": name,
                "removed": gone,
                "leave_command": command("kubejoin", "leave", "--control-plane", *node.flags),
            }
        )
        return
    if not (record and record.phase == "leaving"):
        record = _as_leaving(node, record, name, held, paths, run)
    outcome = take_down(node, held, record, run, keeps_data=True)
    result.update(
        {"node_name": name, "changed": True, "removed": outcome["removed"], "restored": outcome["restored"]}
    )
    if kept := node.ledger.kept_aside():
        run.note(
            warning(
                Cause.LEFTOVER_STATE,
                f"{kept} holds this host's old files and etcd's data, which include the cluster's keys and Secrets.",
                fix="Take this host out of the load balancer. Delete that directory once the cluster is healthy.",
            )
        )


def _was_replaced(api: Api, name: str, held: ControlPlaneFiles, run: Run) -> bool:
    """A failed host may come back after another has joined under its name. It must not remove that one."""
    body, access = api.get_or_none(node_path(name)), clients.etcd_access(held, run)
    return is_replaced(
        Node.of(body) if body else None,
        access(etcd_endpoints(api)).members() if access else (),
        held.etcd,
        machine.this_machine(Path("/")),
        tuple(machine.local_addresses()),
    )


def _own_files(node: LocalNode, held: ControlPlaneFiles) -> list[Path]:
    """A manifest may also name files that others need, such as those of an external etcd on this host."""
    folders = (node.profile.root.path("/etc/kubernetes").resolve(), held.cluster_ca.parent)
    theirs = () if held.etcd else (held.cluster_ca.parent / "etcd",)
    return [
        path
        for path in held.paths
        if any(map(path.is_relative_to, folders)) and not any(map(path.is_relative_to, theirs))
    ]


def take_down(
    node: LocalNode, held: ControlPlaneFiles | None, record: Record, run: Run, *, keeps_data: bool
) -> LeaveResult:
    """Stop the static pods of a host that is no longer a member of etcd, and undo `record`, whose phase stays."""
    run, root = run.at_least(60), node.profile.root
    node.ledger.save(record)
    components, etcd = (held.components, held.etcd) if held else ((), None)
    # Otherwise the kubelet would start each pod again.
    if service := node.profile.service(run) if root.is_host and components else None:
        service.stop()
    # The API server goes before etcd's data, or after a kill and a reboot it would serve an empty cluster.
    for component in reversed(components):
        if root.is_host:
            restarts.stop(component, run)
        if etcd and component.job is Job.ETCD:
            _clear(node, etcd.data, run, keeps_data=keeps_data)
        files.apply(files.Absent(component.manifest))
        run.say("stop", f"Stopped {component.name}, and removed its manifest")
    outcome = undo(node, record, run, stops_agent=root.is_host, dry_run=False, phase=record.phase)
    outcome["removed"] = [*(str(each.manifest) for each in components), *outcome["removed"]]
    return outcome


def _clear(node: LocalNode, data: Path, run: Run, *, keeps_data: bool) -> None:
    """Remove only etcd's `member` directory, since its parent may be a mount point."""
    if not (member := data / "member").is_dir():
        return
    if keeps_data:
        target = node.ledger.keep_aside([], run.clock.now()) / node.profile.root.logical(member).lstrip("/")
        files.make_folders(target.parent)
        shutil.move(member, target)
    else:
        shutil.rmtree(member)


def _as_leaving(
    node: LocalNode, record: Record | None, name: str, held: ControlPlaneFiles, paths: list[Path], run: Run
) -> Record:
    """A record whose undoing removes all of `paths`. What kubejoin's own join did not make is first kept aside."""
    root = node.profile.root
    is_ours = record is not None and record.origin == "join"
    record = record or Record("repair", "joined", node.profile.name, name, "", pins_of(held.ca))
    known = {original.path for original in record.originals} if is_ours else set()
    others = {root.logical(path): path for path in paths if root.logical(path) not in known}
    node.ledger.keep_aside([files.observe(path) for path in others.values()], run.clock.now())
    originals = [original for original in record.originals if original.path not in others]
    originals += [Original(path, "absent") for path in others]
    return replace(
        record, origin="join", phase="leaving", node_name=name, originals=tuple(originals), earlier_keys=()
    )


def _another_api_server(held: ControlPlaneFiles, name: str, run: Run) -> Api:
    """Another host's API server if one answers, since this host's stops working when its etcd member is removed."""
    credential = clients.administrator(held, run.clock.now(), may_sign=True)
    brief, failures = run.without_retries(), []

    def answering(servers: Iterator[Server]) -> Iterator[tuple[Server, dict[str, Node]]]:
        for server in servers:
            try:
                with Api(server, credential, brief.within(_ANSWER_SECONDS)) as api:
                    hosts = {other: Node.of(body) for other, body in read_hosts(api).items()}
                yield server, hosts
            except Failure as failure:
                failures.append(failure.finding)

    own = clients.own_api_server(held)
    first, hosts = next(answering(filter(None, [clients.shared_api_server(held), own])), (None, {}))
    if first is None:
        summary = "No API server answers, so this host cannot be taken out of its cluster."
        fix = "Repair the control plane first. If the cluster no longer exists, use `kubeadm reset`."
        raise Failure(error(Cause.API_SERVER_DOWN, summary, *(each.summary for each in failures), fix=fix))
    port = own.endpoint.port if own else first.endpoint.port
    direct = (
        Server(Endpoint(str(ip), port), held.ca)
        for other, host in hosts.items()
        if other != name
        for ip in host.addresses.ips[:1]
    )
    return Api(next(answering(direct), (first, {}))[0], credential, run)
