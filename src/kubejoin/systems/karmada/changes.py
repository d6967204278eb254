"""Creates objects, and deletes exactly those if the run fails."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from kubejoin.findings import Cause, Failure, Json, TransientFailure, command, error, warning
from kubejoin.formats.fields import objects_at, text_at
from kubejoin.kube.api import Api
from kubejoin.run import Run
from kubejoin.systems.karmada.objects import Object

# An earlier registration's objects look just like this one's, and a reply that would tell them apart may be lost.
_MADE_BY = "kubejoin/made-by"


def after_the_deadline(api: Api) -> Api:
    """The same client with time to tidy up, which a run that failed by its deadline no longer has."""
    return api.for_run(Run(20.0, is_default=True))


def is_own(found: Json | None, annotations: dict[str, str]) -> bool:
    """Whether `found` was made by the block whose objects have these annotations."""
    return text_at(found, "metadata", "annotations", _MADE_BY) == annotations.get(_MADE_BY)


def create(api: Api, wanted: Object, annotations: dict[str, str]) -> Json | None:
    """The new object, or None if there already is one."""

    def attempt() -> Json | None:
        reply = api.call("POST", wanted.collection, wanted.body(annotations))
        if any(
            c.get("reason") == "NamespaceTerminating" for c in objects_at(reply.json(), "details", "causes")
        ):
            look = command("kubectl", "describe", "namespace", wanted.namespace)
            summary = f"Namespace {wanted.namespace} at {api.server.endpoint} is still being deleted."
            raise TransientFailure(
                error(Cause.LEFTOVER_STATE, summary, fix=f"See what blocks the deletion: {look}")
            )
        # A repeated request meets its own object as a conflict, or as a quota that is used up.
        if (
            not reply.ok
            and _MADE_BY in annotations
            and is_own(found := api.get_or_empty(wanted.path), annotations)
        ):
            return found
        return None if reply.status == 409 else api.expect(reply)

    return api.run.retry(attempt)


def delete(api: Api, path: str, uid: str = "") -> None:
    """Delete what may be gone already. With `uid`, a namesake that took its place is spared."""
    # Without a policy, a Job would leave its pods.
    options = {"propagationPolicy": "Background", "preconditions": {"uid": uid} if uid else None}
    reply = api.call("DELETE", path, options)
    if reply.status not in (404, 409):
        api.expect(reply)


class Changes:
    """The objects that one block has created at one server."""

    def __init__(self, api: Api, annotations: dict[str, str]) -> None:
        self._api, self._annotations = api, annotations | {_MADE_BY: secrets.token_hex(8)}
        self.created: list[tuple[Object, str]] = []
        self._unanswered: Object | None = None

    def ensure(self, *wanted: Object) -> None:
        for each in wanted:
            self._unanswered = each
            self._keep(each, create(self._api, each, self._annotations))

    def _keep(self, wanted: Object, made: Json | None) -> None:
        if made:
            self.created.append((wanted, text_at(made, "metadata", "uid")))
        self._unanswered = None

    def undo(self) -> None:
        """Delete them all, including one whose creation the server never confirmed."""
        api = self._api
        if last := self._unanswered:
            try:
                with after_the_deadline(api) as late:
                    found = late.get_or_empty(last.path)
                self._keep(last, found if is_own(found, self._annotations) else None)
            except Failure as failure:
                summary = f"{last} may have been created at {api.server.endpoint}, and was not removed."
                fix = "Run the same command again. It reuses the objects that exist."
                api.run.note(warning(Cause.LEFTOVER_STATE, summary, failure.finding.summary, fix=fix))
        if self.created:
            api.run.say("undo", f"Removing the {len(self.created)} objects created at {api.server.endpoint}")
            remove_late([(str(each), each.path, uid) for each, uid in self.created[::-1]], api)


@contextmanager
def undone_on_failure(api: Api, annotations: dict[str, str], kept: list[str]) -> Iterator[Changes]:
    """Delete what the block created if it fails. Otherwise add the names of the new objects to `kept`."""
    changes = Changes(api, annotations)
    try:
        yield changes
    except BaseException:
        changes.undo()
        raise
    kept += [str(each) for each, _ in changes.created]


def remove_late(doomed: list[tuple[str, str, str]], api: Api) -> None:
    """Delete each (title, path, uid) even if the run's deadline has passed, and report what stays."""
    with after_the_deadline(api) as late:
        for title, path, uid in doomed:
            try:
                delete(late, path, uid)
            except Failure as failure:
                api.run.note(
                    warning(
                        Cause.LEFTOVER_STATE,
                        f"{title} could not be removed from {api.server.endpoint}.",
                        failure.finding.summary,
                        fix=f"Remove it there: {command('kubectl', 'delete', '--raw', path)}",
                    )
                )
