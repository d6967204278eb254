"""Runs the lifecycle: observe, plan, apply, and then observe and plan again until nothing is left to do."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from kubejoin.enroll.base import IssuedCredentials, Session
from kubejoin.findings import Cause, Failure, Finding, error, info
from kubejoin.host.files import State
from kubejoin.lifecycle.apply import Applier
from kubejoin.lifecycle.connections import Connections
from kubejoin.lifecycle.control_plane.model import ControlPlane
from kubejoin.lifecycle.installed import Installed
from kubejoin.lifecycle.model import Action, Check, Desired, Fault, Observed, Plan, Start, Step
from kubejoin.lifecycle.node import LocalNode
from kubejoin.lifecycle.observe import Observer
from kubejoin.lifecycle.plan import after, after_control_plane, plan
from kubejoin.lifecycle.recovery.apply import recover
from kubejoin.lifecycle.writer import Changes, Writer
from kubejoin.run import Run

RESTART_SECONDS = 30.0
"""The least time that a restart and its verification get, whatever is left of the run's."""
_YOUNG_SECONDS = 20.0  # How long a process that this run did not start is given to come up.
_SLOW_SECONDS = 15.0
_AGENT_TRIPS = 20
_VERBS = {
    Step.REGISTER: ("Registering", "register"),
    Step.RESTART: ("Restarting", "restart"),
    Step.RELOAD: ("Restarting", "restart"),
}
# After these, only a certificate that spent its token is kept for the next run.
_REFUSALS = (
    *(Cause.CSR_DENIED, Cause.HOST_NOT_READY, Cause.BOOTSTRAP_RBAC_MISSING),
    *(Cause.KUBELET_CONFIG_WRONG, Cause.NODE_NAME_TAKEN, Cause.NODE_DISK_UNUSABLE),
)


