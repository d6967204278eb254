"""Whether a stored object is what a write would have left."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.kube.own_write import has_landed

DATA = st.dictionaries(st.sampled_from("abc"), st.text("xy", min_size=1, max_size=1))


def stored(data):
    return {"kind": "ConfigMap", "metadata": {"name": "n", "uid": "u", "resourceVersion": "9"}, "data": data}


@given(DATA, DATA)
def test_a_put_must_match_and_a_post_or_patch_must_be_held(sent, found):
    body = {"metadata": {"name": "n", "uid": "u", "resourceVersion": "8"}, "data": sent}
    assert has_landed("PUT", body, stored(found)) == (sent == found)
    for method in ("POST", "PATCH"):
        assert has_landed(method, body, stored(found)) == (sent.items() <= found.items())


@pytest.mark.parametrize(
    ("sent", "found", "landed"),
    [
        ({"stringData": {"a": "x"}}, {"data": {"a": "eA=="}}, True),
        ({"stringData": {"a": "y"}}, {"data": {"a": "eA=="}}, False),
        ({"data": {"a": None}}, {}, True),
        ({"data": {"a": None}}, {"data": {"a": "x"}}, False),
        ({"subjects": [{"name": "a"}]}, {"subjects": [{"name": "a", "apiGroup": "g"}]}, True),
        ({"subjects": [{"name": "a"}]}, {"subjects": [{"name": "a"}, {"name": "b"}]}, False),
        ({"metadata": {"finalizers": []}}, {"metadata": {}}, True),
        ({"metadata": {"finalizers": []}}, {"metadata": {"finalizers": ["f"]}}, False),
    ],
)
def test_what_the_server_encodes_adds_and_leaves_out(sent, found, landed):
    assert has_landed("PATCH", sent, found) is landed
