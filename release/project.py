"""The project's version, dependencies and file names, and the build of its wheel."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
DIST = ROOT / "dist"
CONSTRAINTS = (ROOT / "constraints.txt", HERE / "constraints.txt")

_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
VERSION: str = _PROJECT["version"]
ENTRY_POINT: str = _PROJECT["scripts"]["kubejoin"]
REQUIREMENTS: list[str] = [*_PROJECT["dependencies"], *_PROJECT["optional-dependencies"]["approver"]]

WHEEL = DIST / f"kubejoin-{VERSION}-py3-none-any.whl"
WINDOWS = DIST / f"kubejoin-{VERSION}-windows-amd64.zip"
IMAGE = DIST / f"kubejoin-{VERSION}-image.tar"

PREFIX = "/opt/kubejoin"
"""Where the image has the Linux bundle, and where the manual installs it."""


class BuildError(Exception):
    """A build cannot go on. The message says why."""


def pins(path: Path) -> list[str]:
    return [line for line in path.read_text().splitlines() if line and not line.startswith("#")]


def pip(*arguments: str | Path, python: str | Path = sys.executable) -> None:
    # Only variables reach the pip that installs the build backend; the second is for pip 25.3 and later.
    files = " ".join(path.as_uri() for path in CONSTRAINTS)
    pinned = dict.fromkeys(("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"), files)
    subprocess.run([python, "-m", "pip", "--quiet", *arguments], env=os.environ | pinned, check=True)


def check_version(ran: subprocess.CompletedProcess[str]) -> None:
    """Fail the build unless this run of a bundle's `--version` printed the project's version."""
    if ran.returncode or ran.stdout.split() != ["kubejoin", VERSION]:
        raise BuildError(f"The bundle does not start:\n{ran.stdout}{ran.stderr}")


def build_wheel() -> list[Path]:
    pip("wheel", "--no-deps", "--wheel-dir", DIST, ROOT)
    return [WHEEL]
