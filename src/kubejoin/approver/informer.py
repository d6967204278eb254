"""Keeps up with one collection: list, watch, and list again when the watch cannot go on."""

import json
import math
import random
import threading
import time
from collections.abc import Callable

from kubejoin.findings import Failure, Json, TransientFailure
from kubejoin.formats.fields import dig, text_at
from kubejoin.kube import faults
from kubejoin.kube.api import Api
from kubejoin.kube.listing import for_each
from kubejoin.kube.transport import Reply

# An idle watch and a dead connection are equally silent, so each watch is short, and the server must end it.
_WATCH_SECONDS = (8, 10)
_SILENT_SECONDS = 18.0
# These four are those of client-go's tools/cache/reflector.go.
_FIRST_PAUSE = 0.8
_LONGEST_PAUSE = 30.0
_FORGIVEN_SECONDS = 120.0
_SHORTEST_WATCH = 1.0

_LONGEST_ASKED = 300  # The approver is blind for as long as it waits.
_LONGEST_KEY = (
    253 + 1 + 63
)  # Only a CSR's name can be longer, by up to a megabyte, and no client makes one so.

Sink = Callable[[str, Json | None], None]
"""Takes an object's key and its new content, or None when it is gone."""


def relist_pause(breaks: int, at_least: float, chance: float) -> float:
    """Seconds to wait after a break that follows `breaks` others. `chance` is from 0 to 1."""
    doubled = min(_LONGEST_PAUSE, _FIRST_PAUSE * 2.0 ** min(breaks, 16))
    return max(doubled, min(at_least, _LONGEST_ASKED)) * (1 + chance)


class Informer:
    """A list and a watch that keep a cache of one collection up to date."""

    def __init__(self, api: Api, path: str, sink: Sink, **query: str) -> None:
        self.path = path
        self.restarts = 0
        self._api = api
        self._sink = sink
        self._query = query
        self._keys: set[str] = set()
        self._version = ""
        self._heard_at = -math.inf

    @property
    def is_watching(self) -> bool:
        """Whether the watch has shown activity recently, with no break since the last full list."""
        return time.monotonic() - self._heard_at < _SILENT_SECONDS

    def load(self) -> None:
        seen: set[str] = set()

        def take(item: Json) -> None:
            if len(_key(item)) > _LONGEST_KEY:
                return
            seen.add(_key(item))
            self._keys.add(_key(item))
            self._sink(_key(item), item)

        self._version = for_each(self._api, self.path, take, seen.clear, **self._query)
        for key in self._keys - seen:
            self._sink(key, None)
        self._keys = seen

    def follow(self, stop: threading.Event) -> None:
        breaks, broke_at = 0, -math.inf
        while not stop.is_set():
            try:
                if not self._version:
                    self.load()
                self._watch(stop)
            except Failure as failure:
                self._version, self._heard_at = "", -math.inf
                self.restarts += 1
                breaks = 0 if time.monotonic() - broke_at > _FORGIVEN_SECONDS else breaks + 1
                broke_at = time.monotonic()
                asked = failure.after if isinstance(failure, TransientFailure) else 0
                pause = relist_pause(breaks, asked, random.random())
                self._tell(failure, pause)
                stop.wait(pause)

    def _tell(self, failure: Failure, pause: float) -> None:
        finding, run = failure.finding, self._api.run
        said = f"Listing {self.path.rpartition('/')[2]} again in {pause:.1f}s."
        if isinstance(failure, _Expired):
            run.say("watch", f"{said} The server no longer has the version that was watched.")
        else:
            said = " ".join((said, finding.summary, *finding.evidence))
            run.say("watch", said, level="warning", cause=finding.cause)

    def _hear(self) -> None:
        self._heard_at = time.monotonic()

    def _watch(self, stop: threading.Event) -> None:
        """One watch. It raises `Failure` when events may have been missed."""
        api, started, version = self._api, time.monotonic(), self._version
        seconds = random.randint(*_WATCH_SECONDS)
        for event in api.watch(
            self.path, version, seconds, self._hear, allowWatchBookmarks="true", **self._query
        ):
            kind, item = event.get("type"), dig(event, "object")
            if stop.is_set():
                return
            if kind == "ERROR" or not isinstance(item, dict):
                raise self._refusal(item)
            self._version = text_at(item, "metadata", "resourceVersion")
            if kind == "DELETED":
                self._keys.discard(_key(item))
                self._sink(_key(item), None)
            elif kind != "BOOKMARK" and len(_key(item)) <= _LONGEST_KEY:
                self._keys.add(_key(item))
                self._sink(_key(item), item)
            self._hear()
        if self._version == version and time.monotonic() - started < _SHORTEST_WATCH:
            problem = ConnectionError("the watch ended as soon as it began")
            raise TransientFailure(faults.interrupted(api.server.endpoint, problem, api.run.advice))
        self._hear()

    def _refusal(self, status: object) -> Failure:
        code, asked = dig(status, "code"), dig(status, "details", "retryAfterSeconds")
        reply = Reply(
            "WATCH", self.path, code if isinstance(code, int) else 0, {}, json.dumps(status).encode()
        )
        kind = _Expired if code == 410 else TransientFailure
        return kind(self._api.refusal(reply).finding, after=asked if isinstance(asked, int) else 0)


class _Expired(TransientFailure):
    """The server's history no longer reaches back to the watch's version, which is no fault."""


def _key(item: Json) -> str:
    name, namespace = text_at(item, "metadata", "name"), text_at(item, "metadata", "namespace")
    return f"{name}.{namespace}" if namespace else name
