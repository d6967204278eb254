"""`doctor cluster` against old kubelets, and against stand-ins that answer as no real one does."""

import socket
import ssl
import threading
import time
from contextlib import ExitStack, suppress
from datetime import datetime
from email.utils import formatdate
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.cli import kubejoin, trusting
from support.node import CLIENT, certificate

from kubejoin.lab import ControlPlane, netlink, wait_for

pytestmark = pytest.mark.root

GAUGE = b"kubelet_certificate_manager_client_ttl_seconds 8640000\n"


def from_a_laptop(cluster):
    outcome = kubejoin("doctor", "cluster", "--kubeconfig", cluster.admin_kubeconfig, "--no-direct")
    return outcome, {row["name"]: row for row in outcome.result["nodes"]}


@pytest.mark.parametrize(("version", "tells_its_client"), [("1.25", True), ("1.18", False)])
def test_an_old_kubelet(version, tells_its_client):
    flags = ["--ignore-preflight-errors=all", "--cri-socket=unix:///run/containerd/containerd.sock"]
    with ControlPlane(version, network=True) as cluster, cluster.worker("old", resolvable=True) as worker:

        def serving_csrs():
            return [csr for csr in cluster.csrs() if csr["spec"]["signerName"].endswith("serving")]

        worker.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--rotate-server-certificates\n")
        worker.run("kubeadm", "join", cluster.node_endpoint, *trusting(cluster), *flags, check=True)
        cluster.approve(wait_for(serving_csrs, "the serving CSR")[0]["metadata"]["name"])
        wait_for(lambda: from_a_laptop(cluster)[1]["old"]["expires"], "the serving certificate")
        outcome, rows = from_a_laptop(cluster)
        end = certificate(worker.path(CLIENT)).not_valid_after_utc
    assert rows["old"]["seconds_left"] // 86400 == 364
    if tells_its_client:
        assert abs((datetime.fromisoformat(rows["old"]["client_expires"]) - end).total_seconds()) <= 5
    else:
        assert rows["old"]["client_expires"] is None and "has no metric for it" in outcome.out


class StandIn(BaseHTTPRequestHandler):
    """Its server's `name` says what it does when asked for metrics. Only the sick one's health check drips."""

    def do_GET(self):
        name = self.server.name if self.path == "/metrics" else ""
        name = "dripping" if self.server.name == "sick" else name
        self.send_response_only(403 if name == "refusing" else 200)
        self.send_header("Date", formatdate(time.time() - 50 * 86400 * (name == "behind"), usegmt=True))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(GAUGE)
            while name in ("endless", "dripping"):
                self.wfile.write(b"#\n" * (2**16 if name == "endless" else 2**11))
                time.sleep(0.5 * (name == "dripping"))

    def log_message(self, *_):
        pass


def test_a_reply_is_bounded_and_a_wrong_clock_cancels_out():
    names = ("sound", "behind", "refusing", "endless", "dripping", "sick")
    with ControlPlane(network=True) as cluster, ExitStack() as servers:
        addresses = [f"10.201.0.{number + 1}" for number in range(len(names))]
        cluster._site.namespace.call(lambda: netlink.add_address("lo", "10.201.0.1/24"))
        (pem := cluster.dir / "stand-in.pem").write_bytes(cluster.ca.issue("stand-in", ips=addresses).pem)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem)
        for name, address in zip(names, addresses, strict=True):
            listener = cluster._site.namespace.call(partial(socket.create_server, (address, 0)))
            server = servers.enter_context(
                ThreadingHTTPServer((address, 0), StandIn, bind_and_activate=False)
            )
            server.socket.close()
            server.name, server.socket = name, context.wrap_socket(listener, server_side=True)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            servers.callback(server.shutdown)
            status = {
                "addresses": [{"type": "InternalIP", "address": address}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": server.socket.getsockname()[1]}},
            }
            cluster.api("POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": status})
        outcome, rows = from_a_laptop(cluster)
    assert [name for name, row in rows.items() if row["through_api"] != "ok"] == ["sick"], outcome.out
    days = {
        name: row["client_expires"] and round(row["client_seconds_left"] / 86400)
        for name, row in rows.items()
    }
    assert list(days.items()) == [
        ("behind", 50),
        ("sound", 100),
        *((name, None) for name in sorted(names[2:])),
    ]
    assert "dripping, endless, refusing: the kubelet's /metrics was refused" in outcome.out
    assert "does not end" in outcome.failed("api-request-refused")["evidence"][-1]
