"""doctor join against faults of the path and the host. Its further probes stay inside the lab's network."""

import re
import shlex
from contextlib import ExitStack

import pytest
from support.admin import CLUSTER_INFO
from support.cli import kubejoin, trusting
from support.doctor import fix_on_control_plane, healthy, steps, warned
from support.servers import connect_proxy, kubeconfig_text, listening, relay

from kubejoin.lab import new_token
from kubejoin.lab.network import CONTROL_PLANE

pytestmark = pytest.mark.root

CLOSED = f"{CONTROL_PLANE.ip}:1"
NOTES = [
    "serving-csr-unapproved"
]  # This cluster verifies kubelets, so a join asks for a serving certificate.


@pytest.fixture(scope="module")
def machine(net_cluster):
    """Shared by the tests that leave it as it was."""
    with net_cluster.worker("patient") as worker:
        yield worker


@pytest.fixture
def doctor(net_cluster, machine):
    def diagnose(endpoint=None, *, token=None, timeout="30s", on=machine, env=None):
        line = [endpoint or net_cluster.node_endpoint, *trusting(net_cluster, token)]
        return kubejoin("doctor", "join", *line, *(["--timeout", timeout] if timeout else []), on=on, env=env)

    return diagnose


@pytest.fixture
def beside_the_cluster(net_cluster):
    """Starts a stand-in on the control plane's address."""
    with ExitStack() as stack:

        def start(handler, port=0):
            server = listening(handler, host=CONTROL_PLANE.ip, port=port)
            return net_cluster._site.namespace.call(lambda: stack.enter_context(server))

        yield start


def test_a_new_token_from_the_printed_command_makes_every_step_pass(net_cluster, machine, doctor):
    finding = doctor(token=new_token()).failed("token-expired-or-unknown")
    words = re.search("`kubeadm (.+?)`", finding["fix"])[1].split()
    _, *line = shlex.split(net_cluster.kubeadm(*words).stdout)
    net_cluster.token()  # Once this one is signed, so is the one before it.
    outcome = kubejoin("doctor", *line, "--timeout=30s", on=machine).succeeded()
    assert (healthy(outcome).causes, set(steps(outcome).values())) == (NOTES, {"ok"})
    # The kubelet's package brings an empty folder for manifests.
    assert [path.name for path in machine.path("/etc/kubernetes").rglob("*")] == ["manifests"]


def test_a_name_that_does_not_resolve(doctor):
    doctor("control-plane.test:6443").failed("endpoint-dns-failure")


def test_a_dead_server_and_the_wrong_port(net_cluster, doctor, beside_the_cluster):
    doctor(CLOSED).failed("api-server-down")
    usual = beside_the_cluster(relay(net_cluster.endpoint), 6443)
    assert usual.endpoint in doctor(CLOSED).failed("endpoint-wrong")["fix"]


def test_a_proxy_that_is_dead_needless_or_missing(net_cluster, doctor, beside_the_cluster):
    dead = {"HTTPS_PROXY": f"http://{CLOSED}"}
    assert f"Add {CONTROL_PLANE.ip} to NO_PROXY" in doctor(env=dead).failed("proxy-misconfigured")["fix"]
    assert healthy(doctor(env=dead | {"NO_PROXY": CONTROL_PLANE.ip})).causes == NOTES

    hidden = "kubernetes.default:6443"
    working = {
        "HTTPS_PROXY": f"http://{beside_the_cluster(connect_proxy({hidden: net_cluster.endpoint})).endpoint}"
    }
    skipped = doctor(hidden, env=working | {"NO_PROXY": "kubernetes.default"})
    assert "from NO_PROXY" in skipped.failed("proxy-misconfigured")["fix"]
    doctor(CLOSED, env=working).failed("api-server-down")


def test_an_advertised_address_that_does_not_work(net_cluster, doctor):
    token, before = net_cluster.token(), net_cluster.api("GET", CLUSTER_INFO)["data"]["kubeconfig"]
    inner = kubeconfig_text("https://inner.test:6443", net_cluster.ca_pem)
    net_cluster.api("PATCH", CLUSTER_INFO, {"data": {"kubeconfig": inner}})
    try:
        fix_on_control_plane(net_cluster, warned(doctor(), "advertised-address-unreachable"))
        assert healthy(doctor(token=token)).causes == NOTES
    finally:
        net_cluster.api("PATCH", CLUSTER_INFO, {"data": {"kubeconfig": before}})
        net_cluster.token()  # It waits for the signer.


def test_silence_is_dropped_packets_or_large_ones_or_a_hung_server(doctor, worker, beside_the_cluster):
    hung = beside_the_cluster(lambda connection, _seen: connection.makefile("rb").read())
    assert (
        "does not answer: it hangs"
        in doctor(hung.endpoint, timeout=None).failed("api-server-down")["summary"]
    )

    def ip(words):
        worker.run("ip", *words.split(), check=True)

    # The server is told that large segments fit, and the link drops them.
    ip("link set eth0 mtu 700")
    ip(f"route add {CONTROL_PLANE.ip} dev eth0 advmss 1460")
    assert "536 bytes" in doctor(on=worker, timeout=None).failed("mtu-blackhole")["evidence"][0]
    ip("link set eth0 arp off")
    doctor(on=worker, timeout=None).failed("api-port-blocked")


def test_the_host_is_examined_even_when_the_cluster_is_not_reached(doctor, worker):
    worker.run("systemctl", "stop", "containerd", check=True)
    assert doctor(CLOSED, on=worker).causes == ["api-server-down", "host-not-ready"]
    fix = doctor(on=worker).failed("host-not-ready")["fix"]
    assert "(systemctl enable --now containerd)" in fix
    worker.run("systemctl", "enable", "--now", "containerd", check=True)
    worker.run("ctr", "version", check=True)
    assert healthy(doctor(on=worker)).causes == NOTES


def test_a_kubelet_that_is_too_old(net_cluster, doctor):
    with net_cluster.worker("old", version="1.25") as old:
        doctor(on=old).failed("version-skew")
