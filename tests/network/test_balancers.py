"""Balancers with dead backends, and names with dead addresses, in front of a real API server."""

import itertools
import socket

import pytest
from support.cli import into, kubejoin, trusting
from support.network import hang, hang_up
from support.servers import https, impostor, kubeconfig_text, listening, relay

import kubejoin as library
from kubejoin.lab import CA, CAKind


def round_robin(*backends):
    turns = itertools.cycle(backends)
    return lambda connection, seen: next(turns)(connection, seen)


def unready(cluster):
    return https(cluster.ca.issue("backend", ips=["127.0.0.1"]), lambda _path: (503, {}, b"shutting down"))


@pytest.mark.parametrize(
    "dead",
    [[hang_up], [hang] * 2, [unready], [hang_up] * 4],
    ids=["closes", "two of three hang", "answers 503", "four of five close"],
)
def test_a_pinned_join_passes_while_any_backend_lives(dead, site, tmp_path):
    cluster = site.cluster
    backends = [relay(cluster.endpoint), *(unready(cluster) if each is unready else each for each in dead)]
    with listening(round_robin(*backends)) as front:
        kubejoin("join", front.endpoint, *trusting(cluster), *into(tmp_path, "balanced", "100s")).succeeded()
        if dead == [hang_up]:  # These wait out no outage, and must not take one dead backend for one.
            for _ in range(2):
                assert kubejoin("status", "--root", tmp_path).succeeded().result["accepted"]
            kubejoin(
                "doctor", "join", front.endpoint, *trusting(cluster), *into(tmp_path / "new")
            ).succeeded()


def test_a_claim_that_is_kept_over_dead_backends_is_still_only_a_claim(site, tmp_path):
    cluster, stranger = site.cluster, CA.create(CAKind.ECDSA)
    forged = kubeconfig_text("https://api.example", cluster.ca_pem + stranger.cert_pem)
    liar = impostor(stranger.issue("liar", ips=["127.0.0.1"]), forged)
    for then, words in ((liar, "is not pinned"), (relay(cluster.endpoint), "another after")):
        with listening(liar, *[hang_up] * 4, then) as front:
            outcome = kubejoin("join", front.endpoint, *trusting(cluster), *into(tmp_path))
        assert outcome.code == 1 and words in outcome.findings[0]["summary"]
        assert len(front.seen) == 1 and "Authorization" not in front.seen[0]


@pytest.fixture
def two_addresses(monkeypatch):
    """Makes `localhost` resolve to 127.0.0.2 and then 127.0.0.1."""
    real = socket.getaddrinfo

    def resolver(host, *more, **options):
        hosts = ["127.0.0.2", "127.0.0.1"] if host == "localhost" else [host]
        return [answer for each in hosts for answer in real(each, *more, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", resolver)


def join_by_name(cluster, port, root, timeout):
    said = []
    options = library.JoinOptions(
        targets=[f"localhost:{port}"],
        token=cluster.token(),
        pins=[cluster.pin],
        node_name="named",
        node_ips=["192.0.2.9"],
        root=root,
        timeout=timeout,
    )
    return library.join(options, progress=said.append), [each.finding.cause for each in said if each.finding]


@pytest.mark.parametrize("first", ["hangs", "closes", "answers 503"])
def test_a_name_whose_first_address_is_dead_reaches_its_second(first, site, two_addresses, tmp_path):
    dials = []
    busy = https(site.cluster.ca.issue("backend", dns=["localhost"]), lambda _path: (503, {}, b""))
    handler = {"hangs": hang, "closes": hang_up, "answers 503": busy}[first]

    def counting(*arguments):
        dials.append(1)
        handler(*arguments)

    with (
        listening(relay(site.cluster.endpoint)) as live,
        listening(counting, host="127.0.0.2", port=live.port),
    ):
        report, waited_for = join_by_name(site.cluster, live.port, tmp_path, 60)
    assert report.ok and "mtu-blackhole" not in waited_for
    assert len(dials) == 1


@pytest.mark.parametrize(
    ("turns", "timeout"),
    [
        (["hung"], "6s"),
        # Three tries hang, the small packets meet the live backend, and then one or seven controls hang.
        (["hung"] * 3 + ["live", "hung", "live"], "8s"),
        (["hung"] * 3 + ["live"] + ["hung"] * 7 + ["live"], "8s"),
    ],
    ids=["all hang", "one control hangs", "seven controls hang"],
)
def test_a_server_that_hangs_is_not_called_a_black_hole(turns, timeout, site, tmp_path):
    backends = {"hung": hang, "live": relay(site.cluster.endpoint)}
    with listening(*(backends[turn] for turn in turns)) as front:
        outcome = kubejoin(
            "doctor", "join", front.endpoint, *trusting(site.cluster), *into(tmp_path, timeout=timeout)
        )
    assert "small packets stalls too" in outcome.failed("api-server-down")["evidence"][0]
