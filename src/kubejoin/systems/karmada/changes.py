"""Creates objects, and takes back exactly those if the run fails."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kubejoin.findings import Cause, Failure, Json, TransientFailure, command, error, warning
from kubejoin.formats.fields import objects_at, text_at
from kubejoin.kube.api import Api
from kubejoin.run import Run
from kubejoin.systems.karmada.objects import Object


def after_the_deadline() -> Run:
    """Time to tidy up, which a run that failed by its deadline no longer has."""
    return Run(20.0)


def create(api: Api, wanted: Object, annotations: dict[str, str]) -> Json | None:
    """The new object, or None if there already is one."""

    def attempt() -> Json | None:
        reply = api.attempt("POST", wanted.collection, wanted.body(annotations))
        if any(
            c.get("reason") == "NamespaceTerminating" for c in objects_at(reply.json(), "details", "causes")
        ):
            look = command("kubectl", "describe", "namespace", wanted.namespace)
            summary = f"Namespace {wanted.namespace} at {api.server.endpoint} is still being deleted."
            raise TransientFailure(error(Cause.LEFTOVER_STATE, summary, fix=f"See what holds it up: {look}"))
        return None if reply.status == 409 else api.expect(reply)

    return api.run.retry(attempt)


def delete(api: Api, path: str, uid: str = "") -> bool:
    """Whether there was something to delete. With `uid`, a namesake that took its place is spared."""
    # Without a policy, a Job would leave its pods.
    options = {"propagationPolicy": "Background", "preconditions": {"uid": uid} if uid else None}
    reply = api.call("DELETE", path, options)
    return reply.status not in (404, 409) and bool(api.expect(reply))


class Changes:
    """The objects that one block has created at one server."""

    def __init__(self, api: Api, annotations: dict[str, str]) -> None:
        self._api, self._annotations = api, annotations
        self.created: list[tuple[Object, str]] = []

    def ensure(self, *wanted: Object) -> None:
        for each in wanted:
            if made := create(self._api, each, self._annotations):
                self.created.append((each, text_at(made, "metadata", "uid")))


@contextmanager
def undone_on_failure(
    api: Api, annotations: dict[str, str], reconnect: Callable[[Run], Api], kept: list[str]
) -> Iterator[Changes]:
    """Delete what the block created if it fails. Otherwise add the names of the new objects to `kept`."""
    changes = Changes(api, annotations)
    try:
        yield changes
    except BaseException:
        if changes.created:
            api.run.say("undo", f"Removing the {len(changes.created)} objects made at {api.server.endpoint}")
            remove_late([(str(each), each.path, uid) for each, uid in changes.created[::-1]], api, reconnect)
        raise
    kept += [str(each) for each, _ in changes.created]


def remove_late(doomed: list[tuple[str, str, str]], api: Api, reconnect: Callable[[Run], Api]) -> None:
    """Delete each (title, path, uid) even if the run's deadline has passed, and report what stays."""
    with reconnect(after_the_deadline()) as late:
        for title, path, uid in doomed:
            try:
                delete(late, path, uid)
            except Failure as failure:
                api.run.note(
                    warning(
                        Cause.LEFTOVER_STATE,
                        f"{title} stays at {api.server.endpoint}.",
                        failure.finding.summary,
                        fix=f"Remove it there: {command('kubectl', 'delete', '--raw', path)}",
                    )
                )
