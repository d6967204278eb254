"""Obtains an agent's certificate and its rights."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from kubejoin.enroll.base import Session
from kubejoin.enroll.csr_enrollment import CSREnrollment, approve_command
from kubejoin.findings import Cause, Failure, Finding, Pending, error, unsupported
from kubejoin.formats.fields import text_at
from kubejoin.host.pending import MemoryStore, label_for
from kubejoin.kube.api import Api, path_of
from kubejoin.kube.csr import Csr
from kubejoin.kube.server import Credential
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.pin import pins_of
from kubejoin.systems.karmada import changes, control_plane, objects
from kubejoin.systems.karmada.bootstrap import detect
from kubejoin.systems.karmada.generation import GENERATOR, NEW_TOKEN_COMMAND, Generation
from kubejoin.systems.karmada.mark import Mark
from kubejoin.systems.karmada.member import AgentKubeconfig, Member, files_of
from kubejoin.systems.karmada.objects import Object

SHORTEST_LIFETIME = 600  # The CSR API takes nothing shorter.
_BACKDATING = 300  # A signer starts a certificate this many seconds early.


def check_token(session: Session) -> tuple[Api, Generation]:
    """Check the token, and learn from its rights how this Karmada registers agents."""
    if session.api is None:
        raise unsupported("This kind of target", fix=f"Use the line that `{NEW_TOKEN_COMMAND}` prints.")
    session.check_secret()
    generation = detect(session.api)
    session.api.run.say("check", f"The control plane registers agents as Karmada {generation.releases} does")
    return session.api, generation


@contextmanager
def enrolled(
    member: Member, token: Api, generation: Generation, mark: Mark, lifetime: int
) -> Iterator[KeyPair]:
    """The certificate of an agent whose name and ID are free. A failure in the block takes back new rights."""
    if not generation.own_rights:
        # All agents share one role, and only an agent may list the Clusters.
        pair = obtain(member, token, generation, mark.cluster, lifetime)
        with Api(token.server, Credential(pair=pair), token.run) as api:
            control_plane.refuse_clash(api, mark.cluster, member.id)
        yield pair
        return
    with _as_generator(token, generation) as api:
        control_plane.refuse_clash(api, mark.cluster, member.id)
        # Every agent uses this namespace, so it is not this run's to take back.
        changes.create(api, Object("Namespace", mark.cluster_namespace), {})
        with changes.undone_on_failure(api, mark.annotations, member.created) as made:
            made.ensure(Object("Namespace", objects.execution_namespace(mark.cluster)))
            made.ensure(*objects.agent_rights(mark.cluster, mark.cluster_namespace))
            yield obtain(member, token, generation, mark.cluster, lifetime)


def enrol_again(member: Member, session: Session, held: AgentKubeconfig) -> AgentKubeconfig:
    """Give a registered agent a new certificate and every right that it lacks, as the token's Karmada grants them."""
    token, generation = check_token(session)
    mark = Mark(held.name, member.namespace, member.cluster_namespace, held.nearby.endpoint.url)
    with enrolled(member, token, generation, mark, lifetime_of(held.pair)) as pair:
        member.store(agent := replace(held, generation=generation, pair=pair))
    forget_pending(member)
    return agent


@contextmanager
def _as_generator(token: Api, generation: Generation) -> Iterator[Api]:
    enrollment = _apply(token, generation, GENERATOR, MemoryStore(), SHORTEST_LIFETIME)
    try:
        pair = enrollment.wait(partial(why_pending, generation))
    except Pending as pending:
        # Its key ends with this run, so there is nothing to resume.
        raise Failure(
            replace(pending.finding, fix=f"{_check_approver(generation)} Then run this again.")
        ) from None
    name = enrollment.csr.name
    with Api(token.server, Credential(pair=pair), token.run) as api:
        try:
            yield api
        finally:
            changes.remove_late([(f"CSR {name}", path_of(enrollment.csrs.path + "/{}", name), "")], api)


def obtain(
    member: Member,
    api: Api,
    generation: Generation,
    name: str,
    lifetime: int,
    why: Callable[[Csr], Finding] | None = None,
) -> KeyPair:
    """The agent's certificate. A key whose CSR is left waiting is kept in the member, for the next run."""
    waiting = Object("Secret", objects.PENDING, member.namespace)
    store = MemoryStore(files_of(member.find(waiting)))
    try:
        return _apply(api, generation, name, store, lifetime).wait(why or partial(why_pending, generation))
    except Pending:
        with changes.after_the_deadline(member.api) as late:
            changes.create(late, Object("Namespace", member.namespace), {})
            kept = objects.secret(member.namespace, objects.PENDING, store.files)
            if not changes.create(late, kept, {}):
                late.request_or_fail("PATCH", kept.path, kept.content)
        raise


def lifetime_of(pair: KeyPair) -> int:
    """The seconds to ask for, so that a new certificate lasts as long as this one did."""
    seconds = int((pair.leaf.not_after - pair.leaf.not_before).total_seconds()) - _BACKDATING
    return min(max(SHORTEST_LIFETIME, seconds), 2**31 - 1)


def forget_pending(member: Member) -> None:
    """Delete the key that an earlier run kept for a waiting CSR."""
    if found := member.find(waiting := Object("Secret", objects.PENDING, member.namespace)):
        changes.delete(member.api, waiting.path, text_at(found, "metadata", "uid"))


def _apply(api: Api, generation: Generation, name: str, store: MemoryStore, lifetime: int) -> CSREnrollment:
    subject, credential = generation.subject(name), api.credential
    requester = credential.pair.leaf.common_name if credential.pair else (credential.token or "")[:6]
    label = label_for("generator" if name == GENERATOR else "agent", subject.user, *pins_of(api.server.ca))
    enrollment = CSREnrollment(
        api, store, label, subject, generation.signer, requester=requester, lifetime=lifetime
    )
    api.run.say("client", f"Requested a certificate for {subject.user} in CSR {enrollment.csr.name}")
    return enrollment


def _check_approver(generation: Generation) -> str:
    return f"On the control plane, check that {generation.approver} runs."


def why_pending(generation: Generation, csr: Csr) -> Finding:
    """The finding for a CSR that Karmada has not approved."""
    return error(
        Cause.CLIENT_CSR_UNAPPROVED,
        f"Karmada has not approved CSR {csr.name}.",
        fix=f"{_check_approver(generation)} Or approve it there: {approve_command(csr.name)}",
    )
