"""Joins against a real API server that restarts or loses their requests."""

import pytest
from support.admin import csr_names
from support.cli import files_under, finish, into, kubejoin, read_until, running, trusting
from support.node import SERVING, csr_to_approve, user_of

from kubejoin.lab import CAKind, ControlPlane, wait_for

WAITING = "kubectl certificate approve"


@pytest.fixture(scope="module")
def cluster():
    with ControlPlane(ca=CAKind.ECDSA, controller_args=["--kube-api-qps=500"]) as own:
        yield own


@pytest.fixture
def line(cluster, tmp_path):
    """A join that waits for its serving certificate to be approved."""
    cluster.api("DELETE", cluster.csr_path)
    more = [*into(tmp_path, "load", "100s"), "--serving-cert=always"]
    return ["join", cluster.endpoint, *trusting(cluster), *more]


def test_a_second_run_is_locked_out_until_the_first_is_killed(cluster, line, tmp_path):
    with running(*line) as first:
        name = csr_to_approve(read_until(first, WAITING))
        before = files_under(tmp_path)
        for words in (line, *([command, "--root", tmp_path] for command in ("renew", "repair", "leave"))):
            kubejoin(*words).failed("another-run-active")
        assert files_under(tmp_path) == before
    cluster.approve(name)
    kubejoin(*line).succeeded()
    assert len(csr_names(cluster)) == 2


@pytest.mark.parametrize("fate", ["denied", "cleaned away"])
def test_a_request_that_died_between_two_runs_is_replaced(cluster, line, tmp_path, fate):
    with running(*line) as first:
        old = csr_to_approve(read_until(first, WAITING))
    if fate == "denied":
        cluster.deny(old)
    else:
        cluster.api("DELETE", cluster.csr_path)
    with running(*line) as second:
        seen = read_until(second, WAITING)
        cluster.approve(new := csr_to_approve(seen))
        finish(second, seen=seen).succeeded()
    assert (new == old) == (fate == "cleaned away")  # The name follows from the key.
    assert (tmp_path / SERVING).exists()


def test_a_join_outlasts_a_restart_and_a_request_that_is_cleaned_away(cluster, line, tmp_path):
    with running(*line) as process:
        seen = read_until(process, WAITING)
        name = csr_to_approve(seen)
        cluster.api("DELETE", f"{cluster.csr_path}/{name}")
        wait_for(lambda: name in csr_names(cluster), "the request to be filed again")
        cluster.stop_apiserver()
        cluster.start_apiserver()
        cluster.start_controller_manager()  # The old one would back off for a long time.
        cluster.approve(name)
        finish(process, seen=seen).succeeded()
    assert user_of(cluster, tmp_path) == "system:node:load"
    assert len(csr_names(cluster)) == 2
