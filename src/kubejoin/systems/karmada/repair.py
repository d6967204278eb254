"""`repair` for a Karmada member."""

from contextlib import closing
from dataclasses import replace

from kubejoin.enroll.base import Session
from kubejoin.findings import Failure, Report, unsupported
from kubejoin.lifecycle.server_changes import server_changes
from kubejoin.options import RepairOptions
from kubejoin.run import Listener, start_run
from kubejoin.systems.karmada import changes, enrolment, health, objects
from kubejoin.systems.karmada.bootstrap import detect, read_issuer
from kubejoin.systems.karmada.generation import CURRENT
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
                    work = _Repair(member, held, session, result["actions"], dry_run=options.dry_run)
                    work.plan(has_token=issuer.has_secret)
                    if not options.dry_run:
                        work.apply()
                if not (options.dry_run and result["actions"]):
                    work.verify()
            finally:
                member.describe(result, held)
                result["created"] = member.created
                result["changed"] = member.patched or bool(work and work.restored)

    return run.report(everything, result)


class _Repair:
    """The repair of one member. `restored` is whether a missing object has been created again."""

    def __init__(
        self,
        member: Member,
        held: AgentKubeconfig,
        session: Session,
        actions: list[dict[str, str]],
        *,
        dry_run: bool,
    ) -> None:
        self.member, self.held, self.session = member, held, session
        self._actions, self._dry_run = actions, dry_run
        nearby = session.server_for(held.nearby) or held.nearby
        apart = held.server.endpoint != held.nearby.endpoint  # Then the pods keep their own address.
        self.agent = replace(
            held, nearby=nearby, server=replace(held.server, ca=nearby.ca) if apart else nearby
        )
        self.restored = self._enrols = False
        self._state = self._observe()

    def plan(self, *, has_token: bool) -> None:
        """List what must be replaced, and why."""
        member, agent, state = self.member, self.agent, self._state
        if obstacle := health.obstacle(member, agent, state):
            raise Failure(obstacle)
        for action in server_changes(self.held.nearby, [self.held.server.ca], agent.nearby):
            self._add(action.what, action.why)
        lost = state.refusal or health.lost_rights(member, agent, state)
        if lost and not has_token:
            raise Failure(lost)
        moves = has_token and agent.generation is not CURRENT and self._is_upgraded()
        if moves and state.deployment:
            how = member.set_image("--token", "TOKEN")
            if skew := health.too_old(state.deployment.release, CURRENT, how):
                raise Failure(skew)
        if lost:
            self._enrols = True
            self._add("client certificate and its rights", lost.summary)
        elif moves:
            self._enrols = True
            self._add("agent's identity", f"The control plane is now Karmada {CURRENT.releases}.")
        for each in self._missing():
            self._add(str(each), "It is missing.")
        self._plan_pods()

    def _is_upgraded(self) -> bool:
        self.session.check_secret()
        return self.session.api is not None and detect(self.session.api) is CURRENT

    def _plan_pods(self) -> None:
        state = self._state
        for change in state.flag_changes(self.member.cluster_namespace):
            self._add(f"agent's flag --{change.name}", change.why)
        if state.awaits_a_start:
            self._add("agent's pods", "An agent creates its Cluster only when it starts.")

    def apply(self) -> None:
        member = self.member
        if self._enrols:
            self.agent = enrolment.enrol_again(member, self.session, self.agent)
            # The new certificate may see what the old one could not.
            self._state = self._observe()
            self._plan_pods()
        elif self.agent != self.held:
            member.store(self.agent)
        mark = Mark(
            self.agent.name, member.namespace, member.cluster_namespace, self.agent.nearby.endpoint.url
        )
        for each in self._missing():
            changes.create(member.api, each, mark.annotations)
            self.restored = True
        member.change_flags(self._state.flag_changes(member.cluster_namespace))
        member.restart_if_owed()
        if self._state.awaits_a_start or self.restored:
            member.restart()

    def verify(self) -> None:
        health.verify(self.member, self.agent, self._state)

    def _observe(self) -> health.MemberState:
        with self.agent.connect(self.member.run) as api:
            return health.observe(self.member, self.agent, api)

    def _add(self, what: str, why: str) -> None:
        if (action := {"what": what, "why": why}) not in self._actions:
            self._actions.append(action)
            self.member.run.say(
                "plan", f"{'Would replace' if self._dry_run else 'Replacing'} the {what}. {why}"
            )

    def _missing(self) -> list[objects.Object]:
        return [each for each in objects.agent_account(self.member.namespace) if not self.member.find(each)]
