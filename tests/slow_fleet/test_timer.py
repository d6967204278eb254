"""The renewal timer under a real systemd: reruns, an upgrade, and the boot of an expired node."""

import pytest
from support.aging import EXPIRED, minted, put_in_store
from support.node import CLIENT, certificate
from support.real_node import RealNode

from kubejoin.lab import wait_for

pytestmark = pytest.mark.root

UNITS = "/etc/systemd/system"
TIMER, HOURLY, BOOT = "kubejoin-renew.timer", "kubejoin-renew.service", "kubejoin-renew-boot.service"
METRICS = "/var/tmp/node.prom"


@pytest.fixture
def node(net_cluster, worker):
    joined = RealNode(net_cluster, worker)
    joined.join()
    return joined


def show(node, unit, name):
    return node.execute("systemctl", "show", unit, "--value", f"-p{name}").stdout.strip()


def install(node, *flags):
    result = node.run("renew", "--install-timer", "--metrics-file", METRICS, *flags).succeeded().result
    return result["changed"], [action["what"] for action in result["actions"]]


def age_client(node, share):
    put_in_store(node.worker.path(CLIENT, follow=False), minted(node.cluster.ca, node.name, share))


def test_a_rerun_changes_only_what_is_not_in_force(node):
    assert install(node) == (True, ["renewal timer"])
    since = show(node, TIMER, "ActiveEnterTimestampMonotonic")
    assert install(node) == (False, [])
    assert show(node, TIMER, "ActiveEnterTimestampMonotonic") == since

    as_released = f"rm {UNITS}/{BOOT} {UNITS}/multi-user.target.wants/{BOOT}; systemctl daemon-reload"
    killed_before_its_reload = f"touch {UNITS}/{HOURLY}"
    for change in (
        f"systemctl stop {TIMER}",
        f"systemctl disable {TIMER}",
        as_released,
        killed_before_its_reload,
    ):
        node.execute("sh", "-c", change)
        assert install(node, "--dry-run") == (False, ["renewal timer"]), change
        assert install(node) == (True, ["renewal timer"]), change
        assert install(node) == (False, []), change
        assert (show(node, TIMER, "ActiveState"), show(node, BOOT, "UnitFileState")) == ("active", "enabled")


def test_a_run_that_fails_at_boot_is_repeated_until_it_succeeds(node):
    install(node)
    age_client(node, EXPIRED)
    node.worker.reboot()
    wait_for(lambda: show(node, BOOT, "SubState") == "auto-restart", "a failed run", 90)
    assert show(node, "multi-user.target", "ActiveState") == "active"
    assert "kubejoin_ok 0\n" in node.worker.path(METRICS).read_text()

    age_client(node, 0.95)
    old = certificate(node.worker.path(CLIENT))
    wait_for(lambda: show(node, BOOT, "SubState") == "dead", "a run that succeeds", 150)
    assert show(node, BOOT, "Result") == "success"
    assert certificate(node.worker.path(CLIENT)).not_valid_after_utc > old.not_valid_after_utc
    assert "kubejoin_ok 1\n" in node.worker.path(METRICS).read_text()


def test_the_tries_at_boot_end_and_leave_removes_the_failed_unit(node):
    install(node)
    # Only the pause and the program are replaced, so that all the tries take a moment.
    quick = "[Service]\nRestartSec=10ms\nExecStart=\nExecStart=/bin/sh -c 'echo >>/var/tmp/tries; exit 3'\n"
    node.execute("mkdir", f"{UNITS}/{BOOT}.d")
    node.worker.write(f"{UNITS}/{BOOT}.d/quick.conf", quick)
    node.worker.reboot()
    wait_for(lambda: show(node, BOOT, "ActiveState") == "failed", "the last try", 90)
    assert len(node.worker.path("/var/tmp/tries").read_text()) == 40
    assert show(node, TIMER, "ActiveState") == "active"

    node.execute("rm", "-r", f"{UNITS}/{BOOT}.d")
    node.run("leave").succeeded()
    assert node.execute("find", UNITS, "-name", "kubejoin*").stdout == ""
    assert "kubejoin-renew" not in node.execute("systemctl", "list-units", "--all").stdout
