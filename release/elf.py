"""Checks that a bundle runs on every host of its architecture that has an old glibc or a later one."""

import os
import re
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path

from release.architectures import Architecture
from release.project import BuildError

GLIBC_FLOOR = "2.17"
GLIBC_LIBRARIES = ("libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1", "libutil.so.1")


def check(bundle: Path, architecture: Architecture, readelf: Path) -> None:
    files = sorted(path for path in bundle.rglob("*") if path.is_file() and _is_elf(path))
    if not files:
        raise BuildError(f"{bundle} holds no program.")
    available = {*(path.name for path in files), *GLIBC_LIBRARIES, Path(architecture.loader).name}
    problems = [
        f"{path.relative_to(bundle)} {problem}"
        for path in files
        for problem in _problems(_describe(path, readelf), architecture, available)
    ]
    if problems:
        summary = f"The bundle would not run on every {architecture.name} host with glibc {GLIBC_FLOOR}:"
        raise BuildError("\n  ".join([summary, *problems]))


def _problems(description: str, architecture: Architecture, available: Collection[str]) -> Iterator[str]:
    """What readelf's output shows that a file needs, and that such a host may lack."""
    machine = "".join(re.findall(r"^ +Machine: +(.+)", description, re.MULTILINE))
    if machine != architecture.elf:
        yield f"is for {machine}"
    for library in re.findall(r"\(NEEDED\).*\[(.+)\]", description):
        if library not in available:
            yield f"needs {library}"
    versions = re.findall(r"Name: GLIBC_(\S+)", description.partition("Version needs section")[2])
    yield from (f"needs GLIBC_{version}" for version in dict.fromkeys(versions) if not _within_floor(version))
    # Emulation would not show this, since qemu uses the builder's pages.
    segments = re.findall(r"^ +LOAD +(\w+) +(\w+) .* (\w+)$", description, re.MULTILINE)
    size = architecture.page_size
    if any(
        (int(offset, 16) - int(address, 16)) % size or int(align, 16) % size
        for offset, address, align in segments
    ):
        yield f"is not aligned for pages of {size // 1024} KiB"


def _within_floor(version: str) -> bool:
    # A version that is not a number, such as ABI_DT_RELR, is newer or private.
    parts = version.split(".")
    return all(map(str.isdigit, parts)) and [*map(int, parts)] <= [*map(int, GLIBC_FLOOR.split("."))]


def _is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _describe(path: Path, readelf: Path) -> str:
    sections = ["--file-header", "--segments", "--dynamic", "--version-info"]
    argv: list[str | Path] = [readelf, "--wide", *sections, path]
    return subprocess.check_output(argv, env=os.environ | {"LC_ALL": "C"}, text=True)
