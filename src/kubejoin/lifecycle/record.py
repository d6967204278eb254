"""kubejoin's record of a node, and its stored form. It holds no secret. docs/record.md has the format."""

import json
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from pathlib import PurePosixPath
from typing import Any, Literal, get_args

from kubejoin.findings import Json, Malformed
from kubejoin.formats import documents
from kubejoin.formats.fields import Fields
from kubejoin.frozen import frozen

FORMAT = 1
TIMER_NAME = "kubejoin-renew"

Origin = Literal["join", "repair"]
Phase = Literal["installing", "installed", "joined", "mending", "leaving"]
Kind = Literal["absent", "file", "link"]


@frozen
class Original:
    """What was at `path` before kubejoin first changed it."""

    path: str
    kind: Kind
    backup: str = ""
    mode: int = 0
    owner: tuple[int, int] = (0, 0)
    target: str = ""


@frozen
class Record:
    """`previous` is the record that a forced join replaced; `leave` brings it back.

    `forced_over` is the Node of the machine's other agent, if that was there when this join was forced.
    """

    origin: Origin
    phase: Phase
    profile: str
    node_name: str
    server: str
    ca_pins: tuple[str, ...]
    profile_options: dict[str, str] = field(default_factory=dict)
    serving_names: tuple[str, ...] = ()
    approve: bool = False
    originals: tuple[Original, ...] = ()
    folders: tuple[str, ...] = ()
    earlier_keys: tuple[str, ...] = ()
    previous: "Record | None" = None
    forced_over: str = ""

    @property
    def is_complete(self) -> bool:
        """Whether the join itself got to its end, and no `leave` has begun."""
        return self.phase in ("joined", "mending")

    @property
    def timer(self) -> str | None:
        """The name of the renewal timer, or scheduled task, that is among its files."""
        paths = (PurePosixPath(original.path) for original in self.originals)
        return next(
            (p.stem for p in paths if p.stem.startswith(TIMER_NAME) and p.suffix in (".timer", ".xml")), None
        )

    def dump(self) -> bytes:
        return (json.dumps(self._stored(), indent=2) + "\n").encode()

    @classmethod
    def load(cls, data: bytes) -> "Record":
        return _record(Fields(documents.load(data)))

    def _stored(self) -> Json:
        return {
            "version": FORMAT,
            "origin": self.origin,
            "phase": self.phase,
            "profile": self.profile,
            "profile_options": self.profile_options,
            "node_name": self.node_name,
            "server": self.server,
            "ca_pins": self.ca_pins,
            "serving_names": self.serving_names,
            "approve": self.approve,
            "originals": [_stored_original(original) for original in self.originals],
            "folders": self.folders,
            "earlier_keys": self.earlier_keys,
            "previous": self.previous and self.previous._stored(),
            **({"forced_over": self.forced_over} if self.forced_over else {}),
        }


def history(record: Record | None) -> list[Record]:
    """`record` and those before it, newest first."""
    return [record, *history(record.previous)] if record else []


def chained(records: Sequence[Record]) -> Record | None:
    """The reverse of `history`."""
    return replace(records[0], previous=chained(records[1:])) if records else None


def part_of(record: Record | None, is_wanted: Callable[[str], bool]) -> Record | None:
    """The history of the wanted profiles alone, out of one in which two agents replaced each other.

    A file that both changed, such as a timer's unit, stays with the agent that changed it first.
    """
    kept: list[Record] = []
    others: set[str] = set()
    beneath = ""
    for each in reversed(history(record)):
        if is_wanted(each.profile):
            originals = tuple(o for o in each.originals if o.path not in others)
            kept.append(replace(each, originals=originals, forced_over=each.forced_over or beneath))
        else:
            beneath = each.node_name
            own = {original.path for earlier in kept for original in earlier.originals}
            others |= {original.path for original in each.originals} - own
    return chained(kept[::-1])


def _stored_original(original: Original) -> Json:
    stored: Json = {"path": original.path, "kind": original.kind}
    if original.kind == "file":
        uid, gid = original.owner
        return stored | {"backup": original.backup, "mode": f"{original.mode:04o}", "uid": uid, "gid": gid}
    return stored | ({"target": original.target} if original.kind == "link" else {})


def _record(fields: Fields) -> Record:
    if fields.text("version") != str(FORMAT):
        raise Malformed(f"its format is {fields.text('version')!r}, and this kubejoin reads format {FORMAT}")
    options = fields.child("profile_options")
    return Record(
        origin=_one_of(fields, "origin", Origin),
        phase=_one_of(fields, "phase", Phase),
        profile=fields.text("profile"),
        node_name=fields.text("node_name"),
        server=fields.text("server"),
        ca_pins=tuple(fields.texts("ca_pins")),
        profile_options={key: options.text(key) for key in options.values},
        serving_names=tuple(fields.texts("serving_names")),
        approve=fields.flag("approve"),
        originals=tuple(map(_original, fields.children("originals"))),
        folders=tuple(map(_inside, fields.texts("folders"))),
        earlier_keys=tuple(map(_inside, fields.texts("earlier_keys"))),
        previous=_record(fields.child("previous")) if fields.has("previous") else None,
        forced_over=fields.text("forced_over"),
    )


def _original(fields: Fields) -> Original:
    path, kind = _inside(fields.text("path")), _one_of(fields, "kind", Kind)
    if kind != "file":
        return Original(path, kind, target=fields.text("target"))
    try:
        mode, owner = int(fields.text("mode"), 8), (int(fields.text("uid")), int(fields.text("gid")))
    except ValueError:
        raise Malformed(f"{fields.path} has no valid mode, uid and gid") from None
    if not (backup := fields.text("backup")) or "/" in backup or "\\" in backup:
        raise Malformed(f"{fields.name('backup')} is not a file name")
    return Original(path, kind, backup, mode, owner)


def _inside(path: str) -> str:
    if not path.startswith("/") or ".." in path.replace("\\", "/").split("/") or "\0" in path:
        raise Malformed(f"{path!r} is not a plain absolute path")
    return path


def _one_of(fields: Fields, key: str, choices: Any) -> Any:
    if fields.text(key) not in get_args(choices):
        raise Malformed(f"{fields.name(key)} must be one of {', '.join(get_args(choices))}")
    return fields.text(key)
