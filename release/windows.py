"""The Windows bundle, built by Windows Python under Wine."""

import shutil
from pathlib import Path

from release import freezing
from release.project import HERE, WINDOWS, BuildError, check_version, pins
from tests.windows.wine import on_z, windows


def build(work: Path) -> list[Path]:
    with windows(work, *pins(HERE / "constraints.txt")) as machine:
        built = machine.run(machine.python, *freezing.prepare(work, on_z))
        if built.returncode:
            raise BuildError(f"PyInstaller failed under Wine:\n{built.stdout}{built.stderr}")
        bundle = freezing.collect(work)
        check_version(machine.run(bundle / "kubejoin.exe", "--version"))
    shutil.make_archive(str(WINDOWS.with_suffix("")), "zip", bundle.parent)
    return [WINDOWS]
