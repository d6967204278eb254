"""What the planner does about a node's recovery key, and when it recovers."""

from dataclasses import replace
from datetime import timedelta

import pytest
from support.observed import (
    CA,
    ENDPOINT,
    FORMER_CA,
    KEYS,
    NAME,
    NOW,
    RECORD,
    REGISTERED,
    change,
    observed,
    pair,
    recovery,
)

from kubejoin.kube.server import Server
from kubejoin.lifecycle.desires import for_join, for_renew, for_repair
from kubejoin.lifecycle.model import Desired, JoinGoal, Step
from kubejoin.lifecycle.plan import after, plan
from kubejoin.lifecycle.record import Original
from kubejoin.lifecycle.recovery.keys import id_of
from kubejoin.pki.keys import PrivateKey
from kubejoin.pki.pin import pins_of
from kubejoin.pki.token import BootstrapToken

RENEW, NEXT = for_renew(), PrivateKey.generate()
TIMER = Original("/etc/systemd/system/kubejoin-renew.timer", "absent")
WITH_TIMER = change(record=replace(RECORD, originals=(TIMER,)))
UNAVAILABLE, COPIED = "warning recovery-unavailable", "warning recovery-key-copied"


def planned(desired, *changes):
    return plan(observed(WITH_TIMER, *changes), desired, NOW)


def said(result):
    return ", ".join(f"{finding.severity} {finding.cause}" for finding in result.findings)


@pytest.mark.parametrize(
    ("node", "status", "registers", "afterwards"),
    [
        (recovery(), "", False, ""),
        (recovery(None, None, offered=False), "", False, ""),
        (recovery(None, None), UNAVAILABLE, True, UNAVAILABLE),
        (recovery(registered=None), UNAVAILABLE, True, UNAVAILABLE),
        (recovery(bound=False), UNAVAILABLE, False, UNAVAILABLE),
        (recovery(registered=None, promised=True), UNAVAILABLE, False, UNAVAILABLE),
        (recovery(None), UNAVAILABLE, False, UNAVAILABLE),
        (recovery(None, damage="it is empty"), UNAVAILABLE, False, UNAVAILABLE),
        (recovery(replace(KEYS, node="w2")), UNAVAILABLE, False, UNAVAILABLE),
        (recovery(replace(KEYS, client_key="earlier")), "", True, UNAVAILABLE),
        (recovery(replace(KEYS, next_key=NEXT), REGISTERED.followed_by(id_of(NEXT))), "", True, ""),
        (recovery(replace(KEYS, token=BootstrapToken("kjrcvr", "1" * 16))), UNAVAILABLE, True, UNAVAILABLE),
        (recovery(replace(KEYS, ca_pins=pins_of((*CA, *FORMER_CA)))), "", True, ""),
        (recovery(registered=REGISTERED.followed_by("later")), COPIED, False, COPIED),
        (recovery(registered=replace(REGISTERED, copy_seen=NOW - timedelta(days=6))), COPIED, False, COPIED),
        (recovery(registered=replace(REGISTERED, copy_seen=NOW - timedelta(days=8))), "", False, ""),
    ],
)
def test_what_is_said_and_done_about_the_key(node, status, registers, afterwards):
    """`afterwards` is what is said if the registration did not take."""
    assert said(planned(Desired(), node)) == status
    for desired in (RENEW, for_repair(), for_join(JoinGoal(NAME))):
        first = planned(desired, node)
        assert [action.step for action in first.actions] == [Step.REGISTER] * registers
        second = planned(after(desired, first, went_without=False, restarted=False), node)
        assert (second.actions, said(second)) == ((), afterwards)


def test_status_mentions_a_missing_timer():
    (finding,) = plan(observed(recovery()), Desired(), NOW).findings
    assert (finding.severity, finding.fix.endswith("kubejoin renew --install-timer")) == ("info", True)


def test_the_key_is_replaced_after_the_certificate_and_not_before():
    due = planned(RENEW, recovery(None, None), change(installed__client=pair(0.95)))
    assert [action.step for action in due.actions] == [Step.REQUEST]


@pytest.mark.parametrize("desired", [RENEW, for_renew(force=True), for_repair()])
def test_an_expired_node_recovers_and_asks_for_one_client_certificate(desired):
    result = planned(desired, "client-expired", recovery(offered=False))
    assert [each.is_recovery for each in result.actions if each.role.name == "client"] == [True]
    assert not result.has_error


def test_status_advises_renew_and_a_token_goes_before_the_key():
    node = ("client-expired", recovery(offered=False))
    assert planned(Desired(), *node).findings[0].fix == "Run: kubejoin renew"
    with_token = planned(for_repair(has_secret=True), *node)
    assert with_token.enrols and not with_token.recovers


@pytest.mark.parametrize(
    "changes",
    [
        ["client-lost"],
        ["client-refused"],
        ["client-of-a-former-ca"],
        ["client-expired", "control-plane"],
        ["client-expired", recovery(replace(KEYS, node="w2"), offered=False)],
        ["client-expired", recovery(replace(KEYS, ca_pins=pins_of(FORMER_CA)), offered=False)],
        ["client-expired", change(cluster__server=Server(ENDPOINT, (*CA, *FORMER_CA)))],
    ],
)
def test_nothing_else_is_recovered_from_and_the_token_goes_to_no_other_cluster(changes):
    result = planned(RENEW, recovery(offered=False), *changes)
    assert not result.enrols and result.has_error
