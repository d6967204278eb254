"""A real control plane with MicroK8s's settings, behind a stand-in for its cluster agent."""

import hashlib
import json
import math
import secrets
import socket
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from kubejoin.lab import CA, CAKind, ControlPlane
from kubejoin.lab.network import CONTROL_PLANE
from kubejoin.lab.pki import Credential
from support.cli import NODE_IP
from support.servers import listening, tls

JOIN = "/cluster/api/v2.0/join"
SIGN = "/cluster/api/v1.0/sign-cert"
SETTINGS = (
    "--authorization-mode=AlwaysAllow",
    "--enable-bootstrap-token-auth=false",
    "--enable-admission-plugins=",
)
KUBELET_ARGS = """\
--kubeconfig=${SNAP_DATA}/credentials/kubelet.config
--cert-dir=${SNAP_DATA}/certs
--client-ca-file=${SNAP_DATA}/certs/ca.crt
--anonymous-auth=false
--fail-swap-on=false
--node-labels="microk8s.io/cluster=true,node.kubernetes.io/microk8s-controlplane=microk8s-controlplane"
--authentication-token-webhook=true
--hostname-override control-plane
--cluster-domain=cluster.local
--cluster-dns=10.152.183.10"""


@dataclass
class Call:
    method: str
    path: str
    body: dict
    status: int


