"""Decides whether another machine has taken a control-plane host's name in the cluster. Pure."""

from collections.abc import Sequence

from kubejoin.host.machine import Machine
from kubejoin.kube.etcd import Member, member_of
from kubejoin.kube.nodes import Node
from kubejoin.lifecycle.control_plane.model import EtcdSettings
from kubejoin.lifecycle.membership import is_same_machine
from kubejoin.pki.names import Address, as_address


def is_replaced(
    node: Node | None,
    members: Sequence[Member],
    etcd: EtcdSettings | None,
    machine: Machine,
    addresses: tuple[Address, ...],
) -> bool:
    """Whether the Node and the etcd member of this host's name belong to another machine.

    etcd is the better witness: a replaced host's kubelet can still overwrite the status of that Node.
    """
    if etcd and (member := member_of(members, etcd.name, etcd.peers)):
        peers = [as_address(peer.host) for peer in member.peers]
        if not (set(member.peers).isdisjoint(etcd.peers) and set(peers).isdisjoint(addresses)):
            return False
        if all(peers) and not member.problem:
            return True
    if node is None or is_same_machine(node, machine, addresses):
        return False
    return set(node.addresses.ips).isdisjoint(addresses)
