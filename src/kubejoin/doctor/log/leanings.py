"""Lets a log's surroundings choose among the causes that one of its errors leaves open."""

import re
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from kubejoin.doctor.log.connections import is_loopback, sign_with
from kubejoin.doctor.log.context import Context, any_of
from kubejoin.doctor.log.signs import Sighting, Sign, table
from kubejoin.findings import Cause

_TO_A_KUBELET = frozenset({"kubelet-port", "kubernetes"})


class _Leaning(NamedTuple):
    """An entry of context.toml, which explains the fields."""

    at: re.Pattern[str]
    traits: frozenset[str]
    unless: frozenset[str]
    over: frozenset[str]
    prefer: Cause
    because: str
    fix: str


@cache
def _leanings() -> list[_Leaning]:
    return [
        _Leaning(
            any_of(entry.get("at", [])),
            frozenset(entry.get("if", "").split()),
            frozenset(entry.get("unless", "").split()),
            frozenset(entry["over"].split()),
            Cause(entry["prefer"]),
            entry["because"],
            entry.get("fix", ""),
        )
        for entry in table("context")["leaning"]
    ]


@cache
def _switched_address() -> Sign:
    [entry] = (each for each in table("context")["leaning"] if "after_discovery" in each)
    proof = entry["after_discovery"]
    return Sign(
        proof["means"], (Cause(entry["prefer"]),), proof["weight"], explains=tuple(entry["over"].split())
    )


def after_discovery(sighting: Sighting, verified: str) -> Sighting:
    """Blame the advertised address for a failed connection to another one than discovery had `verified`."""
    sign, is_another = _switched_address(), sighting.unreached not in ("", verified, f"{verified}:443")
    return (
        sighting._replace(sign=sign) if is_another and sighting.sign.causes[0] in sign.explains else sighting
    )


def in_context(sighting: Sighting, record: str, context: Context) -> Sighting:
    """The sighting, with the cause first that the log's context makes likeliest."""
    sighting = _placed(sighting, context)
    sign = sighting.sign
    if len(sign.causes) == 1 and sign.causes[0] is not Cause.FAILURE_UNRECOGNISED:
        return sighting
    traits = context.traits | (
        {"dialled-elsewhere"} if _elsewhere(sighting.unreached, context.given) else set()
    )
    # A wrapped line may be cut anywhere.
    readings = record.replace("\n", "") + record.replace("\n", " ")
    for leaning in _leanings():
        if (
            sign.causes[0] in leaning.over
            and (not leaning.traits or leaning.traits & traits)
            and not leaning.unless & traits
            and leaning.at.search(readings)
        ):
            causes = (leaning.prefer, *(cause for cause in sign.causes if cause != leaning.prefer))
            means = f"{sign.means} {leaning.because}"
            return sighting._replace(sign=replace(sign, causes=causes, means=means, fix=leaning.fix))
    return sighting


def _placed(sighting: Sighting, context: Context) -> Sighting:
    """An error that is quoted without its URL is likely a kubelet's, if the words around it are about logs or exec."""
    if sighting.fault and sighting.vague and not sighting.address and context.traits >= _TO_A_KUBELET:
        sign = sign_with(sighting.fault, "kubelet")
        if sign:
            causes = tuple(dict.fromkeys((*sign.causes, *sighting.sign.causes)))
            return sighting._replace(sign=replace(sign, causes=causes), vague=False)
    return sighting


def _elsewhere(dialled: str, given: str) -> bool:
    """Whether two addresses differ. A name that was given may well have resolved to the address dialled."""
    if not (dialled and given) or is_loopback(dialled):
        return False
    one, other = (address.rpartition(":")[0] for address in (dialled, given))
    return one != other and (other[0].isdigit() or not one[0].isdigit())
