"""The steps of `doctor join` that a node and a member cluster share: the way to the API server."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Literal, TypedDict

from kubejoin.background import Background
from kubejoin.doctor import connection_probes
from kubejoin.doctor.certificates import strictness
from kubejoin.doctor.checklist import Checklist, CheckResult
from kubejoin.doctor.ends import ca_ends, server_end
from kubejoin.enroll.base import Issuer, Session
from kubejoin.enroll.bootstrap import BootstrapIssuer
from kubejoin.findings import Cause, Failure, Finding
from kubejoin.formats.duration import format_duration
from kubejoin.host.checks import clock_finding
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.rejection import renew_or_fetch_ca
from kubejoin.kube.server import Server
from kubejoin.lifecycle.endpoint import written_server
from kubejoin.run import Run

_ON_THE_WAY = ("proxy", "dns", "tcp", "tls", "discovery", "pin")  # In the order in which they can fail.
STEPS = (
    *("input", "dns", "proxy", "tcp", "tls", "clock", "discovery", "pin"),
    *("token", "rights", "approval", "name", "version", "host"),
)
STEP_OF = {
    Cause.ENDPOINT_DNS_FAILURE: "dns",
    Cause.PROXY_MISCONFIGURED: "proxy",
    Cause.API_PORT_BLOCKED: "tcp",
    Cause.API_SERVER_DOWN: "tcp",
    Cause.ENDPOINT_WRONG: "tls",
    Cause.MTU_BLACKHOLE: "tls",
    Cause.HOST_OPENSSL_BROKEN: "tls",
    Cause.API_CERT_SAN_MISSING: "tls",
    Cause.API_CERT_EXPIRED: "tls",
    Cause.CA_EXPIRED: "tls",
    Cause.TLS_TERMINATED_IN_PATH: "tls",
    Cause.CLOCK_SKEW: "clock",
    Cause.CA_PIN_MISMATCH: "pin",
    Cause.NODE_CA_WRONG: "pin",
    Cause.CLUSTER_INFO_CA_STALE: "pin",
    Cause.MICROK8S_FINGERPRINT_MISMATCH: "pin",
    Cause.TOKEN_WRONG: "token",
    Cause.TOKEN_EXPIRED_OR_UNKNOWN: "token",
}


class JoinDiagnosis(TypedDict, total=False):
    checks: list[CheckResult]
    server: str
    kubernetes: str | None
    node_name: str
    node_ips: list[str]


class JoinExamination:
    """The steps up to a verified connection, for a node or a member. A subclass reads its input when it is made."""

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
            step = STEP_OF.get(finding.cause, "discovery")
            self.checks.found(step, finding.as_warning() if sessions else finding)
            for earlier in passed_before(step):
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

    def _describe(self, session: Session, ignore: Sequence[str] | None = None) -> None:
        contact, checks = session.contact, self.checks
        server = session.server_for(None)
        proxy = (server or Server(contact.endpoint, None)).route().proxy
        self.result.update(
            {"server": contact.endpoint.url, "kubernetes": str(contact.release) if contact.release else None}
        )
        checks.passed("dns", "the proxy resolves the name" if proxy else contact.endpoint.host)
        checks.passed("proxy", f"through {proxy}, from {proxy.origin}" if proxy else "direct")
        checks.passed("tcp", f"{contact.local_address} to {proxy.endpoint if proxy else contact.endpoint}")
        now = self.run.clock.now() - timedelta(seconds=contact.clock_offset or 0)
        left = format_duration((contact.chain[0].not_after - now).total_seconds()) if contact.chain else "?"
        advice, ca = self.run.advice.control_plane, server.ca if server else None
        checks.found("tls", server_end(contact.chain, now, advice))
        checks.found("tls", *ca_ends([contact.chain], ca or (), now, fix=renew_or_fetch_ca(advice)))
        checks.passed("tls", f"the server's certificate has {left} left")
        checks.found("clock", clock_finding(contact.clock_offset, ignore, self.run.advice.platform))
        if contact.clock_offset is not None:
            checks.passed("clock", f"within {format_duration(abs(contact.clock_offset) + 1)} of the server's")
        checks.passed(
            "discovery", f"cluster-info names {contact.advertised}" if contact.advertised else "not needed"
        )
        checks.passed(
            "pin",
            contact.means or ("the CA is the one you named" if contact.vouched else "no pin given"),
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
                checks.skipped(step, "checking it would use up the token")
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


def passed_before(step: str) -> tuple[str, ...]:
    """A fault shows that the steps before it worked. A wrong signature is judged last of all."""
    if step in _ON_THE_WAY:
        return _ON_THE_WAY[: _ON_THE_WAY.index(step)]
    return _ON_THE_WAY[:3] if step == "clock" else _ON_THE_WAY[:5]
