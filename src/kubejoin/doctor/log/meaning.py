"""Decides what one message is a sign of, knowing nothing of the rest of the log."""

import re
from dataclasses import replace
from typing import NamedTuple

from kubejoin.doctor.log.connections import read_connection
from kubejoin.doctor.log.cues import Cues, cues_of, may_fail
from kubejoin.doctor.log.matching import Event, Matches, Rule, matches_in
from kubejoin.doctor.log.phrases import Message, message, place_in
from kubejoin.doctor.log.rows import read_csr_row, read_node_rows
from kubejoin.doctor.log.signs import HINT, PROOF, Recovery, Sighting, Sign
from kubejoin.findings import Cause
from kubejoin.findings.catalogue import causes
from kubejoin.kubelet.exit_causes import KnownExit, known_exit


class Verified(NamedTuple):
    """Discovery succeeded at this address."""

    address: str


Meaning = Sighting | Recovery | Verified | Event | None


class Reading(NamedTuple):
    """What a message means. Where that may not be enough, `cues` has what its words show."""

    meaning: Meaning
    cues: Cues | None


_LONGEST_EXIT = 2000
_LINES = 30
_STEP = 37  # A lighter sign says which step failed, and not why.
_OF_A_CALL = frozenset({Cause.API_PORT_BLOCKED, Cause.API_SERVER_DOWN, Cause.ENDPOINT_WRONG})
_OWN = re.compile(
    rb"(error|waiting|warning|info)\[([a-z0-9-]{3,40})\]|cause:([a-z0-9-]{3,40}),severity:(error)"
)
_VERIFIED = re.compile(rb"willuseapiserver(?:https://)?([a-z0-9.:\[\]-]{1,260})")
_NODE_NAME = re.compile(r"(?:system:node:|node \\{0,3}[\"'])([\w.-]{1,253})")
_CAPITALS = Sign(
    "The node name in the credential has capital letters, but the Node's name is in lower case.",
    (Cause.NODE_NAME_INVALID,),
    PROOF + 2,
    explains=(Cause.NODE_NAME_MISMATCH,),
)


def is_silent(text: str) -> bool:
    """Whether no part of `text` can mean anything."""
    said = message(text)
    found = matches_in(said)
    return not (may_fail(said) or found.may_mean_something or found.marks or _own_mark(said))


def read(text: str) -> Reading:
    """The only `Event`s that it returns are REGISTERED and JOINED."""
    said = message(text)
    if own := _own(said):
        return Reading(own if own.sign.weight else None, None)
    found = matches_in(said)
    meaning = _meaning(said, found) if found.may_mean_something else None
    if meaning is None and found.fault and "\n" in text:
        meaning = _from_one_line(text)
    if isinstance(meaning, Sighting) and _is_enough(meaning):
        return Reading(meaning, None)
    return Reading(meaning, cues_of(said, found.marks, other_peer=bool(found.fault) and meaning is None))


def _is_enough(sighting: Sighting) -> bool:
    """Whether it counts whatever the rest of the log has."""
    sign = sighting.sign
    return sign.weight >= HINT and not (sighting.vague or sign.generic or sign.needs_company)


def _from_one_line(text: str) -> Sighting | None:
    """Lines without time stamps may be several messages, and another's connection must not hide a join's."""
    for said in map(message, text.split("\n", _LINES)[:_LINES]):
        meaning = _meaning(said, matches_in(said))
        if isinstance(meaning, Sighting) and meaning.address and not meaning.vague:
            return meaning
    return None


def _meaning(said: Message, found: Matches) -> Meaning:
    """In order: a success after the fault, a stated reason, a table or an exit, a failed step, a recovery."""
    best = _heaviest(_sightings(said, found))
    for event, phrase in found.events.items():
        if event in (Event.REGISTERED, Event.JOINED) and _ends_well(said, phrase, best):
            return event
    if best and best.sign.weight >= _STEP:
        return best
    if not found.events:
        return best or found.recovery
    rows = read_node_rows(said) if Event.NODE_ROW in found.events else None
    if isinstance(rows, Sighting) and (best is None or best.sign.weight <= rows.sign.weight):
        best = rows
    more = _from_events(said, found.events)
    if best and isinstance(more, Sighting) and more.sign.causes == best.sign.causes:
        return best  # Its wording is the more exact, as for a configuration file that is only missing.
    return more or best or found.recovery or rows


