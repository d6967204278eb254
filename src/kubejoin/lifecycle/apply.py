"""Applies a plan: obtains its certificates, and writes its files through the ledger."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

from kubejoin.enroll import serving
from kubejoin.enroll.base import IssuedCredentials, Session
from kubejoin.enroll.serving import ServingRequest
from kubejoin.findings import Cause, Failure, Finding, Pending, error
from kubejoin.frozen import frozen
from kubejoin.host.files import PUBLIC, File, observe
from kubejoin.kube.api import Api, node_path
from kubejoin.kube.nodes import Node
from kubejoin.kube.server import Credential, Server
from kubejoin.lifecycle.certificates import CLIENT, SERVING, Role
from kubejoin.lifecycle.connections import Connections
from kubejoin.lifecycle.endpoint import written_server
from kubejoin.lifecycle.installed import Installed
from kubejoin.lifecycle.model import Action, Desired, Observed, Plan, Renewal, Step, waived
from kubejoin.lifecycle.node import LocalNode
from kubejoin.lifecycle.profile import Adjustment, Credentials, Enrolment
from kubejoin.lifecycle.recovery.apply import register
from kubejoin.lifecycle.renewal import due_in
from kubejoin.lifecycle.requests import Request, file_request
from kubejoin.lifecycle.writer import Changes, Writer
from kubejoin.pki.certificate import bundle_pem
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import Address
from kubejoin.pki.pin import pins_of
from kubejoin.pki.request import Subject
from kubejoin.pki.succession import with_successors
from kubejoin.run import Run

_BRIEF_SECONDS = 3.0
_MOVE_SECONDS = 25.0  # Two of the kubelet's status updates.
_FILE_STEPS = (Step.REPLACE_CA, Step.MOVE_ENDPOINT, Step.REWRITE, Step.ENROL, Step.TAKE_UP_CA)


@frozen
class Unanswered:
    """An optional certificate that the run goes on without, and the warning that says so."""

    warning: Finding
    request: Request | None

    def for_a_started_kubelet(self) -> Finding:
        """A kubelet without a certificate files its own CSR, and that is then the one to approve."""
        request, waits = self.request, self.warning.cause is Cause.SERVING_CSR_UNAPPROVED
        if isinstance(request, ServingRequest) and waits and (successor := request.successor(_BRIEF_SECONDS)):
            return waived(request.why_pending(successor))
        return self.for_a_rerun()

    def for_a_rerun(self) -> Finding:
        """Only kubejoin has the key of its own CSR, so approving that one does not by itself help the kubelet."""
        if self.warning.cause is not Cause.SERVING_CSR_UNAPPROVED:
            return self.warning
        note = "once this CSR is approved, run the same command again to install the certificate"
        return replace(self.warning, evidence=(*self.warning.evidence, note))


class Applier:
    """Applies one plan. It makes no decision about what the node needs."""

    def __init__(
        self,
        node: LocalNode,
        session: Session | None,
        connections: Connections,
        changes: Changes,
        run: Run,
        observed: Observed,
        desired: Desired,
        plan: Plan,
    ) -> None:
        self.writer = Writer(node, plan.identity.name, observed.installed, changes, run)
        self.unanswered: Unanswered | None = None
        self.plans_restart = bool(plan.enrolment or plan.action(Step.RESTART))
        self._profile, self._ledger, self._session = node.profile, node.ledger, session
        self._connections, self._changes, self._run = connections, changes, run
        self._observed, self._desired, self._plan = observed, desired, plan
        self._issued = observed.cluster.issued if plan.enrols else None
        verified = self._issued.server if self._issued else observed.cluster.server
        assert verified, "a plan has actions only for a server that it knows"
        self._verified = verified

    def join(self, enrolment: Enrolment) -> None:
        """Write a new node's files. None is written until it has the certificates that it waits for."""
        installed, record = self._observed.installed, self._observed.record
        client = self._issued.client if self._issued else installed.spare or installed.client
        if leftovers := self._profile.leftovers():
            self.writer.undo(leftovers)
        configuration = self._profile.configure(enrolment, self._run)
        server = self._chosen_server()
        pair = installed.signed_serving if enrolment.signed_serving else None
        if action := self._plan.action(Step.REQUEST):
            api = self._api(Credential(pair=client))
            pair = (self._issued and self._issued.serving) or self._obtain(
                action, api, lambda each: each.wait()
            )
        record = replace(
            self.writer.joining(server, installed),
            serving_names=tuple(enrolment.identity.names.texts()) if enrolment.signed_serving else (),
        )
        self.writer.record = record = replace(record, approve=record.approve or self._desired.approve)
        stored = self._profile.store(Credentials(server, client, pair, self._issued, for_a_new_node=True))
        # A new node starts working with its last file; one that works already must go on working.
        wanted = [*stored, *configuration] if installed.client else [*configuration, *stored]
        self.writer.write(record, wanted, "installing", f"{installed.kubeconfig} and the node's other files")
        self.writer.save(replace(self.writer.record, phase="installed"))
        self._ledger.pending.discard("client" if self.unanswered else "")

    def change(self, restart_if_owed: Callable[[], None], *, client_first: bool) -> None:
        """Change a node that has joined. With `client_first`, no wait outlasts its client certificate's turn."""
        plan, installed = self._plan, self._observed.installed
        if any(action.step in _FILE_STEPS for action in plan.actions):
            self._store(installed, self._next_server(), {CLIENT: self._issued.client} if self._issued else {})
        if plan.recovers:
            self._changes.certificates.append(CLIENT)
        if plan.action(Step.REGISTER):
            register(self._observed, self._as_the_node(installed), self._ledger, self._changes)
        pin = plan.action(Step.PIN_ADDRESS)
        if pin or plan.action(Step.SERVE_STORED):
            self._adjust(signed_serving=plan.action(Step.SERVE_STORED) is not None, pin=pin)
        if plan.action(Step.ANNOTATE):
            patch = {"metadata": {"annotations": dict(self._observed.cluster.annotations)}}
            self._as_the_node(installed).request_or_fail("PATCH", node_path(plan.identity.name), patch)
            self._changes.changed = True
        requests = [action for action in plan.actions if action.step is Step.REQUEST]
        # A key that is installed and due is left over from a run that was killed at its very end.
        due = [a.role for a in requests if a.role and self._desired.spec(a.role).renewal is Renewal.WHEN_DUE]
        self._ledger.pending.discard_keys([pair.key for role in due if (pair := _held(installed, role))])
        for action in requests:
            if action.ips:
                self._move_the_node(action.ips, restart_if_owed)
            self._replace_certificate(action, restart_if_owed, client_first=client_first)

    def drop_pending(self) -> None:
        """At a run's end. Another command's serving request still waits, unless this run made it needless."""
        pending, served = self._ledger.pending, self._profile.read().serving
        if SERVING in self._changes.certificates or (served and pending.holds_key(served.key)):
            pending.discard()
        else:
            pending.discard_all_but(serving.LABEL)

    def _move_the_node(self, ips: tuple[Address, ...], restart_if_owed: Callable[[], None]) -> None:
        """A kubelet asks for a serving certificate for the addresses that its Node has when it starts.

        While those are the old ones, that certificate would replace the new one as soon as it is approved.
        If the Node does not move in time, the verification says why.
        """
        restart_if_owed()
        if not self._changes.started:
            return
        waiting = self._run.within(min(_MOVE_SECONDS, self._run.left() / 2))
        api = self._as_the_node(self._profile.read())
        while waiting.left():
            node = api.get_or_none(node_path(self._plan.identity.name))
            if node and set(ips) <= set(Node.of(node).addresses.ips):
                return
            waiting.sleep(0.2)

    def _replace_certificate(
        self, action: Action, restart_if_owed: Callable[[], None], *, client_first: bool
    ) -> None:
        assert action.role
        before = now = self._profile.read()

        def wait(request: Request) -> KeyPair:
            nonlocal now
            try:
                return request.wait(_BRIEF_SECONDS)
            except Pending:
                if self._run.left() < 1:
                    raise
            # The node gets back to work, and other commands may run, while a person is waited for.
            restart_if_owed()
            due = due_in(replace(self._observed, installed=before), self._desired, self._run.clock.now())
            limit = due.get(CLIENT) if client_first and action.role == SERVING else None
            with self._ledger.unlocked(self._run):
                pair = request.wait(limit and max(limit, 0.0))
            now = self._profile.read()
            self.writer.reload(now)
            if (now.server, now.node_name) != (before.server, before.node_name):
                raise Failure(_changed_meanwhile())
            return pair

        pair = self._signed_here(action) or self._from_the_secret(action)
        pair = pair or self._obtain(action, self._as_the_node(before), wait)
        if pair is None:
            return
        # Another run, or the kubelet, may have been first.
        if _held(now, action.role) == _held(before, action.role):
            self._store(now, now.server or self._verified, {action.role: pair})
        if action.role == SERVING:
            self._adjust(signed_serving=True)
        self._changes.certificates.append(action.role)

    def _obtain(self, action: Action, api: Api, wait: Callable[[Request], KeyPair]) -> KeyPair | None:
        """For an optional certificate, whatever goes wrong is a warning: the agent can work without it."""
        approve = self._desired.approve or (self._plan.enrolment is None and self.writer.record.approve)
        request = None
        try:
            name, pending = self._plan.identity.name, self._ledger.pending
            request = file_request(action, name, api, pending, self._other_apis(), approve=approve)
            return (
                request.wait(min(_BRIEF_SECONDS, self._run.left() / 2)) if action.optional else wait(request)
            )
        except Failure as failure:
            if not action.optional or not self._run.left():
                raise
            self.unanswered = Unanswered(failure.finding.as_warning(), request)
            return None

    def _signed_here(self, action: Action) -> KeyPair | None:
        plane = self._observed.control_plane
        if not (action.is_signed_here and plane and action.role):
            return None
        from kubejoin.lifecycle.control_plane.contents import (
            kubelets_certificate,  # A worker has no use for it.
        )

        subject = Subject.node(self._plan.identity.name, action.names)
        return kubelets_certificate(plane.files, action.role, subject, self._run.clock.now())

    def _from_the_secret(self, action: Action) -> KeyPair | None:
        """Some secrets obtain a serving certificate too, which then needs no approval."""
        session, issued = self._session, self._issued
        if action.role != SERVING or not session or not session.contact.signs_serving:
            return None
        if issued is None and self._desired.repairs:
            identity, pending = self._plan.identity, self._ledger.pending
            if (issued := session.resume(identity, pending)) is None:
                session.check_secret()
                issued = session.obtain(identity, pending)
        return _covering(issued, action)

    def _store(self, installed: Installed, server: Server, new: dict[Role, KeyPair]) -> None:
        client = new.get(CLIENT, installed.node_client)
        served = new.get(SERVING, installed.serving or installed.unused_serving)
        steps = self._profile.store(Credentials(server, client, served, self._issued))
        new_ca = self._plan.action(Step.REPLACE_CA)
        spared = installed.ca_files - set(new_ca.paths if new_ca else ())
        record = self.writer.record
        record = replace(
            record,
            server=server.endpoint.url,
            ca_pins=pins_of(server.ca),
            serving_names=tuple(new[SERVING].leaf.names.texts()) if SERVING in new else record.serving_names,
            approve=record.approve or self._desired.approve,
            profile_options=self._profile.options if self._desired.join else record.profile_options,
        )
        steps = [step for step in steps if step.path not in spared]
        self.writer.write(record, [*steps, *self._with_later_cas(installed, spared)], "mending")

    def _with_later_cas(self, installed: Installed, paths: Collection[Path]) -> Iterator[File]:
        """A CA file may hold other CAs too, and they stay."""
        for path in sorted(paths) if self._plan.action(Step.TAKE_UP_CA) else ():
            held = installed.cas[path]
            if (
                later := with_successors(held, self._observed.cluster.later_cas, self._run.clock.now())
            ) != held:
                found = observe(path)
                like = found if isinstance(found, File) else File(path, b"", PUBLIC)
                yield replace(like, content=bundle_pem(later).encode())

    def _adjust(self, *, signed_serving: bool, pin: Action | None = None) -> None:
        cluster_asks = self._observed.cluster.settings.kubelet_asks
        adjustment = Adjustment(signed_serving, cluster_asks, pin.ips if pin else ())
        self.writer.write(self.writer.record, self._profile.adjust(adjustment), "mending")

    def _next_server(self) -> Server:
        """The server for a joined node's kubeconfig. A join changes only what its plan names."""
        installed = self._observed.installed
        # Some issuers name the API server only together with the credentials.
        if self._desired.join is None or self._verified != self._observed.cluster.server:
            return self._verified
        moves = self._plan.action(Step.MOVE_ENDPOINT)
        server = self._chosen_server() if moves or installed.server is None else installed.server
        later = self._observed.cluster.later_cas if self._plan.action(Step.TAKE_UP_CA) else ()
        return replace(
            server, ca=with_successors(installed.ca or (), later, self._run.clock.now()) or server.ca
        )

    def _chosen_server(self) -> Server:
        installed, goal = self._observed.installed, self._desired.join
        if goal is None or self._session is None:
            return self._verified
        if installed.settings.keeps_kubeconfig and installed.server:
            return installed.server
        return written_server(goal.server, self._verified, self._session.contact, self._run)

    def _as_the_node(self, installed: Installed) -> Api:
        spare = installed.spare if self._desired.join else None
        return self._api(Credential(pair=spare) if spare else installed.credential)

    def _api(self, credential: Credential) -> Api:
        return self._connections.api(self._verified, credential, self._run)

    def _other_apis(self) -> list[Api]:
        return other_apis(self._observed, self._desired, self._session, self._connections, self._run)


def other_apis(
    observed: Observed, desired: Desired, session: Session | None, connections: Connections, run: Run
) -> list[Api]:
    """The run's credentials besides the node's own, any of which may have the right to approve."""
    installed = observed.installed
    others = [session.api] if session and session.api and session.api.credential else []
    kept = installed.server if installed.settings.keeps_kubeconfig and not installed.node_name else None
    # A kubeconfig that stays and is not a node's is usually an administrator's.
    return [*others, connections.api(kept, installed.credential, run)] if kept and desired.approve else others


def _held(installed: Installed, role: Role) -> KeyPair | None:
    return {CLIENT: installed.client, SERVING: installed.serving}[role]


def _covering(issued: IssuedCredentials | None, action: Action) -> KeyPair | None:
    pair = issued.serving if issued else None
    return pair if pair and not action.names - pair.leaf.names else None


def _changed_meanwhile() -> Finding:
    return error(
        Cause.ANOTHER_RUN_ACTIVE,
        "The node's cluster or name changed while this command waited for a certificate.",
        fix="Run the same command again.",
    )
