"""Changes a node's files through the ledger, and keeps its record in step."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kubejoin.host.files import Absent, State, apply_all
from kubejoin.kube.server import Server
from kubejoin.lifecycle.certificates import Role
from kubejoin.lifecycle.installed import Installed
from kubejoin.lifecycle.ledger import outstanding
from kubejoin.lifecycle.membership import continues, current_record
from kubejoin.lifecycle.model import Action
from kubejoin.lifecycle.node import LocalNode
from kubejoin.lifecycle.record import Phase, Record
from kubejoin.pki.pin import pins_of
from kubejoin.run import Run


@dataclass
class Changes:
    """What a run has done so far, so that one which fails can say so too."""

    actions: list[Action] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    certificates: list[Role] = field(default_factory=list)
    changed: bool = False
    started: bool = False
    restarted: list[str] = field(default_factory=list)
    """The control plane's components."""
    backup: Path | None = None
    """The directory that has the control plane's earlier files."""
    renewed: list[str] = field(default_factory=list)
    """The names of the control plane's certificates that were replaced."""


class Writer:
    """A joined node's record is in phase `mending` from the first change until the agent has been restarted.

    So a run that is killed in between leaves the restart for the next one, which finds nothing else to do.
    """

    def __init__(self, node: LocalNode, name: str, installed: Installed, changes: Changes, run: Run) -> None:
        self._profile, self._ledger, self._name, self._changes, self._run = (
            node.profile,
            node.ledger,
            name,
            changes,
            run,
        )
        self._forced_over = node.forced_over
        self.reload(installed)

    def reload(self, installed: Installed) -> None:
        """Read the record again, as after a time without the lock."""
        profile, self._stored = self._profile, current_record(self._ledger.load(), installed)
        self.record = self._stored or Record(
            "repair", "joined", profile.name, self._name, "", (), profile.options
        )
        self._settled: Phase = "joined" if self.owes_restart else self.record.phase

    @property
    def owes_restart(self) -> bool:
        return self.record.phase == "mending"

    def joining(self, server: Server, installed: Installed) -> Record:
        """The record that a join goes on with, or a new one on top of another membership's."""
        profile, old, pins = self._profile, self._stored, pins_of(server.ca)
        if not (old and continues(old, profile.name, self._name, server)):
            keys = tuple(map(profile.root.logical, installed.key_files))
            old = Record(
                "join", "installing", profile.name, self._name, "", pins, earlier_keys=keys, previous=old
            )
            old = replace(old, forced_over=self._forced_over)
        return replace(old, server=server.endpoint.url, ca_pins=pins, profile_options=profile.options)

    def write(self, record: Record, wanted: Sequence[State], phase: Phase | None, what: str = "") -> None:
        """Make `wanted` so, with the record in `phase`. None is for files that the agent does not read."""
        if not (steps := outstanding(wanted)):
            return
        private = [self._profile.root.path(folder) for folder in self._profile.private_folders]
        self.record = self._ledger.install(replace(record, phase=phase or record.phase), steps, private)
        written = list(dict.fromkeys(str(step.path) for step in steps if not isinstance(step, Absent)))
        self._changes.files = list(dict.fromkeys([*self._changes.files, *written]))
        self._changes.changed = True
        self._run.say("write", f"Wrote {what or ', '.join(written)}")

    def undo(self, leftovers: Sequence[State]) -> None:
        """Undo another tool's failed join. That bypasses the ledger, or `leave` would bring the damage back."""
        apply_all(leftovers)
        self._changes.changed = True
        self._run.say(
            "write", f"Cleaned up after a failed join in {', '.join(str(step.path) for step in leftovers)}"
        )

    def save(self, record: Record) -> None:
        self.record = record
        self._ledger.save(record)

    def settle(self, *, restarted: bool) -> None:
        """Note that no restart is owed any more."""
        if self.owes_restart:
            self.save(replace(self.record, phase="joined" if restarted else self._settled))
