"""The rules for pool tokens and recovery keys, without a cluster."""

import base64
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.serving_requests import serving

from kubejoin.approver.model import ClusterSnapshot, Policy
from kubejoin.approver.policy import MOST_WAITING, judge, lane_of
from kubejoin.approver.pool_rule import is_vacated
from kubejoin.cluster.binding import Binding
from kubejoin.cluster.binding_parts import Place, RecoveryKey
from kubejoin.cluster.pool import PoolToken, name_pattern
from kubejoin.findings import Malformed
from kubejoin.kube import admission
from kubejoin.kube.csr import CLIENT_SIGNER, Csr
from kubejoin.kube.leases import NodeLease
from kubejoin.lifecycle.recovery.keys import RecoveryKeys, id_of
from kubejoin.pki.keys import PrivateKey
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.recovery_proof import Request, prove, verify
from kubejoin.pki.request import Subject, signing_request
from kubejoin.pki.reserved import Reserved

SAMPLES = Path(__file__).parents[1] / "cluster"
pytestmark = pytest.mark.filterwarnings("ignore:Attribute's length")
NOW = datetime(2030, 6, 1, tzinfo=UTC)
CLIENT, FIRST, SECOND, THIRD, OTHER = (PrivateKey.generate() for _ in range(5))
POOL = PoolToken("web", "abcdef", "00", r"web-\d+(\.example\.com)?", (ip_network("10.0.0.0/16"),), 3)
RESERVED = Reserved(SubjectAltNames.parse(["web-99", "10.0.0.1"]), (ip_network("10.0.96.0/24"),))
SNAPSHOT = ClusterSnapshot(RESERVED, now=NOW, pool_token=POOL, lease=NodeLease())
REQUEST = Request(CLIENT_SIGNER, "csr", id_of(CLIENT))
BOUND = Binding("w1", SubjectAltNames.parse(["10.0.0.7"]), version="5")
REGISTERED = replace(BOUND, recovery=RecoveryKey(id_of(FIRST)))
MOVED_ON = replace(BOUND, recovery=REGISTERED.recovery.followed_by(id_of(SECOND), ("earlier",)))


def filed(
    node,
    groups,
    annotations,
    *,
    user="system:bootstrap:abcdef",
    signer=CLIENT_SIGNER,
    age=0,
    uid="u",
    key=CLIENT,
):
    created = f"{NOW - timedelta(seconds=age):%Y-%m-%dT%H:%M:%SZ}"
    metadata = {"name": "csr", "uid": uid, "annotations": annotations, "creationTimestamp": created}
    request = base64.b64encode(signing_request(Subject.node(node), key).encode()).decode()
    spec = {"request": request, "signerName": signer, "username": user, "groups": list(groups)}
    return Csr({"metadata": metadata, "spec": spec | {"usages": ["digital signature", "client auth"]}})


def pooled(node="web-1", names="10.0.0.7", groups=POOL.groups, **more):
    return filed(node, groups, {admission.NAMES_ANNOTATION: names}, **more)


def proof(key=FIRST, next_key=SECOND, counter=2, node="w1", **other):
    return {admission.PROOF_ANNOTATION: prove(node, REQUEST._replace(**other), counter, key, next_key)}


def recovering(annotations=None, **more):
    return filed("w1", [admission.RECOVERY_GROUP], proof() if annotations is None else annotations, **more)


def registering(*keys_and_counter, user="system:node:w1", age=0):
    signer = admission.REGISTRATION_SIGNER
    return filed(
        "w1", ["system:nodes"], proof(*keys_and_counter, signer=signer), user=user, signer=signer, age=age
    )


def verdict_on(csr, **snapshot):
    return judge(csr, Policy(), replace(SNAPSHOT, **snapshot))


def outcome(csr, **snapshot):
    verdict = verdict_on(csr, **snapshot)
    return f"{verdict.outcome} {verdict.stopped_by.rule if verdict.stopped_by else ''}".strip()


def only(held, *owners):
    return lambda name: owners if name == held else ()


def test_a_pools_machine_gets_a_binding_as_if_from_a_spent_bound_token():
    binding = verdict_on(pooled(names="10.0.0.7,web-1.example.com,web-1")).binding
    assert binding.names.texts() == ["web-1", "web-1.example.com", "10.0.0.7"]
    assert (binding.token_id, binding.key, binding.place) == ("", id_of(CLIENT), Place("web", NOW, ("u",)))


