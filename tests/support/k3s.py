"""A stand-in for the supervisor of k3s and RKE2, and a node's files as their agent writes them.

It answers the supervisor's own paths. Any other goes to a real API server, as the client that asked.
"""

import base64
import hashlib
import itertools
import json
import os
import socket
import ssl
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from http.client import HTTPSConnection

import yaml
from cryptography import x509

from kubejoin.lab import CA, CAKind
from support.cli import new_name
from support.servers import Responder, listening

PASSWORD = "Open-Sesame/42"
BOOTSTRAP = "k3sabc.0123456789secret"
SERVER_NAMES = ("kubernetes", "kubernetes.default.svc", "localhost")
_SAFE = ("readyz", "apiservers", "client-ca.crt")
_HEADERS = {"host", "accept", "accept-encoding", "user-agent", "authorization"}
_hosts = itertools.count(2)


@contextmanager
def own_host():
    """A loopback address whose usual ports are held, so that no probe of them can reach another program."""
    host = f"127.{1 + os.getpid() % 250}.{os.getpid() // 250 % 250}.{next(_hosts) % 250 + 2}"
    with ExitStack() as stack:
        for port in (6443, 9345):
            held = stack.enter_context(socket.socket())
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            held.bind((host, port))
        yield host


def server_ca(program="k3s", **dates):
    return CA.create(CAKind.ECDSA, f"{program}-server-ca@1700000000", **dates)


def full_token(cacerts, credential=f"server:{PASSWORD}"):
    return f"K10{hashlib.sha256(cacerts).hexdigest()}::{credential}"


def _context(kind, credential):
    context = ssl.SSLContext(kind)
    with tempfile.NamedTemporaryFile() as file:
        file.write(credential.pem)
        file.flush()
        context.load_cert_chain(file.name)
    return context


@dataclass
class Supervisor:
    """`requests` holds each request's method, path and headers. A test may change any field while it runs."""

    host: str
    program: str = "k3s"
    cluster: object = None
    ca: CA = None
    client_ca: CA = None
    cacerts: bytes = None
    serving: object = None
    agent_password: str = PASSWORD
    advertised: list = None
    statuses: dict = field(default_factory=dict)
    clock_offset: float = 0
    requests: list = field(default_factory=list)
    port: int = 0

    def __post_init__(self):
        self.ca = self.ca or server_ca(self.program)
        self.client_ca = self.client_ca or (self.cluster.ca if self.cluster else CA.create(CAKind.ECDSA))
        self.cacerts = self.cacerts or self.ca.cert_pem
        self.serving = self.serving or self.ca.issue(self.program, dns=SERVER_NAMES, ips=[self.host])

    def __enter__(self):
        self._stack = ExitStack()
        self.port = self._stack.enter_context(listening(self._handle, host=self.host, port=self.port)).port
        return self

    def __exit__(self, *_):
        """Whatever a test did, kubejoin must have asked only for what is safe."""
        self._stack.close()
        allowed = ("/cacerts", *(f"/v1-{self.program}/{name}" for name in _SAFE))
        for method, path, headers in self.requests:
            is_the_nodes = path.startswith(("/api/v1/nodes/", "/apis/coordination.k8s.io/"))
            assert method == "GET" and (path in allowed or is_the_nodes), (method, path)
            assert set(headers) <= _HEADERS, headers

    @property
    def endpoint(self):
        return f"{self.host}:{self.port}"

    @property
    def url(self):
        return f"https://{self.endpoint}"

    @property
    def token(self):
        return full_token(self.cacerts)

    @property
    def paths(self):
        return [path for _, path, _ in self.requests]

    @property
    def credentials(self):
        return [headers["authorization"] for *_, headers in self.requests if "authorization" in headers]

    def _handle(self, connection, _seen):
        context = _context(ssl.PROTOCOL_TLS_SERVER, self.serving)
        context.verify_mode = ssl.CERT_OPTIONAL
        context.load_verify_locations(cadata=self.client_ca.cert_pem.decode())
        supervisor = self

        class Handler(Responder):
            def date_time_string(self, timestamp=None):
                return formatdate(datetime.now(UTC).timestamp() + supervisor.clock_offset, usegmt=True)

            def respond(self):
                headers = {name.lower(): value for name, value in self.headers.items()}
                supervisor.requests.append((self.command, self.path, headers))
                der = self.connection.getpeercert(binary_form=True)
                client = x509.load_der_x509_certificate(der) if der else None
                status, body = supervisor._answer(self.path, headers.get("authorization"), client)
                self.send(status, {}, body)

        with context.wrap_socket(connection, server_side=True) as secured:
            Handler(secured, ("", 0), None)

    def _answer(self, path, authorization, client):
        def refusal(status):
            # It repeats what it was sent, which no output may then show.
            return status, json.dumps({"kind": "Status", "message": f"refused {authorization}"}).encode()

        def basic(user, password):
            return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"

        name = path.rpartition("/")[2]
        if name in self.statuses:
            return refusal(self.statuses[name])
        if path == "/cacerts":
            return 200, self.cacerts
        if not path.startswith(f"/v1-{self.program}/"):
            return self._forward(path, client) if self.cluster and client else refusal(401)
        if not client and authorization not in (basic("node", self.agent_password), f"Bearer {BOOTSTRAP}"):
            return refusal(403 if authorization in (None, basic("server", PASSWORD)) else 401)
        listed = [self.endpoint] if self.advertised is None else self.advertised
        bodies = {"apiservers": json.dumps(listed).encode(), "client-ca.crt": self.client_ca.cert_pem}
        return 200, bodies.get(name, b"ok")

    def _forward(self, path, client):
        [name], groups = (
            [each.value for each in client.subject.get_attributes_for_oid(oid)]
            for oid in (x509.NameOID.COMMON_NAME, x509.NameOID.ORGANIZATION_NAME)
        )
        context = _context(ssl.PROTOCOL_TLS_CLIENT, self.client_ca.issue(name, groups))
        context.load_verify_locations(cadata=self.cluster.ca_pem.decode())
        upstream = HTTPSConnection(self.cluster.endpoint, context=context, timeout=30)
        try:
            upstream.request("GET", path)
            reply = upstream.getresponse()
            return reply.status, reply.read()
        finally:
            upstream.close()


