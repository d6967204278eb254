"""Packages from the host's apt sources, fetched without changing the host's apt or installing anything."""

import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from .cache import cached
from .errors import LabError


def packages(*names: str, architecture: str | None = None) -> Path:
    """A tree of these packages, unpacked with all that they depend on.

    `architecture` is Debian's name for one, such as `arm64`. The default is the host's.
    """
    name = "debian-" + "-".join(names) + (f"_{architecture}" if architecture else "")
    return cached(name, lambda target, scratch: unpack(download(names, scratch, architecture), target))


def download(names: Sequence[str], scratch: Path, architecture: str | None = None) -> list[Path]:
    """The archives that an empty system needs in order to install these packages or apt patterns."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise LabError("this fetches Debian packages with apt-get and dpkg-deb, so it needs Debian or Ubuntu")
    for folder in ("lists/partial", "cache/archives/partial"):
        (scratch / folder).mkdir(parents=True)
    (scratch / "status").touch()
    # Private state, and none of the host's hooks, which would change the host's.
    config = scratch / "apt.conf"
    only = f'APT::Architecture "{architecture}";\n#clear APT::Architectures;\nAPT::Architectures "{architecture}";\n'
    config.write_text(
        f'Dir::State::lists "{scratch}/lists";\nDir::State::status "{scratch}/status";\n'
        f'Dir::State::extended_states "{scratch}/extended_states";\nDir::Cache "{scratch}/cache";\n'
        'Dir::Cache::pkgcache "pkgcache.bin";\nAcquire::GzipIndexes "false";\n'
        'Acquire::Languages "none";\nAcquire::Retries "2";\nDebug::NoLocking "true";\n'
        "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n" + (only if architecture else "")
    )
    # An unrelated source may fail to update; only the download decides.
    update = _run("apt-get", "-c", config, "update")
    action = ["install", "--download-only", "--no-install-recommends", "--yes", *names]
    if (fetched := _run("apt-get", "-c", config, *action)).returncode:
        raise LabError(f"apt-get {' '.join(action)} failed:\n{update.stderr}{fetched.stderr}")
    return sorted((scratch / "cache/archives").glob("*.deb"))


def unpack(archives: Iterable[Path], target: Path) -> None:
    """Lay the packages' files into `target`, through its links to folders, and run none of their scripts."""
    script = 'dpkg-deb --fsys-tarfile "$1" | tar --extract --keep-directory-symlink --directory "$2"'
    for archive in archives:
        if (unpacked := _run("sh", "-c", script, "sh", archive, target)).returncode:
            raise LabError(f"could not unpack {archive.name}:\n{unpacked.stderr}")


def _run(*argv: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)


def promtool_program() -> Path:
    """Only that program is kept, since the whole package takes 400 MB. conda-forge's prometheus lacks it."""

    def install(target: Path, scratch: Path) -> None:
        (tree := scratch / "tree").mkdir()
        unpack([each for each in download(["prometheus"], scratch) if each.name.startswith("prom")], tree)
        (tree / "usr/bin/promtool").rename(target / "promtool")

    return cached("promtool", install) / "promtool"
