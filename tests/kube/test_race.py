"""The order of tries at a server's addresses, and which fault each address keeps."""

import threading

from hypothesis import given
from hypothesis import strategies as st

from kubejoin.findings import Failure, TransientFailure, error
from kubejoin.kube.race import Attempts, race

DOWN = error("api-server-down", "Down.", fix="Start it.")


def fault(kind):
    made = Failure(DOWN) if kind == "final" else TransientFailure(DOWN)
    made.__cause__ = TimeoutError() if kind == "timeout" else None
    return made


@given(st.integers(1, 4), st.lists(st.sampled_from(["start", "closed", "timeout", "final"]), max_size=40))
def test_tries_are_fair_and_bounded_and_a_final_fault_is_kept(count, events):
    attempts, finals = Attempts(range(count), 3), set()
    for event in events:
        if event == "start" and (address := attempts.next()) is not None:
            assert not finals
            assert address not in attempts.started or set(attempts.started) == set(range(count))
            attempts.started.append(address)
            attempts.running.append(address)
        elif event != "start" and attempts.running:
            finals |= {attempts.running[0]} if event == "final" else set()
            attempts.note(attempts.running[0], fault(event))
        assert all(attempts.started.count(a) <= 3 for a in range(count))
    assert finals == {a for a, kept in attempts.faults.items() if not isinstance(kept, TransientFailure)}


def test_a_slow_address_that_verifies_beats_a_quick_one_that_does_not():
    refused = threading.Event()

    def attempt(address):
        if address == "quick":
            refused.set()
            raise fault("final")
        return refused.wait() and address

    assert race(["slow", "quick"], attempt, print, tries=1, head_start=0.01) == "slow"


def test_a_success_that_comes_second_is_discarded():
    decided, discarded = threading.Event(), threading.Event()

    def attempt(address):
        return address if address == "second" else decided.wait() and address

    assert race(["first", "second"], attempt, lambda _: discarded.set(), tries=1, head_start=0.01) == "second"
    decided.set()
    assert discarded.wait(60)
