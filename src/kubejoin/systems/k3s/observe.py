"""Every read that `status` makes of a node: its files, its service, and each server. It sends no token."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import field, replace
from datetime import datetime
from functools import partial

from kubejoin.background import Background
from kubejoin.findings import Cause, Failure, Finding, Malformed, error
from kubejoin.frozen import frozen
from kubejoin.host import machine
from kubejoin.host.programs import execute
from kubejoin.kube.api import Api, node_path
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.faults import Rejected
from kubejoin.kube.leases import NodeLease
from kubejoin.kube.nodes import Node, lease_path
from kubejoin.kube.server import Credential
from kubejoin.pki.certificate import Bundle, load_bundle
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import as_address
from kubejoin.run import Run
from kubejoin.systems.k3s import replies
from kubejoin.systems.k3s.advice import advice_for, with_own_fix
from kubejoin.systems.k3s.distribution import API_PORT, Unit
from kubejoin.systems.k3s.files import CLIENT, SERVER_CA, NodeFiles, read_files
from kubejoin.systems.k3s.installation import Installation, read_server, read_token, token_origin
from kubejoin.systems.k3s.supervisor import RoutedServer, Routes, SafePath, Supervisor, claimed_ca, verify
from kubejoin.systems.k3s.token import JoinToken, PublishedCA

_VISIT_SECONDS = 6.0
_QUESTION_SECONDS = 5.0


@frozen
class Places:
    """Where the node's servers are. `loopback` is the agent's own balancer.

    `advertised` are the API servers that the cluster named. Any other is only the balancer's last resort.
    """

    supervisors: tuple[Endpoint, ...]
    api_servers: tuple[Endpoint, ...]
    loopback: Endpoint | None
    advertised: tuple[Endpoint, ...] = ()


@frozen
class SupervisorVisit:
    """`published` is only a claim if there is a `fault`."""

    endpoint: Endpoint
    fault: Finding | None = None
    published: PublishedCA | None = None
    chain: Bundle = ()
    client_ca: Bundle | None = None
    server_time: datetime | None = None


@frozen
class ApiVisit:
    """`accepted` is None if the client certificate got no verdict."""

    endpoint: Endpoint
    fault: Finding | None = None
    accepted: bool | None = None
    node: Node | None = None
    lease: NodeLease | None = None
    server_time: datetime | None = None


@frozen
class Observed:
    """`unit_state` is systemd's ActiveState and SubState. It and `hostname` are None where they were not seen."""

    installation: Installation
    files: NodeFiles
    now: datetime
    server: Endpoint | None = None
    token: JoinToken | None = None
    unusable: dict[str, Malformed] = field(default_factory=dict)
    supervisors: tuple[SupervisorVisit, ...] = ()
    api_servers: tuple[ApiVisit, ...] = ()
    loopback: ApiVisit | None = None
    unit_state: tuple[str, str] | None = None
    hostname: str | None = None

    @property
    def answer(self) -> ApiVisit | None:
        """The visit to a real server that accepted the node."""
        return next((visit for visit in self.api_servers if visit.accepted), None)


def places(installation: Installation, files: NodeFiles, server: Endpoint | None) -> Places:
    """A balancer reuses its saved servers only while it is started with the same URL."""
    own, written = installation.distribution, files.kubelets_server
    saved, saved_api = files.supervisor_balancer, files.api_balancer
    if installation.is_server and not installation.settings.is_on("disable-apiserver"):
        # Its kubelet uses the API server beside it.
        local = (Endpoint(written.host, written.port),) if written else ()
        given = installation.settings.text("supervisor-port")
        port = int(given) if re.fullmatch("[0-9]{1,5}", given) and int(given) < 2**16 else 0
        port = port or (0 if own.has_one_port else own.supervisor_port)
        beside = (replace(each, port=port or each.port) for each in local)
        return Places(_distinct([*beside, server]), local, None)
    # A server without an API server starts its balancer with its own address, whatever `server` says.
    if saved and not installation.is_server and server not in (None, saved.default):
        saved = saved_api = None
    default = server or (saved.default if saved else None)
    supervisors = _distinct([default, *(saved.servers if saved else ())])
    if saved_api:
        api_servers = _distinct([*saved_api.servers, saved_api.default])
    else:
        api_servers = tuple(
            each if own.has_one_port else replace(each, port=API_PORT) for each in supervisors
        )
    advertised = listing.servers if (listing := saved_api or saved) else ()
    address = as_address(written.host) if written else None
    if written and address and address.is_loopback:
        return Places(supervisors, api_servers, written, advertised)
    return Places(supervisors, _distinct([written, *api_servers]), None)


def observe(installation: Installation, run: Run, *, live: bool) -> Observed:
    """Unless it is `live`, the files may be another machine's, so its service and balancer are not examined."""
    given, files = installation.settings, read_files(installation)
    unusable, server, token = dict(installation.unreadable), None, None
    try:
        server = read_server(setting) if (setting := given.get("server")) else None
    except Malformed as problem:
        unusable[f"The server in {setting.origin if setting else ''}"] = problem
    try:
        token = read_token(installation.root, given)
    except Malformed as problem:
        unusable[f"The token from {token_origin(given)}"] = problem
    where, now = places(installation, files, server), run.clock.now()
    visitor = _Visitor(installation, files, run.within(_VISIT_SECONDS).without_retries())
    supervisors = [Background(partial(visitor.supervisor, each)) for each in where.supervisors]
    can_verify = SERVER_CA in files.cas
    api_servers = [Background(partial(visitor.api, each)) for each in where.api_servers if can_verify]
    loopback = (
        Background(partial(visitor.api, where.loopback)) if where.loopback and live and can_verify else None
    )
    return Observed(
        installation,
        files,
        now,
        server,
        token,
        unusable,
        unit_state=_unit_state(installation.unit, run) if live else None,
        hostname=machine.hostname() if live else None,
        supervisors=tuple(each.result() for each in supervisors),
        api_servers=_in_use([each.result() for each in api_servers], where.advertised),
        loopback=loopback.result() if loopback else None,
    )


