"""Keys and answers that a run must still have if it is killed and run again."""

import hashlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from kubejoin.findings import Malformed
from kubejoin.host import files
from kubejoin.pki.keys import PrivateKey


def label_for(kind: str, *facts: object) -> str:
    """A name for pending work that changes when any of `facts` does."""
    return f"{kind}-{hashlib.sha256(repr([str(fact) for fact in facts]).encode()).hexdigest()[:20]}"


class PendingStore:
    """Files in a directory whose parent only its owner can enter."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._bin = folder.with_name("discarded")

    def path(self, name: str) -> Path:
        """For another program to read."""
        return self._folder / name

    def read(self, name: str) -> bytes | None:
        state = files.observe(self._folder / name)
        return state.content if isinstance(state, files.File) else None

    def write(self, name: str, content: bytes) -> None:
        files.make_folders(self._folder.parent, 0o700)
        files.apply(files.File(self._folder / name, content))

    def saved_key(self, label: str) -> PrivateKey | None:
        with suppress(Malformed):
            return PrivateKey.load(self.read(f"{label}.key") or b"")
        return None

    def new_key(self, label: str) -> PrivateKey:
        """The key is on disk before any server hears of it."""
        key = PrivateKey.generate()
        self.write(f"{label}.key", key.pem().encode())
        return key

    def is_readable(self) -> bool:
        """False for a user who may not see what an unfinished run has saved."""
        try:
            self._folder.stat()
        except OSError as problem:
            return not isinstance(problem, PermissionError)
        return True

    def holds(self, prefix: str) -> bool:
        return bool(self._matching(prefix))

    def paths(self) -> list[Path]:
        return self._matching("")

    def holds_key(self, key: PrivateKey) -> bool:
        return bool(self._labels_of([key]))

    def discard(self, prefix: str = "") -> None:
        """Remove everything whose name starts with `prefix`."""
        self._empty_the_bin()
        if not prefix and self._folder.exists():
            # All at once: a later run would take a key that a kill had spared for its own.
            files.move(self._folder, self._bin)
            self._empty_the_bin()
        for path in self._matching(prefix):
            files.apply(files.Absent(path))
        files.remove_empty([self._folder, self._folder.parent])

    def discard_all_but(self, prefix: str) -> None:
        if not (spared := self._matching(prefix)):
            self.discard()
        for path in self._matching(""):
            if path not in spared:
                self.discard(path.name.lstrip("."))

    def _empty_the_bin(self) -> None:
        for path in sorted(self._bin.glob("*")):
            files.apply(files.Absent(path))
        files.remove_empty([self._bin])

    def discard_keys(self, keys: Collection[PrivateKey]) -> None:
        for label in self._labels_of(keys):
            self.discard(label)

    def _labels_of(self, keys: Collection[PrivateKey]) -> list[str]:
        labels = (path.stem for path in self._matching("") if path.suffix == ".key")
        return [label for label in labels if self.saved_key(label) in keys]

    def _matching(self, prefix: str) -> list[Path]:
        # Drafts start with a dot.
        return sorted(path for path in self._folder.glob("*") if path.name.lstrip(".").startswith(prefix))


class MemoryStore(PendingStore):
    """For keys that must never reach this machine's disk."""

    def __init__(self, held: dict[str, bytes] | None = None) -> None:
        self.files = dict(held or {})

    def read(self, name: str) -> bytes | None:
        return self.files.get(name)

    def write(self, name: str, content: bytes) -> None:
        self.files[name] = content

    def discard(self, prefix: str = "") -> None:
        self.files = {name: content for name, content in self.files.items() if not name.startswith(prefix)}

    def _matching(self, prefix: str) -> list[Path]:
        return [Path(name) for name in sorted(self.files) if name.startswith(prefix)]
