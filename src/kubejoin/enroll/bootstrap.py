"""The standard issuer: a bootstrap token, or a discovery file's credential, and the CSR API."""

import json
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property

from kubejoin.enroll import discovery_file, discovery_findings
from kubejoin.enroll.base import ClusterFacts, Identity, IssuedCredentials
from kubejoin.enroll.csr_enrollment import CSREnrollment, approve_command, held_by_policy, not_looked_at
from kubejoin.enroll.discovery import Trust, Verified, discover
from kubejoin.enroll.discovery_file import DiscoveryFile, Download
from kubejoin.findings import Cause, Failure, Finding, Malformed, TransientFailure, bad_input, command, error
from kubejoin.formats.fields import text_at
from kubejoin.frozen import frozen
from kubejoin.host.pending import PendingStore, label_for
from kubejoin.kube import csr as csr_api
from kubejoin.kube.admission import NAMES_ANNOTATION, Kind, kind_of
from kubejoin.kube.api import Api
from kubejoin.kube.csr import Csr
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.server import Credential, Server, UnverifiedServer
from kubejoin.kube.transport import Reply, parse_object
from kubejoin.pki.certificate import load_bundle
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.pin import pins_of
from kubejoin.pki.request import Subject
from kubejoin.pki.token import BootstrapToken
from kubejoin.run import Run

NODE_CLIENT_ROLE = "system:certificates.k8s.io:certificatesigningrequests:nodeclient"


@frozen
class BootstrapIssuer:
    """The issuer that exchanges a bootstrap token, or a discovery file's credential, through the CSR API.

    What the operator gives wins over what a discovery file says.
    `known` is the server that a joined node has; its TLS name and proxy go on being used.
    """

    targets: tuple[Endpoint, ...]
    trust: Trust
    token: BootstrapToken | None
    file: DiscoveryFile | Download | None = None
    known: Server | None = None

    @property
    def has_secret(self) -> bool:
        return bool(self.token or self.file)

    @property
    def target_names_a_ca(self) -> bool:
        return False

    def connect(self, run: Run) -> "BootstrapSession":
        candidates, trust, credential = self.plan(run)
        latest: list[Api] = []

        def keep(anonymous: Api) -> None:
            while latest:
                latest.pop().close()
            latest.append(anonymous)

        try:
            verified = discover(candidates, trust, run, keep)
            api = Api(verified.server, credential, run)
            api.take_over(latest[0])
        finally:
            for each in latest:
                each.close()
        return BootstrapSession(verified, trust, api)

    def plan(self, run: Run) -> tuple[list[UnverifiedServer], Trust, Credential]:
        """The servers to try, what to trust, and what to send to the one that verifies."""
        file = discovery_file.download(self.file, run) if isinstance(self.file, Download) else self.file
        candidates = [self._candidate(target) for target in self.targets]
        trust, credential = self.trust, Credential(self.token.reveal() if self.token else None)
        if file:
            endpoints = self.targets or (file.server.endpoint,)
            candidates = [replace(file.server.unverified(), endpoint=endpoint) for endpoint in endpoints]
            trust, credential = replace(trust, ca=trust.ca or file.server.ca), credential or file.credential
            _check_complete(trust, has_credential=bool(credential or self.known))
        return candidates, trust, credential

    def _candidate(self, target: Endpoint) -> UnverifiedServer:
        if self.known and self.known.endpoint == target:
            return self.known.unverified()
        return UnverifiedServer(target, proxy=self.known.proxy if self.known else None)


def _check_complete(trust: Trust, *, has_credential: bool) -> None:
    if not trust.vouched:
        raise bad_input("The discovery file holds no CA, and no pin was given.", fix=discovery_file.FIX)
    if not has_credential:
        raise bad_input(
            "The discovery file holds no credential, and no token was given.",
            fix="Add --token or --token-file.",
        )


def token_of(credential: Credential) -> BootstrapToken | None:
    """The credential's token, if that is a bootstrap token."""
    with suppress(Malformed):
        return BootstrapToken.parse(credential.token or "")
    return None


def user_of(credential: Credential) -> str:
    """Who the API server takes it for, where that can be told without asking."""
    if credential.pair:
        return credential.pair.leaf.common_name
    return f"system:bootstrap:{token.id}" if (token := token_of(credential)) else ""


