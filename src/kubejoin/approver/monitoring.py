"""Health probes and Prometheus metrics."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kubejoin.approver.controller import Controller
from kubejoin.approver.page_server import Page

_PREFIX = "kubejoin_approver_"


def probes(controller: Controller) -> dict[str, Page]:
    """The pages that answer the liveness and readiness probes."""
    return {
        "/healthz": lambda: (200, b"ok\n") if controller.alive else (500, b"a thread has died\n"),
        "/readyz": lambda: (200, b"ok\n") if controller.synced else (503, b"not every watch works\n"),
    }


def metrics(controller: Controller) -> dict[str, Page]:
    """The page that Prometheus scrapes."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_State(controller))
    help_text = "Time from first seeing a request to a decision on it."
    controller.observe = Histogram(_PREFIX + "decision_seconds", help_text, registry=registry).observe
    return {"/metrics": lambda: (200, generate_latest(registry))}


class _State(Collector):
    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def collect(self) -> Iterator[Metric]:
        controller, now = self._controller, time.monotonic()
        decisions = CounterMetricFamily(_PREFIX + "decisions", "Decisions.", labels=["outcome", "rule"])
        for labels, count in dict(controller.decisions).items():
            decisions.add_metric(labels, count)
        yield decisions
        waiting = controller.queue.waiting()
        oldest = max((now - entry.arrived for entry in waiting), default=0)
        restarts = sum(informer.restarts for informer in controller.informers)
        yield GaugeMetricFamily(
            _PREFIX + "pending", "Requests that are in scope and undecided.", len(waiting)
        )
        yield GaugeMetricFamily(
            _PREFIX + "oldest_pending_seconds", "Time since the oldest was first seen.", oldest
        )
        yield GaugeMetricFamily(_PREFIX + "leader", "1 while this replica decides.", controller.leading)
        yield CounterMetricFamily(
            _PREFIX + "watch_restarts", "Watches that broke and listed again.", restarts
        )
