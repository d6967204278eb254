import copy
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.findings import BadInput, Failure, Json, Malformed
from kubejoin.kubelet.patch_files import load_patches
from kubejoin.kubelet.patches import apply_patches, parse_patches

BASE = {"kind": "KubeletConfiguration", "gates": {"A": True, "B": True}, "dns": ["a", "b"]}


def patched(kind: str, text: str) -> Json:
    base = copy.deepcopy(BASE)
    result = apply_patches(base, parse_patches("p.yaml", kind, text.encode()))
    assert base == BASE
    return result


@pytest.mark.parametrize(
    ("kind", "text", "changes"),
    [
        (
            "strategic",
            "gates: {A: null, C: false}\ndns: [c]",
            {"gates": {"B": True, "C": False}, "dns": ["c"]},
        ),
        ("strategic", "gates: {$patch: replace, C: true}", {"gates": {"C": True}}),
        ("strategic", "gates: {$patch: delete}", {"gates": {}}),
        ("strategic", "gates: {$retainKeys: [B]}", {"gates": {"B": True}}),
        ("strategic", "$deleteFromPrimitiveList/dns: [a]", {"dns": ["b"]}),
        ("merge", "maxPods: 5\n---\nmaxPods: 7", {"maxPods": 7}),
        ("json", "- {op: add, path: /dns/-, value: c}", {"dns": ["a", "b", "c"]}),
        ("json", "- {op: replace, path: /dns/0, value: c}", {"dns": ["c", "b"]}),
        ("json", '[{"op": "replace", "path": "/maxPods", "value": 9}]', {"maxPods": 9}),
    ],
)
def test_patches(kind: str, text: str, changes: Json) -> None:
    assert patched(kind, text) == BASE | changes


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("json", "- {op: remove, path: /absent}"),
        ("json", "- {op: replace, path: /dns/2, value: c}"),
        ("json", "- {op: test, path: /dns/0, value: z}"),
        ("json", "- {op: add, path: /no/such, value: 1}"),
        ("merge", "kind: Pod"),
        ("strategic", "gates: {$patch: other}"),
    ],
)
def test_patches_that_do_not_apply(kind: str, text: str) -> None:
    with pytest.raises(Failure, match=r"kubelet-config-wrong: The patch p\.yaml"):
        patched(kind, text)


def test_folders_are_read_in_kubeadms_order(tmp_path: Path) -> None:
    (tmp_path / "a").mkdir()
    for name, text in {
        "kubeletconfiguration2+json.json": "[]",
        "kubeletconfiguration10+merge.yaml": "maxPods: 2\n---\n---\nmaxPods: 3",
        "a/kubeletconfiguration.yaml": "maxPods: 1",
        "kubeletconfiguration0.yaml": "",
        "kubeletconfiguration.yaml~": "[",
        "kube-apiserver+json.yaml": "[]",
        "README.md": "[",
    }.items():
        (tmp_path / name).write_text(text)
    assert [(patch.kind, patch.content) for patch in load_patches(tmp_path)] == [
        ("strategic", {"maxPods": 1}),
        ("merge", {"maxPods": 2}),
        ("merge", {"maxPods": 3}),
        ("json", []),
    ]


@pytest.mark.parametrize(
    ("ending", "text", "reason"),
    [
        ("+other.yaml", "a: 1", "patch type"),
        (".yml", "a: 1", "must end in"),
        (".yaml", "a: [", "not valid YAML"),
        (".yaml", "- op: add", "must be a mapping"),
        ("+json.yaml", "a: 1", "must be a list"),
        ("+json.yaml", "- {op: add, path: /a}", "has no value"),
        ("+json.yaml", "- {op: remove, path: a}", "must start with /"),
    ],
)
def test_bad_files(tmp_path: Path, ending: str, text: str, reason: str) -> None:
    (tmp_path / f"kubeletconfiguration{ending}").write_text(text)
    with pytest.raises(BadInput, match=reason):
        load_patches(tmp_path)


def test_a_missing_folder(tmp_path: Path) -> None:
    with pytest.raises(BadInput, match="cannot be read"):
        load_patches(tmp_path / "absent")


POINTERS = st.sampled_from(["", "/", "/dns", "/dns/-", "/dns/9", "/dns/0/0", "/gates/A/x", "/kind/0", "/~2"])
OPERATIONS = st.fixed_dictionaries(
    {
        "op": st.sampled_from(["add", "remove", "replace", "move", "copy", "test"]),
        "path": POINTERS,
        "from": POINTERS,
        "value": st.sampled_from([None, 1, "a", [], {}]),
    }
)


@given(st.lists(OPERATIONS, max_size=3))
def test_any_operations_apply_or_are_refused(operations: Any) -> None:
    with suppress(Failure, Malformed):
        assert patched("json", json.dumps(operations))["kind"] == "KubeletConfiguration"
