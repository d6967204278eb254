"""`doctor join` for a node that joins through its distribution's supervisor. It asks for no certificate."""

import os
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

from kubejoin.background import Background
from kubejoin.doctor import connection_probes
from kubejoin.doctor.checklist import Checklist
from kubejoin.doctor.ends import ca_ends, server_end
from kubejoin.doctor.join.examination import STEP_OF, JoinDiagnosis, passed_before
from kubejoin.doctor.join.supervisor_addresses import check_addresses
from kubejoin.findings import Cause, Failure, Finding, error, warning
from kubejoin.formats.duration import format_duration
from kubejoin.host.checks import clock_finding
from kubejoin.kube.dial import Route
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.faults import Rejected
from kubejoin.options import JoinOptions
from kubejoin.pki.certificate import Bundle
from kubejoin.run import Run
from kubejoin.systems.k3s import replies
from kubejoin.systems.k3s.advice import advice_for, copy_token, with_own_fix
from kubejoin.systems.k3s.distribution import DISTRIBUTIONS, Distribution, Unit
from kubejoin.systems.k3s.faults import lost_password
from kubejoin.systems.k3s.files import CLIENT, SERVER_CA, read_files
from kubejoin.systems.k3s.installation import Installation
from kubejoin.systems.k3s.observe import routes_of
from kubejoin.systems.k3s.request import read_request
from kubejoin.systems.k3s.supervisor import (
    PROXY_SWITCH,
    RoutedServer,
    SafePath,
    Supervisor,
    claimed_ca,
    verify,
)
from kubejoin.systems.k3s.token import JoinToken, PublishedCA

_NEVER_TRIED = {
    "approval": "the supervisor signs without an approval",
    "name": "the node password was not checked: trying it could lock the agent out",
    "version": "the versions were not compared",
    "host": "this machine's readiness was not checked",
}


