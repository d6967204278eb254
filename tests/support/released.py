"""Version 0.1.0 of kubejoin, from git's history."""

import subprocess
from pathlib import Path

_COMMIT = "af4d58b"


def released_source(directory):
    """Unpacks it in `directory`, and returns what to put on `PYTHONPATH`."""
    checkout = Path(__file__).parents[2]
    archive = subprocess.run(["git", "archive", _COMMIT, "src"], cwd=checkout, capture_output=True)
    assert archive.returncode == 0, archive.stderr
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return directory / "src"
