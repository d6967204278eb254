"""Finds and verifies a MicroK8s cluster agent, and makes its three calls.

A handshake that sends nothing shows the agent's certificate. Once the operator's fingerprint, pin or CA
vouches for it, that one certificate is the only anchor of every connection that follows.
"""

import json
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from ssl import SSLContext

from kubejoin.enroll import discovery_findings
from kubejoin.enroll.base import ClusterFacts
from kubejoin.enroll.discovery import Trust
from kubejoin.findings import Failure, Json, TransientFailure
from kubejoin.kube.dial import Peer, Route, dial, resolve
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.faults import InDoubt
from kubejoin.kube.server import Server, UnverifiedServer
from kubejoin.kube.tls import unverified_context, verifying_context
from kubejoin.kube.transport import Reply, Transport
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.pin import pinned
from kubejoin.run import Run
from kubejoin.systems.microk8s import faults
from kubejoin.systems.microk8s.lost_joins import LostJoins
from kubejoin.systems.microk8s.target import AgentTarget

API_NAME = "kubernetes"
"""Every MicroK8s control plane's certificate is for this name, and for no host name."""
_JOIN_SECONDS = 240.0  # The agent's own limit. A cluster's first join restarts its datastore.
_MOST_LOST_JOINS = 3  # Each may leave signing tokens behind.
_TIDYING_SECONDS = 10.0
_SIGN = "/cluster/api/v1.0/sign-cert"
_HEADERS = {"Content-Type": "application/json"}


class ClusterAgent:
    """One control plane's agent, verified. `contact.chain` starts with its certificate."""

    def __init__(self, target: AgentTarget, route: Route, trust: Trust, run: Run) -> None:
        self.target, self.host, self._run = target, route.endpoint.host, run
        peer = _handshake(route, unverified_context(), run)
        if not peer.chain:
            raise Failure(faults.not_an_agent(route.endpoint, "its certificate cannot be read"))
        leaf = peer.chain[0]
        if target.fingerprint and not target.matches(leaf):
            raise Failure(faults.wrong_fingerprint(target, route.endpoint, leaf))
        names = leaf.names.texts()
        self._named = next((host for host in (route.name, route.endpoint.host) if host in names), None)
        route = replace(route, name=self._named or API_NAME)
        if trust.ca or not target.fingerprint:
            # The first handshake may have been with someone else.
            peer = _handshake(route, verifying_context(_anchors(trust, peer.chain, route.endpoint)), run)
        self._context = verifying_context(peer.chain[:1])
        self._transport = Transport(route, self._context, run)
        try:
            date = self._check_health().date
        except Failure:
            self.close()
            raise
        self.contact = ClusterFacts(
            endpoint=target.endpoint,
            chain=peer.chain,
            vouched=True,
            local_address=peer.local_address,
            release=None,
            clock_offset=(datetime.now(UTC) - date).total_seconds() if date else None,
            means="the target's fingerprint" if target.fingerprint else "",
            signs_serving=True,
        )

    def close(self) -> None:
        self._transport.close()

    def api_server(self, port: int, ca: Bundle) -> Server:
        """The API server beside this agent, which has the same certificate."""
        host = self._named or self.target.endpoint.host
        return Server(Endpoint(host, port), ca, None if self._named else API_NAME)

    def join(self, name: str, own_port: int, unsaved: LostJoins) -> Reply:
        """A try whose reply is lost is repeated: it may not have arrived, or the token may be reusable.

        Each try that may have created signing tokens stays counted in `unsaved`, the one that succeeds included.
        """
        body = {
            "token": self.target.token,
            "hostname": name,
            "port": str(own_port),
            "worker": "as-worker",  # Nearly anything else asks to be a control plane.
            "can_handle_x509_auth": True,
            "can_handle_custom_etcd": True,
        }
        lost: list[Failure] = []
        endpoint = self.target.endpoint

        def once() -> Reply:
            unsaved.set(unsaved.count + 1)
            try:
                reply = self._send("POST", "/cluster/api/v2.0/join", body, seconds=_JOIN_SECONDS)
            except InDoubt as fault:
                lost.append(fault)
                raise (fault if len(lost) < _MOST_LOST_JOINS else Failure(fault.finding)) from None
            except Failure:
                unsaved.set(unsaved.count - 1)
                raise
            if not reply.ok:
                unsaved.set(unsaved.count - 1)
            return reply

        try:
            reply = self._run.retry(once)
        except Failure:
            if not lost:
                raise
            raise Failure(faults.reply_lost(endpoint, lost[0])) from None
        if lost and faults.is_unknown_token(reply):
            raise Failure(faults.spent_by_a_lost_reply(endpoint, lost[0]))
        return reply

    def spend_leftovers(self, lost: LostJoins) -> None:
        """Each join whose reply was lost may have left two tokens that would sign anything for ever.

        A request that cannot be signed spends one too. An old agent then drops all of the same name, so this
        comes after the real requests.
        """
        if not lost.count:
            return
        late, doubts = self._run.for_its_own(_TIDYING_SECONDS), []
        with closing(Transport(self._transport.route, self._context, late)) as transport:
            for suffix in ("proxy", "kubelet") * lost.count:
                body = json.dumps({"token": f"{self.target.token}-{suffix}", "request": ""}).encode()
                try:
                    reply = late.retry(partial(transport.request, "POST", _SIGN, _HEADERS, body))
                except Failure as failure:
                    doubts.append(failure.finding.summary)
                else:
                    if not faults.is_spent(reply):
                        doubts.append(faults.words_of(reply, self.target.token))
        if doubts:
            self._run.warn(faults.signing_tokens_left(*dict.fromkeys(doubts)))
        else:
            lost.set(0)

    def sign(self, suffix: str, request: str) -> Reply:
        body = {"token": f"{self.target.token}-{suffix}", "request": request}
        return self._run.retry(lambda: self._send("POST", _SIGN, body))

    def _check_health(self) -> Reply:
        reply = self._send("GET", "/health")
        # An agent of 1.24 has no such path. The API server, with the same certificate, answers neither way.
        if reply.json() not in ({"status": "OK"}, {"error": "Not found"}):
            raise Failure(faults.not_an_agent(self._transport.route.endpoint, str(reply)))
        return reply

    def _send(self, method: str, path: str, body: Json | None = None, **limit: float) -> Reply:
        payload = None if body is None else json.dumps(body).encode()
        try:
            reply = self._transport.request(method, path, _HEADERS, payload, **limit)
        except Failure as fault:
            raise faults.for_an_agent(fault, self._transport.route.endpoint) from None
        self._run.detail("agent", f"{method} {path}: {reply.status}")
        return reply


