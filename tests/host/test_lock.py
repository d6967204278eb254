"""The lock that keeps a second run away from the node's files."""

import subprocess
import tempfile
from pathlib import Path

import pytest

from kubejoin.findings import Failure
from kubejoin.host.lock import locked
from kubejoin.run import Run

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}


def test_a_second_run_is_kept_out_until_the_first_ends(tmp_path):
    with (
        locked(tmp_path, Run(30)),
        pytest.raises(Failure, match="another-run-active"),
        locked(tmp_path, Run(30, retries=False)),
    ):
        pass
    with locked(tmp_path, Run(30, retries=False)):
        assert tmp_path.exists()


def test_a_run_that_wrote_nothing_leaves_nothing(tmp_path):
    with locked(tmp_path / "var/lib/kubejoin", Run(30)):
        assert (tmp_path / "var/lib/kubejoin").is_dir()
    assert list(tmp_path.iterdir()) == []


def test_what_a_killed_run_left_is_taken_over_and_removed(tmp_path):
    (tmp_path / "lock").mkdir(0o700)
    (tmp_path / "record.json").touch()
    with locked(tmp_path, Run(30, retries=False)):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["record.json"]


@pytest.mark.root
def test_another_user_cannot_hold_it():
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users.
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "record.json").touch(0o644)
        (folder / "lock").mkdir(0o700)  # As a killed run leaves it.
        tried = subprocess.run(["flock", "-n", folder / "lock", "true"], capture_output=True, **NOBODY)
        assert b"Permission denied" in tried.stderr

        holding = ["flock", folder, "flock", folder / "record.json", "cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen(holding, **pipes, **NOBODY) as holder:
            holder.stdin.write(b"held\n")
            assert holder.stdout.readline() == b"held\n"
            for _ in ("with the killed run's lock", "with a new one"):
                with locked(folder, Run(30, retries=False)):
                    assert (folder / "lock").stat().st_mode & 0o077 == 0
