"""A run's notice that it is about to write a binding, and what a run does on seeing such notices. Pure.

No transaction spans two ConfigMaps. So a run first puts an intent on its own node's ConfigMap, then lists them
all, and writes the binding only if no other intent clashes. Of two runs, at least one sees the other. The write
names the version that held the intent, so any run can stop another for good by removing its intent. Nothing
depends on a clock, and what a killed run leaves is removed by the next that it is in the way of.
"""

from collections.abc import Mapping
from typing import Literal

from kubejoin.cluster.binding import COMPONENT, node_of
from kubejoin.findings import Json
from kubejoin.formats.fields import text_at
from kubejoin.frozen import frozen

ANNOTATION = "kubejoin/intent"
PLACEHOLDER = "intent"  # The component of a ConfigMap that holds no binding yet.
MOST_WAITS = 5  # In lists, not seconds: a run that is ahead needs three more requests, on any link.


@frozen
class Intent:
    """`run` is random. `alone` says that the ConfigMap is only there for the intent."""

    node: str
    run: str
    holds: tuple[str, ...]
    version: str = ""
    alone: bool = False

    @classmethod
    def of(cls, config_map: Json) -> "Intent | None":
        run, *holds = text_at(config_map, "metadata", "annotations", ANNOTATION).split(",")
        alone = text_at(config_map, "metadata", "labels", COMPONENT) == PLACEHOLDER
        version = text_at(config_map, "metadata", "resourceVersion")
        return cls(node_of(config_map), run, tuple(holds), version, alone) if run or alone else None

    def annotation(self) -> str:
        return ",".join([self.run, *self.holds])

    def clashes_with(self, other: "Intent") -> bool:
        return self.run != other.run and (self.node == other.node or bool({*self.holds} & {*other.holds}))


Move = Literal["wait", "remove", "announce", "write"]


def next_move(
    own: Intent, stored: Mapping[str, Intent], waited_for: Mapping[str, int]
) -> tuple[Move, list[Intent]]:
    """What to do after a list in which no binding clashed, and to which intents.

    It gives way for a while, so that two live runs do not keep removing each other's intents. Where both have
    announced, the one with the smaller `run` goes first. `waited_for` counts the waits for each run.
    """
    announced = own.node in stored and stored[own.node].run == own.run
    rivals = [each for each in stored.values() if own.clashes_with(each)]
    ahead = [each for each in rivals if not announced or each.run < own.run]
    if any(waited_for.get(each.run, 0) < MOST_WAITS for each in ahead):
        return "wait", ahead
    if rivals:
        return "remove", rivals
    return "write" if announced else "announce", []
