"""Each case listens on every address, so it runs in a network namespace of its own."""

import subprocess
import sys

import pytest

SCRIPT = """
import errno, fcntl, pathlib, socket, struct, sys
from http.client import HTTPConnection
from kubejoin.approver.page_server import serving
from kubejoin.approver.settings import bind_address

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
setting, *hosts = sys.argv[1:]


class WithoutIPv6(socket.socket):
    def __init__(self, family=-1, *more, **named):
        if family == socket.AF_INET6:
            raise OSError(errno.EAFNOSUPPORT, "Address family not supported by protocol")
        super().__init__(family, *more, **named)


if setting == "a kernel without IPv6":
    socket.socket = WithoutIPv6
else:
    pathlib.Path("/proc/sys/net/ipv6", setting).write_text("1")

with serving(bind_address(":9580", "--metrics-bind-address", 8080, {}), {"/": lambda: (200, b"")}):
    for host in hosts:
        connection = HTTPConnection(host, 9580)
        connection.request("GET", "/")
        print(connection.getresponse().status)
"""


@pytest.mark.root
@pytest.mark.parametrize(
    ("setting", "hosts"),
    [
        ("bindv6only", ["127.0.0.1", "::1"]),
        ("conf/all/disable_ipv6", ["127.0.0.1"]),
        ("a kernel without IPv6", ["127.0.0.1"]),
    ],
)
def test_a_bare_port_serves_every_family_that_is_on(setting, hosts):
    argv = ["unshare", "--net", sys.executable, "-c", SCRIPT, setting, *hosts]
    assert subprocess.check_output(argv, text=True).split() == ["200"] * len(hosts)
