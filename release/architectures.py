"""The processor architectures that the Linux bundle and the image are built for."""

from dataclasses import dataclass
from pathlib import Path

from release.project import DIST, VERSION


@dataclass(frozen=True)
class Architecture:
    name: str
    """What Kubernetes, OCI and Debian call it."""
    machine: str
    """What `uname -m` prints."""
    conda: str
    """conda-forge's name for the platform."""
    elf: str
    """The machine in an ELF header, as readelf prints it."""
    loader: str
    """glibc's dynamic loader, relative to the root directory."""
    page_size: int
    """The largest page size that its kernels use."""
    python: str
    """The Python release in the bundle."""

    @property
    def bundle(self) -> Path:
        return DIST / f"kubejoin-{VERSION}-linux-{self.name}.tar.gz"

    @property
    def image(self) -> Path:
        """The image for this architecture alone."""
        return DIST / f"kubejoin-{VERSION}-image-{self.name}.tar"


AMD64 = Architecture(
    name="amd64",
    machine="x86_64",
    conda="linux-64",
    elf="Advanced Micro Devices X86-64",
    loader="lib64/ld-linux-x86-64.so.2",
    page_size=4096,
    python="3.13.16",
)
ARM64 = Architecture(
    name="arm64",
    machine="aarch64",
    conda="linux-aarch64",
    elf="AArch64",
    loader="lib/ld-linux-aarch64.so.1",
    page_size=65536,  # RHEL 7 and 8
    python="3.13.15",
)
ARCHITECTURES = (AMD64, ARM64)
BUILDER = AMD64
"""The builds run on this one, and emulate the other."""
