"""The approver's threads: watches that feed a work queue, and workers that empty it."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from kubejoin.approver.decisions import carry_out, consider, explain
from kubejoin.approver.informer import Informer
from kubejoin.approver.lease import Election
from kubejoin.approver.model import Policy, Stale, Verdict
from kubejoin.approver.places import tend_places
from kubejoin.approver.policy import MOST_WAITING, in_scope, lane_of
from kubejoin.approver.surplus import Surplus
from kubejoin.approver.trim_for_cache import in_full, trim_for_cache
from kubejoin.approver.view import View
from kubejoin.approver.work_queue import Entry, WorkQueue
from kubejoin.cluster.pool import MOST_NODES
from kubejoin.findings import Cause, Failure, Json, TransientFailure, error
from kubejoin.formats.fields import dig
from kubejoin.kube.admission import is_from_a_shared_token
from kubejoin.kube.api import Api
from kubejoin.kube.csr import CLIENT_SIGNER, SERVING_SIGNER, Csr, Csrs
from kubejoin.pki.reserved import Reserved

# Each has a watch and a thread of its own. The last is for recovery keys, and for what a shared token misfiles.
_SELECTORS = (
    f"spec.signerName={SERVING_SIGNER}",
    f"spec.signerName={CLIENT_SIGNER}",
    f"spec.signerName!={SERVING_SIGNER},spec.signerName!={CLIENT_SIGNER}",
)
_WORKERS = 16
_TICK = 0.1
_LOOK_AGAIN_SECONDS = 60.0  # For what no watch reports, such as DNS.
_LEASE_SECONDS = 2.0  # No watch reports a Node's Lease either, and a node that recovers waits for it.
_CHORE_SECONDS = 0.5
_EVENT_SECONDS = 1800.0  # The server forgets an Event after an hour.


class Controller:
    """The approver's control loop, which watches CSRs and decides on each.

    `observe` is told, for each decision, the seconds since its request was first seen.
    """

    def __init__(self, api: Api, policy: Policy, extra: Reserved, *, dry_run: bool) -> None:
        self.queue = WorkQueue()
        self.decisions: Counter[tuple[str, str]] = Counter()
        self.observe: Callable[[float], None] = lambda seconds: None
        self.election: Election | None = None
        self.view = View(api, extra, self._changed)
        self._run = api.run
        self._policy = policy
        self._dry_run = dry_run
        self._csrs = Csrs(api)
        self._surplus = Surplus()
        self._chores = [partial(tend_places, api, self.view), partial(self._surplus.delete, self._csrs)]
        self._lock = threading.Lock()
        self._stale_rules: set[str] | None = set()
        self._threads: list[threading.Thread] = []
        self.informers = list(self.view.informers)
        self._watches = True

    @property
    def synced(self) -> bool:
        """Whether every cache is up to date. A single pass has no watches, and works from its lists."""
        return (
            self.view.knows_reserved
            and len(self.informers) > len(self.view.informers)
            and (not self._watches or all(informer.is_watching for informer in self.informers))
        )

    @property
    def leading(self) -> bool:
        """Whether this replica decides now."""
        return self.synced and (self.election is None or self.election.leading)

    @property
    def alive(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    @property
    def is_done(self) -> bool:
        """Whether every request has been judged, or has failed in a way that a retry would not change."""
        return self.queue.is_idle() and not any(entry.is_unfinished for entry in self.queue.waiting())

    def load(self) -> None:
        self._csrs.api.expect(self._csrs.list(limit=1))  # Settles the API version.
        self.view.load()
        for selector in _SELECTORS:
            informer = Informer(self._csrs.api, self._csrs.path, self._take, fieldSelector=selector)
            informer.load()
            self.informers.append(informer)

    def run_once(self, stop: threading.Event) -> None:
        self._watches = self.view.cache.is_watched = False
        for chore in () if self._dry_run else self._chores:
            chore()
        self._start(stop, [self._work] * _WORKERS)
        while not self.is_done and self.alive and not stop.wait(0.01):
            if self.queue.is_idle():
                self.queue.wake(())

    def run_until(self, stop: threading.Event) -> None:
        jobs: list[Callable[[threading.Event], None]] = [
            *(informer.follow for informer in self.informers),
            self.view.keep_fresh,
            *(partial(self._repeat, chore) for chore in self._chores if not self._dry_run),
            *[self._work] * _WORKERS,
        ]
        self._start(
            stop, [*jobs, *([partial(self.election.campaign, lambda: self.synced)] if self.election else [])]
        )
        swept = time.monotonic()
        while not stop.wait(_TICK) and self.alive:
            with self._lock:
                rules, self._stale_rules = self._stale_rules, set()
            if rules is None or rules or time.monotonic() - swept > 1:
                self.queue.wake(rules)
                swept = time.monotonic()
        if self.election and stop.is_set():
            self._threads[-1].join(self._run.stretched(3))  # It releases the Lease.

    def _start(self, stop: threading.Event, jobs: list[Callable[[threading.Event], None]]) -> None:
        for job in jobs:
            thread = threading.Thread(target=partial(job, stop), daemon=True)
            thread.start()
            self._threads.append(thread)

    def _repeat(self, chore: Callable[[], None], stop: threading.Event) -> None:
        pause = _CHORE_SECONDS
        while not stop.wait(pause):
            pause = _CHORE_SECONDS
            try:
                if self.leading:
                    chore()
            except Failure as failure:
                pause, finding = 10.0, failure.finding
                said = " ".join((finding.summary, *finding.evidence))
                self._run.say("clean-up", said, level="error", cause=finding.cause)

    def _changed(self, rules: tuple[str, ...]) -> None:
        with self._lock:
            self._stale_rules = (
                None if not rules or self._stale_rules is None else self._stale_rules | set(rules)
            )

    def _take(self, name: str, item: Json | None) -> None:
        csr = Csr(item or {})
        stays = item and not dig(item, "metadata", "deletionTimestamp")
        is_ours, is_shared = stays and in_scope(csr, self._policy), is_from_a_shared_token(csr)
        if stays and is_shared and csr.signer != CLIENT_SIGNER:
            self._surplus.discard(csr)
            return
        if is_ours and csr.undecided:
            lane = csr.requester
            with suppress(Exception):  # A request that trips a library must not end the watch.
                lane = lane_of(csr, self.view.cache.bindings)
            if is_shared and self.queue.size(lane) > MOST_NODES:
                self._surplus.discard(csr)
            else:
                self.queue.put(trim_for_cache(csr), lane)
            return
        self.queue.drop(name)
        if is_ours and is_shared and csr.refusal:
            self._surplus.keep(csr)
        else:
            self._surplus.forget(name)

    def _work(self, stop: threading.Event) -> None:
        while not stop.is_set():
            if not self.leading:
                stop.wait(_TICK)
            elif entry := self.queue.take(0.5):
                try:
                    entry.due = time.monotonic() + self._process(entry)
                finally:
                    self.queue.done(entry)

    def _process(self, entry: Entry) -> float:
        """Process one CSR. Returns the seconds until it is due again."""
        entry.is_unfinished, entry.failure = True, None
        if not self.synced:
            return 0.01
        try:
            if entry.is_stale and not self._watches:
                reply = self._csrs.get(entry.csr.name)
                self._take(entry.csr.name, None if reply.status == 404 else self._csrs.api.expect(reply))
                entry.is_stale = False
                return _TICK
            self._decide(entry)
        except Stale:
            entry.is_stale = True
            return 0.01
        except Failure as failure:
            entry.failure, finding = failure, failure.finding
            entry.is_unfinished = isinstance(failure, TransientFailure)
            said = " ".join((finding.summary, *finding.evidence))
            self._run.say("decision", said, level="error", csr=entry.csr.name, cause=finding.cause)
            return max(1.0, failure.after) if isinstance(failure, TransientFailure) else 10.0
        except Exception as problem:  # One request that trips a library must not stop the rest.
            summary = f"CSR {entry.csr.name} could not be judged, because of an unexpected {type(problem).__name__}."
            fix = (
                "Report this as a bug in kubejoin, with the CSR. Until then, approve or deny it with kubectl."
            )
            entry.failure = Failure(error(Cause.INTERNAL_ERROR, summary, fix=fix))
            self._run.say("decision", summary, level="error", csr=entry.csr.name, cause=Cause.INTERNAL_ERROR)
        entry.is_unfinished = False
        return _LEASE_SECONDS if "lease" in entry.rules else _LOOK_AGAIN_SECONDS

    def _decide(self, entry: Entry) -> None:
        if (csr := in_full(self._csrs, entry.csr)) is None:
            raise Stale
        judge = partial(consider, csr, self._policy, self.view)
        verdict, snapshot = judge()
        if verdict.outcome == "deny":  # A denial is permanent, so it does not rest on a cache.
            verdict, snapshot = judge(live=True)
        joins_backlog = verdict.outcome == "wait" and entry.outcome != "wait" and is_from_a_shared_token(csr)
        if joins_backlog and not self.queue.start_waiting(entry, MOST_WAITING):
            verdict, snapshot = judge(live=True, others_waiting=MOST_WAITING)
        entry.rules = verdict.failed_rules
        entry.outcome, is_news = verdict.outcome, verdict.message != entry.message
        if verdict.outcome != "wait" and not self._dry_run:
            if not self.synced:  # The judgement may have waited on DNS or on the server.
                raise Stale
            carry_out(self._csrs, csr, verdict, snapshot, self._policy, self.view)
            self.queue.drop(csr.name)
        elif not is_news and time.monotonic() - entry.reported_at < _EVENT_SECONDS:
            return
        if is_news:
            self._record(entry, verdict)
        entry.message, entry.reported_at = verdict.message, -math.inf
        if verdict.outcome == "wait" and not self._dry_run:
            explain(self._csrs, csr, verdict)
        entry.reported_at = time.monotonic()

    def _record(self, entry: Entry, verdict: Verdict) -> None:
        rule = verdict.stopped_by.rule if verdict.stopped_by else ""
        with self._lock:
            self.decisions[verdict.outcome, rule] += 1
        self.observe(time.monotonic() - entry.arrived)
        fields = {
            "csr": entry.csr.name,
            "requester": entry.csr.requester,
            "outcome": verdict.outcome,
            "rule": rule,
        }
        self._run.say("decision", verdict.message, **fields, **({"dry_run": "true"} if self._dry_run else {}))
