"""Whether this machine may have a name that a Node already has."""

from dataclasses import dataclass

from kubejoin.enroll.base import Identity
from kubejoin.findings import Cause, Failure, Finding, command, error
from kubejoin.host.machine import Machine, this_machine
from kubejoin.host.pending import PendingStore
from kubejoin.host.root import Root
from kubejoin.kube.api import Api, node_path
from kubejoin.kube.nodes import Node
from kubejoin.run import Run


@dataclass(frozen=True)
class Claim:
    identity: Identity
    root: Root
    run: Run
    force: bool

    def objections(self, node: Node) -> list[Finding]:
        machine = this_machine(self.root.top)
        if is_same_machine(node, machine, self.identity):
            self.run.say("name", f"Node {node.name} is this machine's own")
        elif self.force:
            self.run.say(
                "name", f"Taking over Node {node.name} from machine {node.machine_id or '(unknown)'}"
            )
        else:
            return [name_taken(node, machine)]
        return []

    def check_as_node(self, api: Api, pending: PendingStore, *, discard: bool = True) -> None:
        """For a secret that may not read Nodes: the certificate that it obtained may read its own."""
        body = api.get_or_empty(node_path(self.identity.name))
        if body and (objections := self.objections(Node.of(body))):
            if discard:  # It is a credential for another machine's name.
                pending.discard()
            raise Failure(*objections)


def is_same_machine(node: Node, machine: Machine, identity: Identity) -> bool:
    """A rebuild changes the machine ID and keeps the hardware's UUID; a clone does the reverse."""
    same_install = bool(machine.machine_id) and node.machine_id == machine.machine_id
    same_address = not set(node.addresses.ips).isdisjoint(identity.ips)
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
