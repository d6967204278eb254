"""Joins a node: trust the cluster, check, obtain certificates, write, start, confirm."""

from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime

from kubejoin.commands.local import refuse_control_plane
from kubejoin.commands.request import JoinRequest, read_request
from kubejoin.enroll import serving as serving_issuer
from kubejoin.enroll.base import ClusterFacts, Identity, IssuedCredentials, Session
from kubejoin.findings import Cause, Failure, Report
from kubejoin.host.files import Absent, State
from kubejoin.kube.api import Api, node_path
from kubejoin.kube.nodes import Node
from kubejoin.kube.server import Credential, Server
from kubejoin.kube.settings import ClusterSettings, read_settings
from kubejoin.lifecycle import serving, standing
from kubejoin.lifecycle.address import default_ips, written_server
from kubejoin.lifecycle.claim import Claim
from kubejoin.lifecycle.describe import describe
from kubejoin.lifecycle.ledger import Ledger, outstanding
from kubejoin.lifecycle.mending import Mender
from kubejoin.lifecycle.profile import Credentials, Enrolment
from kubejoin.lifecycle.record import Record
from kubejoin.lifecycle.start import no_service_manager, node_missing, start_and_confirm
from kubejoin.options import JoinOptions
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import SubjectAltNames
from kubejoin.run import Listener, Run

# After these, only a certificate that spent its token is kept for the next run.
_REFUSALS = (Cause.CSR_DENIED, Cause.HOST_NOT_READY, Cause.BOOTSTRAP_RBAC_MISSING, Cause.KUBELET_CONFIG_WRONG)


def join(options: JoinOptions, *, progress: Listener | None = None) -> Report:
    """Join this machine to a cluster. On a node that has joined, it changes nothing.

    Every failure, bad input included, comes back as a report with findings; check `Report.ok`.
    """
    run = Run(None, progress)

    def everything() -> None:
        request = read_request(options)
        run.note(*request.notes)
        with ExitStack() as resources:
            _Join(request, run.within(request.timeout), resources).perform()
        run.note(*request.profile.cautions())

    return run.report(everything)


