from kubejoin.approver.work_queue import WorkQueue
from kubejoin.kube.csr import Csr


def csr(name, requester, version="1"):
    return Csr(
        {"metadata": {"name": name, "uid": name, "resourceVersion": version}, "spec": {"username": requester}}
    )


def test_a_flood_holds_two_workers_and_others_take_their_turn():
    backlog = WorkQueue()
    for number in range(1000):
        backlog.put(csr(f"flood-{number}", "noisy"))
    backlog.put(csr("quiet-1", "quiet"))
    taken = [backlog.take(0) for _ in range(4)]
    assert [entry and entry.csr.name for entry in taken] == ["flood-999", "quiet-1", "flood-998", None]


def test_a_change_during_a_look_brings_another_look():
    backlog = WorkQueue()
    backlog.put(csr("a", "w1"))
    entry = backlog.take(0)
    backlog.put(csr("a", "w1", version="2"))
    assert backlog.take(0) is None
    backlog.done(entry)
    assert backlog.take(0).csr.version == "2"


def test_only_requests_that_a_changed_rule_stopped_are_woken():
    backlog = WorkQueue()
    for name, rule in (("a", "consistency"), ("b", "shape")):
        backlog.put(csr(name, name))
        entry = backlog.take(0)
        entry.rules = frozenset([rule])
        backlog.done(entry)
    backlog.wake({"consistency"})
    assert (backlog.take(0).csr.name, backlog.take(0)) == ("a", None)


def test_what_another_replica_decided_leaves_the_queue():
    backlog = WorkQueue()
    backlog.put(csr("a", "w1"))
    backlog.drop("a")
    assert backlog.is_idle()
