import itertools
import os
import re
import signal
import subprocess

import pytest
from support.cli import kubejoin, running

from kubejoin.lab import POD_GREETING

pytestmark = pytest.mark.lab


def test_the_demo_joins_a_node_with_a_bound_token_and_then_diagnoses_a_broken_join():
    proof = POD_GREETING if os.geteuid() == 0 else "system:node:demo-node"
    story, _, diagnosis = kubejoin("demo", output=None).succeeded().out.partition("$ kubejoin doctor join")
    assert re.findall(r"^FAIL +(\w+)", diagnosis, re.MULTILINE) == ["token"]
    assert re.findall(r"^error \[(.+?)\]", diagnosis, re.MULTILINE) == ["token-expired-or-unknown"]
    assert proof in story.rpartition("$ kubectl")[2]
    if os.geteuid() == 0:
        logs = ["$ kubectl logs hello", POD_GREETING]
        shown = [line for line in story.splitlines() if line.startswith("$ ") or line == POD_GREETING]
        upgrade = ["$ kubeadm upgrade node", "$ systemctl restart kubelet"]
        assert shown[-9:] == [*logs, "$ systemctl reboot", *logs, *upgrade, *logs]
    assert "$ kubejoin token create --node demo-node" in story
    assert re.findall(r"^kubejoin-(\w+)-.*Approved,Issued", story, re.MULTILINE) == ["client", "serving"]
    assert "certificate approve" not in story and "approver-absent" not in story


def test_the_lines_that_a_kept_demo_prints_join_a_folder():
    with running("demo", "--keep", output=None) as demo:
        lines = list(itertools.takewhile(lambda line: "--node trial" not in line, demo.stdout))
        script = [line for line in lines if line.startswith("export ")]
        script += ["line=$(kubejoin token create --node trial --ip 192.0.2.11)"]
        script += ['case "$line" in "kubejoin join 127.0.0.1:"*) ;; *) exit 9;; esac']
        script += ['test -n "$KUBEJOIN_ROOT"', "$line", "kubejoin status", "kubectl get csr"]
        done = subprocess.run(["sh", "-ec", "\n".join(script)], capture_output=True, text=True)
        demo.send_signal(signal.SIGINT)
        assert demo.wait() == 0
    assert done.returncode == 0 and "system:node:trial" in done.stdout, done.stderr
