"""The CSRs that await a decision. Requesters take turns, and each one's newest request goes first."""

import math
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Collection
from dataclasses import dataclass

from kubejoin.findings import Failure
from kubejoin.kube.admission import Kind, kind_of
from kubejoin.kube.csr import Csr

_AT_ONCE = 2  # For one requester, so that a flood never holds every worker.
_AT_ONCE_FOR_A_POOL = 8  # All its machines are one requester, and each admission takes four round trips.


@dataclass
class Entry:
    """One CSR in the work queue.

    `lane` is whose turn it takes: as a rule, its requester's. `outcome`, `rules` and `message` are from the last
    verdict; `due` is when to judge it again even if nothing changes.
    `failure` is why the last attempt failed. It `is_unfinished` if a retry may get further, and
    `is_stale` if the server has something newer than what was judged.
    """

    csr: Csr
    arrived: float
    lane: str
    outcome: str = ""
    rules: frozenset[str] = frozenset()
    message: str = ""
    reported_at: float = -math.inf
    due: float = 0.0
    failure: Failure | None = None
    is_unfinished: bool = False
    is_stale: bool = False


class WorkQueue:
    """The CSRs that await a decision, handed to the workers one requester at a time."""

    def __init__(self) -> None:
        self._lock = threading.Condition()
        self._entries: dict[str, Entry] = {}
        # Requesters in turn, each with its requests oldest first.
        self._queued: OrderedDict[str, dict[str, None]] = OrderedDict()
        self._lanes: dict[str, set[str]] = {}
        self._busy: Counter[str] = Counter()
        self._working: set[str] = set()
        self._again: set[str] = set()

    def put(self, csr: Csr, lane: str = "") -> None:
        with self._lock:
            entry = self._entries.get(csr.name)
            if entry and entry.csr.version == csr.version:
                return
            if entry and entry.csr.event_path == csr.event_path:
                entry.csr = csr
            else:
                self.drop(csr.name)
                self._entries[csr.name] = entry = Entry(csr, time.monotonic(), lane or csr.requester)
                self._lanes.setdefault(entry.lane, set()).add(csr.name)
            self._enqueue(entry)

    def drop(self, name: str) -> None:
        with self._lock:
            if (entry := self._entries.pop(name, None)) is None:
                return
            self._lanes[entry.lane].remove(name)
            if not self._lanes[entry.lane]:
                del self._lanes[entry.lane]
            # A replica that stands by takes nothing, so its queue must shrink here.
            if queue := self._queued.get(entry.lane):
                queue.pop(name, None)
                if not queue:
                    del self._queued[entry.lane]

    def wake(self, rules: Collection[str] | None) -> None:
        """Queue what is due, and what one of `rules` stopped; None stands for every rule."""
        with self._lock:
            now = time.monotonic()
            for name, entry in self._entries.items():
                if name in self._working:
                    if rules is None or rules:
                        self._again.add(name)  # Its verdict may rest on what has just changed.
                elif rules is None or not entry.rules.isdisjoint(rules) or 0 < entry.due <= now:
                    self._enqueue(entry)

    def take(self, seconds: float) -> Entry | None:
        """The next entry, which the caller must hand to `done`."""
        with self._lock:
            return self._lock.wait_for(self._next, seconds)

    def done(self, entry: Entry) -> None:
        with self._lock:
            name, lane = entry.csr.name, entry.lane
            self._working.discard(name)
            self._busy[lane] -= 1
            if not self._busy[lane]:
                del self._busy[lane]
            if name in self._again and name in self._entries:
                self._enqueue(self._entries[name])
            self._again.discard(name)
            self._lock.notify()

    def size(self, lane: str) -> int:
        with self._lock:
            return len(self._lanes.get(lane, ()))

    def start_waiting(self, entry: Entry, limit: int) -> bool:
        """Mark `entry` as waiting, unless `limit` requests of its lane are. It is atomic, so the limit is exact."""
        with self._lock:
            if (
                sum(self._entries[name].outcome == "wait" for name in self._lanes.get(entry.lane, ()))
                >= limit
            ):
                return False
            entry.outcome = "wait"
            return True

    def is_idle(self) -> bool:
        with self._lock:
            return not self._queued and not self._working

    def waiting(self) -> list[Entry]:
        with self._lock:
            return list(self._entries.values())

    def _enqueue(self, entry: Entry) -> None:
        name, lane = entry.csr.name, entry.lane
        if name in self._working:
            self._again.add(name)
            return
        entry.due = 0.0
        self._queued.setdefault(lane, {})[name] = None
        self._lock.notify()

    def _share(self, lane: str) -> int:
        newest = self._entries[next(reversed(self._queued[lane]))]
        return _AT_ONCE_FOR_A_POOL if kind_of(newest.csr) is Kind.POOL else _AT_ONCE

    def _next(self) -> Entry | None:
        lane = next((each for each in self._queued if self._busy[each] < self._share(each)), None)
        if lane is None:
            return None
        name, _ = self._queued[lane].popitem()
        if self._queued[lane]:
            self._queued.move_to_end(lane)
        else:
            del self._queued[lane]
        self._busy[lane] += 1
        self._working.add(name)
        return self._entries[name]
