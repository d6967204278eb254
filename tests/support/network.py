"""Bad networks in front of a real server. Each listens on loopback for a `with` block."""

import http.client
import queue
import random
import socket
import ssl
import struct
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

import yaml

from support.servers import Responder, listening, tls


class Link:
    """A TCP relay that delays, resets, hangs and forgets connections. `endpoint` leads to `target`.

    A new connection costs one `round_trip`, as TCP's handshake does, and each direction half of one. `odds`
    gives the chance of each fault: `hang` for a new connection, and `delay`, `reset` and `forget` for each
    piece of data. `faults` counts those that happened. While `dark`, every new connection hangs.
    """

    def __init__(self, target, round_trip=0.0, *, odds=None, seed=0, host="127.0.0.1", port=0):
        self.round_trip, self.odds, self.dark, self.faults = round_trip, odds or {}, False, Counter()
        self._target, self._random = target, random.Random(seed)
        self._listening = listening(self._serve, host=host, port=port)
        self._open, self._forgotten = set(), set()

    def __enter__(self):
        front = self._listening.__enter__()
        self.endpoint, self.port = front.endpoint, front.port
        return self

    def __exit__(self, *problem):
        self._listening.__exit__(*problem)
        for client in list(self._open):
            _shut(client)

    def forget(self):
        """Drop whatever the open connections send from now on, and tell neither end."""
        self._forgotten.update(self._open)

    def _happens(self, fault):
        happens = self._random.random() < self.odds.get(fault, 0)
        self.faults[fault] += happens
        return happens

    def _serve(self, client, _seen):
        self._open.add(client)
        if self.dark or self._happens("hang"):
            self._forgotten.add(client)
        host, _, port = self._target.rpartition(":")
        try:
            time.sleep(self.round_trip)
            with socket.create_connection((host, int(port))) as server:
                for end in (client, server):
                    end.settimeout(None)
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._carry, args=(server, client, client), daemon=True).start()
                self._carry(client, server, client)
                _shut(server)
        finally:
            self._open.discard(client)

    def _carry(self, source, sink, client):
        """One direction. What is under way when its sender closes still arrives."""
        under_way = queue.SimpleQueue()

        def read():
            with suppress(OSError):
                while data := source.recv(2**16):
                    under_way.put((time.monotonic() + self.round_trip / 2, data))
            under_way.put((time.monotonic() + self.round_trip / 2, b""))

        threading.Thread(target=read, daemon=True).start()
        with suppress(OSError):
            while True:
                due, data = under_way.get()
                if client in self._forgotten:
                    if data:
                        continue
                    return
                late = self._random.uniform(0.1, 2) if self._happens("delay") else 0
                time.sleep(max(0, due - time.monotonic()) + late)
                if not data:
                    sink.shutdown(socket.SHUT_WR)
                    return
                if self._happens("reset"):
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    client.shutdown(socket.SHUT_RD)  # It ends `_serve`, whose close then sends the reset.
                    return
                if self._happens("forget"):
                    self._forgotten.add(client)
                else:
                    sink.sendall(data)


def _shut(sock):
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


def hang(connection, _seen):
    """A handler for `listening` that accepts and then says nothing."""
    while connection.recv(2**16):
        pass


def hang_up(_connection, _seen):
    """A handler for `listening` that accepts and closes, as a balancer does whose backend is down."""


@contextmanager
def intercepting(cluster, meddle):
    """A relay that ends TLS with a certificate from the cluster's CA, and passes requests to the real server.

    `meddle(method, path, forward)` gives the status, headers and body for the client, or None to hang up.
    `forward()` gives the real server's; a watch's come when it ends. A request without a token is passed on
    as the administrator's. `seen` holds each method and path.
    """
    host, _, port = cluster.endpoint.rpartition(":")
    anonymous, admin = (ssl.create_default_context(cadata=cluster.ca_pem.decode()) for _ in range(2))
    admin.load_cert_chain(cluster.dir / "pki/lab.pem")

    def handle(connection, seen):
        class Handler(Responder):
            protocol_version, wbufsize = "HTTP/1.1", -1

            def forward(self):
                context = anonymous if "Authorization" in self.headers else admin
                upstream = http.client.HTTPSConnection(host, int(port), context=context)
                try:
                    upstream.request(self.command, self.path, self.body, dict(self.headers))
                    reply = upstream.getresponse()
                    kept = {key: value for key, value in reply.getheaders() if key == "Retry-After"}
                    return reply.status, kept, reply.read()
                finally:
                    upstream.close()

            def respond(self):
                seen.append((self.command, self.path))
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
                if (answer := meddle(self.command, self.path, self.forward)) is None:
                    self.close_connection = True
                    return
                self.send(*answer)

        Handler(connection, ("", 0), None)

    with listening(tls(cluster.ca.issue("front", ips=["127.0.0.1"]), handle)) as front:
        yield front


@contextmanager
def losing_replies(cluster, loses=None):
    """Like `intercepting`. The server acts on every request, and the reply is lost if `loses(method, path)`.

    By default every other write loses its reply, so that each one has to be repeated. `lost` lists them.
    """
    lost, tries = [], Counter()

    def every_other_write(method, path):
        tries[method, path] += 1
        return method != "GET" and tries[method, path] % 2

    def meddle(method, path, forward):
        answer = forward()
        if (loses or every_other_write)(method, path):
            lost.append((method, path))
            return None
        return answer

    with intercepting(cluster, meddle) as front:
        front.lost = lost
        yield front


def kubeconfig_through(front, kubeconfig, target):
    """Write a copy of `kubeconfig` to `target`, with `front` as its server, and return `target`."""
    config = yaml.safe_load(kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://{front.endpoint}"
    target.write_text(yaml.safe_dump(config))
    return target
