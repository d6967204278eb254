"""Servers that send too much, or too slowly. No real API server can be made to."""

import time
from contextlib import closing

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from support.cli import into, kubejoin
from support.servers import https, impostor, kubeconfig_text, listening, tls

from kubejoin.kube import transport as transport_module
from kubejoin.kube.api import Api
from kubejoin.kube.dial import Route
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.faults import InDoubt
from kubejoin.kube.server import Credential, Server
from kubejoin.kube.tls import unverified_context
from kubejoin.kube.transport import Transport
from kubejoin.lab import CA, CAKind
from kubejoin.lab.pki import new_key
from kubejoin.pki.certificate import load_bundle
from kubejoin.run import Run

ROOT = CA.create(CAKind.ECDSA)
SERVING = ROOT.issue("server", ips=["127.0.0.1"])
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


def sending(head, forever=b"", pause=0):
    def handle(connection, _seen):
        connection.recv(2**16)
        connection.sendall(head)
        while forever:
            connection.sendall(forever)
            time.sleep(pause)

    return handle


def whole(body):
    return sending(OK + b"Content-Length: %d\r\n\r\n" % len(body) + body)


def join(endpoint, root, timeout="60s", env=None):
    trust = ["--token", "abcdef.0123456789abcdef", "--discovery-token-ca-cert-hash", ROOT.pin]
    return kubejoin("join", endpoint, *trust, *into(root, timeout=timeout), env=env)


def line_of_cas(length):
    """ROOT, then CAs of the same name, each signed by the one before it."""
    line = [ROOT]
    for serial in range(1, length):
        key, like = new_key(), ROOT.cert
        dates = like.not_valid_before_utc, like.not_valid_after_utc
        builder = x509.CertificateBuilder(like.subject, like.subject, key.public_key(), serial, *dates)
        builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        line.append(CA(builder.sign(line[-1].key, hashes.SHA256()), key))
    return b"".join(ca.cert_pem for ca in reversed(line))


TOO_MUCH = {
    "announced": (sending(OK + b"Content-Length: 99999999999\r\n\r\n"), "16 MiB"),
    "endless": (sending(OK + b"\r\n", b"x" * 2**16), "16 MiB"),
    "endless-chunks": (sending(CHUNKED, b"8000\r\n" + b"x" * 2**15 + b"\r\n"), "16 MiB"),
    "tiny-chunks": (sending(CHUNKED, b"1\r\nx\r\n" * 9999), "100,000 pieces"),
    "negative-chunk": (sending(CHUNKED + b"-1\r\n", b"x" * 2**16), "16 MiB"),
    "deep": (whole(b'{"a":' * 100_000), "500 levels"),
    "values": (whole(b'{"a":[' + b"{}," * 5_000_000 + b"1]}"), "1,000,000 values"),
}


@pytest.mark.parametrize(("handler", "limit"), TOO_MUCH.values(), ids=TOO_MUCH)
def test_a_reply_past_a_limit(handler, limit, tmp_path):
    with listening(tls(SERVING, handler)) as server:
        assert limit in join(server.endpoint, tmp_path).failed("reply-too-large")["summary"]


def test_cluster_info_with_a_yaml_bomb(tmp_path):
    with listening(impostor(SERVING, BOMB)) as server:
        outcome = join(server.endpoint, tmp_path)
    assert "aliases expand" in str(outcome.failed("cluster-info-missing"))


@pytest.mark.parametrize(
    ("length", "cause", "words"),
    [
        (500, "cluster-info-ca-stale", "did not sign"),
        (501, "cluster-info-missing", "more than 500 certificates"),
    ],
)
def test_cluster_info_with_hundreds_of_cas(length, cause, words, tmp_path):
    stranger = CA.create(CAKind.ECDSA).issue("server", ips=["127.0.0.1"])
    with listening(impostor(stranger, kubeconfig_text("https://api.example", line_of_cas(length)))) as server:
        assert words in str(join(server.endpoint, tmp_path).failed(cause))


# Each would go on for longer than the test waits for the command.
TRICKLES = {
    "handshake": sending(b"\x16\x03\x03\x3f\x00", b"\2", 0.05),
    "headers": tls(SERVING, sending(OK + b"A: ", b"a", 0.05)),
    "body": tls(SERVING, sending(OK + b"\r\n", b" ", 0.05)),
}


@pytest.mark.parametrize("handler", TRICKLES.values(), ids=TRICKLES)
def test_a_trickling_server_does_not_outlast_the_timeout(handler, tmp_path):
    with listening(handler) as server:
        outcome = join(server.endpoint, tmp_path, "1s")
    assert "time" in str(outcome.failed("api-server-down"))


def test_a_trickling_proxy_does_not_outlast_the_timeout(tmp_path):
    with listening(sending(OK + b"A: ", b"a", 0.05)) as proxy:
        outcome = join("api.example:6443", tmp_path, "1s", {"HTTPS_PROXY": proxy.endpoint})
    assert outcome.code == 1
    assert proxy.endpoint in outcome.findings[0]["summary"]


def test_a_body_that_keeps_coming_has_longer_than_one_answer():
    def slowly(connection, _seen):
        connection.recv(2**16)
        connection.sendall(OK + b"Content-Length: %d\r\n\r\n" % 2**15)
        for _ in range(32):
            connection.sendall(b" " * 2**10)
            time.sleep(0.1)

    with listening(tls(SERVING, slowly)) as server:
        route = Route(Endpoint.parse(server.endpoint), "127.0.0.1")
        with closing(Transport(route, unverified_context(), Run(60, step_seconds=2))) as transport:
            assert len(transport.request("GET", "/", {}).body) == 2**15


def test_a_body_that_stops_has_saved_up_no_time():
    def halfway(connection, _seen):
        connection.recv(2**16)
        connection.sendall(OK + b"Content-Length: %d\r\n\r\n" % 2**23 + b" " * 2**22)
        connection.settimeout(None)
        connection.recv(1)

    with listening(tls(SERVING, halfway)) as server:
        route = Route(Endpoint.parse(server.endpoint), "127.0.0.1")
        transport = Transport(route, unverified_context(), Run(None, step_seconds=1))
        with pytest.raises(InDoubt, match="did not answer in time"):
            transport.request("GET", "/", {})


def test_a_request_that_was_missed_gets_longer_whatever_else_is_answered(monkeypatch):
    monkeypatch.setattr(transport_module, "_FIRST_REQUEST_SECONDS", 1)

    def answer(path):
        time.sleep(1.2 * (path == "/slow"))
        return 200, {}, b"{}"

    with listening(https(SERVING, answer)) as server:
        verified = Server(Endpoint.parse(server.endpoint), load_bundle(ROOT.cert_pem))
        with Api(verified, Credential(), Run(60)) as api:
            with pytest.raises(InDoubt):
                api.attempt("PUT", "/slow")
            assert api.call("GET", "/quick").ok and api.attempt("PUT", "/slow").ok