def routes_of(installation: Installation) -> Routes:
    """The service's own variables decide on a proxy. The installer copies them from the shell."""
    own = installation.environment
    return Routes(installation.distribution, os.environ if own is None else own)


def _in_use(visits: list[ApiVisit], advertised: tuple[Endpoint, ...]) -> tuple[ApiVisit, ...]:
    """The address that a node joins at need not serve the API: it may be a server that runs only etcd."""
    has_one = any(visit.accepted and visit.endpoint in advertised for visit in visits)
    return tuple(visit for visit in visits if not (has_one and visit.fault) or visit.endpoint in advertised)


def _distinct(endpoints: Iterable[Endpoint | None]) -> tuple[Endpoint, ...]:
    return tuple(dict.fromkeys(Endpoint(each.host, each.port) for each in endpoints if each))


def _unit_state(unit: Unit, run: Run) -> tuple[str, str] | None:
    """`host.services` reports `activating` as stopped, and an agent that cannot join stays activating."""
    if unit.is_openrc or (systemctl := shutil.which("systemctl")) is None:
        return None
    question = [systemctl, "show", "--property=LoadState,ActiveState,SubState", unit.name]
    shown = execute(question, min(run.left(), _QUESTION_SECONDS)).output
    values = dict(line.strip().partition("=")[::2] for line in shown.splitlines())
    if values.get("LoadState", "not-found") == "not-found" or "ActiveState" not in values:
        return None
    return values["ActiveState"], values.get("SubState", "")


class _Visitor:
    """Asks one server at a time. Threads may share it."""

    def __init__(self, installation: Installation, files: NodeFiles, run: Run) -> None:
        self._installation, self._files, self._routes = installation, files, routes_of(installation)
        self._run = run.advising(advice_for(installation.distribution))
        pair = files.leaves.get(CLIENT)
        self._pair: KeyPair | None = pair if pair and pair.leaf.not_after > run.clock.now() else None

    def supervisor(self, endpoint: Endpoint) -> SupervisorVisit:
        own, ca, run = self._installation.distribution, self._files.cas.get(SERVER_CA), self._run
        visit = SupervisorVisit(endpoint)
        try:
            route = self._routes.to(endpoint)
            claim = claimed_ca(route, run)
            published = replies.published_ca(claim, endpoint, own)
            visit = replace(visit, published=published, server_time=claim.date)
            try:
                server, peer, _ = verify(route, ca or published.bundle, run)
            except Rejected as rejected:
                finding = replies.why_untrusted(
                    rejected,
                    endpoint,
                    ca or published.bundle,
                    published,
                    own,
                    now=run.clock.now(),
                    server_time=claim.date,
                    wrong_anchors=self._other_ca(endpoint, published) if ca else None,
                )
                raise Failure(finding) from rejected
            return replace(visit, chain=peer.chain, client_ca=self._client_ca(server) if ca else None)
        except Failure as failure:
            return replace(visit, fault=with_own_fix(failure.finding, self._installation, endpoint))

    def api(self, endpoint: Endpoint) -> ApiVisit:
        visit, name = ApiVisit(endpoint), self._files.node_name
        try:
            server = verify(self._routes.to(endpoint), self._files.cas[SERVER_CA], self._run)[0]
            if not (self._pair and name):
                return visit
            with Api(server, Credential(pair=self._pair), self._run) as api:
                reply = api.attempt("GET", node_path(name))
                visit = replace(visit, server_time=reply.date)
                if reply.status == 401:
                    return replace(visit, accepted=False)
                if reply.status == 404 and reply.json().get("kind") == "Status":
                    return replace(visit, accepted=True)
                node, lease = Node.of(api.expect(reply)), api.attempt("GET", lease_path(name))
                return replace(
                    visit, accepted=True, node=node, lease=NodeLease.of(lease.json()) if lease.ok else None
                )
        except Failure as failure:
            return replace(visit, fault=with_own_fix(failure.finding, self._installation, endpoint))

    def _client_ca(self, server: RoutedServer) -> Bundle | None:
        if self._pair:
            supervisor = Supervisor(server, self._installation.distribution, self._run, self._pair)
            with closing(supervisor), suppress(Failure, Malformed):
                reply = supervisor.get(SafePath.CLIENT_CA)
                return load_bundle(reply.body) if reply.ok else None
        return None

    def _other_ca(self, endpoint: Endpoint, published: PublishedCA) -> Finding:
        installation, held = self._installation, self._files.cas[SERVER_CA]
        return error(
            Cause.NODE_CA_WRONG,
            f"The server at {endpoint} has a different CA from the one that this node trusts.",
            f"it publishes {published.bundle[0].subject}; {self._files.path(SERVER_CA)} holds {held[0].subject}",
            fix=f"If the cluster was installed again or has replaced its CA, give this node the current token "
            f"({installation.distribution.token_file} on a server), and run: {installation.unit.restart}",
        )