def write(root, name, content):
    path = root / name.lstrip("/")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_unit(root, name, *arguments, variables=None, enabled=True):
    """In the installer's form: one quoted argument on each line, and the variables in a file beside it."""
    program, path = name.partition("-")[0], f"/etc/systemd/system/{name}.service"
    start = "".join(f" \\\n\t'{word}'" for word in arguments)
    write(
        root,
        path,
        f"[Service]\nEnvironmentFile=-{path}.env\nExecStart=/usr/local/bin/{program}{start} \\\n\n",
    )
    write(root, f"{path}.env", "".join(f"{key}='{value}'\n" for key, value in (variables or {}).items()))
    if enabled:
        write(root, f"/etc/systemd/system/multi-user.target.wants/{name}.service", "")


class Node:
    """A node that has joined `supervisor`, in the folder `root`."""

    def __init__(self, root, supervisor, *, data_dir=None, loopback="127.0.0.1:6444"):
        self.root, self.supervisor, self.program = root, supervisor, supervisor.program
        self.name = new_name(self.program)
        self.data_dir = data_dir or f"/var/lib/rancher/{self.program}"
        self.leaves = (
            "client-kubelet",
            "serving-kubelet",
            "client-kube-proxy",
            f"client-{self.program}-controller",
        )
        self.put("server-ca.crt", supervisor.cacerts)
        self.put("client-ca.crt", supervisor.client_ca.cert_pem)
        for leaf in self.leaves:
            self.issue(leaf)
        self.point_kubelet_at(loopback)
        self.save_servers(supervisor.url, [supervisor.endpoint])
        write(root, "/etc/rancher/node/password", "0" * 32 + "\n")
        self.configure(**({"data-dir": data_dir} if data_dir else {}))

    def put(self, name, content):
        return write(self.root, f"{self.data_dir}/agent/{name}", content)

    def configure(self, **more):
        given = {"server": self.supervisor.url, "token": self.supervisor.token, **more}
        write(self.root, f"/etc/rancher/{self.program}/config.yaml", yaml.safe_dump(given))

    def point_kubelet_at(self, endpoint):
        cluster = {
            "server": f"https://{endpoint}",
            "certificate-authority": f"{self.data_dir}/agent/server-ca.crt",
        }
        self.put("kubelet.kubeconfig", yaml.safe_dump({"clusters": [{"name": "local", "cluster": cluster}]}))

    def save_servers(self, url, addresses, kind=""):
        saved = {"ServerURL": url, "ServerAddresses": addresses, "Listener": None}
        return self.put(f"etc/{self.program}{kind}-agent-load-balancer.json", json.dumps(saved))

    def issue(self, leaf, *, by=None, days=300):
        ca = by or (self.supervisor.ca if leaf == "serving-kubelet" else self.supervisor.client_ca)
        subject = {
            "client-kubelet": (f"system:node:{self.name}", ["system:nodes"]),
            "serving-kubelet": (self.name,),
        }
        usual = (f"system:{leaf.removeprefix('client-')}",)
        issued = ca.issue(*subject.get(leaf, usual), not_after=datetime.now(UTC) + timedelta(days=days))
        self.put(f"{leaf}.crt", issued.cert_pem + ca.cert_pem)
        self.put(f"{leaf}.key", issued.key_pem)

    @contextmanager
    def registered(
        self,
        cluster,
        *,
        ready="True",
        silent_for=0,
        message="PLEG is not healthy",
        disk_pressure="False",
        lease=True,
    ):
        """The Node and its Lease, as a kubelet would have written them."""
        leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
        renewed = (datetime.now(UTC) - timedelta(seconds=silent_for)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        condition = {"type": "Ready", "status": ready, "message": message, "lastHeartbeatTime": renewed}
        status = {"conditions": [condition, {"type": "DiskPressure", "status": disk_pressure}]}
        status["nodeInfo"] = {"machineID": "the-nodes-own"}
        cluster.api("POST", "/api/v1/nodes", {"metadata": {"name": self.name}, "status": status})
        spec = {"renewTime": renewed, "leaseDurationSeconds": 40}
        if lease:
            cluster.api("POST", leases, {"metadata": {"name": self.name}, "spec": spec})
        try:
            yield self
        finally:
            cluster.api("DELETE", f"{leases}/{self.name}", check=False)
            cluster.api("DELETE", f"/api/v1/nodes/{self.name}", check=False)
