import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.findings import Failure
from kubejoin.host.services import Services, UnitState, find_services, parse_state
from kubejoin.run import Run


@pytest.fixture(autouse=True)
def _only_stand_ins(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PATH", str(tmp_path))


def install(path: Path, script: str) -> None:
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def systemd(folder: Path, run: Run, cases: str = "") -> Services:
    script = f'echo "$@" >> "{folder}/calls"\ncase $1 in {cases} show) echo LoadState=loaded;; esac'
    install(folder / "systemctl", script)
    services = find_services(run)
    assert services
    return services


@pytest.mark.parametrize(
    ("values", "state"),
    [
        ("not-found inactive dead 0 0", UnitState(False, False, False, None, 0)),
        ("loaded inactive dead 0 0", UnitState(True, False, False, None, 0)),
        ("loaded active running 0 2", UnitState(True, True, False, None, 2)),
        ("loaded activating auto-restart 1 7", UnitState(True, False, True, 1, 7)),
        ("loaded failed failed 255 [not-set]", UnitState(True, False, True, 255, 0)),
    ],
)
def test_states(values: str, state: UnitState) -> None:
    names = ("LoadState", "ActiveState", "SubState", "ExecMainStatus", "NRestarts")
    assert parse_state("\n".join(map("=".join, zip(names, values.split(), strict=True)))) == state


@given(st.text())
def test_any_output_parses(text: str) -> None:
    assert parse_state(f"LoadState=loaded\nNRestarts={text}")


def test_hosts_without_systemd(tmp_path: Path) -> None:
    assert find_services(Run(5)) is None
    for script in ("echo 'Failed to connect to bus' >&2; exit 1", "echo 'Running in chroot' >&2"):
        install(tmp_path / "systemctl", script)
        assert find_services(Run(5)) is None


def test_restart_reloads_and_enables(tmp_path: Path) -> None:
    systemd(tmp_path, Run(5)).restart("kubelet")
    calls = (tmp_path / "calls").read_text().splitlines()
    assert calls[1:] == ["enable --no-reload kubelet", "daemon-reload", "restart kubelet"]


def test_a_failure_has_the_programs_words(tmp_path: Path) -> None:
    services = systemd(tmp_path, Run(5), "restart|stop) echo 'Unit is masked.' >&2; exit 1;;")
    for action in (services.restart, services.stop):
        with pytest.raises(Failure) as caught:
            action("kubelet")
        assert caught.value.finding.evidence == ("Unit is masked.",)
        assert "systemctl unmask kubelet" in caught.value.finding.fix


def test_a_unit_that_cannot_be_enabled_still_starts(tmp_path: Path) -> None:
    run = Run(5)
    systemd(tmp_path, run, "enable) echo Read-only >&2; exit 1;;").restart("kubelet")
    assert [(found.severity, found.evidence) for found in run.findings] == [("warning", ("Read-only",))]


def test_the_deadline_ends_a_hung_program(tmp_path: Path) -> None:
    started = time.monotonic()
    with pytest.raises(Failure) as caught:
        systemd(tmp_path, Run(0.3), "daemon-reload) exec /bin/sleep 60;;").restart("kubelet")
    assert "did not end" in caught.value.finding.evidence[0]
    assert time.monotonic() - started < 10


def test_the_log_is_read_after_the_deadline_too(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("KUBEJOIN_TOKEN", "secret")
    services = systemd(tmp_path, Run(0))
    assert services.log("kubelet") == []
    install(tmp_path / "journalctl", 'echo "-- Boot 1 --"; echo "$@" $KUBEJOIN_TOKEN')
    assert services.log("kubelet", 5) == ["-u kubelet -n 5 --no-pager -o cat"]


def test_a_program_inherits_no_secret(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    for name in ("TOKEN", "TARGET", "DISCOVERY_FILE"):
        monkeypatch.setenv(f"KUBEJOIN_{name}", "secret")
    services = systemd(
        tmp_path,
        Run(5),
        'restart) echo "[$KUBEJOIN_TOKEN$KUBEJOIN_TARGET$KUBEJOIN_DISCOVERY_FILE]"; exit 1;;',
    )
    with pytest.raises(Failure) as caught:
        services.restart("kubelet")
    assert caught.value.finding.evidence == ("[]",)
