"""What `doctor cluster` makes of a kubelet's metrics, without a cluster."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.aging import minted
from support.cli import kubejoin
from support.promtool import samples

from kubejoin.cli.node_table import node_table
from kubejoin.doctor.cluster import time_left
from kubejoin.doctor.cluster.kubelet_metrics import ReportedExpiry, Unknown, parse
from kubejoin.doctor.cluster.time_left import DEFAULT_LIFETIME, Issued, Lifetime, TimeLeft
from kubejoin.findings.advice import ControlPlaneAdvice
from kubejoin.lab import CA, CAKind
from kubejoin.lifecycle.metrics import epoch_seconds
from kubejoin.pki.certificate import load_bundle

NOW, DAY = datetime.now(UTC).replace(microsecond=0), timedelta(days=1)
GAUGE = "kubelet_certificate_manager_client_"


def issued(age):
    """One that lasts 100 days."""
    return Issued("csr-1", load_bundle(minted(CA.create(CAKind.ECDSA), "w1", age).cert_pem)[0])


def client(end, csr=None, usual=DEFAULT_LIFETIME):
    return time_left.of_client(end, csr, usual, NOW, ControlPlaneAdvice())


@pytest.mark.parametrize(
    ("line", "end"),
    [
        ("ttl_seconds 345599\n", NOW + 4 * DAY),
        ("ttl_seconds 3.455999e+05 1700000000000 \r\n", NOW + 4 * DAY),
        ("ttl_seconds -86401\n", NOW - DAY),
        ("expiration_seconds 1.8e+09\n", datetime(2027, 1, 15, 8, tzinfo=UTC)),
        ("expiration_seconds 0\n", Unknown.NO_GAUGE),
        ("expiration_renew_errors 3\n", Unknown.NO_GAUGE),
        ("ttl_seconds 3.45", Unknown.NO_GAUGE),  # It was cut short.
        ("ttl_seconds +Inf\n", Unknown.NO_CERTIFICATE),
        *(
            (f"ttl_seconds {text}\n", Unknown.UNREADABLE)
            for text in ("NaN", "-Inf", "1e300", "-6e10", "soon")
        ),
    ],
)
def test_the_forms_of_the_gauge(line, end):
    page = f'kubelet_node_name{{node="w1"}} 1\n# HELP {GAUGE}ttl_seconds 1\n{GAUGE}{line}'.encode()
    assert parse(page, "w1", NOW) == ReportedExpiry(end, Unknown.NO_GAUGE)
    assert parse(page, "w2", NOW) == ReportedExpiry.nothing(Unknown.ANOTHER_NODE)


@given(
    st.one_of(st.binary(), st.floats().map(lambda number: repr(number).encode())),
    st.datetimes(timezones=st.just(UTC)),
    st.timedeltas(min_value=timedelta(0), max_value=300 * 365 * DAY),
)
def test_whatever_a_kubelet_sends_is_a_time_or_unknown(value, sent, span):
    end = parse(f"{GAUGE}ttl_seconds ".encode() + value + b"\n", "w1", sent).client
    expires = client(end, usual=Lifetime(span, "")).expires()
    assert expires is None if isinstance(end, Unknown) else epoch_seconds(expires) == int(end.timestamp())


@pytest.mark.parametrize(
    ("days", "severities"), [(30, []), (29, ["warning"]), (4, ["warning"]), (-1, ["error"])]
)
def test_a_client_certificate_is_a_finding_past_92_percent_of_a_year(days, severities):
    left = client(NOW + days * DAY)
    assert (left.seconds(NOW), left.is_overdue) == (days * 86400, bool(severities))
    assert [(each.cause, each.severity) for each in left.findings] == [
        ("client-cert-expired", severity) for severity in severities
    ]


def test_a_kubelet_without_a_valid_client_certificate_is_no_mere_unknown():
    assert client(Unknown.NO_GAUGE) == TimeLeft(Unknown.NO_GAUGE)
    assert [(each.cause, each.severity) for each in client(Unknown.NO_CERTIFICATE).findings] == [
        ("client-cert-expired", "error")
    ]


def test_a_short_life_is_not_taken_for_a_late_rotation():
    csr = issued(0.8)
    assert not client(csr.leaf.not_after, csr).is_overdue
    assert client(csr.leaf.not_after + DAY, csr).is_overdue  # That CSR is about another certificate.
    assert time_left.signers_lifetime(csr, None).span == 100 * DAY
    flag = "cluster-signing-duration"
    for arguments in ({flag: "24h"}, [{"name": flag, "value": "24h"}]):
        usual = time_left.signers_lifetime(None, {"controllerManager": {"extraArgs": arguments}})
        assert [client(NOW + share * DAY, usual=usual).is_overdue for share in (0.2, 0.05)] == [False, True]
    assert (
        time_left.signers_lifetime(None, {"controllerManager": {"extraArgs": {flag: "x"}}})
        == DEFAULT_LIFETIME
    )


def test_a_csr_that_the_kubelet_never_loaded_does_not_hide_the_end():
    new = issued(0.01)
    told = time_left.of_serving(None, NOW + 4 * DAY, new, DEFAULT_LIFETIME, NOW)
    assert (told.seconds(NOW), [each.cause for each in told.findings]) == (
        4 * 86400,
        ["serving-cert-expired"],
    )
    assert time_left.of_serving(None, Unknown.NO_GAUGE, new, DEFAULT_LIFETIME, NOW).expires() is None


def test_the_table_of_a_thousand_nodes_fits_a_screen():
    def node(name, seconds):
        fate = {"through_api": "ok", "direct": "skipped", "findings": []}
        return fate | {"name": name, "seconds_left": seconds and 364 * 86400, "client_seconds_left": seconds}

    nodes = [*(node(f"n{number}", (40 + number // 4) * 86400) for number in range(1000)), node("mute", None)]
    rows = [" ".join(line.split()) for line in node_table(nodes)][2:]
    assert rows[0] == "4 n0, n1, n2, ... ok skipped 364d 40d <none>"
    assert rows[20:22] == [
        "920 n80, n81, n82, ... ok skipped 364d 60d to 289d <none>",
        "1 mute ok skipped unknown unknown <none>",
    ]
    assert len(rows) == 23


@pytest.mark.parametrize("flag", ["--timeout=0", "--probe-timeout=0", "--context=none"])
def test_a_run_that_fails_replaces_healthy_metrics(tmp_path, flag):
    file = tmp_path / "cluster.prom"
    file.write_text("# TYPE kubejoin_cluster_ok gauge\nkubejoin_cluster_ok 1\n")
    words = ["doctor", "cluster", "--kubeconfig", tmp_path / "missing", flag]
    assert kubejoin(*words, "--metrics-file", file).code == kubejoin(*words).code != 0
    assert {"kubejoin_cluster_ok": 0, "kubejoin_cluster_nodes": 0}.items() <= samples(
        file.read_text()
    ).items()
    assert list(tmp_path.iterdir()) == [file]
    assert kubejoin(*words, "--metrics-file", file / "below").causes[0] == "file-access-failed"
    kubejoin(*words, "--metrics-file=").failed("join-input-malformed", 2)
