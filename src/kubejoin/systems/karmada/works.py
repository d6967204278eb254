"""A member's Works on the control plane."""

from kubejoin.findings import Cause, Json, TransientFailure, error
from kubejoin.formats.fields import objects_at, text_at, texts_at
from kubejoin.kube.api import Api, path_of
from kubejoin.kube.listing import for_each
from kubejoin.systems.karmada import changes
from kubejoin.systems.karmada.objects import execution_namespace

_FINALIZER = "karmada.io/execution-controller"


class Works:
    """Reads and discards them. It needs only an agent's rights, which do not include `patch`."""

    def __init__(self, api: Api, cluster: str) -> None:
        self._api, self.namespace = api, execution_namespace(cluster)
        self._path = path_of("/apis/work.karmada.io/v1alpha1/namespaces/{}/works", self.namespace)

    def may_change(self) -> bool:
        return all(
            self._api.can_i(verb, "work.karmada.io", "works", namespace=self.namespace) is not False
            for verb in ("list", "update", "delete")
        )

    def listed(self) -> list[Json]:
        works: list[Json] = []
        for_each(self._api, self._path, works.append, works.clear)
        return works

    def delete(self, name: str) -> None:
        changes.delete(self._api, self._path_of(name))

    def lift_finalizer(self, name: str) -> None:
        """Let a Work go without an agent."""
        self._api.run.retry(lambda: self._try_to_lift(self._path_of(name)))

    def _path_of(self, name: str) -> str:
        return self._path + path_of("/{}", name)

    def discard_latecomers(self) -> None:
        """Works that were made again hold a deleted Cluster until it stops being Ready, which takes a while.

        An agent's right to them may be gone at any moment, so a refusal is no fault.
        """
        for work in objects_at(self._api.attempt("GET", path_of(self._path, limit=20)).json(), "items"):
            self._api.attempt(
                "PUT", self._path_of(text_at(work, "metadata", "name")), _without_finalizer(work)
            )

    def _try_to_lift(self, path: str) -> None:
        work = self._api.get_or_none(path)
        if work is None or _FINALIZER not in texts_at(work, "metadata", "finalizers"):
            return
        reply = self._api.call("PUT", path, _without_finalizer(work))
        if reply.status == 409:
            summary = f"A Work in {self.namespace} keeps changing."
            raise TransientFailure(error(Cause.LEFTOVER_STATE, summary, str(reply), fix="Run this again."))
        if reply.status != 404:
            self._api.expect(reply)


def _without_finalizer(work: Json) -> Json:
    others = [each for each in texts_at(work, "metadata", "finalizers") if each != _FINALIZER]
    return work | {"metadata": work["metadata"] | {"finalizers": others}}
