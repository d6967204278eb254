"""Writes a binding so that no two runs give one name or address to two nodes. `intent.py` has the method."""

import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from kubejoin.cluster.binding import COLLECTION, COMPONENT, LABELS, Binding, binding_path
from kubejoin.cluster.claims import Bindings, read_bindings
from kubejoin.cluster.intent import ANNOTATION, PLACEHOLDER, Intent, next_move
from kubejoin.findings import Cause, Failure, Json, error
from kubejoin.kube.api import Api
from kubejoin.kube.transport import Reply

_GIVE_WAY_SECONDS = 0.1

Choice = Callable[[Bindings], Binding]
"""Gives the binding to write beside those that there are. It raises `Failure` if there may be none."""


class Binder:
    """One run's writing of one node's binding.

    `replaced` has each binding that it wrote over, or may have. `has_written` turns true before any write.
    `sent` is the binding that it last tried to write.
    """

    def __init__(self, node: str) -> None:
        self.node = node
        self.replaced: list[Binding] = []
        self.has_written = False
        self.sent: Binding | None = None
        self._run = secrets.token_hex(8)

    def bind(self, api: Api, choose: Choice) -> Binding:
        """Each step follows a new list, so none rests on the answer to the one before it."""
        waited_for: Counter[str] = Counter()
        while True:
            found = read_bindings(api)
            stored, sent = found.readable.get(self.node), self.sent
            if sent and stored and replace(stored, key=sent.key) == sent:
                return sent  # The write landed, and its reply did not. The token may be spent already.
            wanted = choose(found)
            if wanted == stored:
                self._withdraw(api, found.intents.get(self.node))
                return wanted
            own = Intent(self.node, self._run, tuple(wanted.holds))
            move, others = next_move(own, found.intents, waited_for)
            if move == "wait":
                waited_for.update(each.run for each in others)
                api.run.sleep(_GIVE_WAY_SECONDS)
            elif move == "remove":
                for each in others:
                    remove_intent(api, each)
            elif move == "announce":
                self.has_written = True
                announce(api, own, stored)
            else:
                self.replaced += [stored] if stored and stored not in self.replaced else []
                self.sent = wanted
                if write_over(api, wanted, found.intents[self.node]):
                    return wanted
            if not api.run.left():
                summary = f"The time ran out before the binding of {self.node} was known to be written."
                raise Failure(error(Cause.INTERRUPTED, summary, fix="Run it again with a longer --timeout."))

    def settle(self, api: Api) -> Binding | None:
        """After a failure: remove the intent, which stops a write that is still on its way. Gives what is stored."""
        while found := api.get_or_none(binding_path(self.node)):
            intent = Intent.of(found)
            if not intent or intent.run != self._run:
                return Bindings.of([found]).readable.get(self.node)
            remove_intent(api, intent)
        return None

    def _withdraw(self, api: Api, intent: Intent | None) -> None:
        if intent and intent.run == self._run:
            remove_intent(api, intent)


def announce(api: Api, intent: Intent, stored: Binding | None) -> None:
    metadata: Json = {"annotations": {ANNOTATION: intent.annotation()}}
    if stored:
        metadata["resourceVersion"] = stored.version
        unless_changed(api, "PATCH", binding_path(intent.node), {"metadata": metadata})
        return
    reply = hold_the_place(api, intent)
    if reply.status != 409:
        api.expect(reply)
    elif (found := api.get_or_none(binding_path(intent.node))) and not Bindings.lists(found):
        unlabelled = Bindings({}, {intent.node: f"its ConfigMap lacks the label {COMPONENT}=binding"}, {})
        raise Failure(replace(unlabelled.complaint(intent.node), severity="error"))


def hold_the_place(api: Api, intent: Intent) -> Reply:
    """Announce `intent` for a node that has no ConfigMap."""
    metadata = {
        "name": binding_path(intent.node).rpartition("/")[2],
        "labels": LABELS | {COMPONENT: PLACEHOLDER},
        "annotations": {ANNOTATION: intent.annotation()},
    }
    return api.call("POST", COLLECTION, {"metadata": metadata})


def write_over(api: Api, wanted: Binding, intent: Intent) -> bool:
    """Put the binding in the place of its intent. False if another run has removed that."""
    body = replace(wanted, version=intent.version).config_map()
    body["metadata"]["annotations"] = {ANNOTATION: None}
    return unless_changed(api, "PATCH", binding_path(wanted.node), body)


def remove_intent(api: Api, intent: Intent) -> None:
    path, version = binding_path(intent.node), {"resourceVersion": intent.version}
    if intent.alone:
        unless_changed(api, "DELETE", path, {"preconditions": version})
    else:
        unless_changed(api, "PATCH", path, {"metadata": version | {"annotations": {ANNOTATION: None}}})


def unless_changed(api: Api, method: str, path: str, body: Json) -> bool:
    """A write that names a version. False if the object has another, or is gone."""
    reply = api.call(method, path, body)
    return reply.status not in (404, 409) and bool(api.expect(reply))
