"""An approver whose watches are silent or refused."""

import json
import threading
import time
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.approver import page
from support.cli import read_until, running
from support.network import Link, intercepting, kubeconfig_through, losing_replies

from kubejoin.admin_options import AdminOptions, PolicyOptions
from kubejoin.approver.decisions import consider
from kubejoin.approver.informer import Informer, relist_pause
from kubejoin.approver.settings import read_policy, read_reserved
from kubejoin.approver.view import View
from kubejoin.kube.admin import connect_admin
from kubejoin.lab import wait_for
from kubejoin.lab.ports import reserved_port
from kubejoin.run import Run

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kubejoin-system/leases/kubejoin-approver"


@given(st.integers(0, 10_000), st.integers(0, 300), st.floats(0, 1))
def test_a_pause_is_never_shorter_than_the_server_asked_and_stays_bounded(breaks, asked, chance):
    assert max(0.8, asked) <= relist_pause(breaks, asked, chance) <= 2 * max(30, asked)


def test_pauses_double_as_the_reflectors_do():
    assert relist_pause(0, 99_999, 0) == 300
    assert [relist_pause(breaks, 0, 0) for breaks in range(8)] == [0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30]


def test_half_open_watches_are_noticed_and_cost_readiness(site, tmp_path, monkeypatch):
    with Link(site.cluster.endpoint) as link, reserved_port() as health:
        monkeypatch.setattr(site, "kubeconfig", kubeconfig_through(link, site.kubeconfig, tmp_path / "conf"))
        with site.running(
            f"--health-probe-bind-address=127.0.0.1:{health}", "--no-leader-election"
        ) as replica:
            wait_for(lambda: page(health, "/readyz")[0] == 200, "readiness")
            link.dark = True
            link.forget()
            name = site.serving("blind-1", "blind-1")
            assert "did not answer in time" in replica.wait(event="watch", cause="api-server-down")["message"]
            assert [page(health, path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
            assert site.state(name) is None
            link.dark = False
            site.wait(name)
            # Another forgotten watch may time out only now, and must then list again too.
            wait_for(lambda: page(health, "/readyz")[0] == 200, "readiness again")


def test_a_replica_that_loses_the_right_to_watch_says_so_and_hands_on_the_lease(site):
    api, role = site.cluster.api, "/apis/rbac.authorization.k8s.io/v1/clusterroles/kubejoin:approver"
    rules = api("GET", role)["rules"]

    def allow(rules):
        api("PUT", role, api("GET", role) | {"rules": rules})

    with running("approver", "run", "--kubeconfig", site.kubeconfig, "--lease-duration=1m") as replica:
        read_until(replica, "Leading")
        allow([rule | {"verbs": [verb for verb in rule["verbs"] if verb != "watch"]} for rule in rules])
        try:
            assert "cannot watch" in read_until(replica, "permission-denied")
            wait_for(lambda: not api("GET", LEASE)["spec"].get("holderIdentity"), "the Lease to be free")
        finally:
            allow(rules)
        site.wait(site.serving("blind-2", "blind-2"))
        replica.terminate()
        assert replica.wait(20) == 0


@pytest.mark.parametrize("in_stream", [False, True], ids=["header", "event"])
def test_a_throttled_watch_waits_as_long_as_the_server_asked(site, tmp_path, in_stream):
    watched, stop, said = [], threading.Event(), []
    status = {"kind": "Status", "code": 429, "message": "slow down", "details": {"retryAfterSeconds": 2}}

    def meddle(_method, path, forward):
        if "watch=true" not in path:
            return forward()
        watched.append(time.monotonic())
        if in_stream:
            return 200, {}, json.dumps({"type": "ERROR", "object": status}).encode()
        return 429, {"Retry-After": "2"}, json.dumps(status).encode()

    with intercepting(site.cluster, meddle) as front:
        options = AdminOptions(kubeconfig=kubeconfig_through(front, site.kubeconfig, tmp_path / "conf"))
        with connect_admin(options, Run(None, said.append)) as api:
            informer = Informer(api, "/api/v1/nodes", lambda *_: None)
            threading.Thread(target=informer.follow, args=(stop,), daemon=True).start()
            try:
                wait_for(lambda: len(watched) > 1, "a second watch")
            finally:
                stop.set()
    assert min(b - a for a, b in pairwise(watched)) >= 2  # A lower bound, which a slow machine cannot break.
    assert any(each.step == "watch" and "slow down" in each.message for each in said)


@pytest.mark.parametrize("how", ["set", "delete"])
def test_an_address_that_has_moved_is_not_approved_from_a_cache_that_is_behind(site, how):
    old, new, ip = f"old-{how}", f"new-{how}", f"192.0.2.{100 + len(how)}"
    site.admin("binding", "set", old, f"--ip={ip}")
    csr = site.csr(site.serving(old, old, ip))
    policy = read_policy(PolicyOptions(allow_cidrs=["192.0.2.0/24"]), {})
    with site.api() as api:
        view = View(api, read_reserved(PolicyOptions()), lambda _rules: None)
        view.load()
        assert consider(csr, policy, view)[0].outcome == "approve"
        site.admin("binding", how, old, *(["--ip=192.0.2.110"] if how == "set" else []))
        site.admin("binding", "set", new, f"--ip={ip}")
        verdict, _ = consider(csr, policy, view)
    assert (verdict.outcome, verdict.stopped_by.rule) == ("wait", "binding")


def test_every_write_of_a_single_pass_survives_a_lost_reply(site, tmp_path, monkeypatch):
    line = [*site.bound("lossy", "192.0.2.120")["line"], "--root", tmp_path]
    with running(*line) as process:
        read_until(process, "Asked for a client certificate")
    good, bad = site.serving("lossy-1", "lossy-1"), site.serving("lossy-2", "kubernetes")
    with losing_replies(site.cluster) as front:
        monkeypatch.setattr(site, "kubeconfig", kubeconfig_through(front, site.kubeconfig, tmp_path / "conf"))
        assert site.once().result == {"approved": 2, "denied": 0, "waiting": 1}
    assert {method for method, _ in front.lost} == {"POST", "PUT", "PATCH"}
    assert site.states(good, bad) == ["Approved", "KubejoinReserved"]
