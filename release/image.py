"""The approver's image: a Linux bundle on Debian's glibc, for each architecture and for both in one index."""

import shutil
import tarfile
from pathlib import Path

from kubejoin.lab.debian import packages
from release import archives, elf, oci
from release.architectures import ARCHITECTURES, Architecture
from release.project import IMAGE, PREFIX, VERSION

NAME = f"localhost/kubejoin:{VERSION}"
_USER = 65532  # As in `approver manifests`.
_CONFIG = {"User": f"{_USER}:{_USER}", "Entrypoint": ["kubejoin"], "Env": [f"PATH={PREFIX}"]}


def build(work: Path) -> list[Path]:
    images = {
        architecture.image: oci.image(
            architecture.name, _CONFIG, _layers(work / architecture.name, architecture)
        )
        for architecture in ARCHITECTURES
    }
    images[IMAGE] = oci.index([*images.values()])
    for path, image in images.items():
        oci.write_layout(work / path.stem, image, NAME)
        path.write_bytes(archives.tar(work / path.stem))
    return [*images]


def _layers(work: Path, architecture: Architecture) -> list[bytes]:
    system, bundle = work / "system", work / "bundle"
    _write_system(system, architecture)
    with tarfile.open(architecture.bundle) as archive:
        archive.extractall(bundle / Path(PREFIX).parent.relative_to("/"), filter="data")
    return [archives.tar(system), archives.tar(bundle)]


def _write_system(root: Path, architecture: Architecture) -> None:
    debian = packages("libc6", architecture=architecture.name)
    libraries = next(debian.rglob("libc.so.6")).parent
    copies = {
        f"lib/{architecture.machine}-linux-gnu/{name}": libraries / name for name in elf.GLIBC_LIBRARIES
    }
    copies[architecture.loader] = libraries / Path(architecture.loader).name
    copies["usr/share/doc/libc6/copyright"] = debian / "usr/share/doc/libc6/copyright"
    for name, source in copies.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    (root / "etc").mkdir()
    (root / "etc/passwd").write_text(f"nonroot:x:{_USER}:{_USER}::/:/sbin/nologin\n")
    (root / "etc/group").write_text(f"nonroot:x:{_USER}:\n")
    (root / "etc/nsswitch.conf").write_text("hosts: files dns\n")
