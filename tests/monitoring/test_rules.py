"""The alert rules, under promtool, and against what kubejoin really emits."""

import re

import pytest
import yaml
from support.aging import FolderNode
from support.manual import DOCS
from support.promtool import RULES_FOLDER, check_against_rules, promtool

from kubejoin.findings import Report
from kubejoin.lifecycle.metrics import with_metrics
from kubejoin.run import Run

pytestmark = pytest.mark.lab


FILES = sorted(RULES_FOLDER.glob("*.rules.yml"))
RULES = {
    rule["alert"].removeprefix("Kubejoin"): file
    for file in FILES
    for group in yaml.safe_load(file.read_text())["groups"]
    for rule in group["rules"]
}
DAY = 86400
END = 'kubejoin_certificate_expiry_timestamp_seconds{certificate="%s"}'
OF_W1 = 'kubejoin_cluster_certificate_%s{node="w1",certificate="client"}'
KUBELET_END, OVERDUE = OF_W1 % "expiry_timestamp_seconds", OF_W1 % "overdue"
LEADER = 'kubejoin_approver_leader{instance="%s"}'
WAITED = 'kubejoin_approver_oldest_pending_seconds{instance="a"}'
DENIED = 'kubejoin_approver_decisions_total{outcome="deny",rule="ownership"}'
# A test lasts 7 hours from 1970, with a sample every 5 minutes. A number is a series that stays so.
HOURLY = " ".join(f"{hour * 3600}+0x11" for hour in range(8))
ONE_BAD_RUN = "1+0x66 0+0x17"


def flag(name, bad):
    return [{name: bad}], [{name: 1 - bad}]


def stale(name):
    return [{name: 3600}], [{name: HOURLY}]


def missing(name):
    return [{}, {name: "1+0x10"}], [{name: 1}]


# For each alert, the sets of series on which it fires at the end, and those on which it does not.
CASES = {
    "CertificateEndsSoon": (
        [{END % "client": 20 * DAY}, {END % "admin.conf": 20 * DAY}],
        [{END % "client": 30 * DAY}, {END % "etcd-ca": 20 * DAY}],
    ),
    "CertificateEnding": ([{END % "serving": 2 * DAY}, {END % "ca": 1}], [{END % "serving": 4 * DAY}]),
    "CAEndsSoon": (
        [{END % "ca": 170 * DAY}, {END % "front-proxy-ca": 170 * DAY}],
        [{END % "ca": 190 * DAY}, {END % "client": 170 * DAY}],
    ),
    "NodeBroken": ([{"kubejoin_ok": 0}], [{"kubejoin_ok": 1}, {"kubejoin_ok": ONE_BAD_RUN}]),
    "NodeNotAccepted": flag("kubejoin_accepted", 0),
    "ComponentUnhealthy": flag('kubejoin_component_healthy{component="etcd"}', 0),
    "ComponentOutdated": flag('kubejoin_component_outdated{component="etcd"}', 1),
    "NodeMetricsStale": stale("kubejoin_last_run_timestamp_seconds"),
    "NodeMetricsMissing": missing("kubejoin_last_run_timestamp_seconds"),
    "KubeletCertificateOverdue": flag(OVERDUE, 1),
    "KubeletCertificateEnding": (
        [
            {KUBELET_END: 2 * DAY, OVERDUE: 1},
            {OVERDUE: 1, OF_W1 % "known": 0},
            {KUBELET_END: "1+0x5", OF_W1 % "known": 0},
        ],
        [
            {KUBELET_END: 4 * DAY, OVERDUE: 1},
            {KUBELET_END: DAY, OVERDUE: 0},
            {KUBELET_END: 9 * DAY, OF_W1 % "known": 0},
        ],
    ),
    "KubeletCertificateUnknown": flag(OF_W1 % "known", 0),
    "ClusterError": (
        [{'kubejoin_cluster_findings{cause="csr-denied",severity="error"}': 1}],
        [{'kubejoin_cluster_findings{cause="second-approver",severity="warning"}': 1}],
    ),
    "ClusterNotExamined": flag("kubejoin_cluster_nodes", 0),
    "ClusterMetricsStale": stale("kubejoin_cluster_last_run_timestamp_seconds"),
    "ClusterMetricsMissing": missing("kubejoin_cluster_last_run_timestamp_seconds"),
    "ApproverMissing": missing(LEADER % "a"),
    "ApproverNoLeader": ([{LEADER % "a": 0, LEADER % "b": 0}], [{LEADER % "a": 0, LEADER % "b": 1}]),
    "ApproverRequestWaiting": (
        [{LEADER % "a": 1, WAITED: 1000}],
        [{LEADER % "a": 1, WAITED: 30}, {LEADER % "a": 0, WAITED: 1000}],
    ),
    "ApproverDenying": (
        [{DENIED: "1+0x82 2 2"}, {DENIED: "_x83 1 1"}],
        [{DENIED: 5}, {DENIED.replace("deny", "approve"): "0+1x84"}],
    ),
    "ApproverWatchesBreaking": (
        [{"kubejoin_approver_watch_restarts_total": "0+10x84"}],
        [{"kubejoin_approver_watch_restarts_total": "0+1x84"}],
    ),
}


