"""Hostile requests, dying replicas and a restarting API server."""

import threading
from concurrent.futures import ThreadPoolExecutor

from kubejoin import ApproverOptions, run_approver
from kubejoin.approver.decisions import consider
from kubejoin.approver.informer import Informer
from kubejoin.lab import wait_for

NARROW = "--allow-cidr=10.0.0.0/24"


def test_huge_and_malformed_requests_stall_nothing(site):
    # Together they are more than one reply may hold.
    huge = site.many(16, "f1", "f1", padding="\n" * 900_000)
    doubled = site.serving("f2", "f2", padding="-----BEGIN X-----\nAAAA\n-----END X-----\n")
    notes = {"note": "x" * 200_000}
    annotated, plain = site.serving("f3", "f3", metadata={"annotations": notes}), site.serving("f4", "f4")
    assert site.once().result == {"approved": 2, "denied": 0, "waiting": 17}
    assert site.states(huge[0], doubled, annotated, plain) == [*["KubejoinShape"] * 2, *["Approved"] * 2]
    assert site.csr(annotated).body["metadata"]["annotations"] == notes


def test_a_request_that_cannot_be_judged_fails_a_single_pass_and_stops_no_other(site, monkeypatch):
    odd, plain = site.serving("g1", "g1"), site.serving("g2", "g2")

    def tripping(csr, *args, **more):
        if csr.name == odd:
            raise OverflowError
        return consider(csr, *args, **more)

    monkeypatch.setattr("kubejoin.approver.controller.consider", tripping)
    report = run_approver(ApproverOptions(kubeconfig=site.kubeconfig, once=True))
    assert [each.cause for each in report.findings] == ["internal-error"] and not report.ok
    assert odd in report.findings[0].summary and site.states(odd, plain) == [None, "Approved"]


def test_a_flood_does_not_go_ahead_of_others(site):
    site.many(100, "flood", "kubernetes")
    quiet = site.serving("quiet", "quiet")
    site.many(100, "flood", "kubernetes")
    with site.running("--no-leader-election") as replica:
        replica.wait(csr=quiet, outcome="approve")
        assert [entry["csr"] for entry in replica.said(event="decision")].index(quiet) < 50


def test_killing_the_leader_in_mid_burst_loses_nothing(site):
    flags = (NARROW, "--lease-duration=2s")
    with site.running(*flags) as leader, ThreadPoolExecutor() as pool:
        leader.wait(message="Leading")
        with site.running(*flags) as standby:
            standby.wait(message="Standing by")
            bursts = [pool.submit(site.many, 40, f"k{n}", f"10.0.0.{50 + n}") for n in range(4)]
            leader.wait(outcome="approve")
            leader.process.kill()
            names = {name for burst in bursts for name in burst.result()}
            wait_for(lambda: site.approved() == names, "every approval")
            assert standby.said(message="Leading") and standby.said(outcome="approve")


def test_a_restart_and_an_expired_watch_lose_nothing(site):
    cluster, seen, stop = site.cluster, {}, threading.Event()
    gone = site.serving("r0", "kubernetes")
    with site.running("--no-leader-election") as replica, site.api() as api:
        behind = Informer(api, cluster.csr_path, seen.__setitem__)
        behind.load()
        version = seen[gone]["metadata"]["resourceVersion"]
        cluster.api("DELETE", f"{cluster.csr_path}/{gone}")
        before = site.serving("r1", "r1")
        cluster.start_apiserver()
        site.wait(before)
        site.wait(site.serving("r2", "r2"))
        assert replica.process.poll() is None

        # A new server remembers no events from before its start.
        assert next(api.watch(cluster.csr_path, version, 30))["object"]["code"] == 410
        threading.Thread(target=behind.follow, args=(stop,), daemon=True).start()
        try:
            wait_for(lambda: seen[gone] is None and before in seen, "a new list")
        finally:
            stop.set()
        assert behind.restarts
