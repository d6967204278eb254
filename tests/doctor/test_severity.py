"""`doctor cluster` gives a node's condition the severity that `status` gives it, and passes no step that failed."""

from dataclasses import replace
from datetime import timedelta

import pytest
from support.observed import CA, FORMER, IP, NAME, NOW, VERIFYING, change, not_ready, observed, serving

from kubejoin.doctor.checklist import Checklist
from kubejoin.doctor.cluster import time_left, verdict
from kubejoin.findings import Cause, Failure, error
from kubejoin.kube.settings import ClusterSettings
from kubejoin.lifecycle.model import Desired
from kubejoin.lifecycle.plan import plan
from kubejoin.run import Run

DOWN = error(Cause.API_SERVER_DOWN, "It is down.", fix="Start it.")
NO_RUNTIME = "container runtime is down"


def grades(findings):
    return {(each.cause, each.severity) for each in findings if each}


def node(status="True", message="", seconds=600):
    since = (NOW - timedelta(seconds=seconds)).isoformat()
    ready = {"type": "Ready", "status": status, "message": message, "lastTransitionTime": since}
    addresses = [{"type": "InternalIP", "address": str(IP)}]
    body = {"metadata": {"name": NAME}, "status": {"addresses": addresses, "conditions": [ready]}}
    return verdict.ExaminedNode.of(body)


@pytest.mark.parametrize("kubeadm", [VERIFYING, {}, None], ids=["verifies", "does not", "unknown"])
@pytest.mark.parametrize(
    "state",
    [
        "serving-ending",
        "serving-expired",
        "serving-missing",
        "serving-lacks-the-address",
        "serving-of-a-former-ca",
        "serving-self-signed",
        "serving-self-signed-and-expired",
    ],
)
def test_a_serving_certificate(state, kubeadm):
    settings = ClusterSettings(kubeadm, {})
    seen = observed(state, change(cluster__settings=settings))
    of_status = grades(plan(seen, Desired(), NOW).findings)
    # An API server that does not verify kubelets gets through to any that has a certificate.
    gets_through = settings.verification is False and seen.process.served
    for relayed in (None, "") if gets_through else (None,):
        answers = verdict.Answers(relayed, seen.process.served)
        assert grades(verdict.serving(node(), answers, CA, NOW, verifies=settings.verification)) == of_status
    assert of_status


def test_a_kubelet_that_serves_its_client_certificate():
    seen = observed("serves-its-client-certificate", "kubelets-unverified")
    found = verdict.serving(node(), verdict.Answers("", seen.process.served), CA, NOW, verifies=None)
    assert (
        grades(found) == grades(plan(seen, Desired(), NOW).findings) == {("serving-cert-self-signed", "info")}
    )


def test_an_expiry_that_only_the_kubelets_metrics_show():
    left = time_left.of_serving(None, NOW - timedelta(days=1), None, time_left.DEFAULT_LIFETIME, NOW)
    assert grades(left.findings) == grades(plan(observed("serving-expired"), Desired(), NOW).findings)


@pytest.mark.parametrize(("name", "is_believed"), [(NAME, True), ("w9", False)])
def test_another_clusters_kubelet_at_the_nodes_address_fails_nothing(name, is_believed):
    answers = verdict.Answers("", serving(ca=FORMER, name=f"system:node:{name}", dns=[name]).chain)
    assert bool(verdict.without_strangers(node(), answers, CA, verifies=False).chain) == is_believed


def test_a_node_that_is_not_ready():
    of_status = grades(plan(observed(not_ready(NO_RUNTIME)), Desired(), NOW).findings)
    assert grades([verdict.readiness(node("False", NO_RUNTIME), [], NOW)]) == of_status
    assert of_status == {("node-not-ready", "error")}


@pytest.mark.parametrize(
    ("examined", "others", "wanted"),
    [
        (node(), [], set()),
        (node("False", "NetworkPluginNotReady"), [], set()),
        (node("False", NO_RUNTIME, seconds=3), [], {("node-not-ready", "info")}),
        (node("False", NO_RUNTIME, seconds=-3600), [], {("node-not-ready", "error")}),
        (replace(node("False", NO_RUNTIME), ready_since="never"), [], {("node-not-ready", "error")}),
        (node("Unknown"), [DOWN.as_warning()], {("node-not-registered", "error")}),
        (node("Unknown"), [DOWN], set()),
    ],
)
def test_the_ready_condition(examined, others, wanted):
    assert grades([verdict.readiness(examined, others, NOW)]) == wanted


@pytest.mark.parametrize(("relayed", "severity"), [([None, None], "error"), ([None, ""], "warning")])
def test_an_api_server_that_fails_during_the_sweep(relayed, severity):
    assert grades(verdict.of_outages([DOWN], relayed)) == {(DOWN.cause, severity)}


def test_two_steps_that_fail_in_the_same_way_have_both_failed():
    checks = Checklist(Run(None), ["first", "second"])
    for step in ("first", "second"):
        with checks.step(step, "it works"):
            raise Failure(DOWN)
    assert [row["status"] for row in checks.rows] == ["failed", "failed"]


@pytest.mark.parametrize(("version", "repairs"), [("v1.34.1", True), ("v1.34.1+k3s1", False)])
def test_repair_is_not_advised_where_it_would_refuse(version, repairs):
    finding = verdict.with_own_fix(verdict.from_words("503 x509: certificate has expired"), version)
    assert ("kubejoin repair" in finding.fix) == repairs
