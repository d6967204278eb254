"""The HTTP server of the probes and the metrics."""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer

from kubejoin.findings import Cause, Failure, error
from kubejoin.kube.endpoint import Endpoint

Page = Callable[[], tuple[int, bytes]]


@contextmanager
def serving(address: tuple[str, int], pages: Mapping[str, Page]) -> Iterator[None]:
    """Serve `pages` over HTTP for the length of the block. An empty host is every address there is."""
    host, port = address
    both = host in ("", "::") and socket.has_dualstack_ipv6()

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
        address_family = socket.AF_INET6 if both or ":" in host else socket.AF_INET

        def server_bind(self) -> None:
            if both:
                self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            TCPServer.server_bind(self)  # HTTPServer's own looks the address up in DNS.

        def handle_error(self, request: object, client_address: object) -> None:
            """A client that hangs up is no news."""

    try:
        server = Server(address, Handler)
    except OSError as problem:
        raise Failure(
            error(
                Cause.HOST_NOT_READY,
                f"Cannot listen on {Endpoint(host, port)}: {problem.strerror}.",
                fix="Choose another --metrics-bind-address or --health-probe-bind-address; 0 turns one off.",
            )
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
