"""Registers a node's recovery key, and uses it to obtain a client certificate."""

from dataclasses import replace
from functools import partial

from kubejoin.cluster.binding import Binding, binding_path
from kubejoin.cluster.session import eventually
from kubejoin.enroll.base import IssuedCredentials
from kubejoin.enroll.csr_enrollment import CSREnrollment, held_by_policy, not_looked_at
from kubejoin.findings import Cause, Failure, Finding, Malformed, Pending, command, error, warning
from kubejoin.formats.fields import text_at
from kubejoin.host.pending import label_for
from kubejoin.kube.admission import PROOF_ANNOTATION, REGISTRATION_SIGNER
from kubejoin.kube.api import Api
from kubejoin.kube.csr import CLIENT_SIGNER, Csr, Csrs
from kubejoin.kube.server import Credential
from kubejoin.kube.transport import Reply
from kubejoin.lifecycle.advice import Advice
from kubejoin.lifecycle.connections import Connections
from kubejoin.lifecycle.ledger import Ledger
from kubejoin.lifecycle.model import Observed
from kubejoin.lifecycle.recovery.keys import RecoveryKeys, id_of
from kubejoin.lifecycle.recovery.observe import read_keys
from kubejoin.lifecycle.recovery.plan import KeyState, client_key_of, key_state, own_keys, refreshed
from kubejoin.lifecycle.writer import Changes
from kubejoin.pki.keys import KeyPair, PrivateKey
from kubejoin.pki.request import Subject, signing_request
from kubejoin.run import Run

_ANSWER_SECONDS = 5.0
_BRIEF_SECONDS = 1.0


def register(observed: Observed, api: Api, ledger: Ledger, changes: Changes) -> None:
    """`api` is the node's own. Whether it took is for the next plan to say, and a failure is only a warning."""
    offer, name = observed.recovery.offer if observed.recovery else None, observed.installed.node_name
    assert offer and name
    held, client_key = own_keys(observed), client_key_of(observed)
    state = key_state(held, offer, client_key)
    keys = refreshed(held or RecoveryKeys(name, (), offer.token), observed, offer)
    if state is KeyState.UNREGISTERED and keys.key:
        keys = RecoveryKeys(name, keys.ca_pins, keys.token)  # The binding was made anew.
    elif state is KeyState.UNCONFIRMED:
        keys = _handed_on(keys, "")
    if state is KeyState.CURRENT:
        _save(keys, ledger, changes)
        return
    try:
        while True:
            is_left_over = keys.next_key is not None
            if not _is_taken_up(api, keys := _with_a_next_key(keys, ledger, changes)):
                return
            _save(keys := _handed_on(keys, "" if is_left_over else client_key), ledger, changes)
            if not is_left_over:
                return
    except Failure as failure:
        why, summary = failure.finding, "The node's recovery key could not be registered."
        api.run.note(warning(Cause.RECOVERY_UNAVAILABLE, summary, why.summary, *why.evidence, fix=why.fix))


def recover(
    observed: Observed, connections: Connections, ledger: Ledger, changes: Changes, run: Run
) -> IssuedCredentials:
    """The token goes only to the server that the node's own CA verifies."""
    held, server = own_keys(observed), observed.cluster.server
    assert held and server
    keys = _with_a_next_key(held, ledger, changes)
    api = connections.api(server, Credential(keys.token.reveal()), run)

    def refusal(reply: Reply) -> Failure:
        summary = "The cluster no longer lets this node's recovery token ask for a certificate."
        why = "recovery may have been switched off, or its token may have been replaced"
        return _refused(keys, observed.advice, summary, str(reply), why)

    label, subject = label_for("client", "recovery", id_of(keys.next_key)), Subject.node(keys.node)
    enrollment = CSREnrollment(
        api,
        ledger.pending,
        label,
        subject,
        CLIENT_SIGNER,
        requester=keys.token.id,
        refusal=refusal,
        proof=partial(keys.proof, CLIENT_SIGNER),
    )
    run.say("client", f"Asked for a client certificate in CSR {enrollment.csr.name}, with the recovery key")
    try:
        pair = _wait(enrollment, keys, ledger, run)
    except Failure as failure:
        # A request that only grew too old needs no token, but another run.
        if text_at(enrollment.csr.condition("Denied"), "reason") in ("", "KubejoinBacklog"):
            raise
        summary = "The node's client certificate has expired, and the approver refuses its recovery."
        raise _refused(keys, observed.advice, summary, *failure.finding.evidence) from None
    _save(_handed_on(keys, "" if held.next_key else id_of(pair.key)), ledger, changes)
    return IssuedCredentials(server, pair, bound=True)


def _wait(enrollment: CSREnrollment, keys: RecoveryKeys, ledger: Ledger, run: Run) -> KeyPair:
    """A long wait is made without the lock, so that it keeps nobody from repairing the node with a token."""

    def why_pending(csr: Csr) -> Finding:
        return held_by_policy(csr, [enrollment.csrs.api]) or not_looked_at(csr)

    try:
        return enrollment.wait(why_pending, _BRIEF_SECONDS)
    except Pending:
        if run.left() < 1:
            raise
    with ledger.unlocked(run):
        pair = enrollment.wait(why_pending)
    if (now := read_keys(ledger.recovery_keys)) is None or now.keys != keys:
        summary = "Another command changed the node while this one waited for its recovery."
        raise Failure(error(Cause.ANOTHER_RUN_ACTIVE, summary, fix="Run the same command again."))
    return pair


def _refused(keys: RecoveryKeys, advice: Advice, summary: str, *evidence: str) -> Failure:
    token = command("kubejoin", "token", "create", "--node", keys.node, "--ip", "IP", "--replace")
    fix = (
        f"Make sure that no other machine is Node {keys.node}. Then run `{token}` on the control plane, "
        f"and here: {advice.repair_with_a_token}"
    )
    return Failure(error(Cause.RECOVERY_REFUSED, summary, *evidence, fix=fix))


def _is_taken_up(api: Api, keys: RecoveryKeys) -> bool:
    """The approver deletes the CSR once it has written the binding, so the binding is the answer."""
    key = keys.next_key
    assert key
    name = label_for("kubejoin-recovery-key", id_of(key))
    request, proof = (
        signing_request(Subject.node(keys.node), key),
        {PROOF_ANNOTATION: keys.proof(REGISTRATION_SIGNER, name, key)},
    )
    if (reply := Csrs(api).create(name, request, REGISTRATION_SIGNER, annotations=proof)).status != 409:
        api.expect(reply)

    def is_registered() -> bool:
        try:
            registered = Binding.of(api.get_or_empty(binding_path(keys.node))).recovery
        except Malformed:
            return False
        return registered is not None and registered.key == id_of(key)

    return eventually(api.run, min(_ANSWER_SECONDS, api.run.left() / 2), is_registered)


def _with_a_next_key(keys: RecoveryKeys, ledger: Ledger, changes: Changes) -> RecoveryKeys:
    """It is made only when it is needed, so that no earlier copy of the disk has it."""
    keys = replace(keys, next_key=keys.next_key or PrivateKey.generate())
    _save(keys, ledger, changes)
    return keys


def _handed_on(keys: RecoveryKeys, client_key: str) -> RecoveryKeys:
    return replace(keys, counter=keys.counter + 1, key=keys.next_key, next_key=None, client_key=client_key)


def _save(keys: RecoveryKeys, ledger: Ledger, changes: Changes) -> None:
    if ledger.save_recovery_keys(keys.dump()):
        changes.changed = True
        changes.files = list(dict.fromkeys([*changes.files, str(ledger.recovery_keys)]))
