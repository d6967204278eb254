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
        return module.sweep(hosts, ask, 3, is_silent=lambda answer: not answer, is_likely=likely), limits

    return run


def test_on_a_fast_link_silence_is_believed_at_once(sweep):
    answers, limits = sweep([99, *[0.1] * 20, 99], likely=bool)
    assert (answers[0], all(answers[1:-1]), answers[-1]) == (False, True, False)
    assert (limits[0], limits[1], limits[-1]) == ([3], [7.2], [3])


def test_hosts_behind_a_slow_link_are_all_heard(sweep):
    answers, limits = sweep([*[6] * 40, 99])
    assert answers == [*[True] * 40, False]
    assert (limits[0], limits[39], limits[40][:2]) == ([7.2], [3, 7.2], [3, 7.2])


def test_slow_answers_in_a_crowd_earn_the_silent_another_question(sweep):
    assert sweep([*[0.1] * 16, 2, 99])[1][-2:] == [[3], [3, 3]]
