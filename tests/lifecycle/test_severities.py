"""One condition has one severity in every command, and no command restarts a kubelet into a known failure."""

import pytest
from support.observed import CHANGES, NAME, NOW, change, observed

from kubejoin.findings import Cause, warning
from kubejoin.kube.settings import ClusterSettings
from kubejoin.lifecycle.desires import for_join, for_renew, for_repair
from kubejoin.lifecycle.model import Desired, JoinGoal
from kubejoin.lifecycle.plan import plan

GOAL = JoinGoal(NAME)
STATUS, JOIN = Desired(), for_join(GOAL)
COMMANDS = {"join": JOIN, "repair": for_repair(), "renew": for_renew()}
NO_SIGNED_SERVING = {"serving-cert-self-signed", "serving-csr-unapproved"}
# The table in docs/lifecycle.md, "Errors that do not fail a command".
LET_PASS = {
    "join": NO_SIGNED_SERVING,
    "repair": set(),
    "renew": {*NO_SIGNED_SERVING, "api-server-down", "local-api-proxy-down", "node-not-registered"},
}
NO_KUBEADM = change(cluster__settings=ClusterSettings())


def planned(desired, *changes):
    return plan(observed(*changes), desired, NOW)


def said(result):
    return [(finding.severity, finding.cause) for finding in result.findings]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_grades_as_status_does_or_says_that_it_differs(name):
    let_pass = set()
    for state in CHANGES:
        result = planned(COMMANDS[name], state)
        by_status = {finding.summary: finding.severity for finding in planned(STATUS, state).findings}
        for finding in (fault.finding for fault in result.faults):
            if by_status.get(finding.summary, finding.severity) != finding.severity:
                assert "`kubejoin status` reports it as an error" in finding.evidence[-1], state
                let_pass.add(finding.cause)
    assert let_pass == LET_PASS[name]


@pytest.mark.parametrize(("cluster", "severity"), [("kubelets-unverified", "info"), (NO_KUBEADM, "warning")])
def test_a_default_join_its_rerun_and_status_agree_and_no_join_advises_repair(cluster, severity):
    first = planned(JOIN, "blank", cluster, "token-redeemed")
    again, status = (planned(each, "serving-self-signed", cluster) for each in (JOIN, STATUS))
    assert said(first) == said(again) == said(status) == [(severity, "serving-cert-self-signed")]
    assert first.findings[0].fix == again.findings[0].fix and "repair" not in first.findings[0].fix
    assert planned(for_join(GOAL, serving="always"), "serving-self-signed", cluster).actions


def test_declining_a_serving_certificate_that_the_api_server_needs_is_a_warning():
    result = planned(for_join(GOAL, serving="never"), "blank", "token-redeemed")
    assert said(result) == [("warning", "serving-cert-self-signed")]


def test_status_fails_a_kubelet_that_serves_no_certificate_even_just_after_its_join():
    result = planned(STATUS, "serving-missing", change(has_pending_serving=True))
    assert said(result) == [("error", "serving-csr-unapproved")]


NO_CONFIGURATION = change(
    installed__settings__lacks_configuration=True,
    installed__settings__faults=(warning(Cause.KUBELET_CONFIG_WRONG, "It is missing.", fix="Copy it."),),
)


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ("checkpoint-stale", "kubelet-checkpoint-stale"),
        ("host-renamed", "node-name-mismatch"),
        ("ca-file-empty", "credential-file-broken"),
        (NO_CONFIGURATION, "kubelet-config-wrong"),
    ],
)
def test_renew_gets_the_certificate_and_does_not_restart_a_kubelet_that_would_fail(state, cause):
    due = planned(for_renew(), state, "client-ending")
    assert due.actions and not due.refusals
    assert due.caveats == (due.restart_obstacle,) and said(due)[-1] == ("error", cause)
    assert planned(for_renew(), state).caveats == ()
    assert planned(for_renew(), state, "client-ending", "stopped").restart_obstacle is None


def test_a_repair_that_removes_the_obstacle_restarts():
    assert planned(for_repair(), "ca-file-empty").restart_obstacle is None


def test_no_finding_advises_a_bare_restart_while_a_checkpoint_is_stale():
    findings = planned(STATUS, "checkpoint-stale", "port-serves-an-older-one").findings
    assert len(findings) == 2 and all("cpu_manager_state" in finding.fix for finding in findings)
