"""Stand-ins for what lies between a node and its cluster. Each listens on loopback for a `with` block."""

import base64
import http.client
import json
import select
import socket
import ssl
import tempfile
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

import yaml


@dataclass
class Listening:
    """`seen` holds what clients asked for, oldest first."""

    host: str
    port: int
    seen: list = field(default_factory=list)

    @property
    def endpoint(self):
        return f"{self.host}:{self.port}"


@contextmanager
def listening(*handlers, host="127.0.0.1", port=0):
    """The first connection goes to the first handler, and so on; the last one takes all the rest."""
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    server = Listening(host, listener.getsockname()[1])

    def serve(handler, connection):
        with connection, suppress(OSError):
            connection.settimeout(30)
            handler(connection, server.seen)

    def accept():
        waiting = list(handlers)
        with suppress(OSError):
            while True:
                connection, _ = listener.accept()
                handler = waiting.pop(0) if len(waiting) > 1 else waiting[0]
                threading.Thread(target=serve, args=(handler, connection), daemon=True).start()

    thread = threading.Thread(target=accept, daemon=True)
    thread.start()
    with listener:
        try:
            yield server
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


@contextmanager
def closed_port():
    """A port that refuses connections. It stays bound, so that only `listening` can take it."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield Listening(*held.getsockname())


def relay(endpoint):
    """Passes TCP through, as a load balancer does."""
    return lambda connection, _seen: _splice(connection, endpoint)


def tls(credential, handler):
    """`handler` behind TLS, with a lab `Credential` as the server's certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:
        file.write(credential.pem)
        file.flush()
        context.load_cert_chain(file.name)

    def handle(connection, seen):
        with context.wrap_socket(connection, server_side=True) as secured:
            handler(secured, seen)

    return handle


class Responder(BaseHTTPRequestHandler):
    """Hands a request of any method to a subclass's `respond`."""

    def do_GET(self):
        self.respond()

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def send(self, status, headers, body):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def https(credential, answer):
    """Records each request's line and headers. `answer(path)` gives the status, headers and body."""

    def handle(connection, seen):
        class Handler(Responder):
            def respond(self):
                seen.append(f"{self.requestline}\n{self.headers}")
                self.send(*answer(self.path))

        Handler(connection, ("", 0), None)

    return tls(credential, handle)


def impostor(credential, kubeconfig, signatures=None):
    """Answers every request with a cluster-info of the test's choice."""
    data = {"kubeconfig": kubeconfig, **(signatures or {})}
    body = json.dumps({"kind": "ConfigMap", "apiVersion": "v1", "data": data}).encode()
    return https(credential, lambda _path: (200, {}, body))


def file_server(credential, files):
    """`files` maps a path to its content, or to a string that it redirects to."""

    def answer(path):
        content = files.get(path)
        if isinstance(content, str):
            return 302, {"Location": content}, b""
        return (404, {}, b"") if content is None else (200, {}, content)

    return https(credential, answer)


def throttle(credential, retry_after):
    return https(credential, lambda _path: (429, {"Retry-After": retry_after}, b"Too many requests"))


def connect_proxy(hosts, login=None):
    """An HTTP proxy that knows only `hosts`, a map from HOST:PORT to a loopback endpoint."""

    def handle(connection, seen):
        with connection.makefile("rb", buffering=0) as stream:
            _, target, _ = stream.readline().decode().split()
            offered = http.client.parse_headers(stream).get("Proxy-Authorization")
        seen.append(target)
        if login and offered != f"Basic {base64.b64encode(':'.join(login).encode()).decode()}":
            connection.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
        elif target not in hosts:
            connection.sendall(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")
        else:
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            _splice(connection, hosts[target])

    return handle


def socks_proxy(hosts, login=None):
    """Like `connect_proxy`, in SOCKS5. It takes host names only."""

    def handle(connection, seen):
        def read(size):
            return connection.recv(size, socket.MSG_WAITALL)

        def counted():
            return read(read(1)[0])

        read(1)
        counted()
        connection.sendall(b"\5\2" if login else b"\5\0")
        if login:
            read(1)
            right = (counted().decode(), counted().decode()) == login
            connection.sendall(b"\1\0" if right else b"\1\1")
            if not right:
                return
        read(4)
        target = f"{counted().decode()}:{int.from_bytes(read(2))}"
        seen.append(target)
        connection.sendall(bytes([5, 0 if target in hosts else 4, 0, 1]) + bytes(6))
        if target in hosts:
            _splice(connection, hosts[target])

    return handle


def _splice(client, endpoint):
    host, _, port = endpoint.rpartition(":")
    with socket.create_connection((host.strip("[]"), int(port))) as upstream:
        other = {client: upstream, upstream: client}
        while ready := select.select(list(other), [], [], 30)[0]:
            for source in ready:
                # More than a TLS record holds, so nothing stays buffered where select cannot see it.
                if not (data := source.recv(2**16)):
                    return
                other[source].sendall(data)


def kubeconfig_text(server, ca_pem=None, user=None, cluster=None):
    """What cluster-info or a discovery file holds."""
    fields = {"server": server, **(cluster or {})}
    if ca_pem:
        fields["certificate-authority-data"] = base64.b64encode(ca_pem).decode()
    users = [{"name": "joiner", "user": user}] if user else []
    clusters = [{"name": "", "cluster": fields}]
    return yaml.safe_dump({"apiVersion": "v1", "kind": "Config", "clusters": clusters, "users": users})
