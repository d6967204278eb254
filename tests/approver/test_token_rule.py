"""Which client requests a binding admits, also after an earlier release has written to it. No cluster."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.approver.model import ClusterSnapshot
from kubejoin.approver.request import Requested
from kubejoin.approver.token_rule import bound_token
from kubejoin.cluster.binding import SERIAL_PREFIX, Binding
from kubejoin.findings import Malformed
from kubejoin.kube.admission import BOUND_GROUP
from kubejoin.kube.csr import Csr
from kubejoin.pki.names import SubjectAltNames

END = datetime(2030, 1, 1, tzinfo=UTC)
BEFORE = END - timedelta(seconds=1)
BINDING = Binding("w1", SubjectAltNames.parse(["192.0.2.1"]), "abcdef", serial="new", expires=END)


def ruling(binding, *serials, token_id="abcdef", key="k1", now=BEFORE, node_exists=False):
    groups = [BOUND_GROUP, *(SERIAL_PREFIX + each for each in serials), "system:authenticated"]
    csr = Csr({"spec": {"username": f"system:bootstrap:{token_id}", "groups": groups}})
    snapshot = ClusterSnapshot(None, binding, now=now, node_exists=node_exists)
    return bound_token(csr, "w1", Requested((), (), (), (), (), False, key, ""), snapshot)


def admits(*words, **more):
    return not ruling(*words, **more).objections


def rewritten(binding, **changes):
    """As an earlier release leaves it: it patches `binding.json` alone, with the fields that it knows."""
    config_map = binding.config_map()
    config_map["data"]["binding.json"] = json.dumps({"version": 1, **binding.described(), **changes})
    return Binding.of(config_map)


def test_only_the_token_that_was_bound_is_admitted():
    assert admits(BINDING, "new")
    for serials in ([], ["old"], ["old", "new"]):
        assert "another token" in ruling(BINDING, *serials).objections[0]


def test_an_earlier_releases_binding_admits_only_that_releases_token():
    earlier = replace(BINDING, serial="", expires=None)
    assert admits(earlier, now=END) and admits(earlier, now=None)
    assert not admits(earlier, "old")


def test_the_key_that_spent_a_token_may_return_until_it_expires():
    spent = replace(BINDING, key="k1")
    assert admits(spent, "new", node_exists=True)
    assert not admits(spent, "new", key="k2")
    assert "expired" in ruling(spent, "new", now=END).objections[0]


def test_without_the_time_a_request_waits():
    assert ruling(BINDING, "new", now=None).patient


@pytest.mark.parametrize("change", [{"key": "k1"}, {"ips": ["192.0.2.2"]}], ids=["spends", "sets"])
def test_the_token_is_still_known_after_an_earlier_release(change):
    after = rewritten(BINDING, **change)
    assert (after.serial, after.expires) == ("new", END)
    assert Binding.of(after.config_map()) == after


@pytest.mark.parametrize("token_id", ["abcdef", "ghijkl"])
def test_a_token_that_an_earlier_release_binds_takes_the_place_of_ours(token_id):
    after = rewritten(BINDING, token_id=token_id)
    assert admits(after, token_id=token_id, now=END)
    assert not admits(after, "new")
    spent = replace(after, key="k1")
    assert Binding.of(spent.config_map()) == spent


@pytest.mark.parametrize("text", ["[1]", '{"token_id": "abcdef", "serial": "new", "expires": "soon"}'])
def test_a_damaged_record_of_the_token_makes_the_binding_unreadable(text):
    config_map = BINDING.config_map()
    config_map["data"]["token.json"] = text
    with pytest.raises(Malformed):
        Binding.of(config_map)


@given(
    serials=st.lists(st.sampled_from(["new", "old", "ne", "new:x"]), max_size=2, unique=True),
    token_id=st.sampled_from(["abcdef", "ghijkl"]),
    late=st.integers(-2, 2),
    spent_by=st.sampled_from(["", "k1", "k2"]),
)
def test_it_admits_exactly_its_own_live_token_and_one_key(serials, token_id, late, spent_by):
    stored = Binding.of(replace(BINDING, key=spent_by).config_map())
    due = (serials, token_id) == (["new"], "abcdef") and late < 0 and spent_by != "k2"
    assert admits(stored, *serials, token_id=token_id, now=END + timedelta(seconds=late)) == due
