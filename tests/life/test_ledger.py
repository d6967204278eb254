from kubejoin.host import files
from kubejoin.host.root import Root
from kubejoin.lifecycle.ledger import Ledger
from kubejoin.lifecycle.record import Record


def test_a_killed_runs_draft_goes_although_the_next_run_writes_another_name(tmp_path):
    ledger, store = Ledger(Root(tmp_path), None, ()), tmp_path / "pki"
    store.mkdir()
    record = ledger.watch(Record("repair", "joined", "kubelet", "n", "", (), {}), [store / "monday.pem"])
    files.draft_of(store / "monday.pem").write_text("a key")
    (anothers := files.draft_of(store / "unrecorded")).write_text("another run's")
    ledger.install(record, [files.File(store / "tuesday.pem", b"another key")])
    assert set(store.iterdir()) == {anothers, store / "tuesday.pem"}
