"""`renew` for a Karmada member."""

import threading
from dataclasses import replace
from functools import partial

from kubejoin.findings import Failure, Finding, Report, TransientFailure
from kubejoin.kube.csr import Csr
from kubejoin.lifecycle.certificates import seconds_until, threshold
from kubejoin.lifecycle.model import waived
from kubejoin.lifecycle.schedule import in_rounds
from kubejoin.options import RenewOptions
from kubejoin.run import Listener, Run
from kubejoin.systems.karmada import control_plane, enrolment, health
from kubejoin.systems.karmada.generation import CURRENT
from kubejoin.systems.karmada.member import AgentKubeconfig, Member, MemberResult, open_member


class MemberRenewResult(MemberResult, total=False):
    """The result of `renew` for a member."""

    renewed: list[str]
    changed: bool
    next_renewal_seconds: int


def renew(
    options: RenewOptions, *, progress: Listener | None = None, stop: threading.Event | None = None
) -> Report:
    """Renew the agent's certificate when it is due, restart the agent with it, and check that the member works."""
    return in_rounds(_one_round, options, progress, stop)


def _one_round(options: RenewOptions, run: Run) -> Report:
    result: MemberRenewResult = {}

    def everything() -> None:
        with open_member(options, run) as member:
            member.describe(result)
            agent = member.require()
            result["renewed"] = []
            try:
                deployment = member.agent_deployment()
                share = threshold(
                    agent_rotates=deployment is not None and deployment.is_trusted_to_rotate(agent.generation)
                )
                is_due = options.force or seconds_until(share, agent.pair.leaf, run.clock.now()) <= 0
                before = _observe(member, agent, has_work=is_due or bool(member.unloaded_revision()))
                if is_due:
                    agent = _renewed(member, agent)
                    result["renewed"] = ["client"]
                member.restart_if_owed()
            finally:
                member.describe(result, agent)
                result["changed"] = member.patched
            wait = seconds_until(share, agent.pair.leaf, run.clock.now())
            result["next_renewal_seconds"] = max(0, int(wait) + 1)
            if before:
                _verify(member, agent, before)

    return run.report(everything, result)


def _observe(member: Member, agent: AgentKubeconfig, *, has_work: bool) -> health.MemberState | None:
    """As on a node, an outage is only a warning while there is nothing to do. The state is then None."""
    try:
        with agent.connect(member.run if has_work else member.run.without_retries()) as api:
            state = health.observe(member, agent, api)
    except Failure as failure:
        is_transient = any(isinstance(each, TransientFailure) for each in (failure, failure.__cause__))
        if has_work or not is_transient:
            raise
        dated = control_plane.expiry_findings(member, agent, member.run.clock.now())
        member.run.note(waived(failure.finding), *dated)
        return None
    if state.refusal:
        raise Failure(state.refusal)
    return state


def _verify(member: Member, agent: AgentKubeconfig, before: health.MemberState) -> None:
    """As on a node, an agent that the operator stopped stays stopped, and is only a warning."""
    try:
        health.verify(member, agent, before)
    except Failure as failure:
        if failure.finding != health.stopped(member, before):
            raise
        member.run.note(waived(failure.finding))


def _renewed(member: Member, held: AgentKubeconfig) -> AgentKubeconfig:
    with held.connect(member.run) as api:
        lifetime, why = enrolment.lifetime_of(held.pair), partial(_why_pending, member, held)
        pair = enrolment.obtain(member, api, held.generation, held.name, lifetime, why)
    member.store(agent := replace(held, pair=pair))
    enrolment.forget_pending(member)
    return agent


def _why_pending(member: Member, held: AgentKubeconfig, csr: Csr) -> Finding:
    finding = enrolment.why_pending(held.generation, csr)
    if held.generation is CURRENT:
        return finding
    upgraded = f"If the control plane was upgraded to {CURRENT.releases}, it no longer renews this identity."
    return replace(finding, fix=f"{finding.fix}. {upgraded} {control_plane.repair_with_token(member)}")
