"""A port on the host's loopback that leads to an address inside a network namespace."""

import socket
from contextlib import suppress
from threading import Thread

from .errors import LabError
from .namespaces import Namespaces


class Relay:
    def __init__(self, port: int, namespace: Namespaces, target: tuple[str, int]) -> None:
        self._target = target
        self._namespace = namespace
        self._listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        self._acceptor = Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        """Refuse new connections. Those that are open end with the server behind them."""
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError, LabError), client, self._namespace.call(socket.socket) as server:
            server.connect(self._target)
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            upstream = Thread(target=_copy, args=[client, server], daemon=True)
            upstream.start()
            _copy(server, client)
            upstream.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
