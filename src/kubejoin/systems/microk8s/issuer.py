"""The MicroK8s issuer. A token allows one join request and two signing requests, and each reply is saved at once."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache

from kubejoin.enroll import discovery_findings
from kubejoin.enroll.base import Identity, IssuedCredentials
from kubejoin.enroll.csr_enrollment import CSREnrollment, approve_command
from kubejoin.enroll.discovery import Trust
from kubejoin.findings import Cause, Failure, Finding, Json, Malformed, error
from kubejoin.formats.fields import text_at
from kubejoin.frozen import frozen
from kubejoin.host.pending import PendingStore, label_for
from kubejoin.kube.api import Api
from kubejoin.kube.csr import CLIENT_SIGNER, Csr
from kubejoin.kube.server import Credential, Server
from kubejoin.kube.transport import parse_object
from kubejoin.lifecycle.endpoint import probe
from kubejoin.pki.certificate import chains_to, load_bundle
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import as_address
from kubejoin.pki.pin import pinned
from kubejoin.pki.request import Subject, signing_request
from kubejoin.run import Run
from kubejoin.systems.microk8s import faults
from kubejoin.systems.microk8s.cluster_agent import ClusterAgent, find_agent
from kubejoin.systems.microk8s.credentials import WorkerCredentials
from kubejoin.systems.microk8s.lost_joins import LostJoins
from kubejoin.systems.microk8s.target import AgentTarget

_SIGNERS = {"proxy": "kubernetes.io/kube-apiserver-client", "kubelet": CLIENT_SIGNER}
_KEPT = ("ca", "apiport", "callback_token", "kubelet_args", "api_authz_mode", "cluster_cidr")


@frozen
class MicroK8sIssuer:
    """`own_port` is the port that the joiner claims for its own agent. It must be the control plane's.

    Without `needs_proxy`, nobody is waited for to replace a kube-proxy certificate that was lost.
    With `ipv4_only`, the node could not reach a control plane at an IPv6 address.
    """

    target: AgentTarget
    trust: Trust
    own_port: int
    needs_proxy: bool
    ipv4_only: bool
    has_secret = True

    @property
    def target_names_a_ca(self) -> bool:
        return bool(self.target.fingerprint)

    def connect(self, run: Run) -> "MicroK8sSession":
        return MicroK8sSession(self, find_agent(self.target, self.trust, run, ipv4_only=self.ipv4_only), run)


class _Exchange:
    """What has been obtained with one token so far. The token itself is not kept."""

    def __init__(self, pending: PendingStore, token: str) -> None:
        self.pending = pending
        self.label = label_for("client-microk8s", token)
        self.saved = parse_object(pending.read(f"{self.label}.json") or b"")
        self.lost = LostJoins(pending, token)

    def keep(self, **answers: object) -> None:
        self.saved |= answers
        self.pending.write(f"{self.label}.json", json.dumps(self.saved).encode())

    def request(self, part: str, subject: Subject) -> str:
        label = f"{self.label}-{part}"
        return signing_request(subject, self.pending.saved_key(label) or self.pending.new_key(label))

    def pair(self, part: str, subject: Subject) -> KeyPair | None:
        key = self.pending.saved_key(f"{self.label}-{part}")
        with suppress(Malformed):
            pair = KeyPair(load_bundle(text_at(self.saved, part).encode()), key) if key else None
            return pair if pair and pair.leaf.common_name == subject.user else None
        return None

    def abandon(self, finding: Finding) -> Failure:
        """For what no rerun can cure. A reusable token then starts afresh."""
        self.pending.discard(self.label)
        return Failure(finding)


class MicroK8sSession:
    api = None

    def __init__(self, issuer: MicroK8sIssuer, agent: ClusterAgent, run: Run) -> None:
        self.contact = agent.contact
        self._issuer, self._target, self._agent, self._run = issuer, issuer.target, agent, run
        self._answers = cache(lambda server: probe(server, run) is None)
        self._has_tidied = False

    def close(self) -> None:
        self._agent.close()

    @property
    def tls_server_name(self) -> str | None:
        """The name to verify the API server by, where its certificate lacks its address."""
        return self._agent.api_server(self._target.endpoint.port, self.contact.chain).tls_server_name

    def server_for(self, installed: Server | None) -> Server | None:
        """Only a join tells the API server's port and the CA, so both are the node's own.

        The node's port may be a load balancer's, and the node then stays with that.
        """
        if not installed or not self.contact.answers_to(installed.ca or ()):
            return None
        beside = self._agent.api_server(installed.endpoint.port, installed.ca or ())
        return beside if beside.endpoint != installed.endpoint and self._answers(beside) else installed

    def check_secret(self) -> None:
        """An agent cannot be asked about a token without spending it, but one refusal is certain."""
        own = self.contact.local_address
        # A loopback address may be the near end of a tunnel.
        if own and not own.is_loopback and str(own) == self._agent.host:
            raise Failure(faults.same_machine(self._target.endpoint))

    def check_rights(self) -> None:
        self._run.say("check", "The token was not tried, because that would use it up")

    def resume(self, identity: Identity, pending: PendingStore) -> IssuedCredentials | None:
        exchange = _Exchange(pending, self._target.token)
        pairs = {part: exchange.pair(part, subject) for part, subject in _subjects(identity).items()}
        if not pairs["kubelet"] or (self._issuer.needs_proxy and not pairs["proxy"]):
            return None
        if exchange.lost.count:
            return None  # `obtain` has leftovers to spend, and asks for nothing that is saved.
        return _issued(self._server(exchange), identity, pairs["kubelet"], pairs["proxy"], exchange.saved)

    def obtain(self, identity: Identity, pending: PendingStore) -> IssuedCredentials:
        exchange, subjects = _Exchange(pending, self._target.token), _subjects(identity)
        requests = {part: exchange.request(part, subject) for part, subject in subjects.items()}
        if exchange.lost.of_other_tokens():
            self._run.warn(
                faults.signing_tokens_left("that join used a different token, which kubejoin does not store")
            )
        try:
            self._request_all(exchange, identity.name, requests)
        except BaseException:
            if exchange.lost.count and not self._has_tidied:
                self._run.warn(
                    faults.signing_tokens_left(
                        "if you run the same command again, it tries to invalidate them"
                    )
                )
            raise
        server = self._server(exchange)
        proxy, kubelet = (exchange.pair(part, subject) for part, subject in subjects.items())
        kubelet = kubelet or self._from_the_api("kubelet", subjects, server, exchange)
        if self._issuer.needs_proxy:
            proxy = proxy or self._from_the_api("proxy", subjects, server, exchange)
        self._run.say("client", f"The cluster agent signed the certificates of {identity.name}")
        return _issued(server, identity, kubelet, proxy, exchange.saved)

    def _request_all(self, exchange: _Exchange, name: str, requests: dict[str, str]) -> None:
        try:
            if not exchange.saved:
                self._join(exchange, name)
        except Failure:
            self._tidy(exchange)
            raise
        # Both, whatever the profile needs and whatever the reply said: a leftover signs anything for ever.
        for part, request in requests.items():
            if part not in exchange.saved:
                reply = self._agent.sign(part, request)
                refusal = {} if reply.ok else {"refusal": faults.words_of(reply, self._target.token)}
                exchange.keep(**{part: text_at(reply.json(), "certificate")}, **refusal)
        self._tidy(exchange)

    def _tidy(self, exchange: _Exchange) -> None:
        self._agent.spend_leftovers(exchange.lost)
        self._has_tidied = True

    def _join(self, exchange: _Exchange, name: str) -> None:
        reply = self._agent.join(name, self._issuer.own_port, exchange.lost)
        if not reply.ok:
            raise exchange.abandon(faults.join_refused(reply, self._target, name))
        answer = reply.json()
        exchange.keep(
            **{key: text_at(answer, key) for key in _KEPT},
            as_worker=not answer.get("ca_key"),
            control_plane_nodes=answer.get("control_plane_nodes"),
        )
        exchange.lost.set(exchange.lost.count - 1)

    def _server(self, exchange: _Exchange) -> Server:
        try:
            ca, port = load_bundle(text_at(exchange.saved, "ca").encode()), text_at(exchange.saved, "apiport")
            if not exchange.saved.get("as_worker"):
                raise Malformed("it answered as if to a control plane")
            if not re.fullmatch("[1-9][0-9]{0,4}", port) or int(port) > 65535:
                raise Malformed("it names no API server port")
            if not chains_to(self.contact.chain, ca):
                raise Malformed("its CA did not sign the cluster agent's certificate")
        except Malformed as problem:
            raise exchange.abandon(faults.unusable(self._target.endpoint, str(problem))) from None
        pins = self._issuer.trust.pins
        if pins and not chains_to(
            self.contact.chain, pinned((*ca, *self.contact.chain), pins, datetime.now(UTC))
        ):
            raise Failure(
                discovery_findings.pin_mismatch(
                    f"the CA of {self._target.endpoint}", ca, pins, "microk8s add-node"
                )
            )
        # The reply may not add to what the operator gave, unless that was the agent's own certificate.
        given = self._issuer.trust.ca
        return self._agent.api_server(int(port), given if given and any(c.is_ca for c in given) else ca)

    def _from_the_api(
        self, part: str, subjects: dict[str, Subject], server: Server, exchange: _Exchange
    ) -> KeyPair:
        """A signature whose reply was lost, or that was for another name: the other certificate asks for it."""
        user, refusal = subjects[part].user, text_at(exchange.saved, "refusal")
        held = next(filter(None, (exchange.pair(*each) for each in subjects.items())), None)
        if held is None:
            raise exchange.abandon(faults.signing_tokens_spent(user, refusal))
        with Api(server, Credential(pair=held), self._run) as api:
            enrollment = CSREnrollment(
                api,
                exchange.pending,
                label_for(f"{exchange.label}-csr", user),
                Subject(user, subjects[part].groups),
                _SIGNERS[part],
                requester=held.leaf.common_name,
                refusal=lambda reply: Failure(faults.signing_tokens_spent(user, refusal, str(reply))),
            )
            self._run.say("client", f"Asked for a certificate for {user} in CSR {enrollment.csr.name}")
            return enrollment.wait(lambda csr: _why_pending(csr, user))


def _subjects(identity: Identity) -> dict[str, Subject]:
    return {"proxy": Subject("system:kube-proxy"), "kubelet": Subject.node(identity.name, identity.names)}


def _issued(
    server: Server, identity: Identity, kubelet: KeyPair, proxy: KeyPair | None, answer: Json
) -> IssuedCredentials:
    # The agent sets no key usage, so one certificate does for both. Up to 1.27 it drops the names.
    serving = None if identity.names - kubelet.leaf.names else kubelet
    nodes = answer.get("control_plane_nodes")
    return WorkerCredentials(
        server,
        kubelet,
        serving=serving,
        replaceable=False,
        proxy=proxy,
        callback_token=text_at(answer, "callback_token"),
        kubelet_args=text_at(answer, "kubelet_args"),
        authorization_mode=text_at(answer, "api_authz_mode"),
        cluster_cidr=text_at(answer, "cluster_cidr"),
        control_planes=tuple(
            filter(None, map(as_address, map(str, nodes if isinstance(nodes, list) else ())))
        ),
    )


def _why_pending(csr: Csr, user: str) -> Finding:
    return error(
        Cause.CLIENT_CSR_UNAPPROVED,
        f"CSR {csr.name} awaits approval. The cluster agent will not sign for {user} again with this token.",
        fix=f"Use a new token, or run on the control plane: microk8s {approve_command(csr.name)}",
    )
