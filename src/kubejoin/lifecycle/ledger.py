"""kubejoin's own folder on a node. Every change to an agent's files goes through it, so none is lost."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from kubejoin.findings import Cause, Failure, Malformed, error
from kubejoin.host import files
from kubejoin.host.backups import backup_name
from kubejoin.host.lock import locked
from kubejoin.host.pending import PendingStore
from kubejoin.host.reading import read_file
from kubejoin.host.root import Root
from kubejoin.lifecycle.record import Original, Record
from kubejoin.run import Run

_RELOCK_SECONDS = 30.0


class Ledger:
    """The record, the backups, the pending keys and the lock of one node."""

    def __init__(self, root: Root) -> None:
        self.root = root
        self._record = root.path("/var/lib/kubejoin/record.json")
        self._folder = self._record.parent
        self._backups = self._folder / "private" / "backups"
        self._made: list[Path] = []
        self._lock = ExitStack()
        self.pending = PendingStore(self._folder / "private" / "pending")

    @contextmanager
    def lock(self, run: Run) -> Iterator[None]:
        self._made = [
            folder for folder in files.missing_folders(self._folder) if self.root.top in folder.parents
        ]
        with self._lock:
            self._lock.enter_context(locked(self._folder, run))
            yield

    @contextmanager
    def unlocked(self, run: Run) -> Iterator[None]:
        """Let other runs work meanwhile. After a failure inside, the lock is not taken again."""
        self._lock.close()
        yield
        patient = run.at_least(_RELOCK_SECONDS)
        while True:
            try:
                self._lock.enter_context(locked(self._folder, patient))
                return
            except Failure:
                if not patient.left():
                    raise

    def load(self) -> Record | None:
        if not self._record.exists():
            return None
        try:
            return Record.load(read_file(self._record))
        except Malformed as problem:
            raise Failure(
                error(
                    Cause.RECORD_UNREADABLE,
                    f"kubejoin's record {self._record} cannot be used: {problem}.",
                    fix="If a newer kubejoin wrote it, use that one. Otherwise move it away; the files that "
                    f"it replaced stay in {self._backups}, and `leave` will not restore them.",
                )
            ) from None

    def save(self, record: Record) -> None:
        wanted = files.File(self._record, record.dump(), files.PUBLIC)
        if not files.satisfies(files.observe(self._record), wanted):
            files.apply(wanted)

    def install(self, record: Record, wanted: Sequence[files.State], private: Sequence[Path] = ()) -> Record:
        """Back up, write the record, and only then make each change, in order.

        A folder in `private` that has to be made gets mode 0700.
        """
        changes = outstanding(wanted)
        originals = {original.path: original for original in record.originals}
        folders = [*record.folders, *map(self.root.logical, self._made)]
        for path in dict.fromkeys(change.path for change in changes):
            original = self._keep(files.observe(path))
            originals.setdefault(original.path, original)
            folders += map(self.root.logical, files.missing_folders(path.parent))
        record = replace(record, originals=tuple(originals.values()), folders=tuple(dict.fromkeys(folders)))
        self.save(record)
        for folder in private:
            if any(
                folder in change.path.parents and not isinstance(change, files.Absent) for change in changes
            ):
                files.make_folders(folder, 0o700)
        files.apply_all(changes)
        return record

    def originals(self, record: Record) -> list[files.State]:
        """What was there before, newest change first. It fails before anything moves if a backup is lost."""
        return [self._original(original) for original in reversed(record.originals)]

    def forget(self, record: Record) -> None:
        """Drop `record` and its backups, once its files are restored. The record before it comes back."""
        self.save(replace(record, originals=()))
        needed, earlier = set(), record.previous
        while earlier:
            needed |= {original.backup for original in earlier.originals}
            earlier = earlier.previous
        for path in sorted(self._backups.glob("*")):
            if path.name not in needed:
                files.apply(files.Absent(path))
        files.remove_empty([self._backups])
        self.pending.discard()
        if record.previous:
            self.save(record.previous)
        else:
            files.apply(files.Absent(self._record))

    def abandon(self) -> None:
        """Drop what a join left that never got as far as its record."""
        self.pending.discard()
        files.apply(files.Absent(files.draft_of(self._record)))

    def _original(self, original: Original) -> files.State:
        path = self.root.path(original.path)
        if original.kind != "file":
            return files.Link(path, original.target) if original.kind == "link" else files.Absent(path)
        backup = files.observe(self._backups / original.backup)
        if not isinstance(backup, files.File) or backup_name(path, backup.content) != original.backup:
            raise Failure(
                error(
                    Cause.RECORD_UNREADABLE,
                    f"The backup of {path} is missing or has been changed, so nothing was restored.",
                    fix=f"Put back {backup.path}, or take that file's entry out of {self._record}.",
                )
            )
        return files.File(path, backup.content, original.mode, original.owner)

    def _keep(self, state: files.State) -> Original:
        path = self.root.logical(state.path)
        if isinstance(state, files.Absent):
            return Original(path, "absent")
        if isinstance(state, files.Link):
            return Original(path, "link", target=state.target)
        name = backup_name(state.path, state.content)
        files.make_folders(self._backups.parent, 0o700)
        files.apply(files.File(self._backups / name, state.content))
        return Original(path, "file", name, state.mode, state.owner or (0, 0))


def outstanding(wanted: Sequence[files.State]) -> list[files.State]:
    """The steps of `wanted` that would change something. A path may be set more than once."""
    current = {state.path: files.observe(state.path) for state in wanted}
    changes = []
    for state in wanted:
        if not files.satisfies(current[state.path], state):
            changes.append(state)
            current[state.path] = state
    return changes
