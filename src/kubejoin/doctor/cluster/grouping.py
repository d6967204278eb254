"""Makes the findings of many nodes short enough to read. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kubejoin.findings import Finding

_MOST_NAMES = 5


def some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")


def grouped(by_node: Mapping[str, Sequence[Finding]]) -> list[Finding]:
    """One finding for all the nodes that share it, with the first one's evidence. Larger groups come first."""
    groups: dict[Finding, dict[str, Finding]] = {}
    for name, findings in by_node.items():
        for finding in findings:
            groups.setdefault(replace(finding, evidence=()), {})[name] = finding
    merged = []
    for nodes in sorted(groups.values(), key=len, reverse=True):
        name, first = next(iter(nodes.items()))
        which = f"{len(nodes)} nodes: {some(list(nodes))}" if len(nodes) > 1 else f"node {name}"
        merged.append(replace(first, evidence=(which, *(f"{name}: {line}" for line in first.evidence))))
    return merged
