"""A client for etcd's members, through the JSON gateway on its client port."""

import copy
import json
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from kubejoin.background import Background
from kubejoin.findings import Cause, Failure, Json, Malformed, TransientFailure, error
from kubejoin.formats.fields import objects_at, text_at, texts_at
from kubejoin.frozen import frozen
from kubejoin.kube.dial import Route
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.faults import InDoubt, NotConnected
from kubejoin.kube.tls import verifying_context
from kubejoin.kube.transport import Reply, Transport, parse_object
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.keys import KeyPair
from kubejoin.run import Run

_ANSWER_SECONDS = 4.0
_REMOVAL_SECONDS = 20.0  # etcd refuses a change until its members have been connected for 5 s.


@frozen
class Member:
    """One that has never started has no `name`. `problem` says why it is not healthy, and is empty if it is."""

    id: str
    name: str
    peers: tuple[Endpoint, ...]
    clients: tuple[Endpoint, ...]
    is_learner: bool = False
    problem: str = ""

    def __str__(self) -> str:
        return self.name or f"the member at {', '.join(map(str, self.peers))}"


def member_of(members: Sequence[Member], name: str, peers: Sequence[Endpoint]) -> Member | None:
    """The member that a host's own manifest describes. After a restore or a move, only its name may agree."""
    by_peer = (each for each in members if not set(peers).isdisjoint(each.peers))
    return next(by_peer, None) or next((each for each in members if name and each.name == name), None)


def endpoints_in(urls: Sequence[str]) -> tuple[Endpoint, ...]:
    """Those of etcd's URLs that use TLS."""
    found = []
    for url in urls:
        with suppress(Malformed):
            found.append(Endpoint.parse(url))
    return tuple(found)


class Etcd:
    """Every connection is direct, and verifies against `ca`."""

    def __init__(self, endpoints: Sequence[Endpoint], ca: Bundle, identity: KeyPair, run: Run) -> None:
        self._endpoints, self._run = tuple(endpoints), run
        self._context = verifying_context(ca, identity)

    def for_run(self, run: Run) -> "Etcd":
        """The same client under another deadline, such as a clean-up's."""
        other = copy.copy(self)
        other._run = run
        return other

    def members(self) -> tuple[Member, ...]:
        """All members, each with its health."""
        reply = self._first_answer(self._endpoints, "/v3/cluster/member/list", {})
        if not (listed := [_member(each) for each in objects_at(reply.json(), "members")]):
            raise _refused("etcd does not list its members.", reply)
        return self._with_health(listed)

    def members_by_peer(self, peer: Endpoint) -> tuple[Member, ...]:
        """The same from a peer port. A member that has had no quorum since it started answers on no other.

        The list is the one in server/etcdserver/api/etcdhttp/peer.go.
        """
        listed = parse_object(b'{"members": %b}' % self._request(peer, "/members", None).body)
        return self._with_health(
            [_member(each | {"ID": str(each.get("id"))}) for each in objects_at(listed, "members")]
        )

    def _with_health(self, members: Sequence[Member]) -> tuple[Member, ...]:
        checks = [Background(partial(self._checked, member)) for member in members]
        return tuple(check.result() for check in checks)

    def problem_at(self, endpoint: Endpoint) -> str:
        """Why the member at `endpoint` cannot read through a quorum, or "" if it can."""
        try:
            reply = self._request(endpoint, "/health", None)
        except Failure as failure:
            return _why_silent(failure)
        return "" if text_at(reply.json(), "health") == "true" else f"{endpoint} answers {reply.message}"

    def remove(self, member: Member, through: Sequence[Member]) -> None:
        """A member that is gone already counts as removed."""
        endpoints = [endpoint for each in through for endpoint in each.clients]

        def attempt() -> None:
            reply = self._first_answer(endpoints, "/v3/cluster/member/remove", {"ID": member.id})
            if not reply.ok and "member not found" not in reply.message:
                raise _refused(f"etcd does not remove {member}.", reply)

        self._run.within(_REMOVAL_SECONDS).retry(attempt)

    def _checked(self, member: Member) -> Member:
        problem = self.problem_at(member.clients[0]) if member.clients else "it has never started"
        return replace(member, problem=problem)

    def _first_answer(self, endpoints: Sequence[Endpoint], path: str, body: Json) -> Reply:
        """A learner refuses most requests, so a refusal counts only if no other member does better."""
        evidence, refusals = [], []
        for endpoint in endpoints:
            try:
                if (reply := self._request(endpoint, path, body)).ok:
                    return reply
                refusals.append(reply)
            except Failure as failure:
                evidence += [f"{endpoint}: {_why_silent(failure)}"]
        if refusals:
            return refusals[0]
        raise TransientFailure(
            error(
                Cause.ETCD_QUORUM_AT_RISK,
                "No member of etcd answers this host.",
                *evidence,
                fix="Open TCP ports 2379 and 2380 between the control-plane hosts, and run `kubejoin status` on "
                "each of them.",
            )
        )

    def _request(self, endpoint: Endpoint, path: str, body: Json | None) -> Reply:
        run = self._run.for_its_own(_ANSWER_SECONDS)
        with closing(Transport(Route(endpoint, endpoint.host), self._context, run)) as transport:
            if body is None:
                return transport.request("GET", path, {})
            return transport.request("POST", path, {}, json.dumps(body).encode())


EtcdAccess = Callable[[Sequence[Endpoint]], Etcd]
"""Gives a client for these members, with the certificates of the host that a command runs on."""


def _why_silent(failure: Failure) -> str:
    if isinstance(failure, TransientFailure) and not isinstance(failure, NotConnected | InDoubt):
        return "it accepts connections and does not answer, as a member does until it first has a quorum"
    return next(iter(failure.finding.evidence), failure.finding.summary)


def _member(body: Json) -> Member:
    peers, clients = (endpoints_in(texts_at(body, key)) for key in ("peerURLs", "clientURLs"))
    return Member(text_at(body, "ID"), text_at(body, "name"), peers, clients, body.get("isLearner") is True)


def _refused(summary: str, reply: Reply) -> TransientFailure:
    fix = "Run `kubejoin status` on each control-plane host, correct what it finds, and try again."
    return TransientFailure(error(Cause.ETCD_QUORUM_AT_RISK, summary, str(reply), fix=fix))
