"""How long `doctor cluster` waits for each kubelet."""

import pytest

from kubejoin.doctor.cluster import sweep as module


@pytest.fixture
def sweep(monkeypatch):
    """Sweeps hosts that each need some seconds, with no real wait. Gives the answers and each host's limits."""
    monkeypatch.setattr(
        module, "_round", lambda questions, _tell: [(each(), took.pop()) for each in questions]
    )
    took = []

    def run(needs, likely=lambda _host: True):
        limits = [[] for _ in needs]

        def ask(limit, host):
            limits[host].append(round(limit, 1))
            took.append(min(limit, needs[host]))
            return needs[host] < limit

        hosts = range(len(needs))
        return module.sweep(
            hosts, ask, 3, patient=10, is_silent=lambda answer: not answer, is_likely=likely
        ), limits

    return run


def test_among_few_a_host_that_is_likely_to_answer_gets_longer_at_once(sweep):
    assert sweep([99, 0.1, 4, 99], likely=bool) == ([False, True, True, False], [[3], [10], [10], [10]])


def test_among_many_on_a_fast_link_silence_is_believed_at_once(sweep):
    assert sweep([*[0.1] * 100, 99]) == ([*[True] * 100, False], [[3]] * 101)


def test_many_behind_a_slow_link_are_all_heard(sweep):
    assert sweep([0.1, *[8] * 100]) == ([True] * 101, [[3], *[[3, 10]] * 100])


def test_slow_answers_in_a_crowd_earn_the_silent_another_question(sweep):
    assert sweep([*[0.1] * 100, 2, 99])[1][-2:] == [[3], [3, 3]]