def find_agent(target: AgentTarget, trust: Trust, run: Run, *, ipv4_only: bool) -> ClusterAgent:
    """A name may lead to several control planes, and only the one that made the token knows it."""
    route = UnverifiedServer(target.endpoint).route()

    def one_round() -> ClusterAgent:
        hosts = [route.endpoint.host] if route.proxy else list(map(str, resolve(route.endpoint, run)))
        if ipv4_only:
            hosts = [host for host in hosts if ":" not in host]
            if not hosts:
                raise Failure(faults.only_ipv6(target.endpoint))
        found = []
        for host in hosts:
            try:
                return ClusterAgent(
                    target, replace(route, endpoint=replace(route.endpoint, host=host)), trust, run
                )
            except Failure as fault:
                found.append(fault)
        # A name's unused address, often its IPv6 one, must not hide what the others said.
        final = [fault.finding for fault in found if not isinstance(fault, TransientFailure)]
        if not final:
            raise found[0]
        raise Failure(
            *final, *(fault.finding.as_warning() for fault in found if isinstance(fault, TransientFailure))
        )

    return run.retry(one_round)


def _handshake(route: Route, context: SSLContext, run: Run) -> Peer:
    try:
        wire, peer = dial(route, context, run)
    except Failure as fault:
        raise faults.for_an_agent(fault, route.endpoint) from None
    wire.close()
    return peer


def _anchors(trust: Trust, shown: Bundle, endpoint: Endpoint) -> Bundle:
    offered = trust.ca or shown
    if anchors := pinned(offered, trust.pins, datetime.now(UTC)) if trust.pins else trust.ca:
        return anchors
    if trust.ca:
        raise Failure(
            discovery_findings.pin_mismatch(
                "the CA that was given",
                trust.ca,
                trust.pins,
                "microk8s add-node",
            )
        )
    raise Failure(faults.unpinned(endpoint))
