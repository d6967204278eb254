"""Decides what a join may do with what is already on the node, and with a name that is already in use."""

from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from kubejoin.enroll.base import ClusterFacts
from kubejoin.findings import Cause, Finding, command, error, warning
from kubejoin.host.root import Root
from kubejoin.kube.server import Server
from kubejoin.lifecycle.profile import Installed, Profile
from kubejoin.lifecycle.record import Record
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import SubjectAltNames, node_name_of
from kubejoin.pki.pin import pins_of


@dataclass(frozen=True)
class Standing:
    """`client` is the node's certificate if it is this cluster's, current and for `name`."""

    name: str
    client: KeyPair | None
    objections: tuple[Finding, ...] = ()


def assess(
    installed: Installed,
    record: Record | None,
    contact: ClusterFacts,
    *,
    profile: str,
    name: str,
    name_given: bool,
    force: bool,
    now: datetime,
) -> Standing:
    if foreign := [path for path, ca in installed.cas.items() if not contact.answers_to(ca)]:
        allowed = force and contact.vouched
        return Standing(name, None, () if allowed else (_other_cluster(foreign, installed, contact),))
    if record and record.profile != profile and not force:
        return Standing(name, None, (other_profile(record, profile),))

    client = (installed.spare or installed.client) if installed.server else None
    held = node_name_of(client.leaf.common_name) if client else None
    if client is None or held is None:
        return Standing(name, None)
    if held != name and name_given:
        return Standing(name, None, () if force else (other_name(held, name),))
    return Standing(held, client if client.leaf.not_after > now else None)


def current_record(record: Record | None, installed: Installed) -> Record | None:
    """`kubeadm reset` leaves the record behind. It says nothing of the membership that came after."""
    if record is None or record.phase not in ("installed", "joined") or not installed.node_name:
        return record
    pins = {pin for ca in installed.cas.values() for pin in pins_of(ca)}
    same_cluster = not (pins and record.ca_pins) or not pins.isdisjoint(record.ca_pins)
    if same_cluster and installed.node_name == record.node_name:
        return record
    options = record.profile_options
    return Record("repair", "joined", record.profile, installed.node_name, "", (), options, previous=record)


def continued_record(old: Record | None, profile: Profile, name: str, server: Server) -> Record:
    """The record that a join goes on with, or a new one on top of another membership's."""
    pins = pins_of(server.ca)
    same = old and (old.origin, old.profile, old.node_name) == ("join", profile.name, name)
    if old and same and not set(old.ca_pins).isdisjoint(pins):
        return replace(old, ca_pins=pins)
    keys = tuple(map(profile.root.logical, profile.key_files()))
    return Record("join", "installing", profile.name, name, "", pins, earlier_keys=keys, previous=old)


def _other_cluster(foreign: list[Path], installed: Installed, contact: ClusterFacts) -> Finding:
    return error(
        Cause.LEFTOVER_STATE,
        f"This machine holds the files of another cluster than the one at {contact.endpoint}.",
        *(f"the CA in {path} did not sign that server's certificate" for path in foreign),
        f"its kubeconfig points at {installed.server.endpoint}" if installed.server else "",
        fix="To move it to this cluster, run the same command with --force; the old files are kept as a backup."
        if contact.vouched
        else "To move it to this cluster, give the cluster's pin or CA file, and --force.",
    )


def other_profile(record: Record, profile: str) -> Finding:
    return error(
        Cause.LEFTOVER_STATE,
        f"This machine joined with the {record.profile} profile, not with {profile}.",
        fix=f"Add --profile {record.profile}, or change it with --force.",
    )


def other_name(held: str, wanted: str) -> Finding:
    return error(
        Cause.NODE_NAME_MISMATCH,
        f"This machine has already joined this cluster as {held}, not as {wanted}.",
        fix="To rename it, run the same command with --force, then on the control plane: "
        + command("kubectl", "delete", "node", held),
    )


def address_not_applied(wanted: SubjectAltNames, held: SubjectAltNames) -> Finding | None:
    """`held` are the names that a joined node goes by. With no address among them, nothing is known."""
    missing = wanted - held
    if not missing or not held.ips:
        return None
    return warning(
        Cause.NODE_IP_WRONG,
        f"This node does not have the address {missing}, and a join leaves a joined node's address as it is.",
        f"it has {held}",
        fix="To change it, give the agent the new --node-ip, restart it, then run: kubejoin repair",
    )


def on_control_plane(evidence: Path) -> Finding:
    return error(
        Cause.CONTROL_PLANE_HOST,
        "This machine is a control plane, and kubejoin never changes a control plane's files.",
        f"{evidence} exists",
        fix="Run this command on the worker.",
    )


def unfinished(record: Record, root: Root) -> Finding:
    leaving = record.phase == "leaving"
    return error(
        Cause.LEFTOVER_STATE,
        f"An earlier `kubejoin {'leave' if leaving else 'join'}` did not finish on this machine.",
        fix=f"Run it again first: {command('kubejoin', 'leave', *root.flags())}"
        if leaving
        else "Run the same `kubejoin join` again first.",
    )
