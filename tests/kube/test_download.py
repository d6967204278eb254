"""A discovery file's web server is no API server, and is not reported as one."""

import pytest
from support.cli import into, kubejoin
from support.servers import closed_port, listening


def not_tls(connection, _seen):
    connection.recv(4096)
    connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")


@pytest.mark.parametrize("server", [closed_port, lambda: listening(not_tls)], ids=["closed", "plain-http"])
def test_the_fix_is_about_the_url(server, tmp_path):
    with server() as web:
        url = f"https://{web.endpoint}/secret-path"
        outcome = kubejoin("join", "--discovery-file", url, *into(tmp_path), "--timeout", "1s")
    finding = str(outcome.failed("discovery-file-unusable"))
    assert "apiserver" not in finding and "API server" not in finding and "secret-path" not in finding
