from dataclasses import replace
from ipaddress import ip_address
from typing import Any

import pytest

from kubejoin.findings import Finding
from kubejoin.formats.version import Release
from kubejoin.host.checks import clock_finding, judge
from kubejoin.host.facts import Cgroups, HostFacts
from kubejoin.host.unit_state import UnitState
from kubejoin.systems.kubeadm.advice import ADVICE

V1 = Cgroups(1, frozenset({"cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids"}))
HEALTHY = HostFacts(
    privileged=True,
    kubelet_path="/usr/bin/kubelet",
    kubelet_release=Release(1, 34),
    cri_socket="unix:///run/c.sock",
    cgroups=Cgroups(2, frozenset({"cpu", "cpuset", "memory", "pids"})),
    addresses=(ip_address("192.0.2.7"), ip_address("2001:db8::7")),
    forwarding={4: True, 6: False},
    kubelet_unit=UnitState(True, False, True, 1, 3),
)
GIVEN = {
    "server_release": Release(1, 35),
    "node_ips": ["192.0.2.7"],
    "swap_allowed": False,
}


def findings(ignore: tuple[str, ...] = (), **changes: Any) -> list[Finding]:
    given: dict[str, Any] = {name: changes.pop(name, value) for name, value in GIVEN.items()}
    return judge(replace(HEALTHY, **changes), ADVICE, ignore=ignore, **given)


def test_healthy_hosts() -> None:
    assert findings() == []
    assert findings(cgroups=V1, server_release=None, node_ips=[]) == []
    assert findings(port_in_use=True, kubelet_unit=UnitState(True, True, False, None, 0)) == []
    assert findings(kubelet_unit=None) == []


@pytest.mark.parametrize(
    ("check", "cause", "changes"),
    [
        ("IsPrivilegedUser", "host-not-ready", {"privileged": False, "cri_problem": "Permission denied"}),
        ("KubeletVersion", "host-not-ready", {"kubelet_path": None, "kubelet_release": None}),
        ("KubeletVersion", "host-not-ready", {"kubelet_release": None}),
        ("KubeletVersion", "version-skew", {"server_release": Release(1, 33)}),
        ("CRI", "host-not-ready", {"cri_problem": "Connection refused"}),
        ("CRI", "host-not-ready", {"rival_sockets": ("unix:///a", "unix:///b")}),
        ("Swap", "host-not-ready", {"swap_devices": ("/swap",)}),
        ("SystemVerification", "host-not-ready", {"cgroups": Cgroups(2, frozenset({"cpu"}))}),
        ("SystemVerification", "host-not-ready", {"cgroups": V1, "kubelet_release": Release(1, 35)}),
        ("Port-10250", "leftover-state", {"port_in_use": True}),
        ("Service-kubelet", "host-not-ready", {"kubelet_unit": UnitState(False, False, False, None, 0)}),
        ("NodeIP", "node-ip-wrong", {"node_ips": ["192.0.2.8"]}),
        ("FileContent--proc-sys-net-ipv4-ip_forward", "host-not-ready", {"forwarding": {4: False}}),
        (
            "FileContent--proc-sys-net-ipv6-conf-default-forwarding",
            "host-not-ready",
            {"node_ips": ["2001:db8::7"]},
        ),
    ],
)
def test_each_check_is_named_and_can_be_ignored(check: str, cause: str, changes: dict[str, Any]) -> None:
    [found] = findings(("Other",), **changes)
    assert (found.cause, found.severity) == (cause, "error")
    assert f"--ignore-preflight-errors={check} " in found.evidence[-1]
    for name in (check.upper(), "all"):
        assert [each.severity for each in findings((name,), **changes)] == ["warning"]


def test_all_faults_are_reported_with_errors_first() -> None:
    found = findings(swap_devices=("/swap",), swap_allowed=None, port_in_use=True, node_ips=["127.0.0.1"])
    assert [each.cause for each in found] == ["leftover-state", "node-ip-wrong", "host-not-ready"]
    assert found[1].fix.endswith("--node-ip 192.0.2.7")


@pytest.mark.parametrize(
    ("kubelet", "server", "fine"),
    [(31, 34, True), (30, 34, False), (25, 28, True), (24, 26, True), (24, 27, False)],
)
def test_skew(kubelet: int, server: int, fine: bool) -> None:
    assert (findings(kubelet_release=Release(1, kubelet), server_release=Release(1, server)) == []) == fine


def test_clock() -> None:
    assert clock_finding(60) is None
    assert [clock_finding(-301, ignore).severity for ignore in ((), ["clock"])] == ["error", "warning"]
    slow, fast = clock_finding(-300), clock_finding(7200)
    assert slow and slow.severity == "warning" and "5m behind" in slow.summary
    assert fast and fast.severity == "error" and "2h ahead of" in fast.summary


def test_swap() -> None:
    found = [findings(swap_devices=("/swap",), swap_allowed=allowed) for allowed in (True, None, False)]
    assert [[each.severity for each in some] for some in found] == [[], ["warning"], ["error"]]
