"""The checksums, and the checks that fail a build."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from release import conda, elf, freezing
from release.architectures import AMD64, ARCHITECTURES, ARM64
from release.project import DIST, IMAGE, WHEEL, BuildError


def test_the_checksums_cover_every_file():
    checked = subprocess.check_output(["sha256sum", "-c", "SHA256SUMS"], cwd=DIST, text=True).splitlines()
    linux = [path for each in ARCHITECTURES for path in (each.bundle, each.image)]
    assert {f"{path.name}: OK" for path in (WHEEL, IMAGE, *linux)} <= set(checked)


@pytest.mark.parametrize(
    ("architecture", "problem"),
    [
        (AMD64, r"ls needs GLIBC_2\.(2|3)\d"),
        (ARM64, "ls is for Advanced Micro Devices X86-64"),
        (replace(AMD64, page_size=65536), "ls is not aligned for pages of 64 KiB"),
    ],
)
def test_the_build_refuses_a_program_that_some_hosts_could_not_run(tmp_path, architecture, problem):
    shutil.copy("/bin/ls", tmp_path)
    with pytest.raises(BuildError, match=problem):
        elf.check(tmp_path, architecture, conda.tool("readelf", AMD64))


def test_the_build_refuses_a_bundle_that_lacks_a_module(tmp_path):
    (toc := tmp_path / "temporary/kubejoin/PYZ-00.toc").parent.mkdir(parents=True)
    toc.write_text(repr(("PYZ-00.pyz", [("kubejoin", "__init__.py", "PYMODULE")])))
    with pytest.raises(BuildError, match=r"left out .*kubejoin\.cli\.join, .*yaml") as refusal:
        freezing.collect(tmp_path)
    assert "kubejoin.lab" not in str(refusal.value)
