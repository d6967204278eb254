"""What every administrator's command shares: safe reads and writes."""

from collections.abc import Callable
from typing import TypeVar

from kubejoin.findings import Json, TransientFailure
from kubejoin.formats.fields import text_at
from kubejoin.kube.api import Api
from kubejoin.kube.listing import for_each
from kubejoin.run import Run

T = TypeVar("T")

_CONFLICT_SECONDS = 30.0


def list_all(api: Api, path: str, **query: str) -> list[Json]:
    """Every object of a collection, read page by page."""
    items: list[Json] = []
    for_each(api, path, items.append, items.clear, **query)
    return items


def write(api: Api, method: str, path: str, body: Json | None = None) -> None:
    """A write that rests on an earlier read. If another writer came between, `Run.retry` starts again."""
    reply = api.call(method, path, body)
    if reply.status == 409:
        raise TransientFailure(api.refusal(reply).finding, retry_for=_CONFLICT_SECONDS)
    api.expect(reply)


def remove(api: Api, path: str) -> bool:
    """Whether there was anything to delete.

    It looks first: a DELETE that is repeated finds nothing, or another object that has since taken the name.
    """
    found = api.call("GET", path)
    if found.status == 404:
        return False
    uid = text_at(found.json(), "metadata", "uid") if found.ok else ""
    reply = api.call("DELETE", path, {"preconditions": {"uid": uid}} if uid else None)
    return bool(uid) if reply.status in (404, 409) else bool(api.expect(reply))


def eventually(run: Run, seconds: float, look: Callable[[], T]) -> T:
    """What `look` gives as soon as that is true, or what it last gave after `seconds`."""
    window, pause = run.within(seconds), 0.02
    while not (seen := look()) and window.left():
        window.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return seen


def name_of(body: Json) -> str:
    """The name in an object's metadata."""
    return text_at(body, "metadata", "name")
