"""`doctor join` for a node."""

from contextlib import ExitStack
from functools import partial

from kubejoin.commands.control_plane_join import ControlPlaneJoin
from kubejoin.commands.request import read_join_request
from kubejoin.doctor.approval import Approval, Forecast, is_bound
from kubejoin.doctor.checklist import Checklist
from kubejoin.doctor.join.examination import STEP_OF, JoinDiagnosis, JoinExamination
from kubejoin.enroll.base import Session
from kubejoin.findings import Cause
from kubejoin.lifecycle.apply import other_apis
from kubejoin.lifecycle.engine import Lifecycle
from kubejoin.lifecycle.model import Step
from kubejoin.options import JoinOptions
from kubejoin.run import Run
from kubejoin.systems.advice import with_targets

_STEP_OF_A_PLAN = STEP_OF | {
    Cause.VERSION_SKEW: "version",
    Cause.NODE_NAME_MISMATCH: "name",
    Cause.NODE_NAME_TAKEN: "name",
}


class NodeExamination(JoinExamination):
    """The join's own plan, with probes for what a plan cannot know: the connection, RBAC and approval."""

    def __init__(
        self, options: JoinOptions, checks: Checklist, run: Run, resources: ExitStack, result: JoinDiagnosis
    ) -> None:
        super().__init__(checks, run, resources, result)
        self.request = read_join_request(options)
        run.advice = with_targets(self.request.node.advice().system, self.request.options.targets)
        run.note(*self.request.notes)
        checks.passed("input", f"profile {self.request.node.profile.name}")

    def perform(self) -> None:
        request, goal = self.request, self.request.desired.join
        assert goal
        request.node.profile.prefetch(self.run)
        session = self._connect(request.issuer)
        if request.control_plane:
            if session:
                self._describe(session, goal.ignore)
                self._check_for_a_control_plane(session)
            return
        lifecycle = Lifecycle(request.node, request.desired, self.run, self.resources, session)
        if session and session.api:
            lifecycle.observer.cluster.token_is_bound = partial(is_bound, session.api)
        plan = lifecycle.examine()
        if session:
            self._describe(session, goal.ignore)
            self._check_requests(session, lifecycle)
            kept = (
                lifecycle.observed.installed.settings.keeps_kubeconfig and lifecycle.observed.installed.server
            )
            self._check_addresses(session, goal.server if plan.enrols and not kept else None)
        self._take_findings(lifecycle)
        self.result.update(
            {"node_name": plan.identity.name, "node_ips": [str(ip) for ip in plan.identity.ips]}
        )

    def _check_for_a_control_plane(self, session: Session) -> None:
        """The join's own checks. Such a host signs its own certificates, so it needs no right and no approval."""
        joining, checks = ControlPlaneJoin(self.request, session, self.run, self.resources), self.checks
        for step in ("rights", "approval"):
            checks.skipped(step, "a control-plane host signs its own certificates")
        with checks.step("host", "ready to join the control plane"):
            if joining.has_joined():
                checks.skipped(
                    "token", "this host has joined the control plane; `kubejoin status` examines it"
                )
                return
            identity = joining.check().identity
            self.result.update({"node_name": identity.name, "node_ips": [str(ip) for ip in identity.ips]})
            checks.passed("token", "this host has the control plane's shared keys")
            if self.request.node.profile.root.is_host:
                checks.passed("version", "kubeadm and the kubelet are compatible with the cluster")
            else:
                checks.skipped("version", "--root skips host checks")
            checks.passed("name", f"no other machine has the name {identity.name}")

    def _check_requests(self, session: Session, lifecycle: Lifecycle) -> None:
        """Whether the CSRs that the plan would file would become certificates."""
        checks, plan, observed = self.checks, lifecycle.plan, lifecycle.observed
        spends_secret = plan.enrols and observed.cluster.issued is None
        if not self._check_secret(session, is_needed=spends_secret or bool(plan.refusals)) or not session.api:
            return
        with checks.step("rights", "the token may create CSRs" if spends_secret else "not needed"):
            if spends_secret:
                session.check_rights()
        if checks.failed("rights"):
            return
        with checks.step("approval"):
            pending = self.request.node.ledger.pending
            approval = Approval(session.api, plan.identity, pending if pending.is_readable() else None)
            forecasts = [approval.client() if spends_secret else Forecast("the client certificate is issued")]
            if request := plan.action(Step.REQUEST):
                others = other_apis(observed, lifecycle.desired, session, lifecycle.connections, self.run)
                others += lifecycle.observer.cluster.node_apis
                approve = lifecycle.desired.approve
                forecasts.append(
                    approval.serving(request.names, others, approve=approve, insist=not request.optional)
                )
            if doubt := next((each for each in forecasts if not each.known), None):
                checks.skipped("approval", doubt.detail)
            else:
                checks.passed("approval", "; ".join(each.detail for each in forecasts))

    def _take_findings(self, lifecycle: Lifecycle) -> None:
        checks, plan, observed = self.checks, lifecycle.plan, lifecycle.observed
        for finding in plan.findings:
            # What a join says of its own outcome is no fault of the machine or the cluster.
            if finding.severity != "info" and finding not in self.run.findings:
                checks.found(_STEP_OF_A_PLAN.get(finding.cause, "host"), finding)
        name, facts = plan.identity.name, observed.cluster.facts
        if facts and plan.enrolment is None:
            checks.passed("name", f"this machine has already joined as {name}")
        elif observed.cluster.registered is not None:
            checks.passed("name", f"no other machine has the name {name}")
        elif lifecycle.session and lifecycle.session.api and not checks.failed("token"):
            checks.skipped("name", "the token may not read Nodes")
        if not observed.host.live:
            for step in ("version", "host"):
                checks.skipped(step, "--root skips host checks")
        elif plan.enrolment is None:
            checks.skipped("version", "the node keeps its kubelet")
            checks.passed("host", "the node works" if plan.agent_works else "ready for its new credentials")
        else:
            checks.passed("host", "the preflight checks pass")
            if facts and facts.release:
                checks.passed("version", f"compatible with Kubernetes {facts.release}")