class BootstrapSession:
    """A connection to a verified cluster, as the bootstrap credential."""

    def __init__(self, verified: Verified, trust: Trust, api: Api) -> None:
        self.api = api
        self._verified = verified
        self._trust = trust
        self._run, self._advice = api.run, api.run.advice.control_plane
        self._token = token_of(api.credential)
        self.contact = ClusterFacts(
            endpoint=verified.server.endpoint,
            chain=(*verified.peer.chain, *(verified.server.ca or ())),
            vouched=trust.vouched,
            local_address=verified.peer.local_address,
            release=api.release(),
            clock_offset=verified.clock_offset,
            advertised=verified.info.advertised() if verified.info else None,
        )

    def close(self) -> None:
        self.api.close()

    def server_for(self, installed: Server | None) -> Server | None:
        return self._verified.server

    def check_secret(self) -> None:
        def authenticate() -> None:
            reply = self.api.attempt("GET", "/version")
            if reply.status == 401:
                raise TransientFailure(
                    self._refusal(reply).finding, retry_for=discovery_findings.NEW_TOKEN_SECONDS
                )

        if self.contact.release is None:  # A server that told its version has accepted the credential.
            self._run.retry(authenticate)
            self.contact = replace(self.contact, release=self.api.release())
        token = self._trust.token
        if token and not self._trust.ca and self._verified.signature(token) == "missing":
            self._run.note(discovery_findings.token_not_signed(token, self._advice, self._verified.info))

    def check_rights(self) -> None:
        if self.api.can_i("create", csr_api.GROUP, csr_api.RESOURCE) is False:
            raise self._may_not_ask(f"{self._user} may not create {csr_api.RESOURCE}")

    def resume(self, identity: Identity, pending: PendingStore) -> IssuedCredentials | None:
        label = self._label(identity)
        saved, key = parse_object(pending.read(f"{label}.json") or b""), pending.saved_key(label)
        with suppress(Malformed):
            pair = KeyPair(load_bundle(text_at(saved, "certificate").encode()), key) if key else None
            if pair and pair.leaf.not_after > datetime.now(UTC):
                return IssuedCredentials(self._verified.server, pair, saved.get("bound") is True)
        return None

    def obtain(self, identity: Identity, pending: PendingStore) -> IssuedCredentials:
        label, further = self._label(identity), SubjectAltNames.of(identity.ips) | identity.extra
        enrollment = CSREnrollment(
            self.api,
            pending,
            label,
            Subject.node(identity.name),
            csr_api.CLIENT_SIGNER,
            requester=self._user,
            refusal=self._refusal,
            # A pool's approver binds the node to these. Any other pays them no attention.
            annotations={NAMES_ANNOTATION: ",".join(further.texts())},
        )
        self._run.say("client", f"Asked for a client certificate in CSR {enrollment.csr.name}")
        pair = enrollment.wait(self._why_pending)
        bound = kind_of(enrollment.csr) is not None
        # Kept, because the token may have expired by the time that an unfinished join is run again.
        # A pool's place lapses, so there the next run asks again.
        if kind_of(enrollment.csr) is not Kind.POOL:
            saved = {"certificate": enrollment.csr.certificate.decode(errors="replace"), "bound": bound}
            pending.write(f"{label}.json", json.dumps(saved).encode())
        return IssuedCredentials(self._verified.server, pair, bound)

    @property
    def _user(self) -> str:
        return user_of(self.api.credential)

    def _label(self, identity: Identity) -> str:
        return label_for("client", identity.name, *sorted(pins_of(self._verified.server.ca)))

    def _refusal(self, reply: Reply) -> Failure:
        if reply.status == 403:
            return self._may_not_ask(str(reply))
        if not self._token:
            return self.api.refusal(reply)
        return Failure(
            discovery_findings.token_refused(
                self._token, self._verified.signature(self._token), reply, self._advice
            )
        )

    def _may_not_ask(self, evidence: str) -> Failure:
        user = self._user or "USER"
        name, role = f"kubejoin:bootstrap:{user.rpartition(':')[2]}", "--clusterrole=system:node-bootstrapper"
        return Failure(
            error(
                Cause.BOOTSTRAP_RBAC_MISSING,
                "The cluster accepts the credential, but does not let it ask for a certificate.",
                evidence,
                fix="On the control plane, make a token in the usual group with "
                f"{self._advice.new_token}, or let "
                f"this one ask: {command('kubectl', 'create', 'clusterrolebinding', name, role, f'--user={user}')}",
            )
        )

    @cached_property
    def _approved_automatically(self) -> bool | None:
        return self.api.can_i("create", csr_api.GROUP, csr_api.RESOURCE, subresource="nodeclient")

    def _why_pending(self, csr: Csr) -> Finding:
        if kind_of(csr):
            return held_by_policy(csr, [self.api]) or not_looked_at(csr)
        if self._approved_automatically:
            return error(
                Cause.CLIENT_CSR_UNAPPROVED,
                f"The controller manager has not approved CSR {csr.name}: it is down, or far behind.",
                f"{csr.requester} has the right to automatic approval, and the CSR has no condition",
                fix="On the control plane, check that kube-controller-manager runs and holds its lease: "
                "kubectl -n kube-system get lease kube-controller-manager",
            )
        return error(
            Cause.CLIENT_CSR_UNAPPROVED,
            f"CSR {csr.name} awaits approval, and nothing approves this token's requests automatically.",
            f"{csr.requester} may not create {csr_api.RESOURCE}/nodeclient",
            fix=f"To approve later joins too, bind ClusterRole {NODE_CLIENT_ROLE} to the token's group. "
            f"For this one, run on the control plane: {approve_command(csr.name)}",
        )
