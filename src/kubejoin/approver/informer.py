"""Keeps up with one collection: list, watch, and list again when the watch cannot go on."""

import random
import threading
import time
from collections.abc import Callable

from kubejoin.findings import Failure, Json
from kubejoin.formats.fields import dig, text_at
from kubejoin.kube.api import Api
from kubejoin.kube.listing import for_each
from kubejoin.run import backoff

_WATCH_SECONDS = 60.0  # Also how long a connection that died silently can go unnoticed.

Sink = Callable[[str, Json | None], None]
"""Takes an object's key and its new content, or None when it is gone."""


class Informer:
    """A list and a watch that keep a cache of one collection up to date.

    `synced` is false from any break until the next full list.
    """

    def __init__(self, api: Api, path: str, sink: Sink, **query: str) -> None:
        self.path = path
        self.synced = False
        self.restarts = 0
        self._api = api
        self._sink = sink
        self._query = query
        self._keys: set[str] = set()
        self._version = ""

    def load(self) -> None:
        seen: set[str] = set()

        def take(item: Json) -> None:
            seen.add(_key(item))
            self._keys.add(_key(item))
            self._sink(_key(item), item)

        self._version = for_each(self._api, self.path, take, seen.clear, **self._query)
        for key in self._keys - seen:
            self._sink(key, None)
        self._keys, self.synced = seen, True

    def follow(self, stop: threading.Event) -> None:
        failures = 0
        while not stop.is_set():
            started = time.monotonic()
            try:
                if not self.synced:
                    self.load()
                self.synced = self._watch(stop)
            except Failure as failure:
                self.synced = False
                self._api.run.say(
                    "watch", failure.finding.summary, level="warning", cause=failure.finding.cause
                )
            self.restarts += not self.synced
            failures = failures + 1 if time.monotonic() - started < 1 else 0
            if failures:
                stop.wait(backoff(failures - 1, 0, random.random()))

    def _watch(self, stop: threading.Event) -> bool:
        """False when events may have been missed."""
        seconds = _WATCH_SECONDS * (1 + random.random())
        for event in self._api.watch(
            self.path, self._version, seconds, allowWatchBookmarks="true", **self._query
        ):
            kind, item = event.get("type"), dig(event, "object")
            if kind == "ERROR" or not isinstance(item, dict) or stop.is_set():
                return False
            self._version = text_at(item, "metadata", "resourceVersion")
            if kind == "DELETED":
                self._keys.discard(_key(item))
                self._sink(_key(item), None)
            elif kind != "BOOKMARK":
                self._keys.add(_key(item))
                self._sink(_key(item), item)
        return True


def _key(item: Json) -> str:
    name, namespace = text_at(item, "metadata", "name"), text_at(item, "metadata", "namespace")
    return f"{name}.{namespace}" if namespace else name
