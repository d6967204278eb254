"""Pinned conda-forge packages that run on the oldest glibc that the bundles support."""

import asyncio
import hashlib
from pathlib import Path

import rattler

from kubejoin.lab.cache import cache_dir, cached
from release.architectures import BUILDER, Architecture
from release.elf import GLIBC_FLOOR
from release.project import HERE, PREFIX, pins


def environment(*specs: str, architecture: Architecture = BUILDER) -> Path:
    """A directory with these packages installed. None of their scripts is run."""
    constraints = pins(HERE / "conda-constraints.txt")
    platform = rattler.Subdir(architecture.conda)

    async def install(target: Path, scratch: Path) -> None:
        system = {"__glibc": GLIBC_FLOOR, "__linux": "3.10", "__unix": "0"}
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            platforms=[platform, "noarch"],
            constraints=constraints,
            gateway=rattler.Gateway(cache_dir=cache_dir() / "repodata"),
            virtual_packages=[
                rattler.GenericVirtualPackage(
                    rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
                )
                for name, version in system.items()
            ],
        )
        await rattler.install(
            records,
            target,
            platform=platform,
            cache_dir=scratch / "packages",
            # OpenSSL reads its configuration and modules under the prefix that is written into it. On a
            # node only root can write to this one, which may not be so of the builder's cache.
            alternative_target_prefix=PREFIX,
            show_progress=False,
        )

    name = f"release-conda-{digest(specs, architecture.conda, constraints)}"
    return cached(name, lambda target, scratch: asyncio.run(install(target, scratch)))


def python(version: str, architecture: Architecture = BUILDER) -> Path:
    return environment(f"python={version}", architecture=architecture) / "bin/python"


def tool(name: str, target: Architecture) -> Path:
    """A program of binutils that runs on the builder, and works on files for `target`."""
    return _tools(target) / f"bin/{target.machine}-conda-linux-gnu-{name}"


def patchelf() -> Path:
    return _tools(BUILDER) / "bin/patchelf"


def sysroot(target: Architecture) -> Path:
    """A root directory with CentOS 7's glibc in lib64."""
    return _tools(target) / f"{target.machine}-conda-linux-gnu/sysroot"


def _tools(target: Architecture) -> Path:
    return environment(f"binutils_impl_{target.conda}", f"sysroot_{target.conda}={GLIBC_FLOOR}", "patchelf")


def digest(*inputs: object) -> str:
    """For the name of a cache entry, so that changed inputs make a new one."""
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]
