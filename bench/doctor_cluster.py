"""Measures `doctor cluster` on 1,000 Nodes, a tenth of them unreachable, beside a kubectl loop."""

import gzip
import json
import socket
import ssl
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from ipaddress import ip_address

from bench.measure import conditions
from bench.results import Figure, Result, Row, Target
from kubejoin.lab import ControlPlane, LabError, netlink
from kubejoin.lab.sandbox import finish

NODES, SAMPLE, TARGET, PATIENCE = 1000, 20, 10.0, 3
LEFT = 200 * 86400
OPEN, DROPPING = 10250, 10251  # In a namespace of the benchmark's own.


def address_of(number: int) -> str:
    return str(ip_address("10.201.0.1") + number)


def is_unreachable(number: int) -> bool:
    return number % 10 == 9


def listen(stack: ExitStack) -> socket.socket:
    """On loopback, one address makes its whole range local, so no neighbour table fills up."""
    netlink.add_address("lo", f"{address_of(0)}/21")
    stack.enter_context(socket.create_server(("", DROPPING), backlog=0))
    # This fills the queue, after which the kernel drops every SYN, as a firewall does.
    stack.enter_context(socket.create_connection((address_of(0), DROPPING)))
    return stack.enter_context(socket.create_server(("", OPEN), backlog=1024))


def metrics_page() -> bytes:
    """As long as an idle kubelet 1.34's, which has 140 kB, and with its two gauges at the end."""
    filler = "".join(f'kubelet_runtime_operations_seconds_bucket{{le="{n}"}} {n * n}\n' for n in range(2280))
    gauges = "".join(
        f"kubelet_certificate_manager_{kind}_ttl_seconds {LEFT:e}\n" for kind in ("client", "server")
    )
    return (filler + gauges).encode()


def reply(body: bytes, headers: str = "") -> bytes:
    return f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode() + body


def serve(listener: socket.socket, contexts: dict[str, ssl.SSLContext]) -> None:
    """Like a kubelet, a stand-in keeps the connection open, and compresses its metrics for whoever asks."""
    page = metrics_page()
    whole, compressed = reply(page), reply(gzip.compress(page), "Content-Encoding: gzip\r\n")

    def answer(plain: socket.socket) -> None:
        with suppress(OSError), contexts[plain.getsockname()[0]].wrap_socket(plain, server_side=True) as tls:
            while request := tls.recv(4096):
                if request.startswith(b"GET /metrics"):
                    tls.sendall(compressed if b"gzip" in request else whole)
                else:
                    tls.sendall(reply(b"ok"))

    with suppress(OSError):
        while True:
            threading.Thread(target=answer, args=(listener.accept()[0],), daemon=True).start()


def populate(cluster: ControlPlane) -> dict[str, ssl.SSLContext]:
    """Register the Nodes, and give each stand-in a certificate of its own."""

    def one(number: int) -> tuple[str, ssl.SSLContext]:
        name, address = f"n{number:04}", address_of(number)
        status = {
            "addresses": [{"type": "InternalIP", "address": address}],
            "conditions": [{"type": "Ready", "status": "True"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": DROPPING if is_unreachable(number) else OPEN}},
        }
        cluster.api("POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": status})
        pem = cluster.dir / f"{name}.pem"
        pem.write_bytes(cluster.ca.issue(f"system:node:{name}", ["system:nodes"], ips=[address]).pem)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem)
        context.set_ecdh_curve("X25519")  # Go's usual curve. A host that prefers P-384 is five times slower.
        return address, context

    with ThreadPoolExecutor(4) as pool:
        return dict(pool.map(one, range(NODES)))


def diagnose(cluster: ControlPlane) -> float:
    words = ("doctor", "cluster", f"--kubeconfig={cluster.admin_kubeconfig}", "-o", "json")
    started = time.monotonic()
    report = json.loads(
        finish(cluster._site.popen(sys.executable, "-m", "kubejoin", *words), check=False).stdout
    )
    seconds = time.monotonic() - started
    seen = Counter(
        (row["through_api"], row["direct"], bool(row["client_expires"])) for row in report["result"]["nodes"]
    )
    if seen != {("ok", "ok", True): NODES * 9 // 10, ("failed", "unreachable", False): NODES // 10}:
        raise LabError(f"the doctor's answer is wrong: {dict(seen)}; {report['findings']}")
    return seconds


def run() -> Result:
    with ControlPlane(network=True) as cluster, ExitStack() as stack:
        cluster.stop_controller_manager()  # It would mark the stand-ins, which send no heartbeat, as down.
        listener = cluster._site.namespace.call(lambda: listen(stack))
        threading.Thread(target=serve, args=(listener, populate(cluster)), daemon=True).start()

        blocked = diagnose(cluster)
        down = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
        for number in filter(is_unreachable, range(NODES)):
            cluster.api("PATCH", f"/api/v1/nodes/n{number:04}/status", down)
        dead = diagnose(cluster)

        started = time.monotonic()
        for number in range(SAMPLE):
            path = f"--raw=/api/v1/nodes/n{number:04}/proxy/healthz"
            cluster.kubectl("get", path, f"--request-timeout={PATIENCE}s", check=not is_unreachable(number))
        theirs = (time.monotonic() - started) * NODES / SAMPLE
    rows = [
        Row(
            f"{NODES:,} Nodes, a tenth {how}",
            Figure(theirs, "s", "scaled"),
            Figure(ours, "s"),
            Target(TARGET),
        )
        for how, ours in (("down", dead), ("Ready behind a firewall", blocked))
    ]
    return Result("kubectl loop", rows, f"Kubernetes {cluster.version}, one run each, {conditions()}")
