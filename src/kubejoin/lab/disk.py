"""A machine's disk: its own changes over read-only layers, and the folders that it shares with the host."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from .cache import cache_dir


def create(directory: Path, system: Path, files: Mapping[str, str | Path]) -> None:
    """Lay out what scripts/boot.py mounts. A `Path` as a file's content is a symbolic link's target."""
    for name in ("root", "upper", "work"):
        (directory / name).mkdir()
    shutil.copytree(system / "var", directory / "var", symlinks=True)
    upper = directory / "upper"
    for name, content in files.items():
        path = upper / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        else:
            path.write_text(content)
            path.chmod(0o755 if content.startswith("#!") else 0o644)
    for folder, _, _ in os.walk(upper):
        Path(folder).chmod(0o755)


def shared_folders() -> dict[str, bool]:
    """What a machine sees of the host, and whether it may write there: only in the temporary folder."""
    source = Path(__file__).parents[2]
    checkout = source.parent if (source.parent / "pyproject.toml").exists() else source
    named = [Path(sys.prefix), Path(sys.base_prefix), checkout, cache_dir()]
    # A machine has its own /usr, with its own copy of the system's Python.
    folders = {path for folder in named for path in (folder, folder.resolve())} - {Path("/usr"), Path("/")}
    return {**dict.fromkeys(map(str, folders), False), str(Path(tempfile.gettempdir()).resolve()): True}
