"""What a message can be a sign of. The wordings are in wordings/, and phrases.py explains their `when` lists.

Of several signs in one message the heaviest counts, and of equals the first in those files.
"""

import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from kubejoin.findings import Cause
from kubejoin.frozen import frozen
from kubejoin.kubelet.exit_causes import KnownExit

# A sign's weight says how near it is to the root cause.
PROOF = 80  # It names a fault outright.
FAULT = 60  # A step failed for a reason of its own.
HINT = 40  # Other faults have it as a consequence. A lighter one says only that something failed.

# These say that something failed, and not why.
SYMPTOMS = (
    Cause.FAILURE_UNRECOGNISED,
    Cause.NODE_NOT_READY,
    Cause.NODE_NOT_REGISTERED,
    Cause.CLUSTER_NOT_READY,
)


@frozen
class Sign:
    """`causes` has the likeliest first, and `decide` distinguishes them. `explains` are its consequences.

    `decide` and `fix` are templates over the system's `platform` and `agent` advice.
    """

    means: str
    causes: tuple[Cause, ...]
    weight: int
    decide: str = ""
    explains: tuple[str, ...] = ()
    fix: str = ""
    needs_company: bool = False  # A healthy log may have it, so it counts only beside a consequence.
    or_repeats: int = 0  # Or when it is seen this often.
    at_the_end: int = 0  # A healthy run prints it too, so it counts only among this many last records.
    stands: bool = False  # The joining program's word that it succeeded does not disprove it.
    system: str = ""  # The one system that prints it.
    counts_with: str = ""  # A trait of the log that is enough for its generic phrases, if not that system.
    generic: bool = False  # Other programs use its words, so it counts only in the log of one that joins.
    exit: KnownExit | None = None  # Its fix depends on the distribution, which the whole log decides.

    @property
    def is_a_symptom(self) -> bool:
        return self.causes[0] in SYMPTOMS

    def __hash__(self) -> int:
        # A sign is looked up for each line of a log, and a string keeps its hash.
        return hash(self.means)


@frozen
class Recovery:
    """A later success. It `spares` a record with one of these marks, which concerns something else.

    `shown_by` is the command that checks it, where a kubelet logs the success only from `-v=2`.
    """

    clears: frozenset[str]
    spares: tuple[str, ...] = ()
    shown_by: str = ""

    def ends(self, sign: Sign, record: str) -> bool:
        return self.clears.issuperset(sign.causes) and not any(mark in record for mark in self.spares)


class Sighting(NamedTuple):
    """`phrase` is what matched. A failed connection has its `fault`, and the `address` if the message names it.

    A `vague` one names no peer, and so counts only in the log of a program that joins.
    """

    sign: Sign
    phrase: str
    address: str = ""
    vague: bool = False
    fault: str = ""

    @property
    def unreached(self) -> str:
        """The address, if nothing answered there."""
        return self.address if self.fault in ("dns", "dropped", "refused", "late") else ""


def sign_from(entry: Mapping[str, Any]) -> Sign:
    return Sign(
        entry["means"],
        tuple(map(Cause, entry["causes"].split())),
        entry["weight"],
        entry.get("decide", ""),
        tuple(entry.get("explains", "").split()),
        entry.get("fix", ""),
        entry.get("needs_company", False),
        entry.get("or_repeats", 0),
        entry.get("at_the_end", 0),
        entry.get("stands", False),
        entry.get("system", ""),
        entry.get("counts_with") or entry.get("system", ""),
    )


@cache
def table(name: str) -> dict[str, Any]:
    return tomllib.loads((files(__package__) / f"{name}.toml").read_text("utf-8"))


@cache
def wordings(kind: str) -> list[Any]:
    """The entries of one kind from every file in wordings/, in the order of the files' names."""
    return [entry for one in _wording_files() for entry in one.get(kind, ())]


@cache
def _wording_files() -> list[dict[str, Any]]:
    found = sorted((files(__package__) / "wordings").iterdir(), key=lambda file: file.name)
    return [
        _for_each_sign(tomllib.loads(file.read_text("utf-8")))
        for file in found
        if file.name.endswith(".toml")
    ]


def _for_each_sign(file: dict[str, Any]) -> dict[str, Any]:
    shared = {key: file.get(key, "") for key in ("system", "counts_with")}
    return {**file, "sign": [{**shared, **sign} for sign in file.get("sign", ())]}


@cache
def recoveries() -> dict[Recovery, list[str]]:
    """Each with its phrases."""
    found: dict[Recovery, list[str]] = {}
    for one in wordings("recovery"):
        recovery = Recovery(
            frozenset(one["clears"].split()), tuple(one.get("spares", ())), one.get("shown_by", "")
        )
        found.setdefault(recovery, []).extend(one["when"])
    return found
