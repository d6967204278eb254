"""What runs in a machine lacks the means to change the host. No test here tries anything that would."""

import sys
from pathlib import Path

import pytest

from kubejoin.lab.cache import cache_dir

pytestmark = pytest.mark.root

CAPABILITIES = {"sys_module": 16, "sys_rawio": 17, "sys_boot": 22, "sys_time": 25, "syslog": 34}


def held(status):
    """Those of `CAPABILITIES` that are in any set of a process."""
    sets = [int(line.split()[1], 16) for line in status.splitlines() if line.startswith("Cap")]
    assert len(sets) == 5
    return {name for name, bit in CAPABILITIES.items() if any(mask >> bit & 1 for mask in sets)}


def test_systemd_its_units_and_entered_commands_cannot_reboot_load_modules_or_set_the_clock(worker):
    for _ in range(2):
        for command in (
            ["cat", "/proc/1/status"],
            ["cat", "/proc/self/status"],
            ["systemd-run", "--pipe", "--quiet", "cat", "/proc/self/status"],
        ):
            assert held(worker.run(*command, check=True).stdout) == set(), command
        worker.reboot()


def test_the_owner_keeps_its_own_capabilities(net_cluster):
    before = held(Path("/proc/thread-self/status").read_text())
    with net_cluster.worker("confined") as worker:
        worker.run("true", check=True)
    assert held(Path("/proc/thread-self/status").read_text()) == before


def test_the_only_kernel_settings_that_can_be_written_are_its_networks_and_stand_ins(worker):
    search = "find /proc/[a-z]* /sys -path /sys/fs/cgroup -prune -o -path /proc/sys/net -prune -o -type f -writable"
    writable = worker.run("sh", "-c", f"{search} -perm /222 -exec stat -f -c '%T %n' {{}} +").stdout
    kinds = {path: kind for kind, path in map(str.split, writable.splitlines())}
    assert "/proc/sys/kernel/panic" in kinds
    assert [path for path, kind in kinds.items() if kind in ("proc", "sysfs")] == []


def test_it_has_none_of_the_hosts_devices(worker):
    devices = "find /dev -xdev ( -type b -o -type c ) -exec stat --format=%t:%T {} +"
    null_zero_full_random_tty = {"1:3", "1:5", "1:7", "1:8", "1:9", "5:0"}
    assert set(worker.run(*devices.split(), check=True).stdout.split()) == null_zero_full_random_tty


def test_of_the_hosts_folders_it_can_write_only_in_the_temporary_one(worker, tmp_path):
    for folder in (sys.prefix, cache_dir(), Path(__file__).parent):
        assert worker.run("test", "-d", folder, "-a", "!", "-w", folder).returncode == 0, folder
    worker.run("touch", tmp_path / "shared", check=True)
    assert (tmp_path / "shared").exists()


def test_no_rule_of_its_system_empties_the_temporary_folder(worker):
    rules = worker.run("systemd-tmpfiles", "--cat-config", check=True).stdout.splitlines()
    assert rules and [rule for rule in rules if " /tmp" in rule and not rule.startswith("#")] == []
