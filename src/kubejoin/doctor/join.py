"""Tries a join read-only, with the join's own steps."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Literal, TypedDict

from kubejoin.background import Background
from kubejoin.cluster.token_secret import server_time
from kubejoin.commands.request import read_join_request
from kubejoin.dispatch import misplaced_options
from kubejoin.doctor import connection_probes
from kubejoin.doctor.approval import Approval, Outlook, is_bound, listed
from kubejoin.doctor.certificates import strictness
from kubejoin.doctor.checklist import Checklist, CheckResult
from kubejoin.doctor.csrs import explain
from kubejoin.enroll.base import Issuer, Session
from kubejoin.enroll.bootstrap import BootstrapIssuer, user_of
from kubejoin.findings import BadInput, Cause, Failure, Finding, Report
from kubejoin.formats.duration import format_duration
from kubejoin.host.checks import clock_finding
from kubejoin.kube.api import Api
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.server import Server
from kubejoin.lifecycle.apply import other_apis
from kubejoin.lifecycle.endpoint import written_server
from kubejoin.lifecycle.engine import Lifecycle
from kubejoin.lifecycle.model import Step
from kubejoin.options import JoinOptions
from kubejoin.run import DOCTOR_TIMEOUT, Listener, Run, start_run
from kubejoin.systems.karmada import enrolment, register
from kubejoin.systems.karmada import request as member_request
from kubejoin.systems.karmada.generation import Generation
from kubejoin.systems.karmada.member import open_member

_ON_THE_WAY = ("proxy", "dns", "tcp", "tls", "discovery", "pin")  # In the order in which they can fail.
STEPS = (
    *("input", "dns", "proxy", "tcp", "tls", "clock", "discovery", "pin"),
    *("token", "rights", "approval", "name", "version", "host"),
)
_STEP_OF = {
    Cause.ENDPOINT_DNS_FAILURE: "dns",
    Cause.PROXY_MISCONFIGURED: "proxy",
    Cause.API_PORT_BLOCKED: "tcp",
    Cause.API_SERVER_DOWN: "tcp",
    Cause.ENDPOINT_WRONG: "tls",
    Cause.MTU_BLACKHOLE: "tls",
    Cause.HOST_OPENSSL_BROKEN: "tls",
    Cause.API_CERT_SAN_MISSING: "tls",
    Cause.API_CERT_EXPIRED: "tls",
    Cause.TLS_TERMINATED_IN_PATH: "tls",
    Cause.CLOCK_SKEW: "clock",
    Cause.CA_PIN_MISMATCH: "pin",
    Cause.NODE_CA_WRONG: "pin",
    Cause.CLUSTER_INFO_CA_STALE: "pin",
    Cause.MICROK8S_FINGERPRINT_MISMATCH: "pin",
    Cause.TOKEN_WRONG: "token",
    Cause.TOKEN_EXPIRED_OR_UNKNOWN: "token",
}
_STEP_OF_A_PLAN = _STEP_OF | {
    Cause.VERSION_SKEW: "version",
    Cause.NODE_NAME_MISMATCH: "name",
    Cause.NODE_NAME_TAKEN: "name",
}
_STEP_SECONDS = 3.2  # With the probes that follow, dropped packets are explained within 5 s.


class JoinDiagnosis(TypedDict, total=False):
    checks: list[CheckResult]
    server: str
    kubernetes: str | None
    node_name: str
    node_ips: list[str]


def diagnose_join(options: JoinOptions, *, progress: Listener | None = None) -> Report:
    """It writes no file, creates no CSR, retries nothing and spends no token.

    A server has about 3 s for each answer, unless `options.timeout` is set.
    """
    # A silent server must leave time for the probes that explain its silence.
    step = options.timeout * 2 / 3 if options.timeout else _STEP_SECONDS
    run = start_run(options, progress, default=DOCTOR_TIMEOUT, retries=False, step_seconds=step)

    is_member = options.profile == "karmada"
    checks = Checklist(run, STEPS)
    result = JoinDiagnosis(checks=checks.rows)

    def everything() -> None:
        with ExitStack() as resources:
            try:
                if misplaced := misplaced_options(options):
                    raise BadInput(*misplaced)
                examination = (_Member if is_member else _Node)(options, checks, run, resources, result)
            except BadInput as bad:
                checks.found("input", *bad.findings)
                raise
            examination.perform()

    return run.report(everything, result)


class _Examination:
    """The way in, which is the same for a node and a member. A subclass reads its input when it is made."""

    def __init__(self, checks: Checklist, run: Run, resources: ExitStack, result: JoinDiagnosis) -> None:
        self.checks, self.run, self.resources, self.result = checks, run, resources, result

    def _connect(self, issuer: Issuer) -> Session | None:
        """Every target is examined, not only the first that verifies: the others are for when it fails."""
        parts = [issuer]
        if isinstance(issuer, BootstrapIssuer) and len(issuer.targets) > 1:
            parts = [replace(issuer, targets=(target,)) for target in issuer.targets]
        outcomes = [attempt.result() for attempt in [Background(partial(self._try, part)) for part in parts]]
        sessions = [
            self.resources.enter_context(closing(each)) for each in outcomes if not isinstance(each, list)
        ]
        for finding in (finding for each in outcomes if isinstance(each, list) for finding in each):
            step = _STEP_OF.get(finding.cause, "discovery")
            self.checks.found(step, finding.as_warning() if sessions else finding)
            for earlier in _passed_before(step):
                self.checks.passed(earlier)
        return sessions[0] if sessions else None

    def _try(self, issuer: Issuer) -> Session | list[Finding]:
        try:
            return issuer.connect(self.run)
        except Failure as failure:
            if isinstance(issuer, BootstrapIssuer):
                with suppress(Failure):
                    [server], trust, _ = issuer.plan(self.run)
                    return connection_probes.refine(failure, server, trust, self.run)
            return list(failure.findings)

    def _describe(self, session: Session, ignore: Sequence[str] = ()) -> None:
        contact, checks = session.contact, self.checks
        server = session.server_for(None)
        proxy = (server or Server(contact.endpoint, None)).route().proxy
        self.result.update(
            {"server": contact.endpoint.url, "kubernetes": str(contact.release) if contact.release else None}
        )
        checks.passed("dns", "left to the proxy" if proxy else contact.endpoint.host)
        checks.passed("proxy", f"through {proxy}, from {proxy.origin}" if proxy else "direct")
        checks.passed("tcp", f"{contact.local_address} to {proxy.endpoint if proxy else contact.endpoint}")
        left = (
            format_duration((contact.chain[0].not_after - datetime.now(UTC)).total_seconds())
            if contact.chain
            else "?"
        )
        checks.passed("tls", f"the server's certificate has {left} left")
        checks.found("clock", clock_finding(contact.clock_offset, ignore))
        if contact.clock_offset is not None:
            checks.passed("clock", f"within {format_duration(abs(contact.clock_offset) + 1)} of the server's")
        checks.passed(
            "discovery", f"cluster-info names {contact.advertised}" if contact.advertised else "not needed"
        )
        checks.passed(
            "pin", contact.means or ("the CA is the one you named" if contact.vouched else "no pin given")
        )
        checks.found("pin", strictness(server.ca if server else None))

    def _check_addresses(self, session: Session, choice: Endpoint | Literal["advertised"] | None) -> None:
        """The address that `--server` chooses for the agent, and the one that other tools would switch to."""
        server, contact = session.server_for(None), session.contact
        advertised, elsewhere = contact.advertised, None
        kept = advertised if choice == "advertised" else choice or contact.endpoint
        if server and advertised and kept and advertised not in (server.endpoint, kept):
            elsewhere = Background(
                partial(connection_probes.advertised_fault, server, advertised, kept, self.run)
            )
        # A MicroK8s agent gives the CA only for its token, so no address can be verified beforehand.
        if server or kept is None:
            with self.checks.step("discovery"):
                written_server(choice, server or Server(contact.endpoint, None), contact, self.run)
        self.checks.found("discovery", elsewhere.result() if elsewhere else None)

    def _check_secret(self, session: Session, *, is_needed: bool = True) -> bool:
        """Whether the steps that follow can be tried. A secret that the join would not use cannot fail it."""
        checks = self.checks
        if session.api is None:
            for step in ("token", "rights", "approval", "name"):
                checks.skipped(step, "it cannot be tried without spending the token")
            return False
        with checks.step("token", "the cluster accepts it"):
            try:
                session.check_secret()
            except Failure as failure:
                if is_needed:
                    raise
                checks.found("token", failure.finding.as_warning())
                return False
        return not checks.failed("token")


class _Member(_Examination):
    def __init__(
        self, options: JoinOptions, checks: Checklist, run: Run, resources: ExitStack, result: JoinDiagnosis
    ) -> None:
        super().__init__(checks, run, resources, result)
        registration = register.as_registration(options)
        self.request = member_request.read_registration(registration)
        self.member = resources.enter_context(open_member(registration, run))
        self.held = None
        with checks.step("host", f"the member answers at {self.member.api.server.endpoint}"):
            self.held = self.member.agent()
        # Without the member's answer, the name may be that of an agent which could not be read.
        self.name = (
            "" if checks.failed("host") else register.chosen_name(self.request, self.member, self.held)
        )
        checks.passed("input", "profile karmada")

    def perform(self) -> None:
        checks = self.checks
        if (session := self._connect(self.request.issuer)) is None:
            return
        self._describe(session)
        generation = None
        if session.api is None or self._check_secret(session):
            with checks.step("rights", "it may ask for an agent's certificate"):
                token, generation = enrolment.check_token(session)
        if generation:
            with checks.step("approval", f"automatic, as in Karmada {generation.releases}"):
                self.run.note(_stuck_at_karmada(token, generation))
        if self.name:
            with checks.step("name"):
                register.refuse_strangers(self.member, self.name, self.held, session.contact)
                if self.held:
                    checks.passed("name", f"this cluster is already registered as {self.name}")
                checks.skipped("name", f"whether {self.name} is free takes a certificate to tell")
        self._check_addresses(session, self.request.server)


def _stuck_at_karmada(token: Api, generation: Generation) -> Finding | None:
    user = user_of(token.credential)
    own = next((csr for csr in listed(token, generation.signer) if csr.requester == user), None)
    if own is None:
        return None
    return explain(own, server_time(token), automatic=True, held=enrolment.why_pending(generation, own))


class _Node(_Examination):
    """The join's own plan, with probes for what a plan cannot know: the way in, rights and approval."""

    def __init__(
        self, options: JoinOptions, checks: Checklist, run: Run, resources: ExitStack, result: JoinDiagnosis
    ) -> None:
        super().__init__(checks, run, resources, result)
        self.request = read_join_request(options)
        run.note(*self.request.notes)
        checks.passed("input", f"profile {self.request.node.profile.name}")

    def perform(self) -> None:
        request, goal = self.request, self.request.desired.join
        assert goal
        request.node.profile.prefetch(self.run)
        session = self._connect(request.issuer)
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

    def _check_requests(self, session: Session, lifecycle: Lifecycle) -> None:
        """Whether the CSRs that the plan would file would become certificates."""
        checks, plan, observed = self.checks, lifecycle.plan, lifecycle.observed
        spends_secret = plan.enrols and observed.cluster.issued is None
        if not self._check_secret(session, is_needed=spends_secret or bool(plan.refusals)) or not session.api:
            return
        with checks.step("rights", "it may ask for a certificate" if spends_secret else "not needed"):
            if spends_secret:
                session.check_rights()
        if checks.failed("rights"):
            return
        with checks.step("approval"):
            pending = self.request.node.ledger.pending
            approval = Approval(session.api, plan.identity, pending if pending.is_readable() else None)
            outlooks = [approval.client() if spends_secret else Outlook("the client certificate is issued")]
            if request := plan.action(Step.REQUEST):
                others = other_apis(observed, lifecycle.desired, session, lifecycle.connections, self.run)
                others += lifecycle.observer.cluster.node_apis
                approve = lifecycle.desired.approve
                outlooks.append(
                    approval.serving(request.names, others, approve=approve, insist=not request.optional)
                )
            if doubt := next((each for each in outlooks if not each.known), None):
                checks.skipped("approval", doubt.words)
            else:
                checks.passed("approval", "; ".join(each.words for each in outlooks))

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
            checks.passed("name", f"{name} is free, or is this machine's")
        elif lifecycle.session and lifecycle.session.api and not checks.failed("token"):
            checks.skipped("name", "the token may not read Nodes")
        if not observed.host.live:
            for step in ("version", "host"):
                checks.skipped(step, "--root skips host checks")
        elif plan.enrolment is None:
            checks.skipped("version", "the node keeps its kubelet")
            checks.passed("host", "the node works" if plan.agent_works else "ready for its new credentials")
        else:
            checks.passed("host", "ready for the agent")
            if facts and facts.release:
                checks.passed("version", f"suits Kubernetes {facts.release}")


def _passed_before(step: str) -> tuple[str, ...]:
    """A fault shows that the steps before it worked. A wrong signature is judged last of all."""
    if step in _ON_THE_WAY:
        return _ON_THE_WAY[: _ON_THE_WAY.index(step)]
    return _ON_THE_WAY[:3] if step == "clock" else _ON_THE_WAY[:5]
