"""The library's options take a string where a list is expected."""

from dataclasses import MISSING, fields

import pytest

import kubejoin

KINDS = [getattr(kubejoin, name) for name in kubejoin.__all__ if name.endswith("Options")]
LISTS = [(kind, each.name) for kind in KINDS for each in fields(kind) if "Sequence" in str(each.type)]


@pytest.mark.parametrize(("text", "items"), [("a=b,c", ("a=b,c",)), ("", ())])
def test_a_string_for_any_list_is_one_item(text, items):
    assert (kubejoin.JoinOptions, "taints") in LISTS
    for kind, name in LISTS:
        required = {each.name: "x" for each in fields(kind) if each.default is MISSING}
        assert getattr(kind(**required | {name: text}), name) == items, (kind, name)


def test_a_join_reads_a_string_as_one_kubelet_flag(tmp_path):
    options = kubejoin.JoinOptions(root=tmp_path, node_name="n", kubelet_extra_args="cert-dir=/srv")
    assert "--cert-dir cannot be set" in kubejoin.join(options).findings[0].summary
