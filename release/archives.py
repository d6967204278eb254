"""Archives that record neither the builder's user nor the time, and their checksums."""

import gzip
import hashlib
import io
import tarfile
from pathlib import Path

from release.architectures import ARCHITECTURES
from release.project import DIST, IMAGE, WHEEL, WINDOWS

_TIME = 946684800  # Not 0, of which tar warns.


def tar(directory: Path) -> bytes:
    """What `directory` holds, owned by root and writable by no one else."""

    def plain(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "root", "root", _TIME
        entry.mode = 0o755 if entry.mode & 0o100 else 0o644
        return entry

    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path in sorted(directory.iterdir()):
            archive.add(path, path.name, filter=plain)
    return buffer.getvalue()


def compress(content: bytes) -> bytes:
    return gzip.compress(content, compresslevel=6, mtime=0)


def write_checksums() -> None:
    linux = [path for architecture in ARCHITECTURES for path in (architecture.bundle, architecture.image)]
    built = [path for path in (WHEEL, *linux, IMAGE, WINDOWS) if path.exists()]
    lines = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in built]
    (DIST / "SHA256SUMS").write_text("".join(lines))
