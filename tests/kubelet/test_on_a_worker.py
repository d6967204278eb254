"""What kubejoin reads of a unit and a process is what real systemd runs."""

import json
import sys

import pytest

from kubejoin.lab import wait_for

pytestmark = pytest.mark.root

READ = """
import json
from kubejoin.host.root import Root
from kubejoin.kubelet.command_line import of_process, of_unit
lines = of_unit(Root()), of_process()
print(json.dumps([line and [[word for word, _ in line.arguments], line.folder, line.program] for line in lines]))
"""
UNIT = r"""
[Service]
WorkingDirectory=/srv
Environment="FROM_UNIT=--a=1 '--b=x y'" OVERRIDDEN=--lost=1
Environment=ONE=--c=\x41
EnvironmentFile=/etc/k.env
EnvironmentFile=-/etc/missing.env
ExecStart=/opt/kubelet /opt/wait.sh $FROM_UNIT \
# A comment in the middle.
  $OVERRIDDEN $SPREAD ${ONE} ${BARE} $BARE $EXPORTED $AFTER $ESCAPES --d=$ONE "--e=5%% $$ %N" --f='q r'
"""
ENV = r"""
; A comment.
OVERRIDDEN = '--g=2'
SPREAD="--h=1 \
--i=\"a b\"
 "
BARE=--j="k l" --m=n\ o
export EXPORTED=--p=1
AFTER="--q=1" # Not a comment.
ESCAPES="--r=\$s\\\\t\u"
"""


def read(worker):
    return json.loads(worker.run(sys.executable, "-c", READ, check=True).stdout)


def test_the_unit_reads_as_systemd_runs_it_and_only_roots_own_kubelet_counts(worker):
    worker.set_kubelet_unit(UNIT)
    worker.write("/etc/k.env", ENV)
    worker.write("/opt/wait.sh", "sleep 600\n")
    worker.run("cp", "/bin/dash", "/opt/kubelet", check=True)
    impostors = {
        "user": ["--uid=nobody", "/opt/kubelet", "/opt/wait.sh"],
        "container": ["unshare", "--pid", "--fork", "/opt/kubelet", "/opt/wait.sh"],
        "version": ["/opt/kubelet", "/opt/wait.sh", "--version"],
    }
    for name, argv in impostors.items():
        worker.run("systemd-run", f"--unit={name}", "--property=KillSignal=SIGKILL", *argv, check=True)
    wait_for(lambda: worker.run("pgrep", "-cx", "kubelet").stdout.strip() == "3", "the other processes")
    expected, running = read(worker)
    assert running is None and "--i=a b" in expected[0]

    worker.run("systemctl", "start", "kubelet", check=True)
    assert wait_for(lambda: read(worker)[1], "the unit's process") == expected