class SupervisorExamination:
    """The agent's own steps, up to the last that only reads."""

    def __init__(
        self,
        options: JoinOptions,
        installation: Installation,
        checks: Checklist,
        run: Run,
        resources: ExitStack,
        result: JoinDiagnosis,
    ) -> None:
        self.checks, self.run, self.resources, self.result = checks, run, resources, result
        self.request = request = read_request(options, installation)
        self.installation, self.endpoint = request.installation, request.server
        self.routes, self.files = routes_of(installation), read_files(installation)
        self.other: Distribution | None = None
        run.advice = advice_for(installation.distribution)
        token = f", the token from {request.token_origin}" if request.token else ""
        checks.passed("input", f"the server from {request.server_origin}{token}")
        result.update({"server": request.server.url, "kubernetes": None})

    def perform(self) -> None:
        checks = self.checks
        for step, why in _NEVER_TRIED.items():
            checks.skipped(step, why)
        try:
            verified = self._connect()
        except Failure as failure:
            for finding in failure.findings:
                step = STEP_OF.get(finding.cause, "discovery")
                checks.found(step, finding)
                for earlier in passed_before(step) if len(failure.findings) == 1 else ():
                    checks.passed(earlier)
        else:
            self._try_the_token(verified)
        if lost := lost_password(self.installation, self.files):
            checks.found("name", lost)

    def _connect(self) -> RoutedServer | None:
        """The server, if the token's hash, the CA file or the node's own CA vouches for it."""
        request, checks, endpoint = self.request, self.checks, self.endpoint
        route = self.routes.to(endpoint)
        published, server_time = self._published(route)
        maker = replies.maker_of(published)
        self.other = maker if maker != self.installation.distribution else None
        if self.other and request.is_a_guess:
            self._adopt(self.other)
        checks.passed("dns", "the proxy resolves the name" if route.proxy else endpoint.host)
        checks.passed("proxy", f"through {route.proxy}" if route.proxy else "direct, as the agent connects")
        checks.passed("tcp", str(route.proxy.endpoint if route.proxy else endpoint))
        if (token := request.token) and (
            mismatch := replies.hash_mismatch(
                token, published, endpoint, self.installation, request.token_origin
            )
        ):
            raise Failure(mismatch)
        vouched, how = self._anchors(published)
        server = self._verify(route, vouched or published.bundle, published, server_time)
        if vouched:
            checks.passed("pin", how)
        checks.skipped("pin", "the token has no CA hash, and there is no --ca-file")
        return server if vouched else None

    def _adopt(self, maker: Distribution) -> None:
        """A token does not say which distribution it is for. The CA's name does."""
        unit = Unit(maker.server_unit if self.installation.is_server else maker.agent_unit)
        self.installation, self.other = replace(self.installation, distribution=maker, unit=unit), None
        self.run.advice = advice_for(maker)

    def _anchors(self, published: PublishedCA) -> tuple[Bundle | None, str]:
        """The CAs that something other than the server vouches for, and what that is."""
        token, held = self.request.token, self.files.cas.get(SERVER_CA, ())
        if self.request.ca:
            return self.request.ca, "the CA is the one you named"
        if token and token.ca_hash:
            return published.vouched.get(token.ca_hash), "the CA matches the hash in the token"
        if published.bundle[0] in held:
            return held, f"the CA is the one in {self.files.path(SERVER_CA)}"
        return None, ""

    def _published(self, route: Route) -> tuple[PublishedCA, datetime | None]:
        try:
            reply = claimed_ca(route, self.run)
        except Failure as failure:
            raise Failure(*self._refined(failure)) from failure
        try:
            return replies.published_ca(reply, self.endpoint, self.installation.distribution), reply.date
        except Failure as failure:
            is_elsewhere = failure.finding.cause is Cause.ENDPOINT_WRONG
            raise Failure(
                (is_elsewhere and self._another_port(failure.finding)) or failure.finding
            ) from failure

    def _refined(self, failure: Failure) -> list[Finding]:
        """The agent reports all of these as `failed to get CA certs`."""
        found, endpoint = [failure.finding], self.endpoint
        if failure.finding.cause is Cause.PROXY_MISCONFIGURED:
            found = connection_probes.proxy_or_server(failure, endpoint, self.run)
        elif failure.finding.cause in (Cause.API_PORT_BLOCKED, Cause.ENDPOINT_DNS_FAILURE):
            environment = {**os.environ, **self.routes.environment}
            if proxy := connection_probes.working_proxy(endpoint, environment, self.run):
                switch = self.installation.distribution.variable(PROXY_SWITCH)
                finding = error(
                    Cause.PROXY_MISCONFIGURED,
                    f"The agent connects to {endpoint} directly, but it can be reached only through the proxy {proxy}.",
                    failure.finding.summary,
                    fix=f"In the environment of the {self.installation.unit.name} service, set HTTPS_PROXY and "
                    f"{switch}=true, and keep {endpoint.host} out of NO_PROXY.",
                )
                return [finding]
        if found[0].cause in (Cause.API_SERVER_DOWN, Cause.ENDPOINT_WRONG, Cause.API_PORT_BLOCKED) and (
            elsewhere := self._another_port(found[0])
        ):
            return [elsewhere]
        return [with_own_fix(finding, self.installation, endpoint) for finding in found]

    def _another_port(self, finding: Finding) -> Finding | None:
        """A supervisor on a usual port of the same host, unless the token or the CA file says that it is another's."""
        endpoint, request, run = self.endpoint, self.request, connection_probes.for_a_probe(self.run)

        def supervisor_at(other: Endpoint) -> bool:
            with suppress(Failure):
                route = self.routes.to(other)
                published = replies.published_ca(
                    claimed_ca(route, run), other, self.installation.distribution
                )
                verify(route, request.ca or published.bundle, run)
                return not (request.token and published.mismatch(request.token))
            return False

        others = {Endpoint(endpoint.host, each.supervisor_port) for each in DISTRIBUTIONS.values()} - {
            endpoint
        }
        for other, attempt in {other: Background(partial(supervisor_at, other)) for other in others}.items():
            if attempt.result():
                summary = f"This cluster's supervisor is on port {other.port}, not {endpoint.port}."
                return error(
                    Cause.ENDPOINT_WRONG, summary, finding.summary, fix=f"Use {other.url} as the server."
                )
        return None

    def _verify(
        self, route: Route, ca: Bundle, published: PublishedCA, server_time: datetime | None
    ) -> RoutedServer:
        checks, run, endpoint, advice = self.checks, self.run, self.endpoint, self.run.advice.control_plane
        now = run.clock.now()
        try:
            server, peer, misnamed = verify(route, ca, run)
        except Rejected as rejected:
            wrong_file = error(
                Cause.NODE_CA_WRONG,
                f"The server at {endpoint} does not use the CA in --ca-file.",
                f"it publishes {published.bundle[0].subject}; the file holds {ca[0].subject}",
                fix=f"Check that {endpoint} is the right cluster, and copy {advice.ca_file} again.",
            )
            finding = replies.why_untrusted(
                rejected,
                endpoint,
                ca,
                published,
                self.installation.distribution,
                now=now,
                server_time=server_time,
                wrong_anchors=wrong_file if self.request.ca else None,
            )
            raise Failure(with_own_fix(finding, self.installation, endpoint)) from rejected
        if misnamed:
            # An agent verifies the address of its own balancer. A joining server has none.
            note = "a joining server and kubectl need this name; an agent does not"
            finding = replace(misnamed.finding, evidence=(*misnamed.finding.evidence, note))
            checks.found("tls", finding if self.installation.is_server else finding.as_warning())
        checks.found("tls", server_end(peer.chain, now, advice))
        # The agent needs the hashed root to be in date, also where an intermediate is the anchor here.
        in_use = [peer.chain] if self.request.ca else [peer.chain, ca[:1]]
        checks.found("tls", *ca_ends(in_use, ca, now, fix=f"{advice.renew_ca}."))
        left = format_duration((peer.chain[0].not_after - now).total_seconds()) if peer.chain else "?"
        checks.passed("tls", f"the server's certificate has {left} left")
        if server_time:
            offset = (now - server_time).total_seconds()
            checks.found("clock", clock_finding(offset, None, run.advice.platform))
            checks.passed("clock", f"within {format_duration(abs(offset) + 1)} of the server's")
        return server

    def _try_the_token(self, server: RoutedServer | None) -> None:
        checks, token, installation = self.checks, self.request.token, self.installation
        if server is None or token is None:
            why = (
                "it has no CA hash, so nothing proves that this server is the right one"
                if token
                else "none is set"
            )
            untried = warning(
                Cause.OPTION_UNSUPPORTED,
                f"The token was not tried: {why}.",
                fix=f"{copy_token(installation)}. Or add --ca-file with {self.run.advice.control_plane.ca_file}.",
            )
            checks.found("token", untried)
            return
        supervisor = self.resources.enter_context(
            closing(Supervisor(server, installation.distribution, self.run))
        )
        may_read = False
        with checks.step("token", f"the server accepts it from a joining {installation.role}"):
            may_read = self._is_accepted(supervisor, token)
        if may_read:
            checks.passed("rights", "the token may read an agent's configuration")
            check_addresses(supervisor, token, server, self.routes, installation, checks, self.run)

    def _is_accepted(self, supervisor: Supervisor, token: JoinToken) -> bool:
        """Whether the token may read as an agent. One that cannot join is a `Failure`."""
        installation, endpoint = self.installation, self.endpoint
        own = installation.distribution
        reply = supervisor.get(SafePath.READY, token)
        if self.other and not reply.ok:  # The name alone proves nothing: an operator's own CA may have any.
            raise Failure(replies.other_distribution(reply, endpoint, own, self.other))
        if busy := replies.not_ready(reply, endpoint, own):
            raise Failure(busy)
        if reply.status not in (200, 401, 403):
            summary = f"The service at {endpoint} is not a supervisor of {own.title}."
            wrong = error(Cause.ENDPOINT_WRONG, summary, f"GET {reply.path}: {reply.status}", fix="")
            raise Failure(with_own_fix(wrong, installation, endpoint))
        if reply.ok and not installation.is_server:
            return True
        # The user `server` may not read this path, so 403 says that its password was right.
        # A supervisor gives the user `node` 200 or 401, so a 403 for both says nothing.
        is_the_servers = False
        if not token.is_bootstrap and reply.status != 403:
            second = supervisor.get(SafePath.READY, token, "server")
            if busy := replies.not_ready(second, endpoint, own):
                raise Failure(busy)
            is_the_servers = second.status == 403
        if installation.is_server and is_the_servers:
            return reply.ok
        finding = replies.token_refused(token, installation, is_the_servers=is_the_servers)
        pair = self.files.leaves.get(CLIENT)
        has_certificate = pair and pair.leaf.valid_at(self.run.clock.now()) and not installation.is_server
        if token.is_bootstrap and self.request.is_the_nodes and has_certificate:
            note = "this agent has joined, and can start with its client certificate while that is accepted"
            self.run.note(replace(finding.as_warning(), evidence=(note,)))
            return False
        raise Failure(finding)
