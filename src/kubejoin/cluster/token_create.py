"""Creates a bootstrap token, plain, bound or a pool's, whose join command works at once."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import TypedDict

from kubejoin.admin_options import TokenOptions
from kubejoin.cluster import key_secret, probes, publication, shared_keys
from kubejoin.cluster.approver_check import absent_approver, approved_as_any_node, outdated_approver
from kubejoin.cluster.cloud_init import cloud_config
from kubejoin.cluster.control_plane import read_configuration
from kubejoin.cluster.distribution import Distribution, Recogniser, connect
from kubejoin.cluster.new_token import NewToken
from kubejoin.cluster.pool_tokens import NewPoolToken
from kubejoin.cluster.publication import Survey
from kubejoin.cluster.remedies import Remedies
from kubejoin.cluster.rights import ASK, BE_ANY_NODE, allows_everything, openings, token_may
from kubejoin.cluster.session import eventually
from kubejoin.cluster.shared_keys import SharedKeys
from kubejoin.cluster.switches import namespace_path, switches_of
from kubejoin.cluster.token_binding import TokenBinding
from kubejoin.cluster.token_request import TokenRequest, read_token_request
from kubejoin.cluster.token_secret import StoredToken, server_time
from kubejoin.cluster.tokens import drop_signatures
from kubejoin.cluster.undoing import clean_up, left_behind
from kubejoin.findings import Cause, Failure, Finding, Report, warning
from kubejoin.host import files
from kubejoin.host.backups import write_named
from kubejoin.host.root import Root
from kubejoin.kube import kubeconfig
from kubejoin.kube.api import Api
from kubejoin.kube.server import Server
from kubejoin.pki.certificate import stamp
from kubejoin.pki.pin import pins_of
from kubejoin.run import Listener, start_run

_UNSIGNING_SECONDS = 5.0


class TokenResult(TypedDict, total=False):
    """The result of `token create`. `token`, `join_command` and `cloud_init` hold the secret."""

    token: str
    ca_cert_hashes: list[str]
    endpoint: str
    expires: str | None
    join_command: str
    cloud_init: str
    node: str | None
    pool: str | None
    discovery_file: str | None
    dry_run: bool


def create_token(
    options: TokenOptions,
    recognise: Recogniser,
    progress: Listener | None,
    deliver: Callable[[Report], None] | None = None,
) -> Report:
    """`token create`. `deliver` is given the report while the token can be taken back, which it is if that raises."""
    run = start_run(options, progress)
    result: TokenResult = {}

    def everything() -> None:
        request = read_token_request(options)
        with connect(options, run, recognise) as (api, distribution):
            if request.needs_the_approver:
                distribution.require_nodes("A pool" if request.pool else "A bound token")
            if distribution.members:
                request = request.for_members(distribution.members.group)
            creation = _Creation(api, options, request, distribution)
            # Until the token is handed over, whatever ends the run takes it back.
            with ExitStack() as undo:
                made = creation.create(undo)
                creation.check()
                if deliver:
                    deliver(run.report(lambda: None, made))
                result.update(made)
                undo.pop_all()
            try:
                creation.revoke_earlier()
            except KeyboardInterrupt:
                # A token that was delivered works, so the run has succeeded. What is left has been named.
                if not deliver:
                    summary = f"Token {request.token.id} was made and bound, and nobody received it."
                    run.warn(left_behind(request.token.id, summary))
                    raise

    return run.report(everything, result)


class _Creation:
    def __init__(
        self, api: Api, options: TokenOptions, request: TokenRequest, distribution: Distribution
    ) -> None:
        self.api, self.run, self.options, self.request = api, api.run, options, request
        self.token = request.token
        self.remedies = Remedies(distribution.advice)
        self._members = distribution.members
        self._binding: TokenBinding | None = None
        self._pool: NewPoolToken | None = None
        self._is_signed = False
        self.found = found = publication.survey(api)
        endpoint = request.endpoint or found.join_endpoint()
        same = endpoint == api.server.endpoint and request.file
        self.server = Server(endpoint, found.ca_for(endpoint), api.server.tls_server_name if same else None)

    def create(self, undo: ExitStack) -> TokenResult:
        api, request, options, server = self.api, self.request, self.options, self.server
        endpoint = server.endpoint
        expires = server_time(api) + timedelta(seconds=request.ttl) if request.ttl else None
        expires = expires and expires.replace(microsecond=0)  # As it is stored.
        keys = self._shared_keys() if request.key else None
        if request.binding:
            open_to_all = self._check_it_is_limited()
            self._binding = TokenBinding(api, options, replace(request.binding, expires=expires))
            self.run.note(open_to_all)
        elif request.pool:
            open_to_all = self._check_it_is_limited()
            self._pool = NewPoolToken(api, replace(request.pool, expires=expires))
            self.run.note(open_to_all)

        if options.dry_run:
            self.run.say("token", "Dry run: nothing was created, so the command below will not work")
        else:
            self._create(expires, self._binding, undo)
            if keys and request.key and request.binding:
                undo.callback(self._drop_keys)
                key_secret.upload(api, keys, request.key, request.binding)
                self.run.say(
                    "token", "Uploaded the shared keys, encrypted, for this token alone and for 2h at most"
                )
        line = request.join_command(endpoint, pins_of(server.ca))
        return TokenResult(
            token=self.token.reveal(),
            ca_cert_hashes=list(pins_of(server.ca)),
            endpoint=endpoint.url if endpoint.prefix else endpoint.authority,
            expires=stamp(expires) if expires else None,
            join_command=line,
            cloud_init=cloud_config(line, self._discovery_file(server) if request.file else None),
            node=request.binding.node if request.binding else None,
            pool=request.pool.pool if request.pool else None,
            discovery_file=str(request.file) if request.file else None,
            dry_run=options.dry_run,
        )

    def check(self) -> None:
        """Warn of whatever would keep the join command from working."""
        server = self.server
        named = replace(server.endpoint, host=server.tls_server_name or server.endpoint.host)
        self.run.note(*self.found.doubts(named, self.remedies.advice))
        # The token exists by now, so an administrator who may not look further must still be given it.
        try:
            self._check_discovery(self.found)
            self._check_rights()
        except Failure as failure:
            self.run.note(failure.finding.as_warning())

    def revoke_earlier(self) -> None:
        """This cannot be taken back, so it comes last."""
        if self._binding:
            self._binding.revoke_earlier()

    def _shared_keys(self) -> SharedKeys:
        """Refuses a control-plane token before anything has been changed."""
        configuration = read_configuration(self.api)
        shared_keys.stable_endpoint(configuration)
        assert configuration
        contents, trusted = shared_keys.on_this_host(Root(), configuration), self.server.ca or ()
        fix = "Run this on a control-plane host of this cluster, as a user who may read its keys."
        return shared_keys.checked(contents, configuration, trusted, server_time(self.api), fix=fix)

    def _drop_keys(self) -> None:
        summary = f"The keys that were uploaded for token {self.token.id} could not be deleted again."
        clean_up(
            self.api, lambda api: key_secret.delete(api, self.token.id), left_behind(self.token.id, summary)
        )

    def _discovery_file(self, server: Server) -> str:
        return kubeconfig.render(server, {"token": self.token.reveal()})

    def _check_it_is_limited(self) -> Finding | None:
        """Refuses a token that Kubernetes would approve. The warning is for other tokens that it would."""
        if unsafe := approved_as_any_node(self.api, "this token", self.token.id, self.request.groups):
            raise Failure(
                replace(unsafe, fix="Leave out --groups. Or: " * bool(self.options.groups) + unsafe.fix)
            )
        found = openings(self.api)
        if not found:
            return None
        # An administrator who may not read the namespace still gets the token.
        switches = switches_of(self.api.get_or_empty(namespace_path()))
        return self.remedies.plain_tokens_approved(found, switches)

    def _create(self, expires: datetime | None, binding: TokenBinding | None, undo: ExitStack) -> None:
        api, request, token = self.api, self.request, self.token
        description = self.options.description.encode(errors="replace").decode()
        stored = StoredToken(token.id, token, expires, request.usages, request.groups, description)
        new = NewToken(api, stored)
        undo.callback(self._unsign)
        if binding:
            undo.callback(binding.undo)
        if self._pool:
            undo.callback(self._pool.undo)
        undo.callback(new.discard)  # The last to be added is the first to run.
        new.store()
        if "authentication" in request.usages and not probes.authenticates(api, token, request.groups):
            raise Failure(self.remedies.tokens_off())
        if request.file:
            self._write(request.file, self._discovery_file(self.server).encode())
        if binding:
            binding.bind(new)
        if self._pool:
            self._pool.store()
            new.confirm()
        self._sign()

    def _write(self, path: Path, content: bytes) -> None:
        if kept := write_named(path, content, files.PRIVATE).backup:
            self.run.say("write", f"Kept the earlier {path.name} as {kept}")
        self.run.say("write", f"Wrote {path}; copy it to the machine, and keep it secret")

    def _sign(self) -> None:
        try:
            full = publication.publish(self.api)
            self._is_signed = True
            self.run.note(full if "signing" in self.request.usages else None)
        except Failure as failure:
            why = failure.finding
            rights = "Use a credential that may list Secrets in kube-system and update cluster-info."
            self.run.note(
                warning(
                    Cause.TOKEN_NOT_SIGNED,
                    "kubejoin could not sign cluster-info; unless a controller does, only a pinned join works.",
                    why.summary,
                    *why.evidence,
                    fix=rights if why.cause == Cause.PERMISSION_DENIED else self.remedies.prepare,
                )
            )

    def _unsign(self) -> None:
        if self._is_signed:
            with self.run.at_most(self.run.stretched(_UNSIGNING_SECONDS)):
                drop_signatures(self.api)

    def _check_discovery(self, found: Survey) -> None:
        if self.request.file:
            return
        if finding := probes.probe_anonymous(self.api, self.remedies):
            self.run.note(finding)
        elif not found.published_ca:
            summary = "cluster-info does not hold the cluster's current CA, so the join command cannot work."
            self.run.note(warning(Cause.CLUSTER_INFO_CA_STALE, summary, fix=self.remedies.prepare))

    def _check_rights(self) -> None:
        api, request, run = self.api, self.request, self.run
        retry_for = (
            probes.CACHE_SECONDS if request.needs_the_approver else 0
        )  # Its grant may be a moment old.
        if "authentication" not in request.usages:
            summary = (
                "This token has only the signing usage, so a join needs another in --tls-bootstrap-token."
            )
            run.note(warning(Cause.BOOTSTRAP_AUTH_DISABLED, summary, fix="Leave out --usages."))
        elif request.needs_the_approver and self.options.dry_run:
            self._check_approver()
        elif not eventually(run, retry_for, lambda: token_may(api, ASK, self.token.id, request.groups)):
            own_groups = (
                "Bind ClusterRole system:node-bootstrapper to one of its groups, or leave out --groups."
            )
            summary = "This token may not ask for a certificate, so the join command cannot work."
            run.note(
                warning(
                    Cause.BOOTSTRAP_RBAC_MISSING,
                    summary,
                    fix=own_groups if self.options.groups else self.remedies.prepare,
                )
            )
        elif request.needs_the_approver:
            self._check_approver()
        elif allows_everything(api):
            run.note(self.remedies.authorization_off())
        elif self._members:
            if not token_may(api, self._members.approval, self.token.id, request.groups):
                summary = "Nothing approves this token's requests, so no member can register with it."
                fix = "Leave out --groups." if self.options.groups else self.remedies.prepare
                run.note(warning(Cause.BOOTSTRAP_RBAC_MISSING, summary, fix=fix))
        elif not token_may(api, BE_ANY_NODE, self.token.id, request.groups):
            run.note(
                warning(
                    Cause.CLIENT_CSR_UNAPPROVED,
                    "Nothing approves this token's requests, so a join will wait for approval by hand.",
                    fix="Make a bound token instead: kubejoin token create --node NAME --ip IP",
                )
            )

    def _check_approver(self) -> None:
        if self.request.pool:
            waits = "a pool's joins wait"
            self.run.note(outdated_approver(self.api, waits) or absent_approver(self.api, waits))
        elif not self.request.key:  # A control-plane host signs its own certificates.
            self.run.note(absent_approver(self.api, "a bound token's join waits"))
