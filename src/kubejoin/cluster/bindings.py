"""Lists, changes and removes bindings."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from kubejoin.cluster import claims
from kubejoin.cluster.binding import Binding, binding_path
from kubejoin.cluster.grants import ensure_namespace
from kubejoin.cluster.session import connected, remove
from kubejoin.cluster.token_secret import read_tokens, server_time
from kubejoin.cluster.tokens import drop_signatures
from kubejoin.findings import Cause, Json, Malformed, Report, bad_input, error
from kubejoin.kube.api import Api
from kubejoin.kube.inputs import listed, read_name
from kubejoin.options import AdminOptions, BindingOptions, DeleteOptions
from kubejoin.run import Listener, Run


def list_bindings(options: AdminOptions, *, progress: Listener | None = None) -> Report:
    """Every binding, in `result["bindings"]`."""
    run = Run(None, progress)

    def everything() -> None:
        with connected(options, run) as api:
            found = claims.read_bindings(api)
            live = {each.id for each in read_tokens(api) if each.live(server_time(api))}
        run.note(*map(found.complaint, found.unreadable))
        run.result["bindings"] = [
            _described(binding) | {"state": state_of(binding, binding.token_id in live)}
            for binding in found.readable.values()
        ]

    return run.report(everything)


def set_binding(options: BindingOptions, *, progress: Listener | None = None) -> Report:
    """Replace a node's addresses and DNS names. A node without a binding gets one that has no token."""
    run = Run(None, progress)

    def everything() -> None:
        claim = claims.read_claim(options.node, options.ips, options.dns)
        with connected(options, run) as api:
            reserved = claims.service_identities(api)

            def attempt() -> None:
                found = claims.read_bindings(api)
                earlier = found.readable.get(claim.node)
                wanted = replace(earlier, listed=claim.listed) if earlier else claim
                claims.check_claim(wanted, found, reserved)
                if not options.dry_run:
                    ensure_namespace(api, dry_run=False, made=[])
                    claims.store(api, wanted, earlier)
                run.result.update(_described(wanted), changed=wanted != earlier, dry_run=options.dry_run)

            api.run.retry(attempt)

    return run.report(everything)


def delete_bindings(options: DeleteOptions, *, progress: Listener | None = None) -> Report:
    """Delete the bindings of the nodes in `names`, and their tokens. Nodes and certificates stay."""
    run = Run(None, progress)

    def everything() -> None:
        nodes = dict.fromkeys(read_name(text, "The name", how="") for text in listed(options.names))
        if not nodes:
            raise bad_input("No node is given.", fix="Name one that `kubejoin binding list` shows.")
        with connected(options, run) as api:
            _delete(api, list(nodes), options.dry_run)

    return run.report(everything)


def state_of(binding: Binding, token_lives: bool) -> str:
    if binding.key:
        return "spent"
    return "no-token" if not binding.token_id else "waiting" if token_lives else "expired"


def _delete(api: Api, nodes: Sequence[str], dry_run: bool) -> None:
    deleted: list[str] = []
    api.run.result.update(deleted=deleted, dry_run=dry_run)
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
        deleted.append(node)
    if revoked:
        drop_signatures(api)


def _described(binding: Binding) -> Json:
    return {key: value for key, value in binding.stored().items() if key != "version"}