@pytest.mark.parametrize(
    ("csr", "snapshot", "expected"),
    [
        (pooled(), {"pool_token": None}, "deny token"),
        (pooled(), {"pool_token": replace(POOL, serial="01")}, "deny token"),
        (pooled(groups=[admission.POOL_GROUP]), {}, "deny token"),
        (pooled(), {"pool_token": replace(POOL, expires=NOW)}, "deny token"),
        (pooled(), {"now": None}, "wait token"),
        (pooled("xweb-1"), {}, "deny pool"),
        (pooled("web-1.evil.test"), {}, "deny pool"),
        (pooled("WEB-1"), {}, "deny identity"),
        (pooled(names=""), {}, "deny pool"),
        (pooled(names="10.1.0.7"), {}, "deny pool"),
        (pooled(names="10.0.0.7,fd00::7"), {}, "deny pool"),
        (pooled(names="10.0.0.7,bank.example.com"), {}, "deny pool"),
        (pooled(names="10.0.0.7,*.example.com"), {}, "deny pool"),
        (pooled(names=",".join(f"10.0.1.{n}" for n in range(9))), {}, "deny pool"),
        (pooled(names="10.0.0.1"), {}, "deny reserved"),
        (pooled(names="::ffff:10.0.0.1"), {}, "deny reserved"),
        (pooled(names="10.0.96.4"), {}, "deny reserved"),
        (pooled("web-99"), {}, "deny reserved"),
        (pooled(), {"aliased_by": only("10.0.0.7", "balancer.default")}, "wait reserved"),
        (pooled(), {"reserved": None}, "wait reserved"),
        (pooled(), {"node_exists": True}, "wait vacancy"),
        (pooled(), {"reported_by": only("web-1", "web-1")}, "wait vacancy"),
        (pooled(), {"reported_by": only("10.0.0.7", "w9")}, "wait vacancy"),
        (pooled(), {"bound_to": only("10.0.0.7", "w9")}, "wait vacancy"),
        (pooled(), {"binding": replace(BOUND, node="web-1", key=id_of(CLIENT))}, "wait vacancy"),
        (pooled(), {"being_bound": lambda name: name == "10.0.0.7"}, "wait vacancy"),
        (pooled(), {"unreadable": {"w9"}}, "wait vacancy"),
        (pooled(), {"pool_size": lambda pool: 2}, "approve"),
        (pooled(), {"pool_size": lambda pool: 3}, "wait pool-size"),
        (pooled(), {"pool_size": lambda pool: 3, "others_waiting": MOST_WAITING}, "deny backlog"),
        (pooled(), {"others_waiting": MOST_WAITING}, "approve"),
        (pooled(age=901), {}, "deny backlog"),
    ],
)
def test_what_stops_a_pools_request(csr, snapshot, expected):
    assert outcome(csr, **snapshot) == expected


def test_a_name_that_no_kubelet_could_register_gets_no_binding():
    assert outcome(pooled("web-" + "1" * 60)) == "deny pool"


def test_an_admitted_key_may_ask_again_a_few_times_until_its_node_has_registered():
    held = replace(verdict_on(pooled(uid="a")).binding, version="1")
    for uid in "abca":
        held = verdict_on(pooled(uid=uid), binding=held, pool_size=lambda pool: 3).binding
    assert outcome(pooled(names="10.0.0.8", uid="a"), binding=held) == "deny vacancy"
    assert outcome(pooled(uid="d"), binding=held) == "deny vacancy"
    assert (
        outcome(pooled(uid="a"), binding=replace(held, place=replace(held.place, registered=True)))
        == "wait vacancy"
    )


def test_when_a_place_is_free_again():
    new, old = Place("web", NOW - timedelta(minutes=14)), Place("web", NOW - timedelta(minutes=15))
    places = (new, old, replace(new, registered=True))
    assert [is_vacated(each, NOW, node_exists=False) for each in places] == [False, True, True]
    assert not any(is_vacated(each, NOW, node_exists=True) for each in places)


