"""Lists, changes and removes bindings."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypedDict, cast

from kubejoin.cluster import claims
from kubejoin.cluster.binding import Binding, binding_path
from kubejoin.cluster.distribution import Recogniser, connect
from kubejoin.cluster.grants import ensure_namespace
from kubejoin.cluster.session import remove
from kubejoin.cluster.token_secret import read_tokens, server_time
from kubejoin.cluster.tokens import DeleteResult, drop_signatures
from kubejoin.findings import Cause, Json, Malformed, Report, bad_input, error
from kubejoin.kube.admin import connect_admin
from kubejoin.kube.api import Api
from kubejoin.kube.inputs import listed, read_name
from kubejoin.options import AdminOptions, BindingOptions, DeleteOptions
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
            live = {each.id for each in read_tokens(api) if each.live(server_time(api))}
        run.note(*map(found.complaint, found.unreadable))
        result["bindings"] = [
            _described(binding) | {"state": state_of(binding, binding.token_id in live)}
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

            def attempt() -> tuple[Binding, bool]:
                found = claims.read_bindings(api)
                earlier = found.readable.get(claim.node)
                wanted = replace(earlier, listed=claim.listed) if earlier else claim
                claims.check_claim(wanted, found, reserved)
                if not options.dry_run:
                    ensure_namespace(api, dry_run=False, made=[])
                    claims.store(api, wanted, earlier)
                return wanted, wanted != earlier

            binding, changed = run.retry(attempt)
        result.update(cast(BindingResult, _described(binding)))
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


def state_of(binding: Binding, token_lives: bool) -> str:
    """The word that `binding list` shows for a binding's token."""
    if binding.key:
        return "spent"
    return "no-token" if not binding.token_id else "waiting" if token_lives else "expired"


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


def _described(binding: Binding) -> Json:
    return {key: value for key, value in binding.stored().items() if key != "version"}
