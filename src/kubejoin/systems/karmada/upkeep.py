"""`status`, `renew` and `repair` for a member."""

import threading
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

from kubejoin.enroll.base import Session
from kubejoin.enroll.inputs import read_issuer
from kubejoin.findings import Cause, Failure, Report, error, unsupported
from kubejoin.formats.fields import dig
from kubejoin.lifecycle.certificates import seconds_until, threshold
from kubejoin.lifecycle.metrics import with_metrics
from kubejoin.lifecycle.results import describe_certificate
from kubejoin.lifecycle.schedule import in_rounds
from kubejoin.options import DEFAULT_TIMEOUT, RenewOptions, RepairOptions, StatusOptions
from kubejoin.run import Listener, Run
from kubejoin.systems.karmada import changes, enrolment, objects, standing
from kubejoin.systems.karmada.generation import NEW_TOKEN_COMMAND
from kubejoin.systems.karmada.mark import Mark
from kubejoin.systems.karmada.member import Agent, Member, open_member
from kubejoin.systems.karmada.request import as_urls

_BACKDATING = 300  # A signer starts a certificate this many seconds early.


def status(options: StatusOptions, *, progress: Listener | None = None) -> Report:
    run = Run(options.timeout or 15.0, progress)
    return with_metrics(run.report(lambda: _examine(options, run)), options.metrics_file, run)


def _examine(options: StatusOptions, run: Run) -> None:
    with open_member(options, run) as member:
        agent = member.require()
        run.result.update(
            cluster_id=member.id,
            joined_by="kubejoin" if member.mark else "another tool",
            ca_certificates=[describe_certificate(ca, run.clock.now()) for ca in agent.server.ca or ()],
            available_replicas=dig(member.find(member.deployment), "status", "availableReplicas") or 0,
            accepted=None,
            registered=None,
            ready=None,
        )
        run.note(standing.expiry(member, agent))
        if not member.find(member.deployment):
            run.note(_no_deployment(member).finding)
        with agent.connect(run) as api:
            try:
                cluster = standing.own_cluster(member, agent, api)
            except Failure as failure:
                if failure.finding.cause in standing.REFUSALS:
                    run.result["accepted"] = False
                raise
        run.result.update(accepted=True, registered=cluster is not None, ready=cluster and cluster.ready)
        if cluster:
            run.note(standing.clash(agent.name, member.id, [cluster]))
        else:
            run.note(standing.not_registered(member, agent).as_warning())


def _no_deployment(member: Member) -> Failure:
    fix = "Run the `kubejoin register` line again, with the agent's flags; the token may have expired."
    return Failure(error(Cause.AGENT_NOT_REGISTERED, f"{member.deployment} is missing.", fix=fix))


def renew(
    options: RenewOptions, *, progress: Listener | None = None, stop: threading.Event | None = None
) -> Report:
    return in_rounds(lambda each, run: run.report(lambda: _renew_once(each, run)), options, progress, stop)


def _renew_once(options: RenewOptions, run: Run) -> None:
    with open_member(options, run) as member:
        agent = member.require()
        run.result.update(renewed=[], changed=False)
        share = threshold(agent_rotates="certRotation" in member.agent_flag("controllers").split(","))
        if options.force or seconds_until(share, agent.pair.leaf, datetime.now(UTC)) <= 0:
            with agent.connect(run) as api:
                run.retry(lambda: standing.own_cluster(member, agent, api))
                pair = enrolment.obtain(member, api, agent.generation, agent.name, _lifetime(agent))
            agent = replace(agent, pair=pair)
            member.store(agent)
            enrolment.forget_pending(member)
            run.result["renewed"].append("client")
        member.restart_if_owed()
        wait = seconds_until(share, agent.pair.leaf, datetime.now(UTC))
        run.result["next_renewal_seconds"] = max(0, int(wait) + 1)


def _lifetime(agent: Agent) -> int:
    leaf = agent.pair.leaf
    seconds = int((leaf.not_after - leaf.not_before).total_seconds()) - _BACKDATING
    return min(max(enrolment.SHORTEST_LIFETIME, seconds), 2**31 - 1)


def repair(options: RepairOptions, *, progress: Listener | None = None) -> Report:
    run = Run(options.timeout or DEFAULT_TIMEOUT, progress)

    def everything() -> None:
        if options.unsafe_skip_ca_verification:
            raise unsupported("Repairing without verifying the CA", fix="Give Karmada's pin or CA file.")
        with open_member(options, run) as member:
            held = member.require()
            run.result.update(dry_run=options.dry_run, changed=False, actions=[], created=[])
            issuer = read_issuer(
                as_urls(options.targets), options, held.nearby, new_token_command=NEW_TOKEN_COMMAND
            )
            with closing(issuer.connect(run)) as session:
                _mend(member, held, session, has_token=issuer.has_secret, dry_run=options.dry_run)
            if not member.find(member.deployment):
                raise _no_deployment(member)

    return run.report(everything)


def _mend(member: Member, held: Agent, session: Session, *, has_token: bool, dry_run: bool) -> None:
    run = member.run

    def plan(what: str, why: str) -> None:
        run.result["actions"].append({"what": what, "why": why})
        run.say("plan", f"{'Would replace' if dry_run else 'Replacing'} the {what}. {why}")

    nearby = session.server_for(held.nearby) or held.nearby
    apart = held.server.endpoint != held.nearby.endpoint  # Then the pods keep their own address.
    agent = replace(held, nearby=nearby, server=replace(held.server, ca=nearby.ca) if apart else nearby)
    if nearby.ca != held.server.ca:
        plan("CA", "The control plane has another.")
    if nearby.endpoint != held.nearby.endpoint:
        plan("endpoint", f"It moves from {held.nearby.endpoint} to {nearby.endpoint}.")
    with agent.connect(run) as api:
        reply = api.call("GET", standing.cluster_path(agent.name))
    if turned_away := reply.status in (401, 403):
        fault = standing.refused(member, agent, reply)
        if not has_token:
            raise Failure(fault)
        plan("client certificate and its rights", fault.summary)
    missing = [each for each in objects.agent_account(member.namespace) if not member.find(each)]
    for each in missing:
        plan(str(each), "It is missing.")
    if dry_run:
        return

    mark = Mark(agent.name, member.namespace, member.cluster_namespace, nearby.endpoint.url)
    if turned_away:
        token, generation = enrolment.check_token(session)
        with enrolment.enrolled(member, token, generation, mark, _lifetime(held)) as pair:
            agent = replace(agent, generation=generation, pair=pair)
            member.store(agent)
        enrolment.forget_pending(member)
    elif agent != held:
        member.store(agent)
    for each in missing:
        changes.create(member.api, each, mark.annotations)
        run.result["changed"] = True
    member.restart_if_owed()