class Lifecycle:
    """One command's work on one node. `observed` and `plan` are the latest, and `changes` is what was done."""

    observed: Observed
    plan: Plan

    def __init__(
        self,
        node: LocalNode,
        desired: Desired,
        run: Run,
        resources: ExitStack,
        session: Session | None = None,
    ) -> None:
        self.node, self.desired, self.session = node, desired, session
        self.connections = Connections(resources)
        self.observer = Observer(node, session, self.connections)
        self.changes = Changes()
        self._run = run
        # With no target, the first answer counts: an outage is a finding, and not a reason to wait.
        self._looking = run if session else run.without_retries()
        self._restarted: float | None = None
        self._revived: float | None = None
        self._wait = True
        self._is_current = True
        self._said: set[tuple[str, str]] = set()

    def examine(self) -> Plan:
        """Observe and plan. An agent that has only just started is given time to come up, or to die."""
        run, began = self._looking, self._looking.clock.monotonic()
        self.observed, self.plan = self._look(run)
        self._is_current = True
        while self._is_still_starting() or self._is_still_settling():
            waited = run.clock.monotonic() - began
            if waited > _SLOW_SECONDS and (starting := [fault for fault in self.plan.faults if fault.grace]):
                run.announce(starting[0].finding)
            run.sleep(min(0.5, 0.1 + waited / 20))
            observed, planned = self._look(run)
            if not run.left() and planned.has_error and self.plan.has_error:
                break  # The deadline cut this look short, so the one before it knows the cause better.
            self.observed, self.plan = observed, planned
        self.plan = replace(self.plan, faults=tuple(map(self._with_log, self.plan.faults)))
        for note in self.plan.notes:
            self._say_once(*note)
        return self.plan

    def _say_once(self, step: str, message: str) -> None:
        if (step, message) not in self._said:
            self._said.add((step, message))
            self._run.say(step, message)

    def _look(self, run: Run) -> tuple[Observed, Plan]:
        observed = self.observer.observe(self.desired, run)
        return observed, self._with_preflight(observed, plan(observed, self.desired, run.clock.now()))

    def installed(self) -> Installed:
        """The node's files as they are now, also after a run that failed halfway."""
        return self.observed.installed if self._is_current else self.node.profile.read()

    def control_plane(self) -> ControlPlane | None:
        """Likewise a control plane's files. Its processes are known only if nothing has changed since."""
        if self._is_current or self.observed.control_plane is None:
            return self.observed.control_plane
        return ControlPlane(held) if (held := self.node.profile.control_plane()) else None

    @property
    def is_registered(self) -> bool:
        """Whether the cluster has the Node. One from before a restart that was not watched does not count."""
        is_unwatched = self.changes.started and not self.plan.agent_works
        return bool(self.observed.cluster.registered) and not is_unwatched

    def add_files(self, files: Sequence[State]) -> None:
        """Write files that the agent does not read, so that `leave` removes them with the rest."""
        writer = Writer(self.node, self.plan.identity.name, self.observed.installed, self.changes, self._run)
        writer.write(writer.record, files, None)

    def report(self) -> None:
        """Put the latest plan's findings in the report, and end the run if it is refused."""
        self._run.note(*(fault.finding for fault in self.plan.faults), *self.plan.caveats)
        if self.plan.refusals:
            raise Failure(*self.plan.refusals)

    def dry_run(self) -> None:
        """Take the latest plan as what would be done."""
        self.report()
        needs_the_secret = self.plan.enrols and not self.plan.recovers
        if self.session and needs_the_secret and self.observed.cluster.issued is None:
            self.session.check_rights()
        self._announce(self.plan.actions, is_dry=True)

    def converge(self, *, wait: bool = True, client_first: bool = False) -> None:
        """Apply the latest plan, and verify: the run has succeeded when a new plan is empty and has no error.

        Without `wait`, an agent that is restarted is not examined. With `client_first`, the wait for another
        certificate ends when the client certificate is due.
        """
        applier, self._wait = None, wait
        with self._dropping_a_refused_certificate():
            if self.plan.enrols and not self.plan.refusals and self.observed.cluster.issued is None:
                # Some of what decides the rest can be read only with the new certificate.
                with self._run.at_most(self._run.limits.certificates):
                    self.observer.cluster.issued = self._obtain()
                self.examine()
            while self.plan.actions and not self.plan.refusals:
                done = {action.what for action in self.changes.actions}
                first = self.plan.control_plane_actions
                if again := [action for action in first or self.plan.actions if action.what in done]:
                    self._run.note(*self.plan.findings)
                    raise Failure(*map(_did_not_take, again))
                if first:
                    self._apply_to_the_control_plane()
                else:
                    applier = self._apply(client_first=client_first)
        self.report()
        if self.desired.repairs and applier is None and self.observed.cluster.server:
            self._applier().drop_pending()  # A run that was killed at its very end may have left its keys.

    def _obtain(self) -> IssuedCredentials:
        if self.plan.recovers:
            return recover(self.observed, self.connections, self.node.ledger, self.changes, self._run)
        assert self.session
        return self.session.obtain(self.plan.identity, self.node.ledger.pending)

    def _apply_to_the_control_plane(self) -> None:
        """The plan is made again once it is this host's turn, since another may have changed things meanwhile."""
        from kubejoin.lifecycle.control_plane.apply import ControlPlaneApplier, turn_of

        with turn_of(self.observed, self.plan.identity.name, self._run) as holds_the_lease:
            if holds_the_lease:
                self.examine()
            applied = replace(self.plan, actions=self.plan.control_plane_actions)
            if applied.refusals or not applied.actions:
                return
            self._announce(applied.actions)
            self._is_current = False
            self._run.note(*applied.caveats)
            is_complete = ControlPlaneApplier(
                self.node,
                self.observed,
                self.desired,
                applied,
                self.changes,
                self._run,
                self._start_the_kubelet,
            ).apply()
        self.desired = after_control_plane(self.desired, is_complete=is_complete)
        self._revived = self._run.clock.monotonic()
        self._looking = self._run.at_least(RESTART_SECONDS).without_retries()
        self.examine()

    def _start_the_kubelet(self, writer: Writer) -> bool:
        """Whether it runs afterwards, and so will start a static pod that ends."""
        self._restart(writer)
        run = self._run.for_its_own(RESTART_SECONDS)
        while (service := self.observer.service(run)) and service.state().running and run.left():
            if service.has_initialized():
                return True
            run.sleep(0.2)
        return False

    def _apply(self, *, client_first: bool) -> Applier:
        applied, applier = self.plan, self._applier()
        self._announce(applied.actions)
        self._is_current = False
        self._run.note(*applied.caveats)
        if applied.enrolment:
            self._run.note(*applied.findings)
            with self._run.at_most(self._run.limits.certificates):
                applier.join(applied.enrolment)
        else:
            try:
                applier.change(lambda: self._restart_if_owed(applier), client_first=client_first)
            except Failure:
                # The agent should get what was obtained. The failure stays the first finding.
                try:
                    self._restart_if_owed(applier)
                except Failure as second:
                    self._run.note(*second.findings)
                raise
        self._finish(applier, applied)
        return applier

    def _finish(self, applier: Applier, applied: Plan) -> None:
        writer, unanswered = applier.writer, applier.unanswered
        self._restart_if_owed(applier)
        if not applied.enrolment:
            applier.drop_pending()
        started = self._restarted is not None
        self.desired = after(self.desired, applied, went_without=unanswered is not None, restarted=started)
        self.observer.cluster.knows_offer = False
        self.examine()
        is_sound = not self.plan.has_error
        if applied.enrolment and is_sound and (started or not self.observed.host.live):
            writer.save(replace(writer.record, phase="joined"))
        if started and is_sound and self.plan.agent_works and (node := self.observed.cluster.node):
            self._say_once(
                "confirm",
                f"{self.observed.advice.unit} works. Node {node.name} has the addresses {node.addresses}",
            )
        if unanswered:
            follows = started and is_sound and applied.enrolment
            self._run.note(unanswered.for_a_started_kubelet() if follows else unanswered.for_a_rerun())

    def _restart_if_owed(self, applier: Applier) -> None:
        if applier.plans_restart or applier.writer.owes_restart:
            applier.plans_restart = False
            self._restart(applier.writer)

    def _restart(self, writer: Writer) -> None:
        run, desired, process = self._run.at_least(RESTART_SECONDS), self.desired, self.observed.process
        service = None if desired.start is Start.NEVER else self.observer.service(run)
        stays_stopped = desired.start is Start.UNLESS_STOPPED and process and process.state == "stopped"
        if service and self.plan.restart_obstacle:
            raise Failure(self.plan.restart_obstacle)  # The record still owes the restart to the next run.
        if service and not stays_stopped:
            self.changes.changed = self.changes.started = True
            service.restart()
            self.observer.note_restart(run)
            self._restarted = run.clock.monotonic()
            watching = self._run.within(self._run.limits.agent)
            self._looking = watching.at_least(RESTART_SECONDS).without_retries()
            self._run.say("start", f"Started {service.unit}")
            self.desired = replace(desired, watches_agent=self._wait)
        elif service is None:
            self.desired = replace(desired, watches_agent=False)
            if self.observed.host.live and desired.start is not Start.NEVER:
                self._run.note(self._not_restarted())
        writer.settle(restarted=self.changes.started)

    def _not_restarted(self) -> Finding:
        profile = self.node.profile
        return info(
            Cause.AGENT_NOT_STARTED,
            f"The files are in place, but there is no service manager here to start {profile.unit} with them.",
            fix=f"Start it, or restart it, with: {profile.start_command(self.plan.identity)}",
        )

    def _applier(self) -> Applier:
        return Applier(
            self.node,
            self.session,
            self.connections,
            self.changes,
            self._run,
            self.observed,
            self.desired,
            self.plan,
        )

    def _announce(self, actions: Sequence[Action], *, is_dry: bool = False) -> None:
        self.changes.actions += actions
        for action in () if self.plan.enrolment else actions:
            doing, would = _VERBS.get(action.step, ("Replacing", "replace"))
            verb = f"Would {would}" if is_dry else doing
            self._run.say("plan", f"{verb} the {action.what}. {action.why}")

    def _with_preflight(self, observed: Observed, planned: Plan) -> Plan:
        """A new node's host checks depend on the settings that the plan gives it."""
        if planned.enrolment is None or observed.installed.control_plane_file:
            return planned
        try:
            findings = self.node.preflight(planned.enrolment, self._run)
        except Failure as failure:
            findings = list(failure.findings)
        errors = [finding for finding in findings if finding.severity == "error"]
        others = [Fault(Check.LAYOUT, finding) for finding in findings if finding not in errors]
        return replace(planned, refusals=(*planned.refusals, *errors), faults=(*others, *planned.faults))

    def _is_still_starting(self) -> bool:
        process, run = self.observed.process, self._looking
        if process is None or process.death or run.left() < 0.5:
            return False
        is_down = any(
            f.check is Check.CONTROL_PLANE and f.finding.severity == "error" for f in self.plan.faults
        )
        is_coming_up = self._restarted is not None and not self.desired.control_plane
        if is_down and self.observed.cluster.failure and not is_coming_up:
            return False  # It is the control plane that keeps it waiting.
        if self._restarted is not None:
            # On a slow link the agent's own requests take longer too, and it makes many.
            grace = self.plan.grace and self.plan.grace + _AGENT_TRIPS * run.network.round_trip
            return run.clock.monotonic() - self._restarted < grace
        return process.uptime is not None and process.uptime < min(self.plan.grace, _YOUNG_SECONDS)

    def _is_still_settling(self) -> bool:
        """Whether a control plane that this run has changed may still get well by itself."""
        if self._revived is None or not self._looking.left() or self.plan.control_plane_actions:
            return False
        grace = max(
            (fault.grace for fault in self.plan.faults if fault.check is Check.CONTROL_PLANE), default=0
        )
        return self._run.clock.monotonic() - self._revived < grace

    def _with_log(self, fault: Fault) -> Fault:
        """What an agent that runs and does not work last complained of."""
        is_stuck = fault.check is Check.AGENT and fault.grace and fault.finding.severity == "error"
        is_its_own = fault.finding.cause is not Cause.LOCAL_API_PROXY_DOWN
        service = self.observer.service(self._looking) if is_stuck and is_its_own else None
        if service is None or self.observed.process is None or self.observed.process.state != "running":
            return fault
        complaints = [line for line in service.log() if line.startswith("E") or "rror" in line]
        telling = [line for line in complaints if "egister" in line] or complaints
        return replace(
            fault, finding=replace(fault.finding, evidence=(*fault.finding.evidence, *telling[-2:]))
        )

    @contextmanager
    def _dropping_a_refused_certificate(self) -> Iterator[None]:
        try:
            yield
            if self.plan.refusals:
                self.report()
        except Failure as failure:
            issued = self.observer.cluster.issued
            is_unused = issued and issued.replaceable and not issued.bound and not self.changes.changed
            if is_unused and failure.finding.cause in _REFUSALS:
                self.node.ledger.pending.discard("client")
            raise


def admit(node: LocalNode, desired: Desired, run: Run) -> tuple[Observed, str]:
    """The node's files and its name, for a command that needs them to find the cluster. It may be refused."""
    with ExitStack() as resources:
        observed = Observer(node, None, Connections(resources)).files()
    planned = plan(observed, desired, run.clock.now())
    if planned.refusals:
        raise Failure(*planned.refusals)
    return observed, planned.identity.name


def _did_not_take(action: Action) -> Finding:
    return error(
        action.cause,
        f"The {action.what} was replaced, but the problem remains.",
        action.why,
        fix="Find out what else changes the node's files, such as a configuration manager: kubejoin doctor node",
    )
