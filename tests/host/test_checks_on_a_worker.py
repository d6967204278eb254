import json
import sys

import pytest

from kubejoin.lab import Worker

pytestmark = pytest.mark.root

SCRIPT = """
import json, sys
from pathlib import Path
from kubejoin.host.checks import judge
from kubejoin.host.facts import gather
from kubejoin.host.machine import this_machine
from kubejoin.kubelet.exit_causes import why_kubelet_died
from kubejoin.run import Run
from kubejoin.systems.kubeadm.advice import ADVICE

run = Run(60)
facts = gather(None, run)
found = judge(
    facts, ADVICE, server_release=facts.kubelet_release, node_ips=sys.argv[1:], swap_allowed=True,
    ignore=(),
)
facts.services.restart("kubelet")
while not (state := facts.services.state("kubelet")).failed and run.left():
    run.sleep(0.05)
died = why_kubelet_died(facts.services.log("kubelet"), state.exit_status, run.advice, "journalctl")
print(json.dumps({
    "findings": [finding.summary for finding in found],
    "address": str(facts.addresses[0]),
    "machine": this_machine(Path("/")).machine_id,
    "died": died.summary,
}))
"""


def test_a_healthy_worker_whose_kubelet_has_no_files_yet(worker: Worker) -> None:
    assert json.loads(worker.run(sys.executable, "-c", SCRIPT, worker.ip, check=True).stdout) == {
        "findings": [],
        "address": worker.ip,
        "machine": worker.machine_id,
        "died": "The kubelet stopped because it refuses its configuration.",
    }
