"""Reads a node's recovery keys, and what its cluster offers. It changes nothing."""

from contextlib import suppress
from pathlib import Path

from kubejoin.cluster.binding import Binding, binding_path
from kubejoin.cluster.recovery import TOKEN_ID, is_recovery_token
from kubejoin.cluster.token_secret import StoredToken, secret_path, server_time
from kubejoin.findings import Malformed
from kubejoin.host.reading import read_file
from kubejoin.kube.api import Api
from kubejoin.lifecycle.installed import is_denied
from kubejoin.lifecycle.recovery.keys import RecoveryKeys
from kubejoin.lifecycle.recovery.model import Offer, Recovery


def read_keys(path: Path) -> Recovery | None:
    """None for a user who may not look."""
    try:
        return Recovery(path, RecoveryKeys.load(read_file(path)) if path.exists() else None)
    except PermissionError:
        return None
    except Malformed as problem:
        return None if is_denied(problem) else Recovery(path, damage=str(problem))


def read_offer(api: Api, node: str) -> Offer | None:
    """The binding comes first, so that where recovery is off no node is seen to ask for a Secret."""
    reply = api.call("GET", binding_path(node))
    secret = api.get_or_empty(secret_path(TOKEN_ID)) if reply.ok or reply.status == 404 else {}
    stored = StoredToken.of(secret)
    if not (stored.token and is_recovery_token(stored, server_time(api))):
        return None
    with suppress(Malformed):
        binding = Binding.of(reply.json())
        return Offer(stored.token, binding, binding.awaits_a_machine(server_time(api)))
    return Offer(stored.token, None)
