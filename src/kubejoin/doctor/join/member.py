"""`doctor join` for a Karmada member."""

from contextlib import ExitStack, suppress
from dataclasses import replace

from kubejoin.cluster.token_secret import server_time
from kubejoin.doctor.approval import listed
from kubejoin.doctor.checklist import Checklist
from kubejoin.doctor.csrs import explain
from kubejoin.doctor.join.examination import JoinDiagnosis, JoinExamination
from kubejoin.enroll.base import Session
from kubejoin.enroll.bootstrap import user_of
from kubejoin.findings import Failure, Finding
from kubejoin.kube.api import Api
from kubejoin.options import JoinOptions
from kubejoin.run import Run
from kubejoin.systems.karmada import enrolment, health, register
from kubejoin.systems.karmada import request as member_request
from kubejoin.systems.karmada.generation import Generation
from kubejoin.systems.karmada.member import AgentKubeconfig, open_member


class MemberExamination(JoinExamination):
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
            with checks.step("rights", "the token may request an agent's certificate"):
                token, generation = enrolment.check_token(session)
        if generation:
            with checks.step("approval", f"automatic, as in Karmada {generation.releases}"):
                self.run.note(_stuck_at_karmada(token, generation))
        if self.name:
            with checks.step("name"):
                register.refuse_strangers(self.member, self.name, self.held, session.contact)
                if self.held:
                    self.run.note(self._missing_namespace(self.held, session))
                    checks.passed("name", f"this cluster is already registered as {self.name}")
                checks.skipped("name", f"the token may not check whether the name {self.name} is free")
        self._check_addresses(session, self.request.server)

    def _missing_namespace(self, held: AgentKubeconfig, session: Session) -> Finding | None:
        """Only an agent's own certificate can read this. It is a warning, since registering again repairs it."""
        agent = replace(held, nearby=session.server_for(held.nearby) or held.nearby)
        with suppress(Failure), agent.connect(self.run) as api:
            finding = health.missing_namespace(self.member, agent, health.observe(self.member, agent, api))
            return finding.as_warning() if finding else None
        return None


def _stuck_at_karmada(token: Api, generation: Generation) -> Finding | None:
    user = user_of(token.credential)
    own = next((csr for csr in listed(token, generation.signer) if csr.requester == user), None)
    if own is None:
        return None
    return explain(own, server_time(token), automatic=True, held=enrolment.why_pending(generation, own))
