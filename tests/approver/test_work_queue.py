from kubejoin.approver.work_queue import WorkQueue
from kubejoin.kube.csr import Csr


def csr(name, requester, version="1"):
    return Csr(
        {"metadata": {"name": name, "uid": name, "resourceVersion": version}, "spec": {"username": requester}}
    )


def test_a_flood_holds_two_workers_and_others_take_their_turn():
    queue = WorkQueue()
    for number in range(1000):
        queue.put(csr(f"flood-{number}", "noisy"))
    queue.put(csr("quiet-1", "quiet"))
    taken = [queue.take(0) for _ in range(4)]
    assert [entry and entry.csr.name for entry in taken] == ["flood-999", "quiet-1", "flood-998", None]


def test_a_change_during_a_look_brings_another_look():
    queue = WorkQueue()
    queue.put(csr("a", "w1"))
    entry = queue.take(0)
    queue.put(csr("a", "w1", version="2"))
    assert queue.take(0) is None
    queue.done(entry)
    assert queue.take(0).csr.version == "2"


def test_only_requests_that_a_changed_rule_stopped_are_woken():
    queue = WorkQueue()
    for name, rule in (("a", "consistency"), ("b", "shape")):
        queue.put(csr(name, name))
        entry = queue.take(0)
        entry.rules = frozenset([rule])
        queue.done(entry)
    queue.wake({"consistency"})
    assert (queue.take(0).csr.name, queue.take(0)) == ("a", None)


def test_what_another_replica_decided_leaves_the_queue():
    queue = WorkQueue()
    queue.put(csr("a", "w1"))
    queue.drop("a")
    assert queue.is_idle()