class MicroK8s:
    """`old_agent` is one of 1.27 or before: it drops SANs, and resolves the joiner's name.

    A client on loopback stands for a machine at `client_ip`, and `port` for a forward of `bind_port`.
    A name resolves to its caller unless it is in `unresolvable`. `reply` overrides fields of a join's reply.
    `before_reply(call)` runs once a call has had its effect; if it returns True, the reply is lost.
    """

    def __init__(self, version="1.34", old_agent=False, network=False, **options):
        self.old_agent, self.network = old_agent, network
        given = list(options.pop("apiserver_args", ()))
        replaced = {arg.partition("=")[0] for arg in given}
        self._args = [*(arg for arg in SETTINGS if arg.partition("=")[0] not in replaced), *given]
        defaults = {
            "kubeadm_objects": False,
            "bootstrap_signer": False,
            "ca": CA.create(CAKind.NO_KEY_USAGE, "10.152.183.1"),
        }
        self.cp = ControlPlane(version, network=network, apiserver_args=self._args, **defaults | options)
        self.requests = []
        self.tokens = {}  # To its expiry, or to None for a one-time token.
        self.signing_tokens = []
        self.client_ip, self.bind_port, self.is_ha = NODE_IP, "25000", True
        self.unresolvable, self.dqlite_members = set(), set()
        self.kubelet_args, self.reply = KUBELET_ARGS, {}
        self.before_reply, self.keeps_alive = lambda _call: False, True
        self._lock = threading.Lock()

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(self.cp)
            self.api_port = self.cp.endpoint.rpartition(":")[2]
            pem = (self.cp.dir / f"pki/kube-apiserver-{self.api_port}.pem").read_bytes()
            self.serving = Credential(x509.load_pem_x509_certificate(pem), load_pem_private_key(pem, None))
            self.fingerprint = hashlib.sha256(self.serving.cert.public_bytes(Encoding.DER)).hexdigest()[:12]
            self.handler = tls(self.serving, self._serve)
            self.port = stack.enter_context(listening(self.handler)).port
            for host in (CONTROL_PLANE.ip, CONTROL_PLANE.ip6) if self.network else ():
                inside = listening(self.handler, host=host, port=self.port)
                self.cp._site.namespace.call(lambda inside=inside: stack.enter_context(inside))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def token(self, ttl=None):
        """One-time by default; reusable for `ttl` seconds, which may be `math.inf`."""
        token = secrets.token_hex(16)
        self.tokens[token] = None if ttl is None else time.time() + ttl
        return token

    def target(self, host=None, ttl=None):
        """What `microk8s add-node` prints: for workers when networked, and on loopback otherwise."""
        host = host or (CONTROL_PLANE.ip if self.network else "127.0.0.1")
        return f"{host}:{self.port}/{self.token(ttl)}/{self.fingerprint}"

    def _serve(self, connection, _seen):
        agent, peer = self, connection.getpeername()[0]
        source = self.client_ip if peer == "::1" or peer.startswith("127.") else peer
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def respond(self):
                try:
                    body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
                except ValueError:
                    body = None
                host = urlsplit(f"//{self.headers['Host']}").hostname
                with agent._lock:
                    status, reply = agent._answer(self.command, self.path, body, source, host)
                    agent.requests.append(call := Call(self.command, self.path, body or {}, status))
                if agent.before_reply(call):
                    self.close_connection = True
                    return
                data = b"" if reply is None else json.dumps(reply).encode()
                self.send_response(status)
                self.send_header("Content-Type", "text/plain; charset=utf-8")
                self.send_header("Content-Length", len(data))
                self.send_header("Connection", "keep-alive" if agent.keeps_alive else "close")
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST = respond

            def log_message(self, *_):
                pass

        Handler(connection, ("", 0), None)

    def _answer(self, method, path, body, source, host):
        wanted = {"/health": "GET", JOIN: "POST", SIGN: "POST"}.get(path)
        if wanted != method:
            return 404, None if wanted else {"error": "Not found"}
        if path == "/health":
            return 200, {"status": "OK"}
        if not isinstance(body, dict) or not isinstance(body.get("port", ""), str):
            return 400, {"error": "Unexpected end of JSON input"}
        if path == SIGN:
            return self._sign(body)
        if refusal := self._refusal(body, source, host):
            return refusal[0], {"error": refusal[1]}
        return 200, self._join(body, source) | self.reply

    def _refusal(self, body, source, host):
        token, name = body.get("token"), body.get("hostname", "").lower()
        expiry = self.tokens.get(token, -math.inf)
        if expiry is None:
            del self.tokens[token]  # Before any other check.
        elif expiry < time.time():
            return 500, "Invalid token"
        if not self.is_ha:
            return 501, "Not possible to join. This is not an HA MicroK8s cluster"
        if body.get("port") != self.bind_port:
            return 502, f"The port of the cluster agent port has to be set to {self.bind_port}"
        if source == host:
            return 503, f"The joining node has the same IP ({host}) as the node we contact"
        if self.old_agent and name in self.unresolvable:
            words = f'The hostname ({name}) of the joining node does not resolve to the IP "{source}"'
            return 400, f"{words}. Refusing join"
        if source in self.dqlite_members:
            words = f"joining node ({source}) is already known to dqlite"
            if self.old_agent:
                return 504, f"The {words}"
            return 500, f"Failed to retrieve dqlite cluster nodes: the {words}"
        return None

    def _join(self, body, source):
        is_worker = body.get("worker") is True or body.get("worker") == "as-worker"
        if is_worker:
            self.signing_tokens += [f"{body['token']}-kubelet", f"{body['token']}-proxy"]
        (mode,) = (arg.partition("=")[2] for arg in self._args if arg.startswith("--authorization-mode="))
        return {
            "ca": self.cp.ca_pem.decode(),
            "callback_token": secrets.token_hex(32),
            "apiport": self.api_port,
            "kubelet_args": self.kubelet_args,
            "hostname_override": source,
            "service_account_key": "",
            "ca_key": None if is_worker else self.cp.ca.key_pem.decode(),
            "control_plane_nodes": [self.cp.node_endpoint.rpartition(":")[0]],
            **({} if self.old_agent else {"api_authz_mode": mode, "cluster_cidr": "10.1.0.0/16"}),
        }

    def _sign(self, body):
        if body.get("token") not in self.signing_tokens:
            return 500, {"error": "Invalid token"}
        self.signing_tokens.remove(body["token"])  # Even by a bad request.
        try:
            request = x509.load_pem_x509_csr(body.get("request", "").encode())
        except ValueError:
            request = None
        if request is None or not request.is_signature_valid:
            return 500, {"error": "Failed to sign certificate: sign_certificate failed: exit status 1"}
        return 200, {"certificate": self.signed(request)}

    def signed(self, request):
        ca, now = self.cp.ca, datetime.now(UTC)
        builder = x509.CertificateBuilder(
            ca.cert.subject, request.subject, request.public_key(), x509.random_serial_number()
        )
        builder = builder.not_valid_before(now).not_valid_after(now + timedelta(days=3650))
        for extension in () if self.old_agent else request.extensions:
            if isinstance(extension.value, x509.SubjectAlternativeName):
                builder = builder.add_extension(extension.value, critical=False)
        signed = builder.sign(ca.key, hashes.SHA256())
        return (signed if signed.extensions else _as_v1(signed, ca)).public_bytes(Encoding.PEM).decode()


def _as_v1(certificate, ca):
    """OpenSSL leaves the version out when there is no extension, which cryptography's builder cannot."""

    def wrapped(tag, content):
        return (
            bytes([tag, 0x82]) + len(content).to_bytes(2) + content
            if len(content) > 255
            else bytes([tag, 0x81, len(content)]) + content
        )

    fields = certificate.tbs_certificate_bytes.partition(bytes.fromhex("a003020102"))[2]
    body = wrapped(0x30, fields)
    signature = ca.key.sign(body, padding.PKCS1v15(), hashes.SHA256())
    sha256_with_rsa = bytes.fromhex("300d06092a864886f70d01010b0500")
    return x509.load_der_x509_certificate(
        wrapped(0x30, body + sha256_with_rsa + wrapped(3, b"\0" + signature))
    )
