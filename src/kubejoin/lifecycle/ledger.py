"""kubejoin's own directory on a node. Every change to an agent's files goes through it, so none is lost."""

import itertools
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from kubejoin.findings import Cause, Failure, Malformed, error
from kubejoin.host import files
from kubejoin.host.backups import backup_name
from kubejoin.host.lock import locked
from kubejoin.host.pending import PendingStore
from kubejoin.host.reading import read_file
from kubejoin.host.root import Root
from kubejoin.lifecycle.record import Original, Record, chained, history, part_of
from kubejoin.run import Run

_FOLDER = "/var/lib/kubejoin"
_RELOCK_SECONDS = 30.0


class Ledger:
    """The record, the backups, the pending keys, the recovery keys and the lock of one agent.

    The kubelet's has no `name`, and is kubejoin's directory itself. Each profile in `apart` has a directory inside.
    Version 0.1.0 kept their records in the kubelet's. They are read there until a command takes a lock.
    """

    def __init__(self, root: Root, name: str | None = None, apart: Collection[str] = ()) -> None:
        self.root, self._name, self._apart = root, name, apart
        self.record_file = root.path("/".join(filter(None, [_FOLDER, name, "record.json"])))
        self._folder = self.record_file.parent
        self._backups = self._folder / "private" / "backups"
        self._aside = self._folder / "private" / "control-plane"
        self._made: list[Path] = []
        self._lock = ExitStack()
        self.pending = PendingStore(self._folder / "private" / "pending")
        self.recovery_keys = self._folder / "private" / "recovery.json"

    def has_a_folder(self) -> bool:
        return os.path.lexists(self._folder)

    @contextmanager
    def lock(self, run: Run) -> Iterator[None]:
        self._made = [
            folder for folder in files.missing_folders(self._folder) if self.root.top in folder.parents
        ]
        self._kubelets()._separate(run)
        try:
            with self._lock:
                self._lock.enter_context(locked(self._folder, run))
                yield
        finally:
            files.remove_empty([self._kubelets()._folder])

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
        return part_of(self._holder()._stored(), self._is_own)

    def _stored(self) -> Record | None:
        if not self.record_file.exists():
            return None
        try:
            return Record.load(read_file(self.record_file))
        except Malformed as problem:
            raise Failure(
                error(
                    Cause.RECORD_UNREADABLE,
                    f"kubejoin's record {self.record_file} cannot be used: {problem}.",
                    fix="If a newer kubejoin wrote it, use that one. Otherwise move it away; the files that "
                    f"it replaced stay in {self._backups}, and `kubejoin leave` will not restore them.",
                )
            ) from None

    def save(self, record: Record) -> None:
        wanted = files.File(self.record_file, record.dump(), files.PUBLIC)
        if not files.satisfies(files.observe(self.record_file), wanted):
            files.apply(wanted)

    def save_recovery_keys(self, content: bytes) -> bool:
        """Says whether they changed. No backup is made: an earlier key is of use only to a thief."""
        changes = outstanding([files.File(self.recovery_keys, content)])
        files.make_folders(self.recovery_keys.parent, 0o700)
        files.apply_all(changes)
        return bool(changes)

    def install(self, record: Record, wanted: Sequence[files.State], private: Sequence[Path] = ()) -> Record:
        """Back up, write the record, and only then make each change, in order.

        A directory in `private` that has to be made gets mode 0700.
        """
        changes = outstanding(wanted)
        record = self.watch(record, [change.path for change in changes])
        for folder in private:
            if any(
                folder in change.path.parents and not isinstance(change, files.Absent) for change in changes
            ):
                files.make_folders(folder, 0o700)
        self._remove_drafts(record, {change.path.parent for change in changes})
        files.apply_all(changes)
        return record

    def _remove_drafts(self, record: Record, folders: set[Path]) -> None:
        """A killed run may have left a draft, with a key in it, of a dated file that no later run writes."""
        recorded = (self.root.top / original.path.lstrip("/") for original in record.originals)
        drafts = (files.draft_of(path) for path in recorded if path.parent in folders)
        files.apply_all([files.Absent(draft) for draft in drafts if draft.is_file()])

    def watch(self, record: Record, paths: Sequence[Path]) -> Record:
        """Back up what is at `paths` and write the record, before kubejoin or another program changes them."""
        originals = {original.path: original for original in record.originals}
        folders = [*record.folders, *map(self.root.logical, self._made)]
        for path in dict.fromkeys(paths):
            original = self._keep(files.observe(path))
            originals.setdefault(original.path, original)
            folders += map(self.root.logical, files.missing_folders(path.parent))
        record = replace(record, originals=tuple(originals.values()), folders=tuple(dict.fromkeys(folders)))
        self.save(record)
        return record

    def kept_aside(self) -> Path | None:
        """The directory that has all that `keep_aside` has kept, if there is any."""
        return self._aside if self._aside.exists() else None

    def keep_aside(self, states: Sequence[files.State], now: datetime) -> Path:
        """Copy a control plane's files into a new private directory, under their own paths, and give that directory.

        They are not in the record, because no `leave` should bring back an old administrator's credential.
        """
        kept = self._aside
        names = (f"{now:%Y-%m-%dT%H-%M-%S}{f'.{number}' * bool(number)}" for number in itertools.count())
        folder = next(kept / name for name in names if not os.path.lexists(kept / name))
        files.make_folders(kept.parent, 0o700)
        for state in states:
            if isinstance(state, files.File):
                files.apply(files.File(folder / self.root.logical(state.path).lstrip("/"), state.content))
        return folder

    def originals(self, record: Record) -> list[files.State]:
        """What was there before, newest change first. It fails before anything moves if a backup is lost."""
        return [self._original(original) for original in reversed(record.originals)]

    def forget(self, record: Record) -> None:
        """Drop `record` and its backups, once its files are restored. The record before it comes back."""
        self.save(replace(record, originals=()))
        files.apply_all([files.Absent(files.draft_of(self.recovery_keys)), files.Absent(self.recovery_keys)])
        self._drop_backups(but=record.previous)
        self.pending.discard()
        self._save_or_remove(record.previous)

    def abandon(self) -> None:
        """Drop what a join left that never got as far as its record."""
        self.pending.discard()
        files.apply(files.Absent(files.draft_of(self.record_file)))

    def adopt_pending(self, is_own: Callable[[PendingStore], bool], run: Run) -> None:
        """Take over what version 0.1.0 left in the kubelet's directory, of a join that has no record yet."""
        kubelets = self._kubelets()
        if self._name and kubelets.pending.holds("") and is_own(kubelets.pending):
            with locked(kubelets._folder, run):
                self._take_pending(kubelets)

    def _kubelets(self) -> "Ledger":
        return Ledger(self.root, None, self._apart) if self._name else self

    def _holder(self) -> "Ledger":
        """The ledger whose directory has this agent's record."""
        return self if self.record_file.exists() else self._kubelets()

    def _is_own(self, profile: str) -> bool:
        return profile == self._name if self._name else profile not in self._apart

    def _strangers(self) -> list[str]:
        with suppress(Failure):  # `load` reports it, to the agent whose record it may be.
            return [
                name for name in self._apart if any(each.profile == name for each in history(self._stored()))
            ]
        return []

    def _separate(self, run: Run) -> None:
        """Move the other agents' records to their own directories. The old record changes last."""
        if not self._strangers():
            return
        with locked(self._folder, run):
            for name in self._strangers():
                other, shared = Ledger(self.root, name, self._apart), self._stored()
                with locked(other._folder, run):
                    other._take(part_of(shared, other._is_own), self)
                    if shared and shared.profile == name:
                        other._take_pending(self)
            self._drop_backups(but=(own := self.load()))
            self._save_or_remove(own)

    def _take(self, record: Record | None, old: "Ledger") -> None:
        for name in _backups_of(record):
            if isinstance(backup := files.observe(old._backups / name), files.File):
                files.make_folders(self._backups.parent, 0o700)
                files.apply(files.File(self._backups / name, backup.content))
        # One that is there already is this very record, unless an older kubejoin has run since the move.
        taken, present = history(record), history(self._stored())
        known = [replace(each, previous=None) for each in taken]
        self._save_or_remove(
            chained([*taken, *(e for e in present if replace(e, previous=None) not in known)])
        )

    def _take_pending(self, old: "Ledger") -> None:
        for path in old.pending.paths():
            if not path.name.startswith(".") and (content := old.pending.read(path.name)):
                self.pending.write(path.name, content)
        old.pending.discard()

    def _save_or_remove(self, record: Record | None) -> None:
        self.save(record) if record else files.apply(files.Absent(self.record_file))

    def _drop_backups(self, *, but: Record | None) -> None:
        for path in sorted(self._backups.glob("*")):
            if path.name not in _backups_of(but):
                files.apply(files.Absent(path))
        files.remove_empty([self._backups, self._backups.parent])

    def _original(self, original: Original) -> files.State:
        path = self.root.path(original.path)
        if original.kind != "file":
            return files.Link(path, original.target) if original.kind == "link" else files.Absent(path)
        backup = files.observe(self._holder()._backups / original.backup)
        if not isinstance(backup, files.File) or backup_name(path, backup.content) != original.backup:
            raise Failure(
                error(
                    Cause.RECORD_UNREADABLE,
                    f"The backup of {path} is missing or has been changed, so nothing was restored.",
                    fix=f"Put back {backup.path}, or take that file's entry out of {self.record_file}.",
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


def _backups_of(record: Record | None) -> set[str]:
    return {original.backup for each in history(record) for original in each.originals if original.backup}


def outstanding(wanted: Sequence[files.State]) -> list[files.State]:
    """The steps of `wanted` that would change something. A path may be set more than once."""
    current = {state.path: files.observe(state.path) for state in wanted}
    changes = []
    for state in wanted:
        if not files.satisfies(current[state.path], state):
            changes.append(state)
            current[state.path] = state
    return changes
