"""What surrounds a log's errors: its programs, host names and command lines, and its user's own words."""

import re
from functools import cache

from kubejoin.doctor.log.signs import table
from kubejoin.frozen import frozen

_UNWRAPPED = 8000
_GIVEN = re.compile(
    r"(?:\bjoin\s{1,8}(?:--\S{1,40}[ =]\S{1,100}\s{1,8}){0,3}|\bregister |K3S_URL=|--server[ =]|\bserver: )"
    r"[\"']?(?:https://)?([a-z0-9][a-z0-9.-]{0,252}+:\d{2,5})"
)


@frozen
class Context:
    """`systems` has the most particular first. `traits` includes them. `given` is the address in a join's line."""

    systems: tuple[str, ...] = ()
    traits: frozenset[str] = frozenset()
    given: str = ""

    @property
    def distribution(self) -> str | None:
        return next(iter(self.systems), None)


@cache
def _patterns(section: str) -> dict[str, re.Pattern[str]]:
    return {name: any_of(patterns) for name, patterns in table("context")[section].items()}


def any_of(patterns: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


def context_of(text: str, printed_by: str = "") -> Context:
    """`printed_by` is the system whose wording the log has. It counts where `text` names none."""
    # A terminal may have cut a paste's lines inside a word.
    readings = text + "\n" + text[:_UNWRAPPED].replace("\n", "")
    systems, traits = (
        [name for name, pattern in _patterns(section).items() if pattern.search(readings)]
        for section in ("system", "trait")
    )
    systems = systems or [printed_by] * bool(printed_by)
    named = {*systems, *traits}
    for trait, implying in table("context")["implied"].items():
        if any(named.issuperset(each.split("+")) for each in implying.split()):
            named.add(trait)
    if "other-cluster" in named and "joiner" not in named:
        named -= {"kubernetes", "node", "join-attempt"}
    given = _GIVEN.findall(text)
    return Context(tuple(systems), frozenset(named), given[-1] if given else "")
