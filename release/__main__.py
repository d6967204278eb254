"""python -m release TARGET: the bundles are made from the wheel, and the image from the Linux bundles."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from kubejoin.lab import LabError
from release import archives, image, linux, windows
from release.architectures import ARCHITECTURES
from release.project import ROOT, BuildError, build_wheel

_BUILDS: dict[str, Callable[[Path], list[Path]]] = {
    "wheel": lambda _: build_wheel(),
    **{f"linux-{each.name}": partial(linux.build, architecture=each) for each in ARCHITECTURES},
    "image": image.build,
    "windows": windows.build,
}

parser = argparse.ArgumentParser(prog="python -m release", description=__doc__)
parser.add_argument("target", choices=_BUILDS)
target = parser.parse_args().target
try:
    with tempfile.TemporaryDirectory(prefix="kubejoin-release-") as work:
        built = _BUILDS[target](Path(work))
except subprocess.CalledProcessError as problem:
    sys.exit(f"{problem.cmd[0]} ended with status {problem.returncode}.")
except (BuildError, LabError) as problem:
    sys.exit(str(problem))
archives.write_checksums()
for path in built:
    print(f"{path.relative_to(ROOT)}: {path.stat().st_size / 1e6:.1f} MB")
