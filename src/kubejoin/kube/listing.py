"""Lists a collection of any size, a page at a time."""

from collections.abc import Callable

from kubejoin.findings import Cause, Failure, Json
from kubejoin.formats.fields import objects_at, text_at
from kubejoin.kube.api import Api, path_of

_PAGE = 250
_MOST_RESTARTS = 3


def for_each(
    api: Api, path: str, take: Callable[[Json], None], restart: Callable[[], None], **query: str
) -> str:
    """Hand every object to `take`, and return the version to watch from.

    When the server has dropped the version that the pages belong to, `restart` must forget what was taken.
    """
    size, position, restarts = _PAGE, "", 0
    while True:
        try:
            reply = api.call(
                "GET", path_of(path, limit=size, **query, **({"continue": position} if position else {}))
            )
            if reply.status == 410 and position and restarts < _MOST_RESTARTS:
                position, restarts = "", restarts + 1
                restart()
                continue
            page = api.expect(reply)
        except Failure as failure:
            # Anyone who may create an object can make it a megabyte large.
            if failure.finding.cause not in (Cause.REPLY_TOO_LARGE, Cause.ENDPOINT_WRONG) or size == 1:
                raise
            size = max(1, size // 5)
            continue
        for item in objects_at(page, "items"):
            take(item)
        if not (position := text_at(page, "metadata", "continue")):
            return text_at(page, "metadata", "resourceVersion")
        size = min(_PAGE, size + size // 2 + 1)