class _Join:
    def __init__(self, request: JoinRequest, run: Run, resources: ExitStack) -> None:
        self.request, self.options, self.profile = request, request.options, request.profile
        self.run, self.resources = run, resources
        self.ledger = Ledger(self.profile.root)

        self.profile.survey(run)
        self.session: Session = resources.enter_context(closing(request.issuer.connect(run)))
        run.say("trust", _how_verified(self.session.contact))

        self.unlockable = self._lock()
        self.installed = self.profile.installed()
        self.record = standing.current_record(self.ledger.load(), self.installed)
        if self.record and self.record.phase == "leaving":
            raise Failure(standing.unfinished(self.record, self.profile.root))
        self.standing = standing.assess(
            self.installed,
            self.record,
            self.session.contact,
            profile=self.profile.name,
            name=request.name,
            name_given=request.name_given,
            force=self.options.force,
            now=datetime.now(UTC),
        )
        ips = request.ips or default_ips(self.session.contact)
        self.identity = Identity(self.standing.name, ips, request.sans)
        self.addresses = SubjectAltNames()  # The Node's, if this machine has registered one.
        self.claim = Claim(self.identity, self.profile.root, run, force=self.options.force)
        run.result.update(
            node_name=self.identity.name,
            node_ips=[str(ip) for ip in ips],
            profile=self.profile.name,
            kubeconfig=str(self.profile.kubeconfig),
            dry_run=self.options.dry_run,
            changed=False,
            files=[],
            started=False,
            registered=False,
        )

    def perform(self) -> None:
        grant = self._installed_grant()
        if grant and (not self.record or self.record.is_complete):
            return self._already_joined(grant)
        is_new = grant is None
        # What an unfinished run saved is more than the files that it got as far as writing.
        grant = self.session.resume(self.identity, self.ledger.pending) or grant
        if grant is None:
            self.session.check_secret()
        readers = [self.session.api] if self.session.api else []
        settings = read_settings(readers, self.session.contact.release)
        name_checked = self._preflight(settings, check_name=is_new)
        if self.options.dry_run:
            return self._rehearse()

        grant = grant or self.session.obtain(self.identity, self.ledger.pending)
        api = self._as_node(grant.server, grant.client)
        if is_new and not name_checked and not grant.bound:
            self.claim.check_as_node(api, self.ledger.pending, discard=grant.replaceable)
        if settings.kubelet is None or settings.kubeadm is None:
            settings = read_settings([api, *readers], self.session.contact.release)
        try:
            return self._enrol(grant, api, settings)
        except Failure as failure:
            if failure.finding.cause in _REFUSALS and grant.replaceable and not grant.bound:
                self.ledger.pending.discard("client")
            raise

    def _lock(self) -> OSError | None:
        """Without privileges the lock fails; the host checks then say so, together with all the rest."""
        try:
            if not self.options.dry_run:
                self.resources.enter_context(self.ledger.lock(self.run))
        except PermissionError as problem:
            return problem
        return None

    def _as_node(self, server: Server, client: KeyPair) -> Api:
        return self.resources.enter_context(Api(server, Credential(pair=client), self.run))

    def _installed_grant(self) -> IssuedCredentials | None:
        """The credentials that are in place, if the cluster accepts them."""
        client, server = self.standing.client, self.session.server_for(self.installed.server)
        if client is None or server is None:
            return None
        reply = self._as_node(server, client).call("GET", node_path(self.identity.name))
        self.run.result["registered"] = reply.ok
        if reply.ok:
            self.addresses = Node.of(reply.json()).addresses
        return None if reply.status == 401 else IssuedCredentials(server, client)

    def _preflight(self, settings: ClusterSettings, *, check_name: bool) -> bool:
        """Raise everything that is wrong at once. Says whether the secret could read the Node."""
        refuse_control_plane(self.profile)
        enrolment = Enrolment(self.identity, settings, signed_serving=False)
        findings = [
            *self.standing.objections,
            *self.profile.preflight(self.session.contact, enrolment, self.request.ignore),
        ]
        reply = (
            self.session.api.call("GET", node_path(self.identity.name))
            if self.session.api and check_name
            else None
        )
        if reply and reply.ok:
            findings += self.claim.objections(Node.of(reply.json()))
        errors = [finding for finding in findings if finding.severity == "error"]
        self.run.note(*(finding for finding in findings if finding not in errors))
        if errors:
            raise Failure(*errors)
        if self.unlockable:
            raise self.unlockable
        return reply is not None and reply.status in (200, 404)

    def _rehearse(self) -> None:
        self.session.check_rights()
        self.run.result.update(
            server=self.session.contact.endpoint.url, files=[str(path) for path in self.profile.paths()]
        )

    def _enrol(self, grant: IssuedCredentials, api: Api, settings: ClusterSettings) -> None:
        mode = self.options.serving_cert
        record = standing.continued_record(self.record, self.profile, self.identity.name, grant.server)
        expected = serving.is_expected(self.profile, settings, record, bound=grant.bound)
        signed = mode == "always" or (mode == "auto" and (expected or self.session.contact.signs_serving))
        configuration = self.profile.configure(
            Enrolment(self.identity, settings, signed, grant.extras), self.run
        )
        server = self.profile.kept_server() or written_server(
            self.request.server, grant.server, self.session.contact, self.run
        )

        outcome = self._serving(api, grant.serving) if signed else serving.Serving()
        if not signed:
            self.run.note(serving.going_without(self.identity, kubelet_will_ask=settings.kubelet_asks))
        credentials = Credentials(server, grant.client, outcome.pair, grant.extras)
        record = replace(
            record,
            server=server.endpoint.url,
            profile_options=self.profile.options,
            serving_names=tuple(self.identity.names.texts()) if signed else (),
            approve=record.approve or self.options.approve,
        )
        stored = self.profile.store(credentials)
        # A new node starts working with its last file; one that works already must go on working.
        wanted = [*stored, *configuration] if self.installed.client else [*configuration, *stored]
        record = self._install(record, wanted, credentials)
        if signed and (obstacle := self.profile.serving_obstacle()):
            self.run.note(obstacle.as_warning())
        self._start(record, api, outcome)

    def _serving(self, api: Api, granted: KeyPair | None = None) -> serving.Serving:
        if granted:
            return serving.Serving(granted)
        held = self.installed.signed_serving
        if self.standing.client and serving.fits(held, self.identity, datetime.now(UTC)):
            return serving.Serving(held)
        others = [self.session.api] if self.session.api else []
        if self.options.approve and (kept := self.profile.kept_server()) and not self.installed.node_name:
            # A kubeconfig that stays and is not a node's is usually an administrator's.
            others.append(self.resources.enter_context(Api(kept, self.installed.credential, self.run)))
        insist = serving.insists(self.options.serving_cert, self.profile)
        return serving.ask(
            api, self.ledger.pending, self.identity, others, approve=self.options.approve, insist=insist
        )

    def _install(self, record: Record, wanted: list[State], credentials: Credentials) -> Record:
        if changes := outstanding(wanted):
            record = self.ledger.install(replace(record, phase="installing"), wanted)
            self.run.say("write", f"Wrote {self.profile.kubeconfig} and the files that go with it")
        record = replace(record, phase="installed")
        self.ledger.save(record)
        self.ledger.pending.discard("" if credentials.serving or not record.serving_names else "client")
        written = dict.fromkeys(str(change.path) for change in changes if not isinstance(change, Absent))
        self.run.result.update(describe(credentials), changed=bool(changes), files=list(written))
        return record

    def _start(self, record: Record, api: Api, outcome: serving.Serving) -> None:
        profile, run = self.profile, self.run
        services = None if self.options.no_start else profile.services(run)
        if services is None:
            run.result["start_command"] = profile.start_command(self.identity)
            run.note(outcome.warning)
            if profile.root.is_host and not self.options.no_start:
                run.note(no_service_manager(profile.unit, run.result["start_command"]))
            if not profile.root.is_host:
                self.ledger.save(replace(record, phase="joined"))
            return
        run.result.update(changed=True, started=True)
        if self.options.no_wait:
            profile.restart(services)
        else:
            node = start_and_confirm(profile, services, api, self.identity.name)
            run.result["registered"] = True
            run.say("confirm", f"Node {node.name} registered with {node.addresses}")
        self.ledger.save(replace(record, phase="joined"))
        run.note(outcome.for_a_started_kubelet())

    def _already_joined(self, grant: IssuedCredentials) -> None:
        assert self.installed.server is not None
        credentials = Credentials(self.installed.server, grant.client, self.installed.signed_serving)
        self.run.result.update(describe(credentials))
        self.run.say("check", f"This machine has already joined as {self.identity.name}")
        if not self.run.result["registered"] and self.profile.root.is_host:
            self.run.note(node_missing(self.profile.unit, self.identity.name))
        held = self.addresses or (
            credentials.serving.leaf.names if credentials.serving else SubjectAltNames()
        )
        self.run.note(standing.address_not_applied(SubjectAltNames.of(self.request.ips), held))
        mode = self.options.serving_cert
        owed = self.profile.needs_serving or self.ledger.pending.holds(serving_issuer.LABEL)
        awaited = mode == "always" or (mode == "auto" and owed)
        if self.options.dry_run:
            return
        api = self._as_node(grant.server, grant.client)
        mender = Mender(self.profile, self.ledger, self.record, self.identity.name, self.run)
        if credentials.serving is None and awaited:
            # An earlier run went on without it, or this one insists.
            refuse_control_plane(self.profile)
            if obstacle := self.profile.serving_obstacle():
                raise Failure(obstacle)
            outcome = self._serving(api)
            self.run.note(outcome.warning)
            if outcome.pair:
                mender.install(replace(credentials, serving=outcome.pair), approve=self.options.approve)
        mender.finish(api, start=not self.options.no_start, confirm=not self.options.no_wait)
        if self.run.result["changed"]:
            mender.drop_pending()


def _how_verified(contact: ClusterFacts) -> str:
    release = f" (Kubernetes {contact.release})" if contact.release else ""
    means = "the CA that you named" if contact.vouched else "the token's signature alone, without a pin"
    return f"Verified {contact.endpoint}{release} by {contact.means or means}"
