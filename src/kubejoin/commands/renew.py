"""Replaces a node's certificates before they end, as the node itself. It never changes the CA."""

import threading
from dataclasses import replace
from datetime import UTC, datetime

from kubejoin.commands import timer
from kubejoin.commands.local import LocalNode, open_node
from kubejoin.enroll.base import Identity
from kubejoin.enroll.csr_enrollment import CSREnrollment, approve_command
from kubejoin.findings import Cause, Failure, Finding, Report, error
from kubejoin.host.pending import label_for
from kubejoin.kube.api import Api, node_path
from kubejoin.kube.csr import CLIENT_SIGNER, Csr
from kubejoin.lifecycle import health, serving
from kubejoin.lifecycle.describe import describe
from kubejoin.lifecycle.mending import Mender
from kubejoin.lifecycle.profile import Credentials, Kind
from kubejoin.lifecycle.schedule import in_rounds, seconds_until, threshold
from kubejoin.options import RenewOptions
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import node_name_of
from kubejoin.pki.pin import pins_of
from kubejoin.pki.request import Subject
from kubejoin.run import Listener, Run

_SELF_ROLE = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient"


def renew(
    options: RenewOptions, *, progress: Listener | None = None, stop: threading.Event | None = None
) -> Report:
    """Renew what is due. With `watch` it goes on until `stop` is set, and returns the last round's report."""
    return in_rounds(_one_round, options, progress, stop)


def _one_round(options: RenewOptions, run: Run) -> None:
    with open_node(options, run, lock=True) as node:
        node.require(changing=True)
        try:
            _Renewal(node, options, run).perform()
        except Failure as failure:
            advised = health.with_repair_advice(failure.finding, node)
            raise (failure if advised is failure.finding else Failure(advised)) from None


class _Renewal:
    def __init__(self, node: LocalNode, options: RenewOptions, run: Run) -> None:
        self.node, self.options, self.run = node, options, run
        self.mender = Mender(node.profile, node.ledger, node.record, node.name, run)
        self.mender.spared = node.ca_files
        self.approve = options.approve or bool(node.record and node.record.approve)
        services = node.profile.services(run)
        self.agent_runs = bool(services and services.state(node.profile.unit).running)
        run.result.update(node_name=node.name, renewed=[])

    def perform(self) -> None:
        node, installed = self.node, self.node.installed
        if installed.server is None or not installed.credential:
            raise Failure(*health.file_faults(node))
        if self.options.install_timer:
            timer.install(node.profile, self.mender, self.run, approve=self.options.approve)
        credentials = Credentials(
            installed.server, installed.client if installed.node_name else None, installed.serving
        )
        self.run.result.update(describe(credentials))
        due = {kind: self._is_due(kind, pair) for kind, pair in self._pairs(credentials).items()}
        if any(due.values()) or self.mender.owes_restart:
            with Api(installed.server, installed.credential, self.run) as api:
                credentials = self._replace(api, credentials, due)
        now = datetime.now(UTC)
        if installed.serving is None:  # Only `repair` asks for a first one.
            self.run.note(*(fault.as_warning() for fault in health.serving_faults(node, None, None, now)))
        waits = [seconds_until(self._threshold(k), p.leaf, now) for k, p in self._pairs(credentials).items()]
        self.run.result["next_renewal_seconds"] = max(0, int(min(waits)) + 1) if waits else None

    def _pairs(self, credentials: Credentials) -> dict[Kind, KeyPair]:
        profile, signed = self.node.profile, self.node.installed.signed_serving
        pairs: dict[Kind, KeyPair | None] = {
            "client": None if profile.client_obstacle() else credentials.client,
            "serving": credentials.serving if signed and not profile.serving_obstacle() else None,
        }
        # A certificate that the operator brought from elsewhere is not the cluster's to replace.
        return {kind: pair for kind, pair in pairs.items() if pair and node_name_of(pair.leaf.common_name)}

    def _threshold(self, kind: Kind) -> float:
        # Where this node approves for itself, nobody approves the kubelet's own serving requests.
        helpless = kind == "serving" and self.approve
        return threshold(agent_rotates=self.agent_runs and self.node.profile.rotates(kind) and not helpless)

    def _is_due(self, kind: Kind, pair: KeyPair) -> bool:
        age = health.age(pair.leaf, datetime.now(UTC))
        if health.DUE <= age < self._threshold(kind) and not self.options.force:
            self.run.say(
                kind, f"The {kind} certificate is left to {self.node.profile.unit}, which rotates it"
            )
        return self.options.force or age >= self._threshold(kind)

    def _replace(self, api: Api, credentials: Credentials, due: dict[Kind, bool]) -> Credentials:
        node, pending = self.node, self.node.ledger.pending
        reply = api.call("GET", node_path(node.name))
        if reply.status == 401:
            raise Failure(health.refused(node, reply, datetime.now(UTC)))
        if not self.options.force:
            # A key that is installed and due is left over from a run that was killed at its very end.
            pending.discard_keys([pair.key for kind, pair in self._pairs(credentials).items() if due[kind]])
        try:
            if due.get("client"):
                credentials = replace(credentials, client=self._new_client(api))
                self._install("client", credentials)
            if due.get("serving") and credentials.serving:
                identity = Identity(node.name, (), credentials.serving.leaf.names)
                outcome = serving.ask(api, pending, identity, [], approve=self.approve, insist=True)
                credentials = replace(credentials, serving=outcome.pair)
                self._install("serving", credentials)
        except Failure:
            # There may be no time left to wait for the agent, but it should get what was obtained.
            self.mender.finish(api, confirm=False, only_if_running=True)
            raise
        self.mender.finish(api, only_if_running=True)
        self.mender.drop_pending()
        return credentials

    def _install(self, kind: Kind, credentials: Credentials) -> None:
        self.mender.install(credentials, approve=self.options.approve)
        self.run.result["renewed"].append(kind)

    def _new_client(self, api: Api) -> KeyPair:
        subject = Subject.node(self.node.name)
        label = label_for("client", "renewal", subject.user, *pins_of(api.server.ca))
        application = CSREnrollment(
            api, self.node.ledger.pending, label, subject, CLIENT_SIGNER, requester=subject.user
        )
        self.run.say("client", f"Asked for a client certificate in CSR {application.csr.name}")
        return application.wait(_why_pending)


def _why_pending(csr: Csr) -> Finding:
    return error(
        Cause.CLIENT_CSR_UNAPPROVED,
        f"CSR {csr.name}, which renews the node's client certificate, awaits approval.",
        f"that is automatic when group system:nodes has ClusterRole {_SELF_ROLE} and the controller manager runs",
        fix=f"On the control plane, `kubejoin cluster prepare` grants that. For this one: {approve_command(csr.name)}",
    )
