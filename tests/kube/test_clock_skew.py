"""A wrong clock on this machine is named as such, by every client of the API server."""

from datetime import UTC, datetime, timedelta

import pytest
from support.admin import admin, token_ids
from support.cli import into, kubejoin, trusting
from support.clock import TWO_YEARS, skewed

from kubejoin.findings import Cause
from kubejoin.findings.advice import SystemAdvice
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.rejection import why_rejected
from kubejoin.pki.certificate import load_bundle

OFFSETS = pytest.mark.parametrize("offset", [TWO_YEARS, 20 * TWO_YEARS, -TWO_YEARS], ids=str)


@OFFSETS
@pytest.mark.parametrize("command", ["token create", "token list", "doctor cluster", "approver run --once"])
def test_an_administrators_command_names_the_clock(cluster, command, offset):
    before = token_ids(cluster)
    finding = admin(cluster, *command.split(), env=skewed(offset)).failed("clock-skew")
    assert any(line.startswith("the server's clock says") for line in finding["evidence"])
    assert token_ids(cluster) == before


def test_discovery_names_the_clock(cluster):
    words = ["ca", cluster.endpoint, "--discovery-token-ca-cert-hash", cluster.pin]
    kubejoin(*words, env=skewed(TWO_YEARS)).failed("clock-skew")


@pytest.mark.parametrize("offset", [timedelta(days=200), timedelta(minutes=-2)], ids=str)
def test_a_token_expires_by_the_servers_clock(cluster, offset):
    before = datetime.now(UTC)
    made = admin(cluster, "token", "create", "--ttl", "1m", env=skewed(offset)).succeeded().result
    created = datetime.fromisoformat(made["expires"]) - timedelta(minutes=1)
    assert before - timedelta(seconds=2) <= created <= datetime.now(UTC)  # Both dates have whole seconds.
    admin(cluster, "token", "delete", made["token"]).succeeded()


def test_a_ca_that_has_expired_by_the_servers_clock_is_not_blamed_on_ours(cluster):
    ca = load_bundle(cluster.ca_pem)

    class Leaf:
        issuer = ca[0].subject

        def valid_at(self, moment):
            return True

    def cause(server_time):
        now, endpoint = ca[0].not_after + TWO_YEARS, Endpoint.parse(cluster.endpoint)
        reason = "certificate has expired"
        return why_rejected(
            endpoint, "", (Leaf(),), reason, SystemAdvice(), now=now, server_time=server_time, anchors=ca
        ).cause

    assert cause(ca[0].not_after + timedelta(days=1)) == Cause.CA_EXPIRED
    assert cause(ca[0].not_after - timedelta(days=1)) == Cause.CLOCK_SKEW


@pytest.mark.parametrize("command", ["status", "renew"])
def test_a_nodes_command_names_the_clock(cluster, tmp_path, command):
    kubejoin("join", cluster.endpoint, *trusting(cluster), *into(tmp_path)).succeeded()
    outcome = kubejoin(command, "--root", tmp_path, env=skewed(TWO_YEARS))
    outcome.failed("clock-skew")
    assert not {"api-cert-expired", "client-cert-expired"} & set(outcome.causes)
