"""Lists and deletes bootstrap tokens."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import TypedDict

from kubejoin.admin_options import AdminOptions, DeleteOptions
from kubejoin.cluster import key_secret
from kubejoin.cluster.binding import COLLECTION, binding_path
from kubejoin.cluster.claims import read_bindings
from kubejoin.cluster.pool import pool_token_path
from kubejoin.cluster.pool_tokens import read_pool_tokens
from kubejoin.cluster.publication import publish
from kubejoin.cluster.session import remove, write
from kubejoin.cluster.token_secret import ID, LONG_AGO, StoredToken, read_tokens, secret_path, server_time
from kubejoin.findings import Cause, Failure, Json, Report, as_input, bad_input, error, printable
from kubejoin.kube.admin import connect_admin
from kubejoin.kube.admission import BOUND_GROUP, POOL_GROUP
from kubejoin.kube.api import Api, path_of
from kubejoin.kube.inputs import listed
from kubejoin.pki.certificate import stamp
from kubejoin.pki.token import BootstrapToken
from kubejoin.run import Listener, start_run

_WHICH = "Give the id of a token that `kubejoin token list` shows, or the whole token."


class TokenListResult(TypedDict, total=False):
    """The result of `token list`."""

    tokens: list[Json]


class DeleteResult(TypedDict, total=False):
    """The result of `token delete` and of `binding delete`."""

    deleted: list[str]
    dry_run: bool


def list_tokens(options: AdminOptions, *, progress: Listener | None = None) -> Report:
    """Every bootstrap token, without its secret, in `result["tokens"]`."""
    run = start_run(options, progress)
    result: TokenListResult = {}

    def everything() -> None:
        with connect_admin(options, run) as api:
            tokens, now = read_tokens(api), server_time(api)
            bound = {each.id: each.groups for each in tokens if BOUND_GROUP in each.groups}
            pooled = {each.id: each.groups for each in tokens if POOL_GROUP in each.groups}
            bindings = read_bindings(api).readable.values() if bound or pooled else ()
            rules = read_pool_tokens(api).values() if pooled else ()
        sizes = Counter(each.place.pool for each in bindings if each.place)
        pools = {
            each.token_id: each.described() | {"nodes": sizes[each.pool]}
            for each in rules
            if each.is_for(pooled.get(each.token_id, ()))
        }
        nodes = {
            each.token_id: each.node
            for each in bindings
            if each.is_for(each.token_id, bound.get(each.token_id, ()))
        }
        result["tokens"] = [
            _described(each, nodes.get(each.id), now) | {"pool": pools.get(each.id)} for each in tokens
        ]

    return run.report(everything, result)


def delete_tokens(options: DeleteOptions, *, progress: Listener | None = None) -> Report:
    """Delete the tokens in `names`, each given by its id or in full. The bindings of their nodes stay."""
    run = start_run(options, progress)
    result: DeleteResult = {}

    def everything() -> None:
        if not (ids := dict.fromkeys(map(_read_id, listed(options.names)))):
            raise bad_input("No token is given.", fix=_WHICH)
        deleted: list[str] = []
        result["deleted"] = deleted
        result["dry_run"] = options.dry_run
        with connect_admin(options, run) as api:
            for token_id in ids:
                path = secret_path(token_id)
                if api.get_or_none(path) if options.dry_run else remove(api, path):
                    deleted.append(token_id)
                if not options.dry_run:
                    key_secret.delete(api, token_id)
            unbound = _unbind(api, ids, dry_run=options.dry_run)
            deleted[:] = [each for each in ids if each in deleted or each in unbound]
            for token_id in ids:
                if token_id not in deleted:
                    run.note(
                        error(Cause.TOKEN_EXPIRED_OR_UNKNOWN, f"There is no token {token_id}.", fix=_WHICH)
                    )
            if deleted and not options.dry_run:
                drop_signatures(api)

    return run.report(everything, result)


def revoke_tokens(api: Api, ids: Collection[str]) -> None:
    """Delete tokens that have done their work. Their bindings stay, for the nodes' later serving CSRs."""
    _unbind(api, ids, dry_run=False)
    for token_id in ids:
        remove(api, secret_path(token_id))
        key_secret.delete(api, token_id)
    drop_signatures(api)


def drop_signatures(api: Api) -> None:
    """Where no controller does. One that stays admits nobody, so failing here fails nothing."""
    with suppress(Failure):
        publish(api)


def _unbind(api: Api, ids: Collection[str], *, dry_run: bool) -> set[str]:
    """The approver cannot see Secrets, so a request that a deleted token has filed must lose its binding.

    So must a pool token lose its rules. Gives the ids for which it changed either.
    """
    changed: set[str] = set()

    def attempt() -> None:
        for token_id in ids:
            path = pool_token_path(token_id)
            if api.get_or_none(path) if dry_run else remove(api, path):
                changed.add(token_id)
        for binding in read_bindings(api).readable.values():
            if binding.token_id not in ids:
                continue
            # A spent one goes on showing which token it was.
            unbound = replace(binding, token_id="", serial="", expires=None)
            wanted = replace(binding, expires=LONG_AGO) if binding.key else unbound
            if wanted != binding:
                changed.add(binding.token_id)
                if not dry_run:
                    write(api, "PATCH", binding_path(binding.node), wanted.config_map())

    # Someone who may only manage tokens has made no bound one.
    if api.call("GET", path_of(COLLECTION, limit=1)).ok:
        api.run.retry(attempt)
    return changed


def _read_id(text: str) -> str:
    with as_input("The token", fix=_WHICH):
        return text if ID.fullmatch(text) else BootstrapToken.parse(text).id


def _described(stored: StoredToken, node: str | None, now: datetime) -> Json:
    description = (
        stored.description.replace(stored.token.secret, "****") if stored.token else stored.description
    )
    return {
        "id": stored.id,
        "valid": stored.live(now),
        "problem": stored.problem(now) or None,
        "expires": stored.expires and stamp(stored.expires),
        "seconds_left": stored.expires and max(0, int((stored.expires - now).total_seconds())),
        "usages": list(stored.usages),
        "groups": list(stored.groups),
        "node": node,
        "description": printable(description),
    }
