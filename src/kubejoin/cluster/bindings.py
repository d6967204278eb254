"""Lists, changes and removes bindings."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import TypedDict, cast

from kubejoin.admin_options import AdminOptions, BindingOptions, DeleteOptions
from kubejoin.cluster import claims
from kubejoin.cluster.binder import Binder, Choice
from kubejoin.cluster.binding import Binding, binding_path
from kubejoin.cluster.distribution import Recogniser, connect
from kubejoin.cluster.grants import ensure_namespace
from kubejoin.cluster.session import remove
from kubejoin.cluster.token_secret import StoredToken, read_tokens, server_time
from kubejoin.cluster.tokens import DeleteResult, drop_signatures
from kubejoin.cluster.undoing import clean_up, unsettled
from kubejoin.findings import Cause, Json, Malformed, Report, bad_input, error
from kubejoin.kube.admin import connect_admin
from kubejoin.kube.api import Api
from kubejoin.kube.inputs import listed, read_name
from kubejoin.run import Listener, start_run


class BindingListResult(TypedDict, total=False):
    """The result of `binding list`."""

    bindings: list[Json]


class BindingResult(TypedDict, total=False):
    """The result of `binding set`: the stored fields, and whether they changed."""

    node: str
    ips: list[str]
    dns: list[str]
    token_id: str
    replace: bool
    key: str
    changed: bool
    dry_run: bool


def list_bindings(options: AdminOptions, *, progress: Listener | None = None) -> Report:
    """Every binding, in `result["bindings"]`."""
    run = start_run(options, progress)
    result: BindingListResult = {}

    def everything() -> None:
        with connect_admin(options, run) as api:
            found = claims.read_bindings(api)
            tokens, now = {each.id: each for each in read_tokens(api)}, server_time(api)
        run.note(*found.findings(), *found.copies(now))
        result["bindings"] = [
            binding.described()
            | {
                "state": state_of(binding, tokens.get(binding.token_id), now),
                "pool": binding.place and binding.place.pool,
                "recovery_counter": binding.recovery and binding.recovery.counter,
            }
            for binding in found.readable.values()
        ]

    return run.report(everything, result)


def set_binding(options: BindingOptions, recognise: Recogniser, progress: Listener | None) -> Report:
    """`binding set`."""
    run = start_run(options, progress)
    result: BindingResult = {}

    def everything() -> None:
        claim = claims.read_claim(options.node, options.ips, options.dns)
        with connect(options, run, recognise) as (api, distribution):
            distribution.require_nodes("A binding")
            reserved = claims.service_identities(api)

            def choose(found: claims.Bindings) -> Binding:
                earlier = found.readable.get(claim.node)
                wanted = replace(earlier, listed=claim.listed) if earlier else claim
                claims.check_claim(wanted, found, reserved)
                return wanted

            found = claims.read_bindings(api)
            binding = choose(found)
            changed = binding != found.readable.get(claim.node)
            if not options.dry_run:
                ensure_namespace(api, dry_run=False, made=[])  # It also keeps kubectl from pruning it.
            if changed and not options.dry_run:
                binding = _set(api, Binder(claim.node), choose)
        result.update(cast(BindingResult, binding.described()))
        result["changed"], result["dry_run"] = changed, options.dry_run

    return run.report(everything, result)


def delete_bindings(options: DeleteOptions, *, progress: Listener | None = None) -> Report:
    """Delete the bindings of the nodes in `names`, and their tokens. Nodes and certificates stay."""
    run = start_run(options, progress)
    result: DeleteResult = {}

    def everything() -> None:
        nodes = dict.fromkeys(read_name(text, "The name", how="") for text in listed(options.names))
        if not nodes:
            raise bad_input("No node is given.", fix="Name one that `kubejoin binding list` shows.")
        with connect_admin(options, run) as api:
            result["deleted"], result["dry_run"] = [], options.dry_run
            for node in _delete(api, list(nodes), options.dry_run):
                result["deleted"].append(node)

    return run.report(everything, result)


def state_of(binding: Binding, token: StoredToken | None, now: datetime) -> str:
    """The word that `binding list` shows for a binding. `token` is the one that has its token's id."""
    if binding.key:
        return "spent"
    if not binding.token_id:
        return "no-token"
    lives = token and token.live(now) and binding.is_for(token.id, token.groups)
    return "waiting" if lives and not binding.has_expired(now) else "expired"


def _set(api: Api, binder: Binder, choose: Choice) -> Binding:
    try:
        return binder.bind(api, choose)
    except BaseException:
        if binder.has_written:
            clean_up(api, binder.settle, unsettled(binder.node))
        raise


def _delete(api: Api, nodes: Sequence[str], dry_run: bool) -> Iterator[str]:
    """Delete each node's binding, and yield the node once that is done."""
    revoked = False
    for node in nodes:
        if (found := api.get_or_none(binding_path(node))) is None:
            fix = "See which there are: kubejoin binding list"
            api.run.note(error(Cause.BINDING_MISSING, f"{node} has no binding.", fix=fix))
            continue
        if not dry_run:
            # The token goes first: only the binding says which it is.
            with suppress(Malformed):
                revoked |= claims.revoke(api, Binding.of(found))
            remove(api, binding_path(node))
        yield node
    if revoked:
        drop_signatures(api)