@given(
    st.text(max_size=40) | st.lists(st.ip_addresses(network="10.0.0.0/15").map(str), max_size=3).map(",".join)
)
def test_a_pool_binds_only_what_its_rules_allow(names):
    if binding := verdict_on(pooled(names=names)).binding:
        assert binding.listed.ips and all(ip in POOL.networks[0] for ip in binding.listed.ips)
        assert not RESERVED.objections(binding.names)
        assert Binding.of(binding.config_map()) == binding


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        *(
            (each, "almost any name")
            for each in (".*", ".+", "[a-z0-9.-]+", r"\S{1,63}", "w-1|.*", r"\w+", "^.*$")
        ),
        *(
            (each, "bounded time")
            for each in ("(a+)+b", "w(x*)*y", "w" + "(" * 30 + "a" + ")*" * 30, "w" + ".*" * 40)
        ),
        (r"(w)\1", "escape"),
        ("(?=w)w", "no group"),
        ("w(", "parentheses"),
        ("", "1 to 256"),
        ("w" * 257, "1 to 256"),
    ],
)
def test_a_pattern_is_refused_with_the_reason(pattern, reason):
    with pytest.raises(Malformed, match=reason):
        name_pattern(pattern)


def test_the_patterns_that_clouds_need_are_taken():
    names = {
        r"ip(-\d+){4}\.ec2\.internal": "ip-10-0-1-7.ec2.internal",
        "aks-pool1-[0-9]+-vmss[0-9A-Z]{6}": "aks-pool1-1234-vmss00000a",
        "^worker-.*$": "worker-x",
        "i-[0-9a-f]{17}": "i-0123456789abcdef0",
    }
    assert all(name_pattern(pattern).matches(name) for pattern, name in names.items())


def test_a_recovery_hands_on_to_the_next_key():
    after = verdict_on(recovering(), binding=REGISTERED).binding.recovery
    assert after == RecoveryKey(id_of(SECOND), 2, (id_of(FIRST),), ("u",))


@pytest.mark.parametrize(
    ("csr", "snapshot", "expected"),
    [
        (recovering({}), {}, "deny recovery-key"),
        (recovering(proof(key=OTHER)), {}, "deny recovery-key"),
        (recovering(proof(key=None, counter=1)), {}, "deny recovery-key"),
        (recovering(proof(key=None, counter=1)), {"binding": BOUND}, "deny recovery-key"),
        (recovering(proof(next_key=FIRST)), {}, "deny recovery-key"),
        (recovering(proof(counter=3)), {}, "deny recovery-key"),
        (recovering(proof(node="w2")), {}, "deny recovery-key"),
        (recovering(proof(name="another-csr")), {}, "deny recovery-key"),
        (recovering(proof(signer=admission.REGISTRATION_SIGNER)), {}, "deny recovery-key"),
        (filed("w1", [admission.RECOVERY_GROUP], proof(), key=OTHER), {}, "deny recovery-key"),
        (recovering(), {"binding": None}, "deny recovery-key"),
        (recovering(), {"binding": BOUND}, "deny recovery-key"),
        (recovering(), {"lease": None}, "wait lease"),
        (recovering(), {"lease": NodeLease(NOW - timedelta(seconds=39))}, "wait lease"),
        (recovering(), {"lease": NodeLease(NOW - timedelta(seconds=41))}, "approve"),
        (recovering(age=9), {"lease": NodeLease(NOW)}, "deny lease"),
        (recovering(age=901), {}, "deny backlog"),
        # The node did not hear that its request went through.
        (recovering(), {"binding": MOVED_ON}, "approve"),
        # A copy from after that recovery has only the second key.
        (recovering(proof(key=OTHER)), {"binding": MOVED_ON}, "deny recovery-key"),
        (
            recovering(),
            {"binding": replace(BOUND, recovery=MOVED_ON.recovery.followed_by("3"))},
            "deny recovery-counter",
        ),
        # A copy from before it has only the first, whatever number it gives.
        (recovering(proof(next_key=THIRD)), {"binding": MOVED_ON}, "deny recovery-counter"),
        (recovering(proof(next_key=THIRD, counter=3)), {"binding": MOVED_ON}, "deny recovery-counter"),
    ],
)
def test_what_stops_a_recovery(csr, snapshot, expected):
    verdict = verdict_on(csr, **{"binding": REGISTERED} | snapshot)
    assert outcome(csr, **{"binding": REGISTERED} | snapshot) == expected
    is_reported = verdict.outcome == "deny" and verdict.binding is not None
    assert is_reported == (expected in ("deny recovery-counter", "deny lease"))


def test_a_copy_is_noted_once_an_hour_and_one_recovery_gives_few_certificates():
    copy = recovering(proof(next_key=THIRD))
    noted = verdict_on(copy, binding=MOVED_ON).binding
    assert noted.recovery == replace(MOVED_ON.recovery, copy_seen=NOW)
    assert verdict_on(copy, binding=noted).binding is None
    used = replace(MOVED_ON, recovery=replace(MOVED_ON.recovery, requests=("a", "b", "c")))
    assert [outcome(recovering(uid=uid), binding=used) for uid in "cd"] == ["approve", "deny recovery-key"]


