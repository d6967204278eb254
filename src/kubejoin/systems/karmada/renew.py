"""`renew` for a Karmada member."""

import threading
from dataclasses import replace

from kubejoin.findings import Report
from kubejoin.lifecycle.certificates import seconds_until, threshold
from kubejoin.lifecycle.schedule import in_rounds
from kubejoin.options import RenewOptions
from kubejoin.run import Listener, Run
from kubejoin.systems.karmada import control_plane, enrolment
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
                share = threshold(agent_rotates="certRotation" in member.agent_flag("controllers").split(","))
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
        pair = enrolment.obtain(member, api, held.generation, held.name, enrolment.lifetime_of(held.pair))
    member.store(agent := replace(held, pair=pair))
    enrolment.forget_pending(member)
    return agent
