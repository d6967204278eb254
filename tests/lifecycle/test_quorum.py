"""Whether etcd can spare a member, and whether a node may be removed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.cluster import quorum
from kubejoin.cluster.removal_plan import Departure, objections
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.etcd import Member


def members(states):
    """One for each letter: healthy, down, a learner, or one that has never started."""
    return [
        Member(
            str(n),
            "" if state == "n" else f"cp{n}",
            (Endpoint(f"192.0.2.{n}", 2380),),
            (),
            state in "ln",
            "" if state == "h" else "no answer",
        )
        for n, state in enumerate(states, 1)
    ]


def works(states):
    voters = [state for state in states if state in "hd"]
    return voters.count("h") > len(voters) // 2


@given(st.text("hdln", min_size=1, max_size=7))
def test_what_is_allowed_leaves_a_quorum(states):
    listed = members(states)
    may_remove = quorum.against_removal(listed, listed[0]) is None
    assert may_remove == (works(states) and works(states[1:]))
    if states[0] == "h" and sum(state in "hd" for state in states) > 1:
        assert (quorum.against_restart(listed, listed[0], accept_a_pause="") is None) == works(
            "d" + states[1:]
        )
    assert (quorum.against_growth(listed) is None) == (set(states) == {"h"})


@pytest.mark.parametrize(
    ("states", "fix"),
    [
        ("h", None),
        ("dhd", None),
        ("hhh", None),
        ("hh", "run: PAUSE"),
        ("hhd", "remove-node cp3"),
        ("hhn", "remove-node 192.0.2.3"),
    ],
)
def test_a_restart(states, fix):
    listed = members(states)
    finding = quorum.against_restart(listed, listed[0], accept_a_pause="PAUSE")
    assert finding.fix.endswith(fix) if fix else finding is None


THREE = ("cp1", "cp2", "cp3")
HOST = {
    "has_a_node": True,
    "hosts": THREE,
    "live_hosts": THREE,
    "has_stacked_etcd": True,
    "members": members("hhh"),
}


@pytest.mark.parametrize(
    ("name", "facts", "member", "said"),
    [
        ("cp3", {}, "3", ""),
        ("cp3", {"members": members("hhd"), "pods": ("a/b",)}, "3", ""),
        ("cp3", {"is_alive": True, "pods": ("a/b",) * 9}, "3", "error node-not-drained"),
        ("cp2", {"members": members("hhd")}, "2", "error etcd-quorum-at-risk"),
        ("cp3", {"members": None}, None, "error etcd-quorum-at-risk"),
        ("cp3", {"members": members("hh")}, None, ""),
        ("cp1", {"hosts": ("cp1",)}, "1", "error control-plane-host"),
        (
            "cp1",
            {"is_alive": True, "live_hosts": ("cp1",), "has_stacked_etcd": False, "members": None},
            None,
            "error control-plane-host",
        ),
        (
            "cp1",
            {"is_alive": True, "endpoint": "192.0.2.1", "addresses": ("192.0.2.1",)},
            "1",
            "error control-plane-endpoint-unstable",
        ),
        # A kubelet writes its own addresses, so they never lead to another host's member.
        ("w1", {"addresses": ("192.0.2.2",)}, None, ""),
        ("cp9", {"hosts": (*THREE, "cp9"), "addresses": ("192.0.2.2",)}, None, ""),
        ("w1", {"members": None}, None, ""),
        ("w1", {"members": None, "runs_etcd": True}, None, "error etcd-quorum-at-risk"),
        ("gone", {"has_a_node": False, "members": None}, None, "error etcd-quorum-at-risk"),
        ("new", {"has_a_node": False, "members": None, "bound": ()}, None, "warning etcd-quorum-at-risk"),
        ("new", {"has_a_node": False, "members": members("hhhn"), "bound": ("192.0.2.4",)}, "4", ""),
        ("192.0.2.4", {"has_a_node": False, "members": members("hhhn")}, "4", ""),
        ("third", {"hosts": ("cp1", "cp2", "third"), "addresses": ("192.0.2.3",)}, "3", ""),
        ("third", {"hosts": ("cp1", "cp2", "third")}, None, "warning etcd-quorum-at-risk"),
        ("third", {"has_stacked_etcd": False, "manifest": ("", (Endpoint("192.0.2.3", 2380),))}, "3", ""),
    ],
)
def test_a_removal(name, facts, member, said):
    departure = Departure(name, **HOST | facts)
    assert (departure.member and departure.member.id) == member
    found = list(objections(departure, force=False))
    assert ", ".join(f"{each.severity} {each.cause}" for each in found) == said
    final = {each.cause for each in objections(departure, force=True) if each.severity == "error"}
    assert final == {each.cause for each in found if each.severity == "error"} - {
        "node-not-drained",
        "control-plane-endpoint-unstable",
    }
