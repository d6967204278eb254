"""The approver's metrics, against the alert rules that ship with it."""

import pytest
from support.approver import page
from support.promtool import check_against_rules

from kubejoin.lab.ports import reserved_port

pytestmark = pytest.mark.lab


def test_the_approver_rules_name_only_what_it_serves(site):
    with (
        reserved_port() as port,
        site.running("--deny", f"--metrics-bind-address=127.0.0.1:{port}") as replica,
    ):
        replica.wait(csr=site.serving("w1", "another-node"), outcome="deny")
        text = page(port, "/metrics")[1]
    check_against_rules("approver", text)
    assert 'kubejoin_approver_decisions_total{outcome="deny",' in text