def test_a_node_that_proves_its_key_does_not_queue_behind_the_shared_tokens_flood():
    lanes = [
        lane_of(each, {"w1": REGISTERED})
        for each in (recovering({}), recovering(proof(key=OTHER)), recovering())
    ]
    assert lanes == ["system:bootstrap:abcdef", "system:bootstrap:abcdef", "system:bootstrap:abcdef for w1"]


def test_only_the_node_registers_and_it_cannot_replace_a_key_that_it_lacks():
    first, promised = (None, FIRST, 1), replace(BOUND, token_id="abcdef")
    assert verdict_on(registering(*first), binding=BOUND).binding == REGISTERED
    assert verdict_on(registering(), binding=REGISTERED).binding.recovery.key == id_of(SECOND)
    assert outcome(registering(*first, user="system:node:w2"), binding=BOUND) == "deny identity"
    assert outcome(registering(*first)) == "deny recovery-key"
    assert outcome(registering(*first, age=61), binding=BOUND) == "deny recovery-key"
    assert outcome(registering(*first), binding=promised) == "deny recovery-key"
    assert outcome(registering(None, OTHER, 1), binding=REGISTERED) == "deny recovery-key"


def test_the_machine_that_spends_a_token_inherits_no_recovery_key():
    verdict = verdict_on(
        filed("w1", [admission.BOUND_GROUP], {}), binding=replace(REGISTERED, token_id="abcdef")
    )
    assert (verdict.binding.key, verdict.binding.recovery) == (id_of(CLIENT), None)


def test_an_old_request_shows_no_copy():
    assert verdict_on(recovering(proof(next_key=THIRD), age=61), binding=MOVED_ON).binding is None


def test_a_place_that_has_lapsed_gets_no_serving_certificate():
    lapsed = replace(BOUND, place=Place("web", NOW - timedelta(minutes=16)))
    assert outcome(serving("w1", "10.0.0.7"), binding=lapsed) == "wait vacancy"
    assert outcome(serving("w1", "10.0.0.7"), binding=lapsed, reported_by=only("w1", "w1")) == "approve"


@given(st.integers(0, 450), st.text(max_size=2))
def test_no_changed_proof_verifies(at, put):
    text = proof()[admission.PROOF_ANNOTATION]
    good = verify(text, "w1", REQUEST)
    try:
        # Base64 has spare bits, which change nothing.
        assert verify(text[:at] + put + text[at + 1 :], "w1", REQUEST) == good
    except Malformed as problem:
        assert "proof" in str(problem)


def test_a_lease_goes_by_the_servers_clock_where_a_kubelet_wrote_it():
    entry = {
        "manager": "kubelet",
        "time": "2030-06-01T00:00:00Z",
        "fieldsV1": {"f:spec": {"f:renewTime": {}}},
    }
    lease = {"spec": {"renewTime": "2001-01-01T00:00:00.000000Z"}}
    assert NodeLease.of(lease).renewed.year == 2001
    assert NodeLease.of(lease | {"metadata": {"managedFields": [entry]}}).renewed == NOW
    assert NodeLease.of({}).renewed is None


def sample(name):
    return json.loads((SAMPLES / name).read_text())


def test_the_stored_formats_open():
    binding = Binding.of(sample("binding-v1-pool.json"))
    assert (binding.place.pool, binding.place.registered, binding.recovery.counter) == ("web", True, 2)
    assert Binding.of(binding.config_map()) == binding
    assert PoolToken.of(sample("pool-v1.json")) == POOL == PoolToken.of(POOL.config_map())
    keys = RecoveryKeys.load((SAMPLES.parent / "life/samples/recovery-format-1.json").read_bytes())
    assert (keys.node, keys.counter, id_of(keys.key)) == ("web-1", 2, binding.recovery.key)
    assert RecoveryKeys.load(keys.dump()) == keys


def test_a_token_that_an_earlier_release_binds_ends_the_place_and_the_recovery_key():
    stored = sample("binding-v1-pool.json")
    rewritten = json.loads(stored["data"]["binding.json"]) | {
        "token_id": "ghijkl",
        "key": "",
        "replace": True,
    }
    stored["data"]["binding.json"] = json.dumps(rewritten)
    assert (Binding.of(stored).place, Binding.of(stored).recovery) == (None, None)
