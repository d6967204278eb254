"""Whose turn it is among runs that write bindings, in any order of their steps. No cluster."""

from collections import Counter
from dataclasses import replace
from itertools import combinations, count

from hypothesis import given
from hypothesis import strategies as st

from kubejoin.cluster.intent import MOST_WAITS, Intent, next_move

RUNS = st.lists(
    st.tuples(st.sampled_from("abc"), st.sets(st.sampled_from("123"), min_size=1)), min_size=2, max_size=4
)


def steps(own, intents, bound, versions, waited):
    """One run. It pauses between each list and the write that rests on it, where another may come between."""
    while True:
        seen = dict(intents)
        if any(node != own.node and {*holds} & {*own.holds} for node, holds in bound.items()):
            return
        move, others = next_move(own, seen, waited)
        yield
        if move == "wait":
            waited.update(each.run for each in others)
        elif move == "remove":
            for each in others:
                if intents.get(each.node) == each:
                    del intents[each.node]
        elif intents.get(own.node) == seen.get(own.node):
            if move == "write":
                bound[own.node] = intents.pop(own.node).holds
                return
            intents[own.node] = replace(own, version=str(next(versions)))
        yield


@given(RUNS, st.lists(st.integers(0, 3), min_size=30, max_size=80), st.booleans(), st.sets(st.integers(1, 3)))
def test_no_order_makes_a_clash_and_no_killed_run_blocks_the_rest(wanted, order, impatient, killed):
    intents, bound, versions = {}, {}, count()
    waited = dict.fromkeys("0123", MOST_WAITS if impatient else 0)
    runs = {
        number: steps(Intent(node, str(number), tuple(holds)), intents, bound, versions, Counter(waited))
        for number, (node, holds) in enumerate(wanted)
    }
    for number in order:
        next(runs[number % len(runs)], None)
        assert not any({*one} & {*other} for one, other in combinations(bound.values(), 2))
    for number in runs.keys() - killed:
        assert any(next(runs[number], "ended") for _ in range(8 * MOST_WAITS))
    assert bound


def test_of_two_runs_in_step_one_writes():
    intents, bound, versions = {}, {}, count()
    runs = [steps(Intent(node, node, ("1",)), intents, bound, versions, Counter()) for node in "ab"]
    for _ in range(4 * MOST_WAITS):
        for run in runs:
            next(run, None)
    assert bound == {"a": ("1",)}
