"""A stored record opens in every later release. The sample is a real join's, and never changes."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest
from support.cli import files_under, kubejoin
from support.node import CONFIG, FLAGS

from kubejoin.lifecycle.record import Record

SAMPLE = Path(__file__).parent / "samples/format-1"
STORED = json.loads((SAMPLE / "record.json").read_text())
EARLIER_KEY = "var/lib/kubelet/pki/kubelet-client-2020-01-01-00-00-00.pem"


@pytest.fixture
def record(tmp_path):
    """The sample's node, with a word in place of each file. Only root could give a file to root."""
    rotated = "var/lib/kubelet/pki/kubelet-client-2030-01-01-00-00-00.pem"
    for name in (EARLIER_KEY, rotated, *(original["path"][1:] for original in STORED["originals"])):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("word")
    shutil.copytree(SAMPLE / "backups", tmp_path / "var/lib/kubejoin/private/backups")
    text = (SAMPLE / "record.json").read_text()
    path = tmp_path / "var/lib/kubejoin/record.json"
    path.write_text(
        text.replace('"uid": 0', f'"uid": {os.getuid()}').replace('"gid": 0', f'"gid": {os.getgid()}')
    )
    return path


def test_the_sample_is_opened_and_left(record, tmp_path):
    assert kubejoin("leave", "--root", tmp_path).succeeded().result["node_name"] == "sample"
    assert files_under(tmp_path) == {CONFIG: b"maxPods: 7\n", FLAGS: "flags.env", EARLIER_KEY: b"word"}
    assert stat.S_IMODE((tmp_path / CONFIG).stat().st_mode) == 0o640


def test_every_field_is_kept_and_documented():
    written = json.loads(Record.load((SAMPLE / "record.json").read_bytes()).dump())
    assert written.items() >= STORED.items()
    manual = (Path(__file__).parents[2] / "docs/record.md").read_text()
    fields = {*written, *(key for original in written["originals"] for key in original)}
    assert [field for field in fields if f"`{field}`" not in manual] == []


@pytest.mark.parametrize(
    "change", [{"version": 2}, {"phase": "other"}, {"originals": [{"path": "/../up", "kind": "absent"}]}]
)
def test_a_record_that_is_not_understood_changes_nothing(record, tmp_path, change):
    record.write_text(json.dumps(STORED | change))
    before = files_under(tmp_path)
    kubejoin("leave", "--root", tmp_path).failed("record-unreadable")
    assert files_under(tmp_path) == before
