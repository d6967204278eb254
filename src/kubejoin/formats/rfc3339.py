"""Reads a time as Go's `time.Parse(time.RFC3339, ...)` does, which is how Kubernetes reads a token's expiry."""

import re
from datetime import UTC, datetime, timedelta

from kubejoin.findings import Malformed

# Go also takes an hour of one digit, a comma before the fraction, and a zone of up to 24:60.
_FORM = re.compile(
    r"(\d{4})-(\d\d)-(\d\d)T(\d\d?):(\d\d):(\d\d)(?:[.,](\d+))?(?:Z|([+-])([01]\d|2[0-4]):([0-5]\d|60))",
    re.ASCII,
)
_COMPLAINT = "it is not an RFC 3339 time, such as 2030-01-31T12:00:00Z"


def parse_time(text: str) -> datetime:
    """The time in UTC. One that lies past either end of Python's calendar is that end."""
    if not (match := _FORM.fullmatch(text)):
        raise Malformed(_COMPLAINT)
    year, month, day, hour, minute, second = map(int, match.groups()[:6])
    fraction, sign, hours, minutes = match.groups("0")[6:]
    try:
        written = datetime(year, month, day, hour, minute, second, int(fraction[:6].ljust(6, "0")), UTC)
    except ValueError:
        raise Malformed(_COMPLAINT) from None
    ahead = timedelta(hours=int(hours), minutes=int(minutes))
    try:
        return written + ahead if sign == "-" else written - ahead
    except OverflowError:
        return datetime.max.replace(tzinfo=UTC) if sign == "-" else datetime.min.replace(tzinfo=UTC)
