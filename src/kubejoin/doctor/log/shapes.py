"""Recognises a failure by its shape, where no wording says what it means: a fatal line, an error, or a retry."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from kubejoin.doctor.log.cues import Cues, word_lists
from kubejoin.doctor.log.journal import tag_of
from kubejoin.doctor.log.matching import matches_in
from kubejoin.doctor.log.phrases import message


class Kind(Enum):
    """How a message fails. The value is what the finding says."""

    FATAL = "A step of the join failed, for a reason that kubejoin does not recognise."
    ERROR = "The log has errors that kubejoin does not recognise."
    RETRY = "The same step is still being retried when the log ends."


class Writer(Enum):
    """The program that wrote a line, by its syslog tag."""

    UNTAGGED = auto()
    JOINER = auto()
    RUNNER = auto()  # It runs other programs, as systemd and cloud-init do.
    OTHER = auto()


class Shape(NamedTuple):
    """A failure that no wording explains.

    `needs` is the trait of context.toml that the log must have for the failure to be a join's.
    """

    kind: Kind
    needs: str
    gist: tuple[bytes, ...] = ()
    at_error_level: bool = False
    about_joining: bool = False
    join_failed: bool = False
    of_the_agent: bool = False  # It is not from a controller or an API server in the agent's process.


_HEAD = 200
_QUIET = ("I", "D")
_KLOG_LEVEL = re.compile(r"\b([IWEF])\d{4} \d\d:")
_LEVEL = re.compile(r"level\\?\"?[=:] ?\\?\"?([a-z])|\b([IWEFD])(?:NFO|ARN|RRO|ATA|EBU)[A-Z]{0,3}[\[\]: ]")
_FATAL_STAMP = re.compile(r"F(?:\d{4} |ATA\[)")
# How a Go program ends: in the runtime's words, or at zap's level.
_LAST_WORDS = re.compile(r"\s?(?:panic: |fatal error: |(?:fatal|FATAL)\s)")
# A command that was typed, or the name of an Ansible task or play.
_HEADING = re.compile(r"(?:[$#+]{1,2} |(?:TASK|PLAY) \[)[^\n]*+")


def shape_of(record: str, start: int, cues: Cues) -> Shape | None:
    """`start` is where the record's message follows its time stamps, which hold its program and its level."""
    # Lines without a time stamp may be several messages, and only one of them a workload's.
    mixed = cues.one_line_fails and start == 0
    excused = (cues.harmless or cues.of_a_workload) and not mixed
    if (excused and not (cues.fatal or _FATAL_STAMP.search(record, 0, start))) or _HEADING.fullmatch(record):
        return None
    # A person's sentence has no level, whatever the lines that follow it have.
    level, writer = "" if cues.complaining and not start else _level(record, start), writer_of(record, start)
    stamped = bool(level or start)
    if _is_fatal(level, cues, stamped=stamped) or (
        writer is Writer.JOINER and not excused and _LAST_WORDS.match(record, start)
    ):
        kind = Kind.FATAL
    elif excused:
        return None
    elif _is_an_error(level, cues):
        kind = Kind.ERROR
    elif cues.waiting:
        kind = Kind.RETRY
    else:
        return None
    if writer in (Writer.RUNNER, Writer.OTHER) and (level in _QUIET or not _is_of_a_join(kind, writer, cues)):
        return None
    needs = _needed_trait(kind, level, writer, cues, mixed=mixed)
    at_error_level = level in ("E", "W") or not stamped
    of_the_agent = b"node" in cues.gist or not _KLOG_LEVEL.search(record, 0, start + _HEAD)
    return Shape(kind, needs, cues.gist, at_error_level, cues.about_joining, cues.join_failed, of_the_agent)


def excused_shape_of(record: str, start: int, cues: Cues) -> Shape | None:
    """An error that would be harmless on a running node. In the output of a join that has not succeeded, none is."""
    level = _level(record, start)
    if (level == "E" or (cues.failing and not level)) and not _HEADING.fullmatch(record):
        return Shape(Kind.ERROR, "join-command", cues.gist)
    return None


def writer_of(record: str, start: int) -> Writer:
    return _writer(tag_of(record, start))


@lru_cache(maxsize=256)
def _writer(tag: str) -> Writer:
    if not tag:
        return Writer.UNTAGGED
    said, known = message(tag), word_lists()
    if "joiner" in matches_in(said).marks or not known["joiners"].isdisjoint(said.words):
        return Writer.JOINER
    # systemd's own daemons, such as systemd-networkd, run nothing.
    runs = tag == "systemd" or not known["runners"].isdisjoint(said.words)
    return Writer.RUNNER if runs else Writer.OTHER


def _level(record: str, start: int) -> str:
    """A level's first letter. A supervisor logs its kubelet's lines as info, so their own level counts."""
    found = _KLOG_LEVEL.search(record, 0, start + _HEAD) or _LEVEL.search(record, 0, start + _HEAD)
    return found[found.lastindex or 0].upper() if found else ""


def _is_fatal(level: str, cues: Cues, *, stamped: bool) -> bool:
    quotes_a_workload = stamped and cues.harmless and cues.of_a_workload
    return level in ("F", "P") or cues.join_failed or (cues.fatal and not quotes_a_workload)


def _is_an_error(level: str, cues: Cues) -> bool:
    if level in _QUIET:
        return cues.fails_plainly or (cues.waiting and cues.failing)
    return level == "E" or cues.failing or (cues.complaining and not level)


def _is_of_a_join(kind: Kind, writer: Writer, cues: Cues) -> bool:
    """Other daemons have joins, leases and tunnels of their own, so their lines must name Kubernetes too."""
    if cues.join_failed or (kind is Kind.FATAL and cues.names_a_joiner):
        return True
    return cues.about_joining and (writer is not Writer.OTHER or cues.about_kubernetes or cues.names_a_joiner)


def _needed_trait(kind: Kind, level: str, writer: Writer, cues: Cues, *, mixed: bool) -> str:
    """The less a message says of a join itself, the more the rest of the log must."""
    own = writer is Writer.JOINER
    if kind is Kind.FATAL:
        doubtful = cues.other_peer and not _is_of_a_join(kind, writer, cues)
    else:
        in_passing = level in _QUIET and not (cues.about_joining or cues.waiting)
        of_another = cues.other_peer and not own and not (level and cues.names_a_joiner)
        doubtful = in_passing or mixed or of_another
    if doubtful:
        return "join-attempt"
    return "kubernetes" if own or cues.about_joining or cues.names_a_joiner else "node"
