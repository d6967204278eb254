"""The Linux bundles. Each is a directory that needs glibc and nothing else."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

from kubejoin.lab.cache import cached
from release import archives, conda, elf, emulation, freezing
from release.architectures import BUILDER, Architecture
from release.project import CONSTRAINTS, PREFIX, REQUIREMENTS, BuildError, check_version, pins, pip

# The launcher needs zlib before it has set any search path, and a bare host may have none. The loader
# learns $ORIGIN from /proc, which a chroot may lack.
_LAUNCHER_PATH = f"$ORIGIN/_internal:{PREFIX}/_internal"


def build(work: Path, architecture: Architecture) -> list[Path]:
    if (platform.system(), platform.machine()) != ("Linux", BUILDER.machine):
        raise BuildError("The bundles are built on Linux for x86-64 only. Elsewhere, install the wheel.")
    bundle = _freeze(work, architecture)
    elf.check(bundle, architecture, conda.tool("readelf", architecture))
    _check_that_it_starts(bundle, architecture, work / "root")
    architecture.bundle.write_bytes(archives.compress(archives.tar(bundle.parent)))
    return [architecture.bundle]


def make_bare_root(root: Path, bundle: Path, architecture: Architecture) -> None:
    """Make a root directory that holds only CentOS 7's glibc and the unpacked bundle."""
    shutil.copytree(bundle, root / PREFIX.lstrip("/"), symlinks=True)
    sysroot = conda.sysroot(architecture)
    for name in (architecture.loader, *(f"lib64/{library}" for library in elf.GLIBC_LIBRARIES)):
        (root / name).parent.mkdir(exist_ok=True)
        shutil.copy(sysroot / name, root / name)


def _freeze(work: Path, architecture: Architecture) -> Path:
    """PyInstaller cannot cross-compile, so for arm64 it runs on an arm64 Python under qemu."""
    python = conda.python(architecture.python, architecture)
    (tools := work / "bin").mkdir()
    for name in ("objcopy", "objdump", "strip"):
        (tools / name).symlink_to(conda.tool(name, architecture))
    environment = os.environ | {
        "PATH": f"{tools}:{os.environ['PATH']}",
        "PYTHONPATH": str(_wheels(architecture)),
        "PYTHONNOUSERSITE": "1",
        # PyInstaller starts many Pythons, and under qemu each would take seconds to compile its imports.
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(work / "bytecode"),
        "PYINSTALLER_CONFIG_DIR": str(work / "cache"),
        # So that a wheel's libgcc_s is conda-forge's, and not this machine's newer one.
        "LD_LIBRARY_PATH": str(python.parents[1] / "lib"),
    }
    if architecture != BUILDER:
        emulation.write_wrappers(tools, python)
        python = tools / "python"
    subprocess.run([python, *freezing.prepare(work), "--strip"], env=environment, cwd=work, check=True)
    return freezing.collect(work)


def _wheels(architecture: Architecture) -> Path:
    """kubejoin's dependencies and PyInstaller, installed for that architecture and the oldest glibc."""

    def install(target: Path, _: Path) -> None:
        system = [
            f"--platform=manylinux2014_{architecture.machine}",
            f"--python-version={architecture.python}",
        ]
        pip(
            "install",
            *system,
            "--only-binary=:all:",
            "--no-compile",
            "--target",
            target,
            *REQUIREMENTS,
            "pyinstaller",
        )
        (launcher,) = target.glob("PyInstaller/bootloader/Linux-*/run")
        patch = ["--page-size", str(architecture.page_size), "--set-rpath", _LAUNCHER_PATH]
        subprocess.run([conda.patchelf(), *patch, launcher], check=True)

    digest = conda.digest(architecture, REQUIREMENTS, _LAUNCHER_PATH, *map(pins, CONSTRAINTS))
    return cached(f"release-wheels-{digest}", install)


def _check_that_it_starts(bundle: Path, architecture: Architecture, root: Path) -> None:
    argv: list[str | Path] = [bundle / "kubejoin"]
    if architecture != BUILDER:
        make_bare_root(root, bundle, architecture)
        argv = [*emulation.within(root), f"{PREFIX}/kubejoin"]
    check_version(subprocess.run([*argv, "--version"], env={}, capture_output=True, text=True, check=False))
