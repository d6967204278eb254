"""What a log has shown so far. It keeps one record for each sign, so its size does not grow with the log."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from kubejoin.doctor.log import hosts
from kubejoin.doctor.log.cues import Cues
from kubejoin.doctor.log.leanings import after_discovery
from kubejoin.doctor.log.matching import Event
from kubejoin.doctor.log.meaning import Reading, Verified, read
from kubejoin.doctor.log.shapes import Kind, Shape, Writer, excused_shape_of, shape_of, writer_of
from kubejoin.doctor.log.signs import Recovery, Sighting, Sign
from kubejoin.findings import Cause

K = TypeVar("K")
T = TypeVar("T")

EXCERPT = 60  # Records. Whoever pastes no more than these has chosen them.
_REMEMBERED = 1000
_MOST_SIGNS = 500
_MOST_SHAPES = 100
_ENDS = 16_000
STAMP = 100  # A record's time is within this many characters.
_JOIN_COMMAND = re.compile(r"(?:kubeadm|microk8s|keadm|karmadactl)(?: |\", \")(?:join|register)\b")
_FAILED_PLAY = Shape(Kind.FATAL, "node")
# A node registers whatever the state of its own port.
_OUTLAST_JOINING = (
    "serving-",
    "kubelet-api",
    "kubelet-port",
    "csr-",
    "node-ip",
    Cause.NODE_NAME_UNRESOLVABLE,
)
_BEFORE_DISCOVERY = (
    "token-expired-or-unknown token-not-signed token-wrong ca-pin-mismatch cluster-info-missing "
    "anonymous-access-denied api-port-blocked api-server-down endpoint-wrong endpoint-dns-failure "
    "proxy-misconfigured mtu-blackhole"
)
_DISCOVERED = Recovery(
    frozenset(_BEFORE_DISCOVERY.split()),
    # The same proxy may yet fail the address that cluster-info gives.
    spares=("[WARNING HTTPProxy]",),
)


@dataclass
class Seen(Generic[T]):
    """The last record that showed something, and how many did.

    `number` is its line and `place` counts records. `first` is the start of the first such record.
    """

    what: T
    number: int
    text: str
    place: int = 0
    count: int = 1
    first: str = ""
    host: str = ""  # In the output of a tool that sets up several machines.


class Tally:
    """The faults that a log has shown so far, less those that a later success in it has ended."""

    def __init__(self) -> None:
        self.seen: dict[tuple[Sign, bool, str], Seen[Sighting]] = {}
        self.unexplained: dict[tuple[Shape, str], Seen[Shape]] = {}
        self.joined = False
        self.registered = False  # An agent said so, whose log goes on, and not only a command.
        self.verified: tuple[str, int, str] | None = None
        self.records = 0
        self.last_stamp = ""
        self._head = self._tail = ""
        self._host = ""  # The present record's.
        self._readings: dict[str, Reading] = {}

    @property
    def ends(self) -> str:
        """The log's start and end, where a user's words and a command line are."""
        return self._head + self._tail

    def skim(self, block: str) -> str:
        """Keep the log's ends, and pass the block on."""
        room = _ENDS - len(self._head)
        self._head += block[:room]
        self._tail = (self._tail + block[max(room, len(block) - _ENDS) :])[-_ENDS:]
        return block

    def add(self, number: int, text: str, start: int) -> None:
        self.records += 1
        if start:
            self.last_stamp, self._host = text[:STAMP], ""
        else:
            self._follow_the_run(number, text)
        meaning, cues = self._read(text[start:])
        if isinstance(meaning, Sighting):
            if cues and start and _is_about_something_else(meaning, cues, text, start):
                return
            self._keep(meaning, number, text)
        elif isinstance(meaning, Recovery):
            self._recover(meaning)
        elif isinstance(meaning, Verified):
            self._recover(_DISCOVERED)
            self._forget(self.unexplained, lambda _: True)
            self.verified = (meaning.address, number, text)
        elif isinstance(meaning, Event):
            self.joined = True
            self.registered |= meaning is Event.REGISTERED
            self._forget(self.seen, lambda one: not _outlasts_joining(one.what.sign))
            self._forget(self.unexplained, lambda _: True)
            return
        shape = shape_of(text, start, cues) if cues else None
        if cues and shape is None and self.records <= EXCERPT:
            shape = excused_shape_of(text, start, cues)
        # Whether a sign counts may hang on the shape of its record.
        doubtful = isinstance(meaning, Sighting) and meaning.sign.or_repeats
        if shape and (meaning is None or (doubtful and shape.at_error_level) or shape.kind is Kind.FATAL):
            self._keep_unexplained(shape, number, text)

    def _read(self, body: str) -> Reading:
        reading = self._readings.get(body)
        if reading is None:
            if len(self._readings) >= _REMEMBERED:
                self._readings.clear()
            reading = self._readings[body] = read(body)
        return reading

    def _follow_the_run(self, number: int, text: str) -> None:
        """Note a record's host, a new attempt, and Ansible's own judgement of its tasks."""
        if text.startswith(hosts.IGNORED):
            self._forget(self.unexplained, _is_only_a_task)
        self._host = hosts.host_of(text)
        if text.startswith(("$ ", "# ", "+ ")) and _JOIN_COMMAND.search(text):
            self.joined = self.registered
        failures = hosts.failures_in_recap(text) if self._host else None
        if failures == 0:
            self._forget(self.unexplained, _is_only_a_task)
        elif failures and not any(host == self._host for _, host in self.unexplained):
            self._keep_unexplained(_FAILED_PLAY, number, text)

    def _recover(self, recovery: Recovery) -> None:
        self._forget(self.seen, lambda one: recovery.ends(one.what.sign, one.text))
        if Cause.API_SERVER_DOWN in recovery.clears:
            self._forget(self.unexplained, lambda one: not one.what.join_failed)

    def _forget(self, kept: dict[K, Seen[T]], ended: Callable[[Seen[T]], bool]) -> None:
        """One machine's success does not end another's failure."""
        here = ("", self._host)
        for key in [key for key, one in kept.items() if (not self._host or one.host in here) and ended(one)]:
            del kept[key]

    def _keep(self, sighting: Sighting, number: int, text: str) -> None:
        if self.verified:
            sighting = after_discovery(sighting, self.verified[0])
        key = (sighting.sign, sighting.vague, self._host)
        before = self.seen.get(key)
        if before or len(self.seen) < _MOST_SIGNS:
            self.seen[key] = self._again(before, sighting, number, text)

    def _keep_unexplained(self, shape: Shape, number: int, text: str) -> None:
        key = (shape, self._host)
        self.unexplained[key] = self._again(self.unexplained.pop(key, None), shape, number, text)
        if len(self.unexplained) > _MOST_SHAPES:
            oldest = next(iter(self.unexplained))
            del self.unexplained[
                next((one for one in self.unexplained if one[0].kind is not Kind.FATAL), oldest)
            ]

    def _again(self, before: Seen[T] | None, what: T, number: int, text: str) -> Seen[T]:
        count, first = (before.count + 1, before.first) if before else (1, text[:STAMP])
        return Seen(what, number, text, self.records, count, first, self._host)


def _outlasts_joining(sign: Sign) -> bool:
    return sign.stands or sign.causes[0].startswith(_OUTLAST_JOINING)


def _is_only_a_task(one: Seen[Shape]) -> bool:
    """A play may go on from a failed task, and a join that failed in it has failed all the same."""
    if hosts.is_a_failed_task(one.text):
        return not (one.what.join_failed or _JOIN_COMMAND.search(one.text))
    return one.what == _FAILED_PLAY


def _is_about_something_else(sighting: Sighting, cues: Cues, record: str, start: int) -> bool:
    """Whether words that any program may use are in a harmless message, or in another daemon's."""
    if not (sighting.vague or sighting.sign.generic) or cues.about_kubernetes or cues.names_a_joiner:
        return False
    harmless = sighting.sign.generic and cues.harmless and not cues.fatal
    return harmless or writer_of(record, start) is Writer.OTHER
