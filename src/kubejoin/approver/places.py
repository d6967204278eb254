"""Gives a pool's machine its binding, and takes the binding back once its Node has gone."""

import random
import secrets
import time
from collections.abc import Callable
from dataclasses import replace

from kubejoin.approver.binding_cache import place_in
from kubejoin.approver.model import ClusterSnapshot, Stale, Verdict
from kubejoin.approver.pool_rule import is_vacated
from kubejoin.approver.view import View
from kubejoin.cluster import binder
from kubejoin.cluster.binding import Binding, binding_path
from kubejoin.cluster.intent import Intent
from kubejoin.cluster.token_secret import server_time
from kubejoin.findings import TransientFailure
from kubejoin.formats.fields import text_at
from kubejoin.kube.api import Api, node_path
from kubejoin.kube.csr import Csr

_WATCH_SECONDS = 10.0
_GIVE_WAY_SECONDS = 0.3
_ABANDONED_SECONDS = 30.0  # Removing an intent is safe at any time; this only spares a run that is slow.


def take_place(
    api: Api, view: View, csr: Csr, wanted: Binding, judge: Callable[[ClusterSnapshot], Verdict]
) -> None:
    """Write a new binding, by the method of `cluster/intent.py`. Raises `Stale` if it is no longer to be had.

    The watch stands in for that method's list, so a join costs the same in a pool of any size. Of two replicas, or
    a replica and an administrator, the later to announce sees the other's intent or binding, and gives way.
    """
    assert wanted.place
    cache, node = view.cache, wanted.node
    intent = Intent(node, secrets.token_hex(8), (*wanted.holds, place_in(wanted.place.pool)), alone=True)

    def still_approves() -> bool:
        verdict = judge(view.snapshot(csr, node, own=intent))
        return verdict.outcome == "approve" and verdict.binding is not None and not verdict.binding.version

    with cache.lock:
        if not still_approves():
            raise Stale
        cache.reserve(intent)
    try:
        if not (reply := binder.hold_the_place(api, intent)).ok:
            cache.catch_up()
            raise TransientFailure(api.refusal(reply).finding) if reply.status == 409 else api.refusal(reply)
        intent = replace(intent, version=text_at(reply.json(), "metadata", "resourceVersion"))
        is_free = api.get_or_none(node_path(node)) is None
        with cache.having_seen(intent, api.run.stretched(_WATCH_SECONDS)) as is_current:
            is_free = is_free and is_current and still_approves()
        if not (is_free and binder.write_over(api, wanted, intent)):
            binder.remove_intent(api, intent)
            time.sleep(random.random() * _GIVE_WAY_SECONDS)  # Two that gave way together do not meet again.
            raise Stale
    finally:
        cache.release(intent)
        cache.catch_up()


def tend_places(api: Api, view: View) -> None:
    """Note whose Node has registered, and free the places that are vacated. Each write names the version it saw."""
    cache, now = view.cache, server_time(api)
    with cache.lock:
        members = [each for each in cache.bindings.values() if each.place]
        intents = list(cache.intents.values()) if cache.pool_tokens else []
    for binding in members:
        assert binding.place
        place = replace(binding.place, registered=binding.place.registered or view.has_registered(binding))
        if is_vacated(place, now, node_exists=view.has_node(binding.node)):
            _free(api, binding)
        elif place != binding.place:
            noted = replace(binding, place=place).config_map()
            binder.unless_changed(api, "PATCH", binding_path(binding.node), noted)
    for intent, since in intents:
        if (now - since).total_seconds() > api.run.stretched(_ABANDONED_SECONDS):
            binder.remove_intent(api, intent)
    cache.catch_up()


def _free(api: Api, binding: Binding) -> None:
    assert binding.place
    version = {"preconditions": {"resourceVersion": binding.version}}
    is_gone = api.get_or_none(node_path(binding.node)) is None
    if is_gone and binder.unless_changed(api, "DELETE", binding_path(binding.node), version):
        said = f"Freed the place of {binding.node} in pool {binding.place.pool}, because it has no Node."
        api.run.say("pool", said, node=binding.node)
