"""Health probes and Prometheus metrics."""

import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kubejoin.approver.controller import Controller
from kubejoin.findings import Cause, Failure, error

Page = Callable[[], tuple[int, bytes]]
_PREFIX = "kubejoin_approver_"


def probes(controller: Controller) -> dict[str, Page]:
    """The pages that answer the liveness and readiness probes."""
    return {
        "/healthz": lambda: (200, b"ok\n") if controller.alive else (500, b"a thread has died\n"),
        "/readyz": lambda: (200, b"ok\n") if controller.synced else (503, b"the caches are not in sync\n"),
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


@contextmanager
def serving(address: tuple[str, int], pages: Mapping[str, Page]) -> Iterator[None]:
    """Serve `pages` over HTTP for the length of the block."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, body = pages.get(self.path.partition("?")[0], lambda: (404, b"not found\n"))()
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        server_bind = TCPServer.server_bind  # HTTPServer's own looks the address up in DNS.

        def handle_error(self, request: object, client_address: object) -> None:
            """A client that hangs up is no news."""

    try:
        server = Server(address, Handler)
    except OSError as problem:
        raise Failure(
            error(
                Cause.HOST_NOT_READY,
                f"Cannot listen on {address[0]}:{address[1]}: {problem.strerror}.",
                fix="Choose another --metrics-bind-address or --health-probe-bind-address; 0 turns one off.",
            )
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
