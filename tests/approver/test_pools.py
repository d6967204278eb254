"""Pool tokens, through real joins into folders and against the real approver."""

import json
import threading
from datetime import timedelta

import pytest
from support.admin import admin, created, csr_names, token_ids
from support.cli import finish, kubejoin, read_until, running
from support.node import SERVING, sans, user_of
from support.pools import Pool, has_binding, register

from kubejoin import ApproverOptions, JoinOptions, join, run_approver
from kubejoin.approver.decisions import consider
from kubejoin.approver.policy import MOST_WAITING
from kubejoin.approver.surplus import MOST_DENIED
from kubejoin.cluster.binding import COLLECTION, binding_path
from kubejoin.kube.admission import REGISTRATION_SIGNER
from kubejoin.kube.csr import SERVING_SIGNER, Csr
from kubejoin.lab import wait_for


def test_one_line_admits_machines_until_the_pool_is_full_and_a_deleted_node_makes_room(site, tmp_path):
    pool = Pool(site, "web", "198.51.100.0/25", "--max-nodes=2")
    assert "--node-name" not in pool.line and "--node-name" not in pool.made["cloud_init"]
    assert pool.made["expires"] is None
    with site.running():
        for number in (1, 2):
            pool.join(tmp_path / str(number), f"web-{number}", f"198.51.100.{number}").succeeded()
        assert user_of(site.cluster, tmp_path / "1") == "system:node:web-1"
        assert sans(tmp_path / "2" / SERVING) == {"web-2", "198.51.100.2"}
        assert not pool.join(tmp_path / "1", "web-1", "198.51.100.1").succeeded().result["changed"]
        listed = site.admin("token", "list").result["tokens"]
        assert next(each["pool"] for each in listed if each["id"] == pool.token[:6])["nodes"] == 2

        register(site, "web-1", "198.51.100.1")
        with running(*pool.join_line(tmp_path / "3", "web-3", "198.51.100.1")) as process:
            seen = read_until(process, "rule vacancy") + read_until(process, "fix:")
            assert "198.51.100.1" in seen and "certificate approve" not in seen
            site.cluster.api("DELETE", "/api/v1/nodes/web-1")
            finish(process, seen=seen).succeeded()
        assert pool.members() == {"web-2": ["198.51.100.2"], "web-3": ["198.51.100.1"]}

        (waiting,) = pool.ask(("web-4", "198.51.100.4"))
        site.wait(waiting, "KubejoinPoolSize")
        site.admin("token", "delete", pool.token[:6])
        site.wait(waiting, "Denied")
        assert list(pool.members()) == ["web-2", "web-3"]
        renewal = kubejoin("renew", "--force", "--root", tmp_path / "2").succeeded()
        assert renewal.result["renewed"] == ["client", "serving"]


def test_a_machine_outside_the_rules_is_told_why_at_once(site, tmp_path):
    pool = Pool(site, "db", "198.51.100.128/26")
    with site.running():
        named = pool.join(tmp_path / "a", "other-1", "198.51.100.130").failed("csr-denied")
        placed = pool.join(tmp_path / "b", "db-1", "198.51.100.1").failed("csr-denied")
    assert "does not match db-[0-9]+" in named["evidence"][0]
    assert "198.51.100.1 is not in 198.51.100.128/26" in placed["evidence"][0]
    assert pool.members() == {}


def test_it_takes_nothing_of_a_nodes_or_a_bindings(site):
    pool = Pool(site, "own", "198.51.100.192/26")
    register(site, "own-1", "198.51.100.193")
    site.admin("binding", "set", "own-2", "--ip=198.51.100.194")
    wants = [("own-1", "198.51.100.200"), ("own-2", "198.51.100.201")]
    wants += [("own-3", "198.51.100.193"), ("own-4", "198.51.100.194"), ("own-5", "198.51.100.205")]
    names = pool.ask(*wants)
    assert site.once().result == {"approved": 1, "denied": 0, "waiting": 4}
    assert site.states(*names) == [*["KubejoinVacancy"] * 4, "Approved"]
    admin(site.cluster, "token", "create", "--node=other", "--ip=198.51.100.205").failed("identity-taken")


def test_two_replicas_give_no_name_address_or_place_twice(site):
    pool = Pool(site, "race", "203.0.113.0/26", "--max-nodes=6")
    with site.running("--no-leader-election"), site.running("--no-leader-election"):
        names = pool.ask(*((f"race-{n % 11}", f"203.0.113.{n % 9}") for n in range(40)))
        wait_for(lambda: all(site.states(*names)) and len(site.approved()) >= 6, "every request to be judged")
    members = pool.members()
    assert len(site.approved()) == len(members) == len({ips[0] for ips in members.values()}) == 6


def test_a_join_that_never_registered_frees_its_place(site):
    pool = Pool(site, "late", "203.0.113.64/26", "--max-nodes=1")
    pool.ask(("late-1", "203.0.113.65"))
    site.once()
    (second,) = pool.ask(("late-2", "203.0.113.65"))
    assert site.once().result["approved"] == 0
    place = json.loads(site.cluster.api("GET", binding_path("late-1"))["data"]["place.json"])
    aged = {"data": {"place.json": json.dumps(place | {"admitted": "2020-01-01T00:00:00Z"})}}
    with site.api() as api:
        api.request_or_fail("PATCH", binding_path("late-1"), aged)
    site.once()
    assert (site.state(second), has_binding(site, "late-1")) == ("Approved", False)


