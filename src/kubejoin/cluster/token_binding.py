"""Binds a new token to its node, in place of the node's earlier token."""

from functools import partial

from kubejoin.admin_options import TokenOptions
from kubejoin.cluster import claims, grants
from kubejoin.cluster.binder import Binder
from kubejoin.cluster.binding import Binding, binding_path
from kubejoin.cluster.new_token import NewToken
from kubejoin.cluster.session import list_all, remove
from kubejoin.cluster.token_secret import USER_PREFIX
from kubejoin.cluster.tokens import drop_signatures
from kubejoin.cluster.undoing import clean_up, left_behind, unsettled
from kubejoin.findings import Cause, Failure, error
from kubejoin.kube.admission import BOUND_GROUP
from kubejoin.kube.api import Api, node_path, path_of
from kubejoin.kube.csr import CLIENT_SIGNER, Csr, Csrs


class TokenBinding:
    """Making one refuses a binding that is not the node's to have, and changes nothing."""

    def __init__(self, api: Api, options: TokenOptions, wanted: Binding) -> None:
        self._api, self._options, self._wanted = api, options, wanted
        self._binder, self._was_bound = Binder(wanted.node), False
        self._reserved = claims.service_identities(api)
        self._node_exists = api.get_or_none(node_path(wanted.node)) is not None
        self._choose(claims.read_bindings(api))

    def bind(self, token: NewToken) -> None:
        """Raises `Failure` unless `token` still exists once it is bound."""
        api = self._api
        made: list[grants.Change] = []
        grants.ensure_namespace(api, dry_run=False, made=made)
        grants.ensure_grants(api, grants.FOR_BOUND_TOKENS, dry_run=False, made=made)
        for change in made:
            api.run.say(change.action, f"{change.kind} {change.name}: {change.purpose}")
        if self._options.token is not None:  # A random id has had no earlier holder.
            self._delete_earlier_requests()
        self._binder.bind(api, partial(self._choose_again, token))
        self._was_bound = True
        token.confirm()

    def revoke_earlier(self) -> None:
        """Only for when the earlier binding will not be put back.

        No binding names the earlier token any more, so a failure here does not fail the new one.
        """
        for earlier in self._binder.replaced:
            if earlier.token_id not in ("", self._wanted.token_id):
                summary = f"{_earlier_token(earlier)}, could not be deleted. It admits no node now."
                left = left_behind(earlier.token_id, f"Token {summary}")
                clean_up(self._api, partial(_revoke, earlier), left)

    def undo(self) -> None:
        """Put back what was there, unless the token is spent already. It raises no `Failure`."""
        if self._binder.has_written:
            clean_up(self._api, self._put_back, unsettled(self._wanted.node))

    def _put_back(self, api: Api) -> None:
        node, stored = self._wanted.node, self._binder.settle(api)
        if stored is None or stored != self._wanted:
            if self._was_bound and not (stored and self._has_an_earlier_token(stored)):
                self.revoke_earlier()  # No other run knows of it.
            return
        if self._binder.replaced:
            Binder(node).bind(api, partial(self._restored, self._binder.replaced[-1]))
        else:
            version = {"resourceVersion": stored.version}
            if (reply := api.call("DELETE", binding_path(node), {"preconditions": version})).status != 404:
                api.expect(reply)

    def _choose(self, found: claims.Bindings) -> Binding:
        claims.check_claim(self._wanted, found, self._reserved)
        claims.check_vacant(self._wanted, found.readable.get(self._wanted.node), self._node_exists)
        return self._wanted

    def _choose_again(self, token: NewToken, found: claims.Bindings) -> Binding:
        """A write that seems to have failed may have landed, and have been replaced by another run.

        That run deletes this one's token, now or soon. To write again would cost its token too.
        """
        if self._binder.sent:
            try:
                token.confirm()
            except Failure as failure:
                # A run deletes only the token of a binding that it replaced, so the write did land.
                self._was_bound = failure.finding.cause == Cause.TOKEN_EXPIRED_OR_UNKNOWN
                raise
            node = self._wanted.node
            stored = found.readable.get(node)
            if stored and stored.token_id and not self._has_an_earlier_token(stored):
                summary = (
                    f"Another run wrote the binding of {node} at the same time, with token {stored.token_id}."
                )
                fix = "Use that run's token, or run this again to replace it."
                raise Failure(error(Cause.IDENTITY_TAKEN, summary, fix=fix))
        return self._choose(found)

    def _has_an_earlier_token(self, stored: Binding) -> bool:
        return any(
            (each.token_id, each.serial) == (stored.token_id, stored.serial) for each in self._binder.replaced
        )

    def _restored(self, earlier: Binding, found: claims.Bindings) -> Binding:
        if (stored := found.readable.get(earlier.node)) and stored != self._wanted:
            return stored  # Another run has been since.
        claims.check_claim(earlier, found, self._reserved)
        return earlier

    def _delete_earlier_requests(self) -> None:
        """Those of deleted tokens with this id.

        An earlier release's approver would approve them, and a machine that now has this token would wait on
        one. This release's approver refuses them, so an administrator without the rights may go on.
        """
        api, wanted, csrs = self._api, self._wanted, Csrs(self._api)
        try:
            api.expect(csrs.list(limit=1))  # Settles the API version.
            for csr in map(Csr, list_all(api, csrs.path, fieldSelector=f"spec.signerName={CLIENT_SIGNER}")):
                same_id = csr.requester == USER_PREFIX + wanted.token_id and BOUND_GROUP in csr.groups
                if same_id and csr.undecided and not wanted.is_for(wanted.token_id, csr.groups):
                    remove(api, path_of(csrs.path + "/{}", csr.name))
                    api.run.say("token", f"Deleted CSR {csr.name}, which an earlier token with this id filed")
        except Failure as failure:
            if failure.finding.cause != Cause.PERMISSION_DENIED:
                raise


def _revoke(earlier: Binding, api: Api) -> None:
    if claims.revoke(api, earlier):
        api.run.say("token", f"Deleted {_earlier_token(earlier)}")
        drop_signatures(api)


def _earlier_token(earlier: Binding) -> str:
    return f"{earlier.token_id}, the earlier token of {earlier.node}"
