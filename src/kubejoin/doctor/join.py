"""Tries a join read-only, with the join's own steps."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Literal

from kubejoin.background import Background
from kubejoin.cluster.token_secret import server_time
from kubejoin.commands.local import refuse_control_plane
from kubejoin.commands.request import read_request
from kubejoin.dispatch import misplaced_options
from kubejoin.doctor import connection_probes
from kubejoin.doctor.approval import Approval, Outlook, listed
from kubejoin.doctor.certificates import strictness
from kubejoin.doctor.checklist import Checklist
from kubejoin.doctor.csrs import explain
from kubejoin.enroll import serving
from kubejoin.enroll.base import ClusterFacts, Identity, Issuer, Session
from kubejoin.enroll.bootstrap import BootstrapIssuer, user_of
from kubejoin.findings import BadInput, Cause, Failure, Finding, Report
from kubejoin.formats.duration import format_duration
from kubejoin.host.checks import clock_finding
from kubejoin.kube.api import Api, node_path
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.nodes import Node
from kubejoin.kube.server import Credential, Server
from kubejoin.kube.settings import ClusterSettings, read_settings
from kubejoin.lifecycle import standing
from kubejoin.lifecycle.address import default_ips, written_server
from kubejoin.lifecycle.claim import Claim
from kubejoin.lifecycle.ledger import Ledger
from kubejoin.lifecycle.profile import Enrolment, Installed
from kubejoin.lifecycle.record import Record
from kubejoin.lifecycle.serving import fits, insists, is_expected
from kubejoin.options import JoinOptions
from kubejoin.run import Listener, Run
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
_STEP_SECONDS = 3.2  # With the probes that follow, dropped packets are explained within 5 s.
_TIMEOUT = 20.0


def diagnose_join(options: JoinOptions, *, progress: Listener | None = None) -> Report:
    """It writes no file, creates no CSR, retries nothing and spends no token.

    A server has about 3 s for each answer, unless `options.timeout` is set.
    """
    # A silent server must leave time for the probes that explain its silence.
    step = options.timeout * 2 / 3 if options.timeout else _STEP_SECONDS
    run = Run(options.timeout or _TIMEOUT, progress, retries=False, step_seconds=step)

    is_member = options.profile == "karmada"

    def everything() -> None:
        checks = Checklist(run, STEPS)
        with ExitStack() as resources:
            try:
                if misplaced := misplaced_options(options):
                    raise BadInput(*misplaced)
                examination = (_Member if is_member else _Node)(options, checks, run, resources)
            except BadInput as bad:
                checks.found("input", *bad.findings)
                raise
            examination.perform()

    return run.report(everything)


class _Examination:
    """The way in, which is the same for a node and a member. A subclass reads its input when it is made."""

    def __init__(self, checks: Checklist, run: Run, resources: ExitStack) -> None:
        self.checks, self.run, self.resources = checks, run, resources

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
        self.run.result.update(
            server=contact.endpoint.url, kubernetes=contact.release and str(contact.release)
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

    def _check_secret(self, session: Session) -> bool:
        checks = self.checks
        if session.api is None:
            for step in ("token", "rights", "approval", "name"):
                checks.skipped(step, "it cannot be tried without spending the token")
            return False
        with checks.step("token", "the cluster accepts it"):
            session.check_secret()
        return not checks.failed("token")


class _Member(_Examination):
    def __init__(self, options: JoinOptions, checks: Checklist, run: Run, resources: ExitStack) -> None:
        super().__init__(checks, run, resources)
        registration = register.as_registration(options)
        self.request = member_request.read_request(registration)
        aside = run.within(run.left())
        aside.result = {}  # What a member says of itself belongs in a registration's result.
        self.member = resources.enter_context(open_member(registration, aside))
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
    def __init__(self, options: JoinOptions, checks: Checklist, run: Run, resources: ExitStack) -> None:
        super().__init__(checks, run, resources)
        self.request = read_request(options)
        self.profile, self.ledger = self.request.profile, Ledger(self.request.profile.root)
        run.note(*self.request.notes)
        checks.passed("input", f"profile {self.profile.name}")

    def perform(self) -> None:
        request, checks = self.request, self.checks
        self.profile.survey(self.run)
        session = self._connect(request.issuer)
        contact = session.contact if session else ClusterFacts(Endpoint("", 0), (), False, None, None, None)
        identity = Identity(request.name, request.ips or default_ips(contact), request.sans)
        settings = ClusterSettings()
        if session:
            self._describe(session, request.ignore)
            installed = self.profile.installed()
            record = standing.current_record(self.ledger.load(), installed)
            place = standing.assess(
                installed,
                record,
                contact,
                profile=self.profile.name,
                name=request.name,
                name_given=request.name_given,
                force=request.options.force,
                now=datetime.now(UTC),
            )
            identity = replace(identity, name=place.name)
            if self._check_secret(session) and session.api:
                with checks.step("rights", "it may ask for a certificate"):
                    session.check_rights()
                if not checks.failed("rights"):
                    with checks.step("approval"):
                        settings = self._check_approval(session, identity, installed, place, record)
            self._check_name(session, identity, place)
            stays = _has_joined(place, record) or self.profile.kept_server()
            self._check_addresses(session, None if stays else request.server)
        self._check_host(contact, Enrolment(identity, settings, signed_serving=False))
        self.run.result.update(node_name=identity.name, node_ips=[str(ip) for ip in identity.ips])

    def _check_approval(
        self,
        session: Session,
        identity: Identity,
        installed: Installed,
        place: standing.Standing,
        record: Record | None,
    ) -> ClusterSettings:
        """Returns the cluster's settings, which say whether there is a serving CSR to approve as well."""
        assert session.api
        options, profile, pending = self.request.options, self.profile, self.ledger.pending
        server, mode = session.api.server, options.serving_cert
        try:
            grant, readable = session.resume(identity, pending), True
        except PermissionError:  # Only root sees what an unfinished join has saved.
            grant, readable = None, False
        client = grant.client if grant else place.client
        approval = Approval(session.api, identity, pending if readable else None)
        outlooks = [Outlook("the client certificate is issued") if client else approval.client()]

        others = [self._as(server, Credential(pair=client))] if client else []
        settings = ClusterSettings()
        with suppress(Failure):
            settings = read_settings([session.api, *others], session.contact.release)
        held = installed.signed_serving if place.client else None
        if _has_joined(place, record):
            expected, has_one = readable and pending.holds(serving.LABEL), held is not None
        else:
            continued = standing.continued_record(record, profile, identity.name, server)
            expected = is_expected(profile, settings, continued, bound=approval.is_bound)
            has_one = fits(held, identity, datetime.now(UTC))
        insist = insists(mode, profile)
        if not has_one and (insist or (mode == "auto" and expected)):
            if options.approve and (kept := profile.kept_server()) and not installed.node_name:
                others.append(self._as(kept, installed.credential))
            outlooks.append(approval.serving(others, approve=options.approve, insist=insist))

        if doubt := next((each for each in outlooks if not each.known), None):
            self.checks.skipped("approval", doubt.words)
        else:
            self.checks.passed("approval", "; ".join(each.words for each in outlooks))
        return settings

    def _as(self, server: Server, credential: Credential) -> Api:
        return self.resources.enter_context(Api(server, credential, self.run))

    def _check_name(self, session: Session, identity: Identity, place: standing.Standing) -> None:
        request, profile, checks = self.request, self.profile, self.checks
        for finding in place.objections:
            checks.found("name" if finding.cause == Cause.NODE_NAME_MISMATCH else "host", finding)
        if place.client:
            checks.passed(
                "name", f"this machine has already joined as {place.name}; try `kubejoin doctor node`"
            )
        elif session.api and not checks.failed("token"):
            with checks.step("name", f"{identity.name} is free, or is this machine's"):
                reply = session.api.call("GET", node_path(identity.name))
                if reply.ok:
                    claim = Claim(identity, profile.root, self.run, request.options.force)
                    self.run.note(*claim.objections(Node.of(reply.json())))
                elif reply.status != 404:
                    checks.skipped("name", "the token may not read Nodes")

    def _check_host(self, contact: ClusterFacts, planned: Enrolment) -> None:
        checks, on_host = self.checks, self.profile.root.is_host
        if not on_host:
            for step in ("version", "host"):
                checks.skipped(step, "--root skips host checks")
        try:
            refuse_control_plane(self.profile)
            findings = self.profile.preflight(contact, planned, self.request.ignore)
        except Failure as failure:
            findings = list(failure.findings)
        for finding in findings:
            checks.found(
                {Cause.VERSION_SKEW: "version", Cause.CLOCK_SKEW: "clock"}.get(finding.cause, "host"), finding
            )
        if on_host:
            checks.passed("host", "ready for the agent")
            if contact.release:
                checks.passed("version", f"suits Kubernetes {contact.release}")


def _has_joined(place: standing.Standing, record: Record | None) -> bool:
    return place.client is not None and (record is None or record.is_complete)


def _passed_before(step: str) -> tuple[str, ...]:
    """A fault shows that the steps before it worked. A wrong signature is judged last of all."""
    if step in _ON_THE_WAY:
        return _ON_THE_WAY[: _ON_THE_WAY.index(step)]
    return _ON_THE_WAY[:3] if step == "clock" else _ON_THE_WAY[:5]
