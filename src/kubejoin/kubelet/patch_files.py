"""Reads a directory of patches in kubeadm's order."""

from collections.abc import Iterator
from pathlib import Path

from kubejoin.findings import as_input, bad_input
from kubejoin.host.reading import read_file
from kubejoin.kubelet.patches import TARGET, Patch, parse_patches, patch_kind

_NAMING = f"{TARGET}[suffix][+strategic|+merge|+json].yaml"


def load_patches(directory: Path) -> tuple[Patch, ...]:
    """The kubelet's patches. Files for other targets are passed over, as kubeadm does on a worker."""
    try:
        paths = list(_files(directory))
    except (OSError, ValueError) as problem:
        reason = problem.strerror if isinstance(problem, OSError) else "its name is not a valid path"
        raise bad_input(
            f"The patches directory {directory} cannot be read: {reason}.",
            fix=f"Give --patches a directory that holds files named {_NAMING}.",
        ) from None
    patches: list[Patch] = []
    for path in paths:
        with as_input(f"The patch {path}", fix=f"Correct or remove it. Patch files are named {_NAMING}."):
            if kind := patch_kind(path.name):
                patches += parse_patches(str(path), kind, read_file(path))
    return tuple(patches)


def _files(directory: Path) -> Iterator[Path]:
    """By name, with each subdirectory's files at the subdirectory's place. Links to directories are not followed."""
    for path in sorted(directory.iterdir(), key=lambda path: path.name):
        if not path.is_dir():
            yield path
        elif not path.is_symlink():
            yield from _files(path)