def test_a_flood_leaves_a_bounded_number_of_requests_and_others_are_served(site):
    pool = Pool(site, "flood", "203.0.113.128/26", "--max-nodes=1")
    site.admin("binding", "set", "calm", "--ip=192.0.2.222")
    pool.ask(*((f"flood-{n}", f"203.0.113.{128 + n % 64}") for n in range(MOST_WAITING + MOST_DENIED + 40)))
    with site.running():
        site.wait(site.serving("calm", "calm", "192.0.2.222"))

        def left():
            found = [csr for csr in map(Csr, site.cluster.csrs()) if csr.requester.endswith(pool.token[:6])]
            return sum(csr.undecided for csr in found), sum(bool(csr.refusal) for csr in found)

        wait_for(lambda: left() == (MOST_WAITING, MOST_DENIED), "the surplus to go")
    assert len(pool.members()) == 1


def test_workers_that_judge_at_once_do_not_exceed_the_limit_of_waiting_requests(site, monkeypatch):
    pool = Pool(site, "burst", "192.0.2.64/27")
    site.admin("binding", "set", "burst-1", "--ip=192.0.2.65")
    pool.ask(*[("burst-1", "192.0.2.65")] * 8)
    together = threading.Barrier(8)

    def in_step(*args, live=False, **more):
        if not live:
            together.wait(60)
        return consider(*args, live=live, **more)

    monkeypatch.setattr("kubejoin.approver.controller.consider", in_step)
    for module in ("policy", "controller"):
        monkeypatch.setattr(f"kubejoin.approver.{module}.MOST_WAITING", 3)
    report = run_approver(ApproverOptions(kubeconfig=site.kubeconfig, once=True))
    assert report.result == {"approved": 0, "denied": 5, "waiting": 3}


def test_what_a_pools_token_files_for_other_signers_is_deleted_and_an_endless_name_is_passed_over(site):
    pool = Pool(site, "odd", "203.0.113.192/27")
    for signer in (SERVING_SIGNER, REGISTRATION_SIGNER, "kubernetes.io/kube-apiserver-client"):
        pool.ask(("odd-1", "203.0.113.193"), signer=signer)
    endless = pool.ask(("odd-1", "203.0.113.193"), prefix="x" * 2000)
    assert site.once().result == {"approved": 0, "denied": 0, "waiting": 0}
    assert list(csr_names(site.cluster)) == endless


def test_a_rerun_asks_again_once_its_place_has_lapsed(site, tmp_path, monkeypatch):
    pool = Pool(site, "lapse", "203.0.113.224/27", "--max-nodes=1")
    with running(*pool.join_line(tmp_path, "lapse-1", "203.0.113.225")) as process:
        read_until(process, "Asked for a client certificate")
    site.once()
    site.admin("binding", "delete", "lapse-1")
    pool.ask(("lapse-2", "203.0.113.225"))
    site.once()
    monkeypatch.setattr("kubejoin.enroll.csr_enrollment.TIME_TO_REGISTER", timedelta(seconds=-60))
    place = {"root": tmp_path, "node_name": "lapse-1", "node_ips": ["203.0.113.225"]}
    trust = {"targets": [site.cluster.endpoint], "pins": [site.cluster.pin], "token": pool.token}
    report = join(JoinOptions(**place, **trust, timeout=3))
    assert (report.exit_code, report.findings[0].cause) == (3, "client-csr-unapproved")


@pytest.mark.parametrize(
    ("cidr", "held"),
    [
        ("10.0.0.0/24", "holds 10.0.0.1, an address of the API server"),
        ("10.112.4.0/24", "overlaps 10.112.0.0/16"),
        ("0.0.0.0/0", "an address of the API server"),
    ],
)
def test_a_range_that_holds_the_clusters_own_addresses_is_refused(site, cidr, held):
    before = token_ids(site.cluster)
    rules = ["token", "create", "--pool=wide", "--allow-name=w-[0-9]+", "--allow-cidr"]
    finding = admin(site.cluster, *rules, cidr).failed("identity-reserved")
    assert any(held in line for line in finding["evidence"]) and token_ids(site.cluster) == before
    if cidr == "10.0.0.0/24":
        site.admin(*rules, finding["fix"].split()[-1], "--dry-run")


def test_a_pool_that_kubernetes_would_approve_is_refused(site):
    role = "system:certificates.k8s.io:certificatesigningrequests:nodeclient"
    grant = {
        "metadata": {"name": "approve-every-token"},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "Group", "name": "system:bootstrappers"}],
    }
    before = token_ids(site.cluster), site.cluster.api("GET", COLLECTION)["items"]
    with created(site.cluster, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", grant):
        rules = ["--pool=open", "--allow-name=w-[0-9]+", "--allow-cidr=198.51.100.0/24"]
        finding = admin(site.cluster, "token", "create", *rules).failed("bound-token-unsafe")
    assert "approve-every-token" in finding["fix"]
    assert (token_ids(site.cluster), site.cluster.api("GET", COLLECTION)["items"]) == before
