"""Decides whose node this machine is: of which cluster, under which name, and whether it may have it. Pure."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path

from kubejoin.enroll.base import ClusterFacts
from kubejoin.findings import Cause, Finding, command, error
from kubejoin.frozen import frozen
from kubejoin.host.machine import Machine
from kubejoin.kube.nodes import Node
from kubejoin.kube.server import Credential, Server
from kubejoin.lifecycle.certificates import Validity, validity
from kubejoin.lifecycle.installed import Installed
from kubejoin.lifecycle.model import Desired, JoinGoal, Observed
from kubejoin.lifecycle.record import Record
from kubejoin.pki.certificate import chains_to
from kubejoin.pki.names import Address, node_name_of
from kubejoin.pki.pin import pins_of


@frozen
class Membership:
    """The node that a command is about."""

    name: str
    credential: Credential
    """What the machine holds for that node in that cluster. Another's credential is never sent."""
    is_new: bool = False
    """Whether a join writes the agent's settings. Otherwise only credentials change."""
    name_is_guessed: bool = False
    objections: tuple[Finding, ...] = ()


def membership(observed: Observed, desired: Desired, now: datetime) -> Membership:
    goal = desired.join
    found = _for_a_join(observed, desired, goal, now) if goal else _as_it_is(observed, desired)
    return replace(found, objections=(*_refusals(observed, desired), *found.objections))


def _as_it_is(observed: Observed, desired: Desired) -> Membership:
    installed, record = observed.installed, observed.record
    held = installed.node_name
    known = desired.name or held or (record and record.node_name) or installed.settings.name
    clash = (_other_name(held, desired.name),) if held and desired.name not in (None, held) else ()
    name = (known or observed.host.default_name).lower()
    return Membership(name, installed.credential, name_is_guessed=not known, objections=clash)


def _for_a_join(observed: Observed, desired: Desired, goal: JoinGoal, now: datetime) -> Membership:
    installed, record, facts = observed.installed, observed.record, observed.cluster.facts
    new = Membership(desired.name or goal.name, Credential(), is_new=True)
    if facts is None:
        return new
    if foreign := [path for path, ca in installed.cas.items() if not facts.answers_to(ca)]:
        allowed = desired.force and facts.vouched
        return new if allowed else replace(new, objections=(_other_cluster(foreign, installed, facts),))
    if record and record.profile != observed.profile:
        return new if desired.force else replace(new, objections=(other_profile(record, observed.profile),))

    client, server = installed.spare or installed.client, observed.cluster.server
    if client and not installed.cas and not (server and chains_to(client.chain, server.ca or ())):
        return new  # Nothing but the certificate says whose node this was, and it was another cluster's.
    held = node_name_of(client.leaf.common_name) if client else None
    if held and desired.name not in (None, held):
        return new if desired.force else replace(new, objections=(_other_name(held, new.name),))
    is_set_up = installed.settings.complete and (record is None or record.is_complete or goal.configured)
    if client and held:
        # A join that never started its agent is no longer under way once its certificate has expired.
        lapsed = validity(client.leaf, now) is Validity.EXPIRED and installed.settings.complete
        return Membership(held, Credential(pair=client), is_new=not (is_set_up or lapsed))
    registers = record.node_name if record else installed.settings.name or observed.host.default_name
    # A CA file and settings alone are what a failed `kubeadm join` leaves, or what Puppet lays out beforehand.
    was_a_node = installed.cas and (installed.server or installed.broken or record)
    lost_its_certificate = is_set_up and was_a_node and desired.name in (None, registers)
    return Membership(registers, Credential()) if lost_its_certificate and not client else new


def _refusals(observed: Observed, desired: Desired) -> list[Finding]:
    """What ends a command before it looks at the cluster."""
    installed, record, advice = observed.installed, observed.record, observed.advice
    changing = bool(desired.certificates)
    if record and record.phase == "leaving" and changing:
        return [unfinished(record, advice.flags)]
    if desired.join:
        return []
    if not (has_joined(installed, record) or observed.control_plane):
        return [_not_joined(observed)]
    return [unfinished(record, advice.flags)] if record and record.phase == "installing" and changing else []


def has_joined(installed: Installed, record: Record | None) -> bool:
    """Whether there is a node here. A reset leaves kubejoin's record, and perhaps a CA file, behind."""
    traces = installed.present or installed.broken or installed.client or installed.serving
    return bool(traces or (record and record.phase in ("installing", "leaving")))


def has_left(record: Record | None, installed: Installed) -> bool:
    """Whether the system's own command has since made the node a cluster of its own again."""
    return bool(installed.standalone_folder and record and record.phase not in ("installing", "leaving"))


def current_record(record: Record | None, installed: Installed) -> Record | None:
    """The record, unless another tool has since joined the machine: it says nothing of that membership.

    After the system's own leave, its backups of that system's files would overwrite newer ones.
    """
    if record and has_left(record, installed):
        folder = f"{installed.standalone_folder}/"
        return replace(record, originals=tuple(o for o in record.originals if not o.path.startswith(folder)))
    if record is None or record.phase not in ("installed", "joined") or not installed.node_name:
        return record
    pins = {pin for ca in installed.cas.values() for pin in pins_of(ca)}
    same_cluster = not (pins and record.ca_pins) or not pins.isdisjoint(record.ca_pins)
    if same_cluster and installed.node_name == record.node_name:
        return record
    options = record.profile_options
    return Record("repair", "joined", record.profile, installed.node_name, "", (), options, previous=record)


