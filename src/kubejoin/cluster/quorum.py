"""Decides whether etcd can spare a member, or take another. Pure."""

from collections.abc import Iterable, Sequence

from kubejoin.findings import Cause, Finding, command, error, operands
from kubejoin.kube.etcd import Member


def against_restart(members: Sequence[Member], own: Member, *, accept_a_pause: str) -> Finding | None:
    """A member that is not healthy is no loss, and the only member has no other way to restart."""
    voters = _voters(members)
    if own.problem or len(voters) == 1 or _is_majority(_others(voters, own), len(voters)):
        return None
    fix = (
        repair_advice(members)
        or f"Add a third control-plane host. Or, to accept a short outage, run: {accept_a_pause}"
    )
    summary = f"etcd would lose its quorum while {own} restarts, so that was not done."
    return error(Cause.ETCD_QUORUM_AT_RISK, summary, *states(members), fix=fix)


def against_removal(members: Sequence[Member], leaving: Member) -> Finding | None:
    """etcd needs a quorum to agree on the removal, and a quorum of the rest afterwards."""
    voters = _voters(members)
    rest = _others(voters, leaving)
    if not rest:
        fix = "Join another control-plane host first. To delete the cluster, use the tool that made it."
        return error(Cause.ETCD_QUORUM_AT_RISK, f"{leaving} is etcd's last voting member.", fix=fix)
    if not _is_majority(voters, len(voters)):
        return error(
            Cause.ETCD_QUORUM_AT_RISK,
            f"etcd has no quorum, so it cannot remove {leaving}.",
            *states(members),
            fix="Bring back more than half of its voting members, or restore etcd from a snapshot.",
        )
    if _is_majority(rest, len(rest)):
        return None
    summary = f"etcd would have no quorum without {leaving}."
    return error(Cause.ETCD_QUORUM_AT_RISK, summary, *states(members), fix=repair_advice(rest))


def against_growth(members: Sequence[Member]) -> Finding | None:
    """etcd takes one learner at a time, and kubeadm needs every member to answer."""
    if not (unfit := [member for member in members if member.problem or member.is_learner]):
        return None
    summary = f"etcd cannot take another member, because of {', '.join(map(str, unfit))}."
    first = (
        "If another host is joining, wait until it has finished."
        if unfit[0].is_learner
        else "If it runs, open TCP ports 2379 and 2380 between it and this host."
    )
    return error(Cause.ETCD_JOIN_FAILED, summary, *states(members), fix=f"{first} {repair_advice(unfit)}")


def repair_advice(members: Iterable[Member]) -> str:
    """What to do about the members that are not healthy voters, if there are any."""
    unfit = next((member for member in members if member.problem or member.is_learner), None)
    if unfit is None:
        return ""
    there = f"Bring back {unfit}: `kubejoin status` there says what is wrong."
    return f"{there} If it is gone, run on a control-plane host: {removing(unfit)}"


def removing(member: Member) -> str:
    """The command that removes a member. One that has never started goes by its address."""
    name = member.name or next((peer.host for peer in member.peers), "NAME")
    return command("kubejoin", "cluster", "remove-node", *operands(name))


def states(members: Iterable[Member]) -> list[str]:
    """One line of evidence for each member."""
    return [
        f"{member}{' (a learner)' * member.is_learner}: {member.problem or 'healthy'}" for member in members
    ]


def _voters(members: Iterable[Member]) -> list[Member]:
    return [member for member in members if not member.is_learner]


def _others(members: Iterable[Member], one: Member) -> list[Member]:
    return [member for member in members if member.id != one.id]


def _is_majority(members: Iterable[Member], voters: int) -> bool:
    return 2 * sum(not member.problem for member in members) > voters