def unit_test(alert, series, count):
    firing = f'count(ALERTS{{alertname="Kubejoin{alert}",alertstate="firing"}}) or vector(0)'
    values = {name: f"{each}+0x84" if isinstance(each, int) else each for name, each in series.items()}
    return {
        "name": f"{alert} on {series}",
        "interval": "5m",
        "input_series": [{"series": name, "values": each} for name, each in values.items()],
        "promql_expr_test": [
            {"expr": firing, "eval_time": "7h", "exp_samples": [{"labels": "{}", "value": count}]}
        ],
    }


def run_tests(folder, file, tests):
    document = {"rule_files": [str(file)], "evaluation_interval": "5m", "tests": tests}
    (folder / "tests.yml").write_text(yaml.safe_dump(document))
    return promtool("test", "rules", folder / "tests.yml")


def test_promtool_accepts_the_files():
    assert promtool("check", "rules", *FILES).count("SUCCESS") == 3


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_each_alert_fires_and_stays_silent(tmp_path, file):
    assert CASES.keys() == RULES.keys()
    tests = [
        unit_test(alert, series, count)
        for alert, (firing, silent) in CASES.items()
        if RULES[alert] == file
        for count, cases in ((1, firing), (0, silent))
        for series in cases
    ]
    assert "SUCCESS" in run_tests(tmp_path, file, tests)


def test_an_alert_names_the_node_and_the_certificate(tmp_path):
    told = {
        "summary": "The client certificate of Node w1 should have been rotated by now.",
        "description": "On the node, run kubejoin status.",
    }
    alert = {
        "exp_labels": {"severity": "warning", "node": "w1", "certificate": "client"},
        "exp_annotations": told,
    }
    expected = {"eval_time": "1h", "alertname": "KubejoinKubeletCertificateOverdue", "exp_alerts": [alert]}
    test = unit_test("KubeletCertificateOverdue", {OVERDUE: 1}, 1) | {"alert_rule_test": [expected]}
    assert "SUCCESS" in run_tests(tmp_path, RULES["KubeletCertificateOverdue"], [test])


def test_the_manual_lists_every_alert():
    listed = re.findall(r"`Kubejoin(\w+)`", (DOCS / "monitoring.md").read_text())
    assert sorted(listed) == sorted(RULES)


def test_the_node_rules_name_only_what_a_node_writes(cluster, tmp_path):
    file = tmp_path / "node.prom"
    result = FolderNode(cluster, tmp_path / "node").run("status", "--metrics-file", file).succeeded().result
    promtool("check", "metrics", text=file.read_text())
    # Only a running control plane has components. tests/control_plane has the file of a real one.
    components = [{"name": "etcd", "healthy": True, "outdated": False}]
    with_metrics(Report(result | {"components": components}, (), 0), file, Run(5))
    check_against_rules("node", file.read_text())
