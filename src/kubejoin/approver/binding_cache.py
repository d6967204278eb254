"""The approver's watched copy of kubejoin's namespace: bindings, the intents to write them, and pool tokens."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime

from kubejoin.approver.index import Index
from kubejoin.approver.informer import Informer
from kubejoin.approver.model import ClusterSnapshot
from kubejoin.cluster.binding import COLLECTION, COMPONENT, LABELS, NAMESPACE, Binding, node_of
from kubejoin.cluster.intent import PLACEHOLDER, Intent
from kubejoin.cluster.pool import POOL, PoolToken, token_id_of
from kubejoin.cluster.token_secret import server_time
from kubejoin.findings import Json, Malformed
from kubejoin.formats.fields import text_at
from kubejoin.formats.rfc3339 import parse_time
from kubejoin.kube.api import Api

_SELECTOR = f"{COMPONENT} in ({LABELS[COMPONENT]},{PLACEHOLDER},{POOL})"
_ROOM = ("vacancy", "pool-size")
_RULES = ("binding", "ownership", "consistency", "reserved", "control-plane", "token", "recovery-key", *_ROOM)


def place_in(pool: str) -> str:
    """How an intent says that it takes a place in a pool."""
    return f"pool {pool}"


def _owner(intent: Intent) -> str:
    """One run of `binding import` has many intents."""
    return f"{intent.node} {intent.run}"


class BindingCache:
    """`changed` is told which rules deserve another look; () is all.

    Whoever holds `lock` sees one state: an intent does not turn into a binding meanwhile.
    """

    def __init__(self, api: Api, changed: Callable[[tuple[str, ...]], None]) -> None:
        self.informer = Informer(api, COLLECTION, self._take, labelSelector=_SELECTOR)
        self.lock = threading.Condition()
        self.is_watched = True
        self.bindings: dict[str, Binding] = {}
        self.pool_tokens: dict[str, PoolToken] = {}
        self.intents: dict[str, tuple[Intent, datetime]] = {}
        """By node, each with when it was made, or else first seen."""
        self._api, self._run, self._changed = api, api.run, changed
        self._bound, self._announced, self._reserved = Index(), Index(), Index()
        self._members: Counter[str] = Counter()
        self._unreadable: frozenset[str] = frozenset()

    def add_to(
        self, snapshot: ClusterSnapshot, node: str, token_id: str, own: Intent | None
    ) -> ClusterSnapshot:
        """The asker's `own` intent is left out."""

        def runs(held: str) -> set[str]:
            return {*self._announced.owners(held), *self._reserved.owners(held)} - {
                _owner(own) if own else ""
            }

        return replace(
            snapshot,
            binding=self.bindings.get(node),
            bound_to=self._bound.owners,
            unreadable=self._unreadable,
            pool_token=self.pool_tokens.get(token_id),
            being_bound=lambda name: bool(runs(name)),
            pool_size=lambda pool: self._members[pool] + len(runs(place_in(pool))),
        )

    def reserve(self, intent: Intent) -> None:
        """Keep this process's other workers from what `intent` holds, until the watch has it."""
        self._reserved.put(_owner(intent), intent.holds)

    def release(self, intent: Intent) -> None:
        with self.lock:
            if self._reserved.put(_owner(intent), ()):
                self._changed(_ROOM)

    @contextmanager
    def having_seen(self, intent: Intent, seconds: float) -> Iterator[bool]:
        """Holds the lock. True means that the copy has `intent`, and so all that was written before it."""

        def has_it() -> bool:
            seen = self.intents.get(intent.node)
            # A list that is under way has some objects and not others.
            is_whole = self.informer.is_watching or not self.is_watched
            return is_whole and seen is not None and seen[0].run == intent.run

        with self.lock:
            self.catch_up()
            yield self.lock.wait_for(has_it, seconds if self.is_watched else 0)

    def catch_up(self) -> None:
        """Where no watch does that."""
        if not self.is_watched:
            with self.lock:
                self.informer.load()

    def _take(self, key: str, item: Json | None) -> None:
        named = {"metadata": {"name": key.removesuffix(f".{NAMESPACE}")}}
        with self.lock:
            if (token_id := token_id_of(named)) is not None:
                self._take_pool_token(token_id, item)
                return
            intent = Intent.of(item) if item else None
            self._take_binding(node_of(named), None if intent and intent.alone else item)
            self._take_intent(node_of(named), intent, item)
            self.lock.notify_all()

    def _take_pool_token(self, token_id: str, item: Json | None) -> None:
        try:
            token = PoolToken.of(item) if item else None
        except Malformed as problem:
            token = None
            self._run.say("pool", f"The rules of token {token_id} cannot be read: {problem}", level="error")
        if token:
            self.pool_tokens[token_id] = token
        else:
            self.pool_tokens.pop(token_id, None)
        self._changed(_ROOM)

    def _take_intent(self, node: str, intent: Intent | None, item: Json | None) -> None:
        now = server_time(self._api)
        earlier, since = self.intents.pop(node, (None, now))
        is_same = earlier is not None and intent is not None and earlier.run == intent.run
        if earlier and not is_same:
            self._announced.put(_owner(earlier), ())
            self._changed(_ROOM)
        if intent:
            made = text_at(item, "metadata", "creationTimestamp") if intent.alone else ""
            self.intents[node] = intent, parse_time(made) if made else since if is_same else now
            self._announced.put(_owner(intent), (node, *intent.holds))
            self._reserved.put(_owner(intent), ())

    def _take_binding(self, node: str, item: Json | None) -> None:
        try:
            binding = Binding.of(item) if item else None
        except Malformed as problem:
            self._unreadable |= {node}
            self._keep(node, None)
            self._run.say("binding", f"The binding of {node} cannot be read: {problem}", level="error")
            return
        is_same = self.bindings.get(node) == binding
        self._keep(node, binding)
        self._bound.put(node, binding.names.texts() if binding else ())
        if node in self._unreadable:
            self._unreadable -= {node}
            self._changed(())
        elif not is_same:
            self._changed(_RULES)

    def _keep(self, node: str, binding: Binding | None) -> None:
        for each, step in ((self.bindings.get(node), -1), (binding, 1)):
            if each and each.place:
                self._members[each.place.pool] += step
        if binding:
            self.bindings[node] = binding
        else:
            self.bindings.pop(node, None)
