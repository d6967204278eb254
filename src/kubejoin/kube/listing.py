"""Lists a collection of any size, a page at a time."""

from collections.abc import Callable

from kubejoin.findings import Cause, Failure, Json
from kubejoin.formats.fields import objects_at, text_at
from kubejoin.kube.api import Api, path_of
from kubejoin.kube.faults import InDoubt
from kubejoin.kube.transport import Reply

_PAGE = 250
_MOST_RESTARTS = 3


def for_each(
    api: Api, path: str, take: Callable[[Json], None], restart: Callable[[], None], **query: str
) -> str:
    """Hand every object to `take`, and return the version to watch from.

    When the server has dropped the version that the pages belong to, `restart` must forget what was taken.
    """
    size, position, restarts = _PAGE, "", 0

    def fetch() -> Reply:
        nonlocal size
        place = {"continue": position} if position else {}
        try:
            return api.attempt("GET", path_of(path, limit=size, **query, **place))
        except InDoubt:
            size = _smaller(size)  # A link that keeps breaking may never carry a large page whole.
            raise

    while True:
        try:
            reply = api.run.retry(fetch)
            if reply.status == 410 and position and restarts < _MOST_RESTARTS:
                position, restarts = "", restarts + 1
                restart()
                continue
            page = api.expect(reply)
        except Failure as failure:
            # Anyone who may create an object can make it a megabyte large.
            if failure.finding.cause not in (Cause.REPLY_TOO_LARGE, Cause.ENDPOINT_WRONG) or size == 1:
                raise
            size = _smaller(size)
            continue
        for item in objects_at(page, "items"):
            take(item)
        if not (position := text_at(page, "metadata", "continue")):
            return text_at(page, "metadata", "resourceVersion")
        size = min(_PAGE, size + size // 2 + 1)


def _smaller(size: int) -> int:
    return max(1, size // 5)
