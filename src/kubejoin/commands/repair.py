"""Mends a node in place, whichever tool joined it. Its Node and its pods stay."""

from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime

from kubejoin.commands import inputs
from kubejoin.commands.local import LocalNode, open_node
from kubejoin.enroll.base import Identity, IssuedCredentials, Session
from kubejoin.enroll.serving import LABEL
from kubejoin.findings import Cause, Failure, Finding, Report, bad_input, error, printable, unsupported
from kubejoin.host.accounts import is_another_users
from kubejoin.kube.api import Api, node_path
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.inputs import listed, read_addresses, read_name, read_names
from kubejoin.kube.nodes import Node
from kubejoin.kube.server import Credential, Server
from kubejoin.kube.settings import read_settings
from kubejoin.lifecycle import health, serving, standing
from kubejoin.lifecycle.address import default_ips
from kubejoin.lifecycle.claim import Claim
from kubejoin.lifecycle.describe import describe
from kubejoin.lifecycle.mending import Mender
from kubejoin.lifecycle.profile import Credentials
from kubejoin.options import DEFAULT_TIMEOUT, RepairOptions
from kubejoin.pki.certificate import chains_to
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.pin import pins_of
from kubejoin.run import Listener, Run

_OTHER_CA = error(
    Cause.NODE_CA_WRONG,
    "The node's CA did not sign for the target.",
    fix="Repair it with a token of that cluster.",
)


def repair(options: RepairOptions, *, progress: Listener | None = None) -> Report:
    """`result["actions"]` lists what was mended, or with `dry_run` what would be."""
    run = Run(options.timeout or DEFAULT_TIMEOUT, progress)

    def everything() -> None:
        if options.unsafe_skip_ca_verification:
            raise unsupported("Repairing without verifying the CA", fix="Give the cluster's pin or CA file.")
        with ExitStack() as resources:
            node = resources.enter_context(open_node(options, run, lock=not options.dry_run))
            node.require(changing=True)
            _Repair(node, options, run, resources).perform()
            run.note(*node.profile.cautions())

    return run.report(everything)


