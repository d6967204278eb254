"""Writes many new bindings by the method of `intent.py`, with one list for a whole round of steps."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from kubejoin.cluster.binder import announce, remove_intent, write_over
from kubejoin.cluster.binding import Binding
from kubejoin.cluster.claims import Bindings, read_bindings
from kubejoin.cluster.import_plan import holders
from kubejoin.cluster.intent import Intent, next_move
from kubejoin.findings import Cause, Failure, Finding, error
from kubejoin.kube.api import Api

_FIRST_ROUND = 32  # Each round announces twice as many, so the lists add up to a few times the last.
_THREADS = 8
_GIVE_WAY_SECONDS = 0.1

Step = Callable[[], object]
Choices = Callable[[Bindings], Mapping[str, Binding]]
"""Gives, by node, the bindings that are still to be written beside those that there are. No two may clash."""


class BatchBinder:
    """One run's writing of bindings for nodes that have none.

    `sent` has each binding that it tried to write, and `refused` why a node's ConfigMap cannot be used.
    """

    def __init__(self) -> None:
        self.sent: dict[str, Binding] = {}
        self.refused: dict[str, Finding] = {}
        self.has_written = False
        self._run = secrets.token_hex(8)
        self._waited_for: Counter[str] = Counter()

    def bind(self, api: Api, choose: Choices) -> None:
        """It ends only on a list for which `choose` has nothing left to write."""
        room = _FIRST_ROUND
        while True:
            found = read_bindings(api)
            wanted = {node: each for node, each in choose(found).items() if node not in self.refused}
            unwanted = [each for each in self._own(found) if each.node not in wanted]
            if not (wanted or unwanted):
                return
            if not api.run.left():
                summary = "The time ran out before every binding was written."
                raise Failure(error(Cause.INTERRUPTED, summary, fix="Run it again; it goes on from here."))
            self.has_written = True
            steps = self._steps(api, wanted, found.intents, room)
            _take([*steps, *(partial(remove_intent, api, each) for each in unwanted)])
            if not steps:
                api.run.sleep(_GIVE_WAY_SECONDS)
            room *= 2

    def settle(self, api: Api) -> Bindings:
        """After a failure: remove the intents, which stops writes that are still on their way."""
        while own := self._own(found := read_bindings(api)):
            _take(partial(remove_intent, api, each) for each in own)
        return found

    def _own(self, found: Bindings) -> list[Intent]:
        return [each for each in found.intents.values() if each.run == self._run]

    def _steps(
        self, api: Api, wanted: Mapping[str, Binding], intents: Mapping[str, Intent], room: int
    ) -> list[Step]:
        intending = holders((node, each.holds) for node, each in intents.items())
        writes: list[Step] = []
        announcements: list[Step] = []
        in_the_way: dict[str, Intent] = {}
        awaited: set[str] = set()
        for node, binding in wanted.items():
            own = Intent(node, self._run, tuple(binding.holds))
            near = {node, *(other for held in own.holds for other in intending.get(held, ()))}
            move, others = next_move(own, {n: intents[n] for n in near if n in intents}, self._waited_for)
            if move == "wait":
                awaited |= {each.run for each in others}
            elif move == "remove":
                in_the_way |= {each.node: each for each in others}
            elif move == "announce":
                announcements.append(partial(self._announce, api, own))
            else:
                self.sent[node] = binding
                writes.append(partial(write_over, api, binding, intents[node]))
        self._waited_for.update(awaited)
        return [
            *writes,
            *(partial(remove_intent, api, each) for each in in_the_way.values()),
            *announcements[:room],
        ]

    def _announce(self, api: Api, intent: Intent) -> None:
        try:
            announce(api, intent, None)
        except Failure as failure:
            if failure.finding.cause is not Cause.BINDING_UNREADABLE:
                raise
            self.refused[intent.node] = failure.finding


def _take(steps: Iterable[Step]) -> None:
    """The first failure cancels the steps that have not begun."""
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(lambda step: step(), steps))
