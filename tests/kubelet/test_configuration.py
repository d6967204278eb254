"""The kubelet's configuration file and its drop-ins."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.findings import Malformed
from kubejoin.formats.documents import dump, load
from kubejoin.host.files import apply_all
from kubejoin.host.root import Root
from kubejoin.kubelet.configuration import read_configuration, text_with_settings, with_settings


@pytest.fixture
def node(tmp_path):
    files = {
        "config.yaml": "on: true\nold: a\nnested: {a: 1, b: 2}\nlist: [1, 2]\ngone: 1\n",
        "d/10.conf": "on: true\nold: b\nnested: {b: 3}\nlist: [3]\ngone: null\n",
        "d/20/inner.conf": '{"on": false}',
        "d/30.yaml": "on: ignored\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return Root(tmp_path), tmp_path / "config.yaml", tmp_path / "d"


def test_drop_ins_are_merge_patches_in_order(node):
    _, file, folder = node
    found = read_configuration(*node)
    assert found.values == {"on": False, "old": "b", "nested": {"a": 1, "b": 3}, "list": [3]}
    assert (found.origins["on"], found.origins["nested"]) == (folder / "20/inner.conf", folder / "10.conf")
    assert not found.broken
    assert read_configuration(node[0], file, None).origins["on"] == file


def test_broken_files_are_named(node):
    root, file, folder = node
    file.unlink()
    (folder / "10.conf").write_text("a: [")
    found = read_configuration(*node)
    assert (found.values, list(found.broken)) == ({"on": False}, [file, folder / "10.conf"])
    assert list(read_configuration(root, None, folder / "none").broken) == [folder / "none"]
    with pytest.raises(Malformed):
        with_settings(root, found, folder / "10.conf", {"new": True})


def test_a_folder_outside_the_root_is_not_read(node):
    _, file, folder = node
    (folder / "link").symlink_to(file.parent)
    found = read_configuration(Root(folder), folder / "link/config.yaml", folder / "..")
    assert (found.values, len(found.broken)) == ({}, 2)


def test_a_setting_changes_where_it_counts(node):
    root, file, folder = node
    file.chmod(0o600)
    changes = {"on": True, "new": False, "old": None}
    files = with_settings(root, read_configuration(*node), file, changes)
    assert {each.path: each.mode for each in files}[file] == 0o600
    apply_all(files)
    found = read_configuration(*node)
    assert {key: found.values.get(key) for key in changes} == changes
    assert (folder / "20/inner.conf").read_text() == '{"on": true}\n'
    assert with_settings(root, found, file, changes) == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# Top.\nset: no  # Why.\nx:\n  set: 1\n", "# Top.\nset: true  # Why.\nx:\n  set: 1\n"),
        ("---\ngone:\n  - a\n# Kept.\nx: 1", "---\n# Kept.\nx: 1\nset: true\n"),
        ("  'set':\n    false\n  x: 1\n...\n", "  'set': true\n  x: 1\n...\n"),
        ("x: 1\n---\n", "x: 1\nset: true\n---\n"),
        ('{\n    "x": 1,\n    "gone": 2\n}', '{\n    "x": 1,\n    "set": true\n}\n'),
        ("{x: 1}", "x: 1\nset: true\n"),
    ],
)
def test_the_rest_of_the_text_stays(before, after):
    assert text_with_settings(before, {"set": True, "gone": None}) == after


KEYS = st.sampled_from(["a", "b", "c"])
VALUES = st.recursive(
    st.booleans() | st.text("a: #\n"),
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner),
    max_leaves=5,
)


@given(
    st.dictionaries(KEYS, VALUES),
    st.dictionaries(KEYS, st.none() | st.booleans()),
    st.sampled_from([dump, json.dumps]),
)
def test_an_edit_changes_only_its_keys(values, changes, write):
    values = {"kind": "KubeletConfiguration", **values}
    expected = {key: value for key, value in (values | changes).items() if value is not None}
    assert load(text_with_settings(write(values), changes), typed=True) == expected