class _Repair:
    def __init__(self, node: LocalNode, options: RepairOptions, run: Run, resources: ExitStack) -> None:
        self.node, self.options, self.run, self.resources = node, options, run, resources
        self.name = self._name()
        self.ips, self.sans = read_addresses(options.node_ips, "--node-ip"), read_names(options.sans, "--san")
        self.issuer = inputs.read_issuer(listed(options.targets), options, self._known_server(), node.profile)
        self.mender = Mender(node.profile, node.ledger, node.record, self.name, run)
        names_a_ca = (
            options.pins or options.ca_file or options.discovery_file or self.issuer.target_names_a_ca
        )
        if not names_a_ca and self.issuer.has_secret and is_another_users(node.profile.kubeconfig):
            raise bad_input(
                f"{node.profile.kubeconfig} belongs to another user, so its CA cannot vouch for where a token goes.",
                fix="Add the cluster's pin with --discovery-token-ca-cert-hash, or its CA with --ca-file.",
            )
        if not names_a_ca:
            self.mender.spared = node.ca_files
            run.note(*health.ca_faults(node))
        self.grant: IssuedCredentials | None = None
        self.approve = options.approve or bool(node.record and node.record.approve)
        run.result.update(node_name=self.name, profile=node.profile.name, dry_run=options.dry_run, actions=[])
        try:
            self.session: Session = resources.enter_context(closing(self.issuer.connect(run)))
        except Failure as failure:
            if names_a_ca:
                raise
            raise Failure(health.with_repair_advice(failure.finding, node)) from None

    def perform(self) -> None:
        installed, now = self.node.installed, datetime.now(UTC)
        server = self.session.server_for(installed.server)
        self._plan_files(server)
        api = self._api(server, installed.credential) if server and installed.credential else None
        reply = api.call("GET", node_path(self.name)) if api else None
        client = installed.client if installed.node_name else None
        if reply is None or reply.status == 401:
            fault = (
                health.refused(self.node, reply, now)
                if reply
                else next(health.file_faults(self.node), _OTHER_CA)
            )
            if obstacle := self.node.profile.client_obstacle():
                raise Failure(replace(fault, fix=obstacle.fix))
            if not self.issuer.has_secret:
                raise Failure(fault)
            self._plan("client certificate", fault.summary)
            if self.options.dry_run:
                self._foretell_serving(server)
                return
            server, client, api = self._bootstrap()
            reply = api.call("GET", node_path(self.name))
        assert server is not None and api is not None
        if health.is_anonymous(reply):
            raise Failure(health.arrives_anonymous(server.endpoint, reply))

        if reply.status == 404 and not (client or self.options.node_name or self.node.known_name):
            raise Failure(_guessed_wrong(self.node))
        credentials = Credentials(
            server, client, installed.serving, self.grant.extras if self.grant else None
        )
        self.run.result.update(describe(credentials))
        registered = Node.of(reply.json()) if reply.ok else None
        has_work = bool(self.run.result["actions"])
        urgent = (
            not has_work or read_settings([api], self.session.contact.release).expects_serving_certificate
        )
        identity = self._plan_serving(registered, server, urgent=urgent)
        if self.options.dry_run:
            return
        if has_work:
            # The node gets back to work before anybody is waited for to approve a serving certificate.
            self.mender.install(credentials, approve=self.options.approve)
            self.mender.finish(api)
        if identity:
            others = [self.session.api] if self.session.api and self.issuer.has_secret else []
            pair = (
                self._granted_serving(identity)
                or serving.ask(
                    api, self.node.ledger.pending, identity, others, approve=self.approve, insist=True
                ).pair
            )
            self.mender.install(replace(credentials, serving=pair), approve=self.options.approve)
        self.mender.finish(api)
        self.mender.drop_pending()

    def _foretell_serving(self, server: Server | None) -> None:
        """For a dry run on a node that cannot ask for itself: as much as the token may see."""
        self.session.check_secret()
        api = self.session.api
        body = api.get_or_empty(node_path(self.name)) if api else None
        settings = read_settings([api] if api else [], self.session.contact.release)
        self._plan_serving(
            Node.of(body) if body else None, server, urgent=settings.expects_serving_certificate
        )

    def _name(self) -> str:
        given = None if self.options.node_name is None else read_name(self.options.node_name, "--node-name")
        if given and self.node.installed.node_name not in (None, given):
            raise Failure(standing.other_name(self.node.name, given))
        return given or read_name(self.node.name, "The node's name")

    def _known_server(self) -> Server:
        installed, record = self.node.installed, self.node.record
        if installed.server:
            return replace(installed.server, ca=installed.ca)
        targets = listed(self.options.targets) or ([record.server] if record and record.server else [])
        if not targets and not self.options.discovery_file:
            raise bad_input(
                f"{self.node.profile.kubeconfig} is missing or damaged, so the cluster's address is unknown.",
                *self.node.installed.broken.values(),
                fix=f"Name it: {self.node.suggest('repair', 'HOST:PORT')}",
            )
        # With a target or a discovery file, this endpoint is never used.
        recorded = record.server if record and record.server else "https://localhost"
        return Server(Endpoint.parse(recorded), installed.ca)

    def _api(self, server: Server, credential: Credential) -> Api:
        return self.resources.enter_context(Api(server, credential, self.run))

    def _plan(self, what: str, why: str) -> None:
        self.run.result["actions"].append({"what": what, "why": printable(why)})
        self.run.say("plan", f"{'Would replace' if self.options.dry_run else 'Replacing'} the {what}. {why}")

    def _plan_files(self, server: Server | None) -> None:
        installed = self.node.installed
        if server and any(
            ca != server.ca and path not in self.mender.spared for path, ca in installed.cas.items()
        ):
            self._plan("CA", f"The cluster's is {', '.join(pins_of(server.ca))}.")
        if server and installed.server and installed.server.endpoint != server.endpoint:
            self._plan("endpoint", f"It moves from {installed.server.endpoint} to {server.endpoint}.")
        for path, problem in (installed.broken | installed.untidy).items():
            self._plan(f"file {path}", f"{problem[:1].upper()}{problem[1:]}.")
        if server and not self.run.result["actions"]:
            client = installed.client if installed.node_name else None
            for step in self.mender.steps(Credentials(server, client, installed.serving)):
                self._plan(f"file {step.path}", "It is missing.")

    def _obtain(self, identity: Identity) -> IssuedCredentials:
        pending = self.node.ledger.pending
        self.grant = self.grant or self.session.resume(identity, pending)
        if self.grant is None:
            self.session.check_secret()
            self.grant = self.session.obtain(identity, pending)
        return self.grant

    def _granted_serving(self, identity: Identity) -> KeyPair | None:
        pair = self._obtain(identity).serving if self.session.contact.signs_serving else None
        return pair if pair and not identity.names - pair.leaf.names else None

    def _bootstrap(self) -> tuple[Server, KeyPair, Api]:
        pending = self.node.ledger.pending
        identity = Identity(self.name, self.ips or default_ips(self.session.contact), self.sans)
        grant = self._obtain(identity)
        api = self._api(grant.server, Credential(pair=grant.client))
        if not grant.bound and not (self.node.installed.node_name or self.node.record):
            # Nothing that is left here proves that the name is this machine's.
            Claim(identity, self.node.profile.root, self.run, self.options.force).check_as_node(
                api, pending, discard=grant.replaceable
            )
        return grant.server, grant.client, api

    def _plan_serving(
        self, registered: Node | None, server: Server | None, *, urgent: bool
    ) -> Identity | None:
        """Whom to ask a serving certificate for, if one is needed. One that is merely self-signed can wait."""
        installed, mode = self.node.installed, self.options.serving_cert
        held = installed.signed_serving
        reported = registered.addresses if registered else SubjectAltNames()
        before = (
            held.leaf.names
            if held
            else SubjectAltNames.of(self.node.record.serving_names if self.node.record else ())
        )
        ips = (
            tuple(dict.fromkeys([*reported.ips, *self.ips]))
            or before.ips
            or default_ips(self.session.contact)
        )
        identity = Identity(
            self.name, ips, SubjectAltNames(reported.dns) | SubjectAltNames(before.dns) | self.sans
        )

        faults = list(
            health.serving_faults(self.node, registered, server.ca if server else None, datetime.now(UTC))
        )
        if held:
            faults = [
                fault for fault in faults if fault.severity == "error" or fault.cause == Cause.NODE_IP_WRONG
            ]
            if missing := (SubjectAltNames(ips=self.ips) | self.sans) - held.leaf.names:
                faults.append(_lacking(f"It is not valid for {missing}."))
            # After a run that changed the CA and left its CSR waiting, only that CSR shows what is owed.
            was_ours = chains_to(held.chain, installed.ca or ()) or self.node.ledger.pending.holds(LABEL)
            if server and was_ours and not chains_to(held.chain, server.ca or ()):
                faults.append(_lacking("It comes from the CA that is being replaced."))
        elif not faults and (mode == "always" or self.sans or before):
            faults.append(_lacking("The node has none."))
        can_wait = not urgent and mode == "auto" and installed.serving is not None and held is None
        if not faults or mode == "never" or can_wait:
            self.run.note(*(fault.as_warning() for fault in faults))
            return None
        if obstacle := self.node.profile.serving_obstacle():
            self.run.note(replace(obstacle, evidence=(faults[0].summary,)))
            return None
        self._plan("serving certificate", f"{faults[0].summary} The new one is for {identity.names}.")
        return identity


def _guessed_wrong(node: LocalNode) -> Finding:
    return error(
        Cause.NODE_NOT_REGISTERED,
        f"The cluster has no Node {node.name}, which is this machine's host name.",
        f"{node.profile.kubeconfig} holds no node's certificate that would give the name",
        fix=f"Find it with `kubectl get nodes`, and run: {node.suggest('repair', '--node-name', 'NAME')}",
    )


def _lacking(summary: str) -> Finding:
    return error(
        Cause.SERVING_CERT_SELF_SIGNED, summary, fix="Run `kubejoin repair` without --serving-cert never."
    )