def continues(old: Record | None, profile: str, name: str, server: Server | None) -> bool:
    """Whether a join goes on with the record that is there, in place of starting one on top of it."""
    if old is None or (old.origin, old.profile, old.node_name) != ("join", profile, name):
        return False
    return server is not None and not set(old.ca_pins).isdisjoint(pins_of(server.ca))


def is_same_machine(node: Node, machine: Machine, addresses: tuple[Address, ...]) -> bool:
    """Whether a Node is this machine's.

    A rebuild changes the machine ID and keeps the hardware's UUID; a clone does the reverse.
    """
    same_install = bool(machine.machine_id) and node.machine_id.lower() == machine.machine_id.lower()
    same_address = not set(node.addresses.ips).isdisjoint(addresses)
    # Where the hardware has no UUID, the kubelet reports the machine ID in its place.
    if machine.system_uuid and node.system_uuid not in ("", node.machine_id):
        if node.system_uuid.lower() != machine.system_uuid.lower():
            return False
        # Containers on one host share its UUID, so a Node that is alive elsewhere is not this one.
        return same_install or same_address or not node.ready
    return same_install or (same_address and not node.ready)


def name_taken(node: Node, machine: Machine) -> Finding:
    return error(
        Cause.NODE_NAME_TAKEN,
        f"The name {node.name} belongs to another machine's Node, which is {'' if node.ready else 'not '}Ready.",
        f"that Node has machine ID {node.machine_id or '(none)'} and is at {node.addresses}",
        f"this machine's ID is {machine.machine_id or '(none)'}",
        fix="Choose another name with --node-name. If that machine is gone, take its name with --force, or "
        f"first run on the control plane: {command('kubectl', 'delete', 'node', node.name)}",
    )


def _not_joined(observed: Observed) -> Finding:
    fix = (
        "Join it with `kubejoin join`. If it has joined, run this as "
        f"{observed.advice.system.platform.administrator}, or name its agent with --profile."
    )
    server = observed.other_server
    return error(
        Cause.NODE_NOT_JOINED,
        "This machine has not joined a cluster.",
        f"it has neither {observed.installed.kubeconfig} nor a client certificate",
        "the files of an earlier join are gone, as after a reset" if observed.record else "",
        server.summary if server else "",
        fix="A join has begun here. To finish it, run the same command again."
        if observed.has_pending
        else f"{server.fix} {fix}"
        if server
        else fix,
    )


def _other_cluster(foreign: list[Path], installed: Installed, facts: ClusterFacts) -> Finding:
    return error(
        Cause.LEFTOVER_STATE,
        f"This machine holds the files of a different cluster from the one at {facts.endpoint}.",
        *(f"the CA in {path} did not sign that server's certificate" for path in foreign),
        f"its kubeconfig points at {installed.server.endpoint}" if installed.server else "",
        fix="To move it to this cluster, run the same command with --force; the old files are kept as a backup."
        if facts.vouched
        else "To move it to this cluster, give the cluster's CA pin or CA file, and --force.",
    )


def other_profile(record: Record, profile: str) -> Finding:
    return error(
        Cause.LEFTOVER_STATE,
        f"This machine joined with the {record.profile} profile, not with {profile}.",
        fix=f"Add --profile {record.profile}, or change it with --force.",
    )


def _other_name(held: str, wanted: str | None) -> Finding:
    return error(
        Cause.NODE_NAME_MISMATCH,
        f"This machine has already joined this cluster as {held}, not as {wanted}.",
        fix="To rename it, run `kubejoin join` with that name and --force, then on the control plane: "
        + command("kubectl", "delete", "node", held),
    )


def control_plane_refusal(observed: Observed, desired: Desired) -> Finding | None:
    """Why a command that would change this machine may not, because of what it is."""
    evidence = observed.installed.control_plane_file
    if observed.control_plane:
        fix = "Run this command on the worker. For problems on this host, use `kubejoin repair`."
        return (
            on_control_plane(evidence, "a worker's join would replace its files", fix)
            if desired.join
            else None
        )
    if observed.other_server and (desired.control_plane or evidence):
        return observed.other_server
    if evidence:
        fix = f"Run this command on the worker. {observed.advice.system.control_plane.renew_certificate}."
        return on_control_plane(evidence, "kubejoin changes only one that has kubeadm's layout", fix)
    return no_control_plane() if desired.control_plane else None


def no_control_plane() -> Finding:
    summary = "--control-plane was given, and this machine has no control plane's files."
    return error(Cause.OPTION_UNSUPPORTED, summary, fix="Leave it out, or run this on a control-plane host.")


def on_control_plane(evidence: Path | None, why: str, fix: str) -> Finding:
    summary = f"This machine is a control plane, and {why}."
    return error(Cause.CONTROL_PLANE_HOST, summary, f"{evidence} exists" if evidence else "", fix=fix)


def unfinished(record: Record, flags: tuple[str, ...]) -> Finding:
    leaving = record.phase == "leaving"
    return error(
        Cause.LEFTOVER_STATE,
        f"An earlier `kubejoin {'leave' if leaving else 'join'}` did not finish on this machine.",
        fix=f"Run it again first: {command('kubejoin', 'leave', *flags)}"
        if leaving
        else "Run the same `kubejoin join` again first.",
    )