def _sightings(said: Message, found: Matches) -> list[Sighting]:
    """The wordings that a message has, and its failed connection."""
    seen = [
        Sighting(_refined(rule.sign, said), phrase)
        for rule, phrase in found.rules
        if _holds(rule, phrase, said)
    ]
    if found.fault:
        to_the_server = any(map(_is_a_call_to_the_server, seen))
        connection = read_connection(said, *found.fault, found.peer or ("api" if to_the_server else None))
        if connection and to_the_server:
            seen.append(connection._replace(vague=False))
        # What the API server says of a client's certificate uses the words of a failed connection.
        elif connection and not (connection.vague and _is_explained(connection, seen, found)):
            seen.append(connection)
    return seen


def _heaviest(seen: list[Sighting]) -> Sighting | None:
    """A generic phrase is no longer so beside one that only a joining program prints."""
    if len(seen) < 2:
        return seen[0] if seen else None
    best = max(seen, key=lambda sighting: sighting.sign.weight)
    if best.sign.generic and any(not (one.vague or one.sign.generic) for one in seen):
        return best._replace(sign=replace(best.sign, generic=False))
    return best


def _is_explained(connection: Sighting, seen: list[Sighting], found: Matches) -> bool:
    """Whether the rest of a message says more than a vague connection does."""
    harmless = "harmless" in found.marks and found.marks.isdisjoint(("fatal", "join_failed"))
    return harmless or any(connection.address or not one.sign.is_a_symptom for one in seen)


def _holds(rule: Rule, phrase: str, said: Message) -> bool:
    if rule.unless_a_warning:
        # One message may hold all of kubeadm's checks, as Ansible prints them.
        end = place_in(said, phrase) + len("[error")
        if said.squeezed.rfind(b"[warning", 0, end) > said.squeezed.rfind(b"[error", 0, end):
            return False
    return not said.has(*rule.unless)


def _is_a_call_to_the_server(step: Sighting) -> bool:
    return step.sign.weight < _STEP and not _OF_A_CALL.isdisjoint(step.sign.causes)


def _ends_well(said: Message, phrase: str, fault: Sighting | None) -> bool:
    """Whether the success has its program's capitals, as a task's name has not, and follows the fault."""
    if phrase.split(" + ")[0].replace(" ", "") not in "".join(said.text.split()):
        return False
    return fault is None or (place_in(said, phrase) > place_in(said, fault.phrase) and not fault.sign.stands)


def _from_events(said: Message, events: dict[Event, str]) -> Sighting | Verified | None:
    phrase = events.get(Event.KUBELET_EXIT) or events.get(Event.BAD_FLAG)
    if phrase and (known := _kubelet_exit(said.text)):
        sign = Sign(known.summary, (known.cause,), PROOF - 1, exit=known)
        return Sighting(sign, phrase, vague=Event.KUBELET_EXIT not in events)
    if Event.CSR_ROW in events and (row := read_csr_row(said)):
        return row
    if Event.VERIFIED in events and (verified := _VERIFIED.search(said.squeezed)):
        return Verified(verified[1].decode())
    return None


def _kubelet_exit(text: str) -> KnownExit | None:
    text = text[:_LONGEST_EXIT]
    readings = dict.fromkeys([" ".join(text.split()), text.replace("\n", "")])
    return next(filter(None, map(known_exit, readings)), None)


def _refined(sign: Sign, said: Message) -> Sign:
    if sign.causes == (Cause.NODE_NAME_MISMATCH,):
        for name in _NODE_NAME.findall(said.text)[:4]:
            if name != name.lower() and name.lower() in said.text:
                return _CAPITALS
    return sign


def _own_mark(said: Message) -> re.Match[bytes] | None:
    return _OWN.search(said.squeezed) if b"[" in said.squeezed or b",severity:" in said.squeezed else None


def _own(said: Message) -> Sighting | None:
    """kubejoin's own findings name their cause. Its warnings weigh nothing."""
    found = _own_mark(said)
    slug = (found[2] or found[3]).decode() if found else ""
    if not found or slug not in causes():
        return None
    sign = Sign(f"kubejoin reported: {causes()[slug].title}.", (Cause(slug),), 0)
    return Sighting(
        replace(sign, weight={b"error": 100, b"waiting": HINT}.get(found[1] or found[4], 0)), slug
    )
