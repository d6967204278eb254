"""HTTP over connections from `dial`, within the deadline and within a size limit.

It follows no redirect and retries nothing.
"""

import io
import json
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
from kubejoin.kube import faults
from kubejoin.kube.dial import Peer, Route, dial
from kubejoin.kube.wire import Wire
from kubejoin.run import Run

LARGEST_REPLY = 16 * 2**20
MOST_REPLY_VALUES = 1_000_000
DEEPEST_REPLY = 500
MOST_REPLY_PIECES = 100_000
REQUEST_SECONDS = 30.0

Headers = Mapping[str, str | tuple[str, ...]]
"""A header with several values is sent once for each."""


@dataclass(frozen=True)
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


class Transport:
    """Keeps idle connections to one server. Threads may share it."""

    def __init__(self, route: Route, context: ssl.SSLContext, run: Run) -> None:
        self.route = route
        self.run = run
        self.peer: Peer | None = None
        self._context = context
        self._idle: list[Wire] = []

    def request(
        self,
        method: str,
        path: str,
        headers: Headers,
        body: bytes | None = None,
        seconds: float | None = None,
    ) -> Reply:
        with self._exchange(method, path, headers, body, seconds or REQUEST_SECONDS) as response:
            return self._read(method, path, response)

    def lines(self, path: str, headers: Headers, seconds: float) -> Iterator[bytes | Reply]:
        """The lines of a streamed reply, for `seconds` at most; or the one `Reply` that refuses it."""
        with self._exchange("GET", path, headers, None, seconds) as response:
            if response.status != 200:
                yield self._read("GET", path, response)
                return
            line = bytearray()
            try:
                while piece := response.read1(2**16):
                    for part in io.BytesIO(piece):
                        line += part
                        self._check_length(len(line))
                        if line.endswith(b"\n"):
                            yield bytes(line)
                            line.clear()
                if line:
                    yield bytes(line)
            except TimeoutError:
                return

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _read(self, method: str, path: str, response: HTTPResponse) -> Reply:
        body = self._body(response)
        try:
            check_json_size(body, DEEPEST_REPLY, MOST_REPLY_VALUES)
        except Malformed as problem:
            raise self._too_large(str(problem)) from None
        headers = {name.lower(): value for name, value in response.getheaders()}
        return Reply(method, path, response.status, headers, body)

    def _body(self, response: HTTPResponse) -> bytes:
        # Not `read`: it keeps an object for each chunk, and takes a chunk of size -1 to mean "everything".
        self._check_length(response.length or 0)
        body = bytearray()
        for _ in range(MOST_REPLY_PIECES + 1):
            if not (piece := response.read1(2**16)):
                if response.length:
                    raise IncompleteRead(b"")
                response.close()
                return bytes(body)
            body += piece
            self._check_length(len(body))
        raise self._too_large(f"it comes in more than {MOST_REPLY_PIECES:,} pieces")

    def _check_length(self, length: int) -> None:
        if length > LARGEST_REPLY:
            raise self._too_large(f"it is larger than {LARGEST_REPLY // 2**20} MiB")

    def _too_large(self, why: str) -> Failure:
        return Failure(
            error(
                Cause.REPLY_TOO_LARGE,
                f"The reply from {self.route.endpoint} is past a limit: {why}.",
                fix=f"No API server sends that: check that {self.route.endpoint} is the right address.",
            )
        )

    def _wire(self) -> Wire:
        while True:
            try:
                wire = self._idle.pop()
            except IndexError:
                break
            if not wire.is_stale():
                return wire
            wire.close()
        try:
            wire, self.peer = dial(self.route, self._context, self.run)
        except TransientFailure:
            self.run.outages[self.route.endpoint.authority] = time.monotonic()
            raise
        via = f" through {self.route.proxy}" if self.route.proxy else ""
        self.run.detail("connect", f"Connected to {self.route.endpoint}{via}")
        return wire

    @contextmanager
    def _exchange(
        self,
        method: str,
        path: str,
        headers: Headers,
        body: bytes | None,
        seconds: float,
    ) -> Iterator[HTTPResponse]:
        endpoint = self.route.endpoint
        wire = self._wire()
        wire.extend(time.monotonic() + self.run.allow(seconds))
        connection = HTTPConnection(endpoint.host, endpoint.port)
        connection.auto_open = 0  # It must never open a plain connection of its own.
        connection.sock = _Lent(wire)
        reusable = False
        try:
            connection.putrequest(method, endpoint.prefix + path)
            for name, values in {"User-Agent": "kubejoin", **headers}.items():
                for value in [values] if isinstance(values, str) else values:
                    connection.putheader(name, value.encode())
            if body is not None:
                connection.putheader("Content-Length", str(len(body)))
            connection.endheaders(body)
            response = connection.getresponse()
            yield response
            reusable = response.isclosed() and not response.will_close
        except OSError as problem:
            self.run.outages[self.route.endpoint.authority] = time.monotonic()
            raise faults.interrupted(endpoint, problem, self.run.advice) from problem
        except (BadStatusLine, LineTooLong) as problem:
            raise faults.not_the_api(endpoint, f"The service at {endpoint} does not speak HTTP.") from problem
        except HTTPException as problem:
            raise faults.interrupted(
                endpoint, ConnectionError("the reply was cut short"), self.run.advice
            ) from problem
        finally:
            if reusable:
                self._idle.append(wire)
            else:
                wire.close()


class _Lent:
    """A wire that `http.client` may use and may not close: it closes early, counting on a real socket."""

    def __init__(self, wire: Wire) -> None:
        self.sendall: Any = wire.sendall
        self.makefile: Any = wire.makefile

    def close(self) -> None:
        pass
