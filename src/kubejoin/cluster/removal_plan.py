"""Decides whether a node may be removed from its cluster, and which member of etcd goes with it. Pure."""

from collections.abc import Iterator, Sequence

from kubejoin.cluster import quorum
from kubejoin.findings import Cause, Finding, error, warning
from kubejoin.frozen import frozen
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.etcd import Member, member_of
from kubejoin.kube.nodes import drain_command

_MOST_PODS = 5


@frozen
class Departure:
    """What the cluster knows of a node. `members` is None where etcd was not asked."""

    name: str
    has_a_node: bool = False
    is_alive: bool = False
    addresses: tuple[str, ...] = ()
    """Those that its Node reports. A kubelet may claim any."""
    bound: tuple[str, ...] | None = None
    """The addresses of its binding, if it has one."""
    pods: tuple[str, ...] = ()
    """Those that a drain would evict."""
    hosts: tuple[str, ...] = ()
    """The names of the control plane's Nodes."""
    live_hosts: tuple[str, ...] = ()
    endpoint: str = ""
    """The host of the controlPlaneEndpoint."""
    has_stacked_etcd: bool = False
    runs_etcd: bool = False
    """Whether it has etcd's pod. A join that failed may have left that, and a Node without the role's label."""
    manifest: tuple[str, tuple[Endpoint, ...]] | None = None
    """The member's name and peers in its own manifest, where the command runs on the node itself."""
    members: Sequence[Member] | None = None

    @property
    def is_a_host(self) -> bool:
        return self.name in self.hosts

    @property
    def may_be_a_member(self) -> bool:
        """Only a Node that shows itself to be a worker's cannot be."""
        is_a_worker = self.has_a_node and not (self.is_a_host or self.runs_etcd)
        return self.manifest is not None or (self.has_stacked_etcd and not is_a_worker)

    @property
    def member(self) -> Member | None:
        """By its name. An address counts only where an administrator gave it, or no other host has that name."""
        members = self.members or ()
        if self.manifest:
            return member_of(members, *self.manifest)
        unnamed = {self.name, *(self.bound or ())}
        own = set(self.addresses if self.is_a_host else ())
        by_address = (
            each
            for each in members
            if each.name not in self.hosts
            and {peer.host for peer in each.peers} & (own if each.name else own | unnamed)
        )
        return next((each for each in members if each.name == self.name), None) or next(by_address, None)


def objections(departure: Departure, *, force: bool) -> Iterator[Finding]:
    """Nothing is removed while one of them is an error. No `force` makes etcd lose its quorum."""
    name, member, others = departure.name, departure.member, set(departure.hosts) - {departure.name}
    if departure.is_a_host and others.isdisjoint(departure.live_hosts if departure.is_alive else others):
        fix = "Start or join another control-plane host first. To delete the cluster, use the tool that made it."
        summary = f"{name} is the cluster's last control-plane host{' that is alive' * bool(others)}."
        yield error(Cause.CONTROL_PLANE_HOST, summary, fix=fix)
        return
    if departure.may_be_a_member and departure.members is None:
        # A binding without a Node is most likely that of a machine which never joined.
        is_likely = (
            departure.has_a_node or departure.manifest or (departure.hosts and departure.bound is None)
        )
        yield (error if is_likely else warning)(
            Cause.ETCD_QUORUM_AT_RISK,
            f"etcd may have a member for {name}, and only a control-plane host has the certificates to ask it.",
            fix=f"Run this as root on {' or '.join(sorted(others)) or 'a control-plane host'}.",
        )
    elif departure.is_a_host and not member:
        for stray in (each for each in departure.members or () if each.name not in departure.hosts):
            summary = f"etcd has no member that is known to be {name}'s, and no Node has the name of {stray}."
            yield warning(
                Cause.ETCD_QUORUM_AT_RISK,
                summary,
                fix=f"If that is its member, run: {quorum.removing(stray)}",
            )
    if member and departure.members and (finding := quorum.against_removal(departure.members, member)):
        yield finding
    graded = warning if force or not departure.is_alive else error
    if departure.is_a_host and departure.endpoint in (name, *departure.addresses):
        yield graded(
            Cause.CONTROL_PLANE_ENDPOINT_UNSTABLE,
            f"The cluster's controlPlaneEndpoint is {departure.endpoint}, which is {name} itself.",
            fix="Point it at a load balancer or at another host, and move each node there with "
            "`kubejoin repair HOST:PORT`. If that address moves by itself, add --force.",
        )
    if departure.is_alive and departure.pods:
        more = len(departure.pods) - _MOST_PODS
        yield graded(
            Cause.NODE_NOT_DRAINED,
            f"{name} is alive, and still runs pods.",
            ", ".join(departure.pods[:_MOST_PODS]) + (f" and {more} more" if more > 0 else ""),
            fix="If the machine has just died, wait a minute for its Lease to expire. To delete the pods without a "
            f"drain, add --force. Otherwise first run: {drain_command(name)}",
        )
