"""HTTP over connections from `dial`, within the deadline and within a size limit.

It follows no redirect and retries nothing. After a broken connection or a 5xx reply, the next request makes a new
connection, and that address is tried last.
"""

import io
import json
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.client import (
    BadStatusLine,
    HTTPConnection,
    HTTPException,
    HTTPResponse,
    IncompleteRead,
    LineTooLong,
)
from typing import Any

from kubejoin.findings import Cause, Failure, Json, Malformed, TransientFailure, error
from kubejoin.formats.fields import text_at
from kubejoin.formats.json_size import check_json_size
from kubejoin.frozen import frozen
from kubejoin.kube import faults
from kubejoin.kube.dial import Peer, Route, dial
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.wire import Wire
from kubejoin.run import Run

LARGEST_REPLY = 16 * 2**20
MOST_REPLY_VALUES = 1_000_000
DEEPEST_REPLY = 500
MOST_REPLY_PIECES = 100_000
REQUEST_SECONDS = 30.0

_FIRST_REQUEST_SECONDS = 10.0
_SLOWEST_RATE = 2048  # Bytes a second. A body that keeps coming at least this fast is not hurried.
_IDLE_SECONDS = 15.0  # A balancer or a NAT forgets an idle connection, and tells neither end.
_CLOSING_SECONDS = 2.0

Headers = Mapping[str, str | tuple[str, ...]]
"""A header with several values is sent once for each."""


@frozen
class Reply:
    method: str
    path: str = field(repr=False)
    status: int
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def json(self) -> Json:
        return parse_object(self.body)

    @property
    def message(self) -> str:
        """The server's own words: a Status object's message, or the start of the body."""
        document = self.json()
        words = text_at(document, "message") or text_at(document, "error")
        return words or " ".join(self.body[:200].decode(errors="replace").split())

    @property
    def date(self) -> datetime | None:
        try:
            moment = parsedate_to_datetime(self.headers.get("date", ""))
        except (ValueError, OverflowError):
            return None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    @property
    def retry_after(self) -> int:
        seconds = self.headers.get("retry-after", "")
        return int(seconds[:5]) if seconds.isascii() and seconds.isdigit() else 0

    def __str__(self) -> str:
        return f"{self.method} {self.path.partition('?')[0]}: {self.status} {self.message}"


def parse_object(data: bytes) -> Json:
    """A JSON object, or an empty one when `data` is anything else or would not fit in memory."""
    try:
        check_json_size(data, DEEPEST_REPLY, MOST_REPLY_VALUES)
        document = json.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


@dataclass
class _Connection:
    wire: Wire
    place: Endpoint
    idle_since: float = 0.0


