"""`repair` for a Karmada member."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from kubejoin.enroll.base import Session
from kubejoin.findings import Failure, Report, unsupported
from kubejoin.lifecycle.server_changes import server_changes
from kubejoin.options import RepairOptions
from kubejoin.run import Listener, start_run
from kubejoin.systems.karmada import changes, control_plane, enrolment, objects
from kubejoin.systems.karmada.bootstrap import read_issuer
from kubejoin.systems.karmada.mark import Mark
from kubejoin.systems.karmada.member import AgentKubeconfig, Member, MemberResult, open_member


class MemberRepairResult(MemberResult, total=False):
    """The result of `repair` for a member. Each action has `what` and `why`."""

    dry_run: bool
    changed: bool
    actions: list[dict[str, str]]
    created: list[str]


def repair(options: RepairOptions, *, progress: Listener | None = None) -> Report:
    """Give the agent the control plane's current CA and endpoint, and whatever else it has lost."""
    run = start_run(options, progress)
    result: MemberRepairResult = {}

    def everything() -> None:
        if options.unsafe_skip_ca_verification:
            raise unsupported("Repairing without verifying the CA", fix="Give Karmada's pin or CA file.")
        with open_member(options, run) as member:
            member.describe(result)
            held = member.require()
            result["dry_run"], result["actions"], result["changed"] = options.dry_run, [], False
            work: _Repair | None = None
            try:
                issuer = read_issuer(options.targets, options, held.nearby)
                with closing(issuer.connect(run)) as session:
                    work = _Repair(member, held, session)
                    for what, why in work.plan(has_token=issuer.has_secret):
                        result["actions"].append({"what": what, "why": why})
                        run.say(
                            "plan", f"{'Would replace' if options.dry_run else 'Replacing'} the {what}. {why}"
                        )
                    if not options.dry_run:
                        work.apply()
            finally:
                member.describe(result, held)
                result["created"] = member.created
                result["changed"] = member.patched or bool(work and work.restored)
            if not member.find(member.deployment):
                raise Failure(control_plane.no_deployment(member))

    return run.report(everything, result)


class _Repair:
    """The repair of one member. `restored` is whether a missing object has been created again."""

    def __init__(self, member: Member, held: AgentKubeconfig, session: Session) -> None:
        self.member, self.held, self.session = member, held, session
        nearby = session.server_for(held.nearby) or held.nearby
        apart = held.server.endpoint != held.nearby.endpoint  # Then the pods keep their own address.
        self.agent = replace(
            held, nearby=nearby, server=replace(held.server, ca=nearby.ca) if apart else nearby
        )
        self.restored = False
        self._is_refused = False

    def plan(self, *, has_token: bool) -> Iterator[tuple[str, str]]:
        """What must be replaced, and why."""
        member, agent = self.member, self.agent
        for action in server_changes(self.held.nearby, [self.held.server.ca], agent.nearby):
            yield action.what, action.why
        with agent.connect(member.run) as api:
            reply = api.call("GET", control_plane.cluster_path(agent.name))
        self._is_refused = reply.status in (401, 403)
        if self._is_refused:
            fault = control_plane.refused(member, agent, reply)
            if not has_token:
                raise Failure(fault)
            yield "client certificate and its rights", fault.summary
        for each in self._missing():
            yield str(each), "It is missing."

    def apply(self) -> None:
        member, agent = self.member, self.agent
        mark = Mark(agent.name, member.namespace, member.cluster_namespace, agent.nearby.endpoint.url)
        if self._is_refused:
            token, generation = enrolment.check_token(self.session)
            with enrolment.enrolled(
                member, token, generation, mark, enrolment.lifetime_of(agent.pair)
            ) as pair:
                member.store(replace(agent, generation=generation, pair=pair))
            enrolment.forget_pending(member)
        elif agent != self.held:
            member.store(agent)
        for each in self._missing():
            changes.create(member.api, each, mark.annotations)
            self.restored = True
        member.restart_if_owed()

    def _missing(self) -> list[objects.Object]:
        return [each for each in objects.agent_account(self.member.namespace) if not self.member.find(each)]
