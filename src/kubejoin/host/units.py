"""Finds a service's unit file, drop-ins and environment files under a root, without asking systemd."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from kubejoin.formats.text import decode_unicode
from kubejoin.host.root import Root
from kubejoin.host.text_files import read_text
from kubejoin.host.unit_file import Service, parse_service

# An earlier directory wins (src/libsystemd/sd-path/path-lookup.c).
_SEARCH_PATH = (
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/run/systemd/transient",
    "/run/systemd/generator.early",
    "/etc/systemd/system",
    "/etc/systemd/system.attached",
    "/run/systemd/system",
    "/run/systemd/system.attached",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/run/systemd/generator.late",
)
_HOMES = {folder.rpartition("/")[0] for folder in _SEARCH_PATH}


def read_service(root: Root, unit: str) -> Service | None:
    """The service as systemd would load it, or None if it has no unit file or is masked.

    It is `Malformed` if one of its files cannot be read.
    """
    name = unit.removesuffix(".service")
    homes = {home for home in _HOMES if _is_there(root, home)}
    folders = [
        folder for folder in _SEARCH_PATH if folder.rpartition("/")[0] in homes and _is_there(root, folder)
    ]
    found = (path for folder in folders for path in _entries(root, folder, f"{name}.service"))
    if (file := next(found, None)) is None or not (text := read_text(root, file, decode_unicode)):
        return None  # A masked unit is empty, or a link to /dev/null.
    drop_ins = [
        (path, read_text(root, path, decode_unicode) or "") for path in _drop_ins(root, name, folders)
    ]
    return parse_service([(file, text), *drop_ins], _specifiers(name))


def environment_files(root: Root, service: Service) -> list[Path]:
    """The files that `EnvironmentFile=` names, in order. One that is named exactly need not exist."""
    paths = []
    for named in service.environment_files:
        with suppress(OSError, ValueError):  # It is outside the root.
            if set(named) & set("*?["):
                matches = sorted(root.top.glob(named.lstrip("/")))
                paths += [path for path in matches if not path.name.startswith(".")]
            else:
                paths.append(root.locate(named, root.top))
    return paths


def _drop_ins(root: Root, name: str, search_path: list[str]) -> list[Path]:
    """They apply in the order of their names, and of two with one name only the nearer (src/shared/dropin.c)."""
    prefixes = [name[: at + 1] for at in reversed(range(1, len(name) - 1)) if name[at] == "-"]
    folders = [f"{folder}/{each}.service.d" for folder in search_path for each in (name, *prefixes)]
    chosen: dict[str, Path] = {}
    for folder in [*folders, *(f"{folder}/service.d" for folder in search_path)]:
        for path in _entries(root, folder):
            if path.suffix == ".conf" and not path.name.startswith(".") and not _is_folder(path):
                chosen.setdefault(path.name, path)
    return [chosen[each] for each in sorted(chosen)]


def _is_there(root: Root, folder: str) -> bool:
    """Most of the search path is missing, and this is the cheap way to tell."""
    return os.path.isdir(f"{root.folder or ''}{folder}")  # noqa: PTH112


def _is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def _entries(root: Root, folder: str, name: str | None = None) -> list[Path]:
    """What is in a directory, or only the entry `name`. A directory outside the root counts as empty."""
    if not _is_there(root, folder):
        return []
    with suppress(OSError):
        inside = root.path(f"{folder}/{name or 'any'}")
        if name is None:
            return list(inside.parent.iterdir())
        return [inside] if os.path.lexists(inside) else []
    return []


def _specifiers(name: str) -> dict[str, str]:
    host = socket.gethostname()
    folders = {"t": "/run", "S": "/var/lib", "E": "/etc", "L": "/var/log", "C": "/var/cache", "h": "/root"}
    return {"n": f"{name}.service", "N": name, "p": name, "H": host, "l": host.partition(".")[0], **folders}
