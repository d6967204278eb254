"""The host's way to a file of a machine."""

from pathlib import Path

from .errors import LabError


def resolve(root: Path, name: str | Path, *, follow: bool) -> Path:
    """Follow links as the machine would: from the host, an absolute one would lead to the host's files."""
    pending, current, hops = list(Path("/", name).parts[1:]), root, 0
    while pending:
        part = pending.pop(0)
        if part == "..":
            current = current if current == root else current.parent
        elif part == "/":
            current = root
        elif (current / part).is_symlink() and (pending or follow):
            if (hops := hops + 1) > 40:
                raise LabError(f"{name} is a loop of symbolic links")
            pending[:0] = (current / part).readlink().parts
        else:
            current /= part
    return current
