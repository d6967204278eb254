"""What the approver adds to a binding: its place in a pool, and its recovery key. Pure."""

from datetime import datetime, timedelta

from kubejoin.findings import Json
from kubejoin.formats.fields import Fields
from kubejoin.formats.rfc3339 import parse_time
from kubejoin.frozen import frozen
from kubejoin.pki.certificate import stamp

MOST_REQUESTS = 3
"""How many CSRs one admission or one recovery gets approved. A join files another if its first was cleaned away."""
COPY_NOTICE = timedelta(days=7)
_RETIRED_KEYS = 8


@frozen
class Place:
    """A node's place in a pool. `requests` are the UIDs of the CSRs that were approved for it."""

    pool: str
    admitted: datetime
    requests: tuple[str, ...] = ()
    registered: bool = False

    @classmethod
    def of(cls, fields: Fields) -> "Place":
        requests, admitted = tuple(fields.texts("requests")), parse_time(fields.text("admitted"))
        return cls(fields.text("pool"), admitted, requests, fields.flag("registered"))

    def stored(self) -> Json:
        return vars(self) | {"admitted": stamp(self.admitted)}


@frozen
class RecoveryKey:
    """A node's recovery key, by its SHA-256. `counter` says how many the node has had, this one included.

    `retired` are the last few before it, newest first. `requests` are the UIDs of the CSRs that were approved for
    the recovery that made it. `copy_seen` is when a second copy of the node's disk last showed itself.
    """

    key: str
    counter: int = 1
    retired: tuple[str, ...] = ()
    requests: tuple[str, ...] = ()
    copy_seen: datetime | None = None

    def followed_by(self, key: str, requests: tuple[str, ...] = ()) -> "RecoveryKey":
        retired = (self.key, *self.retired)[:_RETIRED_KEYS]
        return RecoveryKey(key, self.counter + 1, retired, requests, self.copy_seen)

    def was_copied(self, now: datetime) -> bool:
        """Whether a copy showed itself lately enough to be reported."""
        return self.copy_seen is not None and now - self.copy_seen < COPY_NOTICE

    @classmethod
    def of(cls, fields: Fields) -> "RecoveryKey":
        seen = parse_time(fields.text("copy_seen")) if fields.text("copy_seen") else None
        retired, requests = tuple(fields.texts("retired")), tuple(fields.texts("requests"))
        return cls(fields.text("key"), fields.count("counter"), retired, requests, seen)

    def stored(self) -> Json:
        return vars(self) | {"copy_seen": self.copy_seen and stamp(self.copy_seen)}
