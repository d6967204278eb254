"""`renew` for a Karmada member."""

import threading
from dataclasses import replace
from functools import partial

from kubejoin.findings import Finding, Report
from kubejoin.kube.csr import Csr
from kubejoin.lifecycle.certificates import seconds_until, threshold
from kubejoin.lifecycle.schedule import in_rounds
from kubejoin.options import RenewOptions
from kubejoin.run import Listener, Run
from kubejoin.systems.karmada import control_plane, enrolment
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
    """Renew the agent's certificate when it is due, and restart the agent with it."""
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
                if options.force or seconds_until(share, agent.pair.leaf, run.clock.now()) <= 0:
                    agent = _renewed(member, agent)
                    result["renewed"] = ["client"]
                member.restart_if_owed()
            finally:
                member.describe(result, agent)
                result["changed"] = member.patched
            wait = seconds_until(share, agent.pair.leaf, run.clock.now())
            result["next_renewal_seconds"] = max(0, int(wait) + 1)

    return run.report(everything, result)


def _renewed(member: Member, held: AgentKubeconfig) -> AgentKubeconfig:
    with held.connect(member.run) as api:
        member.run.retry(lambda: control_plane.own_cluster(member, held, api))
        lifetime, why = enrolment.lifetime_of(held.pair), partial(_why_pending, member, held)
        pair = enrolment.obtain(member, api, held.generation, held.name, lifetime, why)
    member.store(agent := replace(held, pair=pair))
    enrolment.forget_pending(member)
    return agent


def _why_pending(member: Member, held: AgentKubeconfig, csr: Csr) -> Finding:
    finding = enrolment.why_pending(held.generation, csr)
    if held.generation is CURRENT:
        return finding
    upgraded = f"A control plane that was upgraded to {CURRENT.releases} no longer renews this identity."
    return replace(finding, fix=f"{finding.fix}. {upgraded} {control_plane.repair_with_token(member)}")
