"""Runs arm64 programs on an x86-64 machine, without root and without a change to its settings.

qemu alone runs one program. That program cannot start another arm64 program unless qemu is registered with the
kernel's binfmt_misc, which would be a change to the host. There are two ways around that here.
"""

import shlex
import shutil
from pathlib import Path

from kubejoin.lab import debian
from kubejoin.lab.cache import cached
from release import conda
from release.architectures import ARM64, BUILDER

_QEMU = f"qemu-{ARM64.machine}-static"


def write_wrappers(directory: Path, python: Path) -> None:
    """Write scripts named `python` and `ldd`, which are the arm64 programs that PyInstaller starts."""
    sysroot = conda.sysroot(ARM64)
    qemu = shlex.join(map(str, [_programs() / _QEMU, "-L", sysroot]))
    home, loader = (shlex.quote(str(path)) for path in (python.parents[1], sysroot / ARM64.loader))
    scripts = {
        # -0 makes the script sys.executable, so that Python's children are emulated too.
        "python": f'PYTHONHOME={home} exec {qemu} -0 "$0" {shlex.quote(str(python))} "$@"',
        "ldd": f'exec {qemu} -E LD_TRACE_LOADED_OBJECTS=1 {loader} "$@"',
    }
    for name, line in scripts.items():
        (directory / name).write_text(f"#!/bin/sh\n{line}\n")
        (directory / name).chmod(0o755)


def within(root: Path) -> list[str | Path]:
    """The start of a command line that runs an arm64 program with `root` as its root directory.

    A bundle's launcher executes itself again, so a wrapper is not enough. proot traces the process, and puts qemu
    in front of each arm64 program that it executes. It makes a directory `host-rootfs` in `root` while it runs.
    """
    programs = _programs()
    proot: list[str | Path] = [f"/{BUILDER.loader}", "--library-path", programs, programs / "proot"]
    return [*proot, f"--qemu={programs / _QEMU}", f"--rootfs={root}", "--cwd=/"]


def _programs() -> Path:
    def install(target: Path, scratch: Path) -> None:
        # Only three files are kept, since qemu's package takes 370 MB.
        (tree := scratch / "tree").mkdir()
        debian.unpack(debian.download(["proot", "qemu-user-static"], scratch), tree)
        for file in (tree / "usr/bin/proot", tree / "usr/bin" / _QEMU, next(tree.rglob("libtalloc.so.2"))):
            shutil.copy(file, target)

    return cached("release-emulator", install)
