"""The table of `doctor cluster`, which stays a screen long for a cluster of any size."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kubejoin.cli.table import table
from kubejoin.formats.duration import format_duration

_Node = Mapping[str, Any]
_EXACT_ROWS = 20
_TIMES = ("seconds_left", "client_seconds_left")


def node_table(nodes: Sequence[_Node]) -> Iterator[str]:
    """`nodes` come soonest first. Equal ones share a row, and after the first rows their times may differ."""
    exact: dict[tuple[object, ...], list[_Node]] = {}
    rest: dict[tuple[object, ...], list[_Node]] = {}
    for node in nodes:
        times = tuple(_left(node[field]) for field in _TIMES)
        if (key := (*_fate(node), *times)) in exact or len(exact) < _EXACT_ROWS:
            exact.setdefault(key, []).append(node)
        else:
            kinds = (None if node[field] is None else node[field] < 0 for field in _TIMES)
            rest.setdefault((*_fate(node), *kinds), []).append(node)
    if not nodes:
        return
    yield ""
    heading = ("COUNT", "NODES", "THROUGH API", "DIRECT", "SERVING LEFT", "CLIENT LEFT", "FINDINGS")
    yield from table(heading, map(_row, [*exact.values(), *rest.values()]))
    if any(members[1:] for members in rest.values()):
        yield "With -o json, the result has each node's own times."


def _fate(node: _Node) -> tuple[str, str, str]:
    found = ", ".join(dict.fromkeys(f"{each['cause']} ({each['severity']})" for each in node["findings"]))
    return node["through_api"], node["direct"], found


def _row(members: Sequence[_Node]) -> tuple[str, ...]:
    through_api, direct, found = _fate(members[0])
    names = ", ".join(each["name"] for each in members[:3]) + (", ..." if members[3:] else "")
    spans = (_span([each[field] for each in members if each[field] is not None]) for field in _TIMES)
    return (str(len(members)), names, through_api, direct, *spans, found)


def _span(seconds: Sequence[int]) -> str:
    return " to ".join(dict.fromkeys(_left(pick(seconds, default=None)) for pick in (min, max)))


def _left(seconds: int | None) -> str:
    return "unknown" if seconds is None else "expired" if seconds < 0 else format_duration(seconds)