class Transport:
    """Keeps idle connections to one server. Threads may share it."""

    def __init__(self, route: Route, context: ssl.SSLContext, run: Run) -> None:
        self.route = route
        self.run = run
        self.peer: Peer | None = None
        self._context = context
        self._idle: list[_Connection] = []

    def request(
        self,
        method: str,
        path: str,
        headers: Headers,
        body: bytes | None = None,
        seconds: float | None = None,
    ) -> Reply:
        """With `seconds`, the server is known to wait on something else, so its delay is no fault of the way."""
        with self._exchange(method, path, headers, body, seconds) as (response, wire):
            return self._read(method, path, response, wire)

    def lines(self, path: str, headers: Headers, seconds: float, *, ends: bool) -> Iterator[bytes | Reply]:
        """The lines of a streamed reply, after an empty one for its headers; or the one `Reply` that refuses it.

        It lasts `seconds` from the headers. If the server `ends` it then, silence beyond that is a fault.
        """
        with self._exchange("GET", path, headers, None, None) as (response, wire):
            if response.status == 200:
                yield b""
                yield from self._stream(response, wire, time.monotonic() + seconds, ends=ends)
                return
            refusal = self._read("GET", path, response, wire)
        yield refusal

    def _stream(self, response: HTTPResponse, wire: Wire, end: float, *, ends: bool) -> Iterator[bytes]:
        line = bytearray()
        while True:
            now = time.monotonic()
            until = max(end, now) + _CLOSING_SECONDS + self.run.network.round_trip if ends else end
            wire.extend(min(until, now + self.run.left()))
            try:
                piece = response.read1(2**16)
            except TimeoutError:
                if ends and wire.until == until:
                    raise
                return
            if not piece:
                break
            for part in io.BytesIO(piece):
                line += part
                self._check_length(len(line))
                if line.endswith(b"\n"):
                    yield bytes(line)
                    line.clear()
        if line:
            yield bytes(line)

    def take_over(self, other: "Transport") -> None:
        """Use the idle connections of a transport that has the same route and verified in the same way."""
        self._idle, other._idle, self.peer = other._idle, [], other.peer

    def close(self) -> None:
        """Close the idle connections. The next request makes a new one."""
        with suppress(IndexError):
            while True:
                self._idle.pop().wire.close()

    def _read(self, method: str, path: str, response: HTTPResponse, wire: Wire) -> Reply:
        body = self._body(response, wire)
        try:
            check_json_size(body, DEEPEST_REPLY, MOST_REPLY_VALUES)
        except Malformed as problem:
            raise self._too_large(str(problem)) from None
        headers = {name.lower(): value for name, value in response.getheaders()}
        return Reply(method, path, response.status, headers, body)

    def _body(self, response: HTTPResponse, wire: Wire) -> bytes:
        # Not `read`: it keeps an object for each chunk, and takes a chunk of size -1 to mean "everything".
        self._check_length(response.length or 0)
        body, due = bytearray(), wire.until
        for _ in range(MOST_REPLY_PIECES + 1):
            if not (piece := response.read1(2**16)):
                if response.length:
                    raise IncompleteRead(b"")
                response.close()
                return bytes(body)
            body += piece
            self._check_length(len(body))
            due += len(piece) / _SLOWEST_RATE
            wire.extend(min(due, time.monotonic() + self.run.allow(_FIRST_REQUEST_SECONDS)))
        raise self._too_large(f"it comes in more than {MOST_REPLY_PIECES:,} pieces")

    def _check_length(self, length: int) -> None:
        if length > LARGEST_REPLY:
            raise self._too_large(f"it is larger than {LARGEST_REPLY // 2**20} MiB")

    def _too_large(self, why: str) -> Failure:
        return Failure(
            error(
                Cause.REPLY_TOO_LARGE,
                f"The reply from {self.route.endpoint} exceeds a limit: {why}.",
                fix=f"No API server sends that: check that {self.route.endpoint} is the right address.",
            )
        )

    def _connection(self) -> _Connection:
        with suppress(IndexError):
            while True:
                kept = self._idle.pop()
                if time.monotonic() - kept.idle_since < _IDLE_SECONDS and not kept.wire.is_stale():
                    return kept
                kept.wire.close()
        try:
            wire, peer = dial(self.route, self._context, self.run)
        except TransientFailure:
            self.run.network.note_outage(self.route.endpoint.authority)
            raise
        self.peer = peer
        via = f" through {self.route.proxy}" if self.route.proxy else ""
        self.run.detail("connect", f"Connected to {self.route.endpoint}{via}")
        return _Connection(wire, peer.place)

    def _avoid(self, connection: _Connection) -> None:
        """What broke one connection has probably broken the idle ones, and a new one may reach another backend."""
        self.run.network.note_fault(connection.place)
        self.close()

    @contextmanager
    def _exchange(
        self,
        method: str,
        path: str,
        headers: Headers,
        body: bytes | None,
        seconds: float | None,
    ) -> Iterator[tuple[HTTPResponse, Wire]]:
        endpoint, network = self.route.endpoint, self.run.network
        connection = self._connection()
        wire = connection.wire
        # A short wait finds a dead connection soon. A request that has missed it may be slow, and gets longer.
        request = (endpoint.authority, method, path)
        usual = REQUEST_SECONDS if request in network.overdue else _FIRST_REQUEST_SECONDS
        allowed = self.run.allow((seconds or usual) + len(body or b"") / _SLOWEST_RATE)
        wire.extend(time.monotonic() + allowed)
        client = HTTPConnection(endpoint.host, endpoint.port)
        client.auto_open = 0  # It must never open a plain connection of its own.
        client.sock = _Lent(wire)
        reusable, response = False, None
        try:
            client.putrequest(method, endpoint.prefix + path)
            for name, values in {"User-Agent": "kubejoin", **headers}.items():
                for value in [values] if isinstance(values, str) else values:
                    client.putheader(name, value.encode())
            if body is not None:
                client.putheader("Content-Length", str(len(body)))
            client.endheaders(body)
            response = client.getresponse()
            yield response, wire
            network.overdue.discard(request)
            if response.status >= 500 and not seconds:
                self._avoid(connection)
            else:
                reusable = response.isclosed() and not response.will_close
        except (OSError, HTTPException) as problem:
            if isinstance(problem, BadStatusLine | LineTooLong) and not isinstance(problem, OSError):
                summary = f"The service at {endpoint} does not speak HTTP."
                raise faults.not_the_api(endpoint, summary) from problem
            network.note_outage(endpoint.authority)
            if not seconds:
                if isinstance(problem, TimeoutError) and response is None:
                    network.overdue.add(request)
                self._avoid(connection)
            why = problem if isinstance(problem, OSError) else ConnectionError("the reply was cut short")
            raise faults.InDoubt(faults.interrupted(endpoint, why, self.run.advice)) from problem
        finally:
            if reusable:
                connection.idle_since = time.monotonic()
                self._idle.append(connection)
            else:
                wire.close()


class _Lent:
    """A wire that `http.client` may use and may not close: it closes early, counting on a real socket."""

    def __init__(self, wire: Wire) -> None:
        self.sendall: Any = wire.sendall
        self.makefile: Any = wire.makefile

    def close(self) -> None:
        pass
