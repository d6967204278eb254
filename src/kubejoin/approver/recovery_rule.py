"""The rules for a node's recovery key: registering one, and using it once the node's certificate has expired. Pure."""

from dataclasses import replace
from datetime import datetime, timedelta

from kubejoin.approver.model import ClusterSnapshot, Judgement, Ruling
from kubejoin.approver.request import Requested
from kubejoin.cluster.binding import Binding
from kubejoin.cluster.binding_parts import MOST_REQUESTS, RecoveryKey
from kubejoin.findings import Malformed
from kubejoin.kube.admission import PROOF_ANNOTATION
from kubejoin.kube.csr import Csr
from kubejoin.pki.recovery_proof import Request, Statement, verify

_BETWEEN_REPORTS = timedelta(hours=1)  # A copy that keeps trying does not keep rewriting the binding.
_STILL_NEW = timedelta(minutes=1)
_SAME_MOMENT = timedelta(seconds=5)


def registration(
    csr: Csr, node: str, requested: Requested, snapshot: ClusterSnapshot, now: datetime
) -> Judgement:
    """A node that has a certificate registers its first key, or rotates its key.

    It cannot replace a key that it does not have, or an earlier machine of that name could.
    """
    try:
        statement = _statement(csr, node, requested)
    except Malformed as problem:
        return _stopped("recovery-key", str(problem))
    if (binding := snapshot.binding) is None:
        return _stopped("recovery-key", f"node {node} has no binding that can be read")
    if not _is_new(csr, now):  # The binding may be another machine's by now. The node will ask again.
        return _stopped("recovery-key", "it is more than a minute old")
    if binding.awaits_a_machine(now):
        return _stopped("recovery-key", f"the binding of {node} has a token that has not been used")
    held = binding.recovery
    if held is None and (statement.key, statement.counter) == ("", 1):
        return Judgement([Ruling("recovery-key")], replace(binding, recovery=RecoveryKey(statement.next_key)))
    if held and _hands_on(statement, held):
        return Judgement(
            [Ruling("recovery-key")], replace(binding, recovery=held.followed_by(statement.next_key))
        )
    if held and held.key == statement.next_key:
        return Judgement([Ruling("recovery-key")])
    return _stopped("recovery-key", f"it is not the successor of the recovery key in the binding of {node}")


def recovery(
    csr: Csr, node: str, requested: Requested, snapshot: ClusterSnapshot, now: datetime
) -> Judgement:
    """Whether the request proves the node's current key, and its Lease has expired. The requester is ignored."""
    try:
        statement = _statement(csr, node, requested)
    except Malformed as problem:
        return _stopped("recovery-key", str(problem))
    if (binding := snapshot.binding) is None or (held := binding.recovery) is None:
        return _stopped("recovery-key", f"node {node} has no binding with a recovery key")
    # An old request may be the node's own, from before someone repaired it, and so shows no copy.
    reported = _with_a_copy_seen(binding, held, now) if _is_new(csr, now) else None
    if _hands_on(statement, held):
        after = held.followed_by(statement.next_key, (csr.uid,))
    elif _is_repeated(statement, held):
        after = replace(held, requests=tuple(dict.fromkeys([*held.requests, csr.uid])))
    elif statement.key in held.retired:
        return Judgement([_older_copy(statement, node, held)], on_denial=reported)
    else:
        return _stopped("recovery-key", f"it is not signed with the recovery key in the binding of {node}")
    if len(after.requests) > MOST_REQUESTS:
        return _stopped("recovery-key", f"this recovery has already been issued {MOST_REQUESTS} certificates")
    rulings = [Ruling("recovery-key"), _silence(csr, node, snapshot, now)]
    return Judgement(rulings, replace(binding, recovery=after), reported, needs_lease=snapshot.lease is None)


def proves_the_key(csr: Csr, node: str, requested: Requested, binding: Binding | None) -> bool:
    """Whether the holder of the node's present key made the request."""
    try:
        held = binding and binding.recovery
        statement = _statement(csr, node, requested) if held else None
    except Malformed:
        return False
    return bool(held and statement and held.key in (statement.key, statement.next_key))


def _statement(csr: Csr, node: str, requested: Requested) -> Statement:
    return verify(csr.annotation(PROOF_ANNOTATION), node, Request(csr.signer, csr.name, requested.key))


def _hands_on(statement: Statement, held: RecoveryKey) -> bool:
    is_new = statement.next_key not in (held.key, *held.retired)
    return is_new and (statement.key, statement.counter) == (held.key, held.counter + 1)


def _is_repeated(statement: Statement, held: RecoveryKey) -> bool:
    """The node asks again for a step whose answer it never saw. It has both keys, and a later copy has one."""
    earlier = held.retired[0] if held.retired else ""
    return (statement.key, statement.next_key, statement.counter) == (earlier, held.key, held.counter)


def _older_copy(statement: Statement, node: str, held: RecoveryKey) -> Ruling:
    had = held.counter - 1 - held.retired.index(statement.key)
    why = (
        f"it comes from an older copy of the disk of {node}: "
        f"it has recovery key {had}, and the node has moved on to key {held.counter}"
    )
    return Ruling("recovery-counter", (why,))


def _with_a_copy_seen(binding: Binding, held: RecoveryKey, now: datetime) -> Binding | None:
    is_news = held.copy_seen is None or now - held.copy_seen >= _BETWEEN_REPORTS
    return replace(binding, recovery=replace(held, copy_seen=now)) if is_news else None


def _is_new(csr: Csr, now: datetime) -> bool:
    return csr.created is not None and now - csr.created <= _STILL_NEW


def _silence(csr: Csr, node: str, snapshot: ClusterSnapshot, now: datetime) -> Ruling:
    """Wait for a node that has just stopped. One that renews its Lease after the request is another machine."""
    if (lease := snapshot.lease) is None:
        return Ruling("lease", (f"the Lease of Node {node} has not been read",), patient=True)
    if lease.renewed is None or now - lease.renewed > lease.lasts:
        return Ruling("lease")
    if lease.renewed > (csr.created or now) + _SAME_MOMENT:
        return Ruling("lease", (f"Node {node} is running: its Lease is still being renewed",))
    return Ruling("lease", (f"the Lease of Node {node} is still fresh",), patient=True)


def _stopped(rule: str, objection: str) -> Judgement:
    return Judgement([Ruling(rule, (objection,))])
