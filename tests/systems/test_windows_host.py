"""What kubejoin asks of Windows, against stand-ins for its service manager, its links and schtasks.exe."""

import os
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import windows

from kubejoin.commands import timer
from kubejoin.findings import Failure
from kubejoin.host import files, machine, windows_files, windows_services
from kubejoin.host.files import apply_all
from kubejoin.host.root import Root
from kubejoin.host.windows_services import RUNNING, STARTING, STOPPED, WindowsServices
from kubejoin.kubelet.settings import KubeletSettings
from kubejoin.lifecycle.ledger import Ledger
from kubejoin.lifecycle.node import LocalNode
from kubejoin.lifecycle.record import Original, Record
from kubejoin.lifecycle.writer import Changes
from kubejoin.options import RenewOptions
from kubejoin.run import Run
from kubejoin.systems.kubeadm.profile import KubeletProfile
from kubejoin.systems.windows import profile as windows_profile
from kubejoin.systems.windows.profile import WindowsProfile
from kubejoin.systems.windows.script import name_in_settings


def windows_error(code):
    problem = OSError(0, f"error {code}")
    problem.winerror = code
    return problem


class Manager:
    """The service manager's API as Microsoft documents it. Every other service depends on the kubelet."""

    def __init__(self):
        self.states = {"kubelet": RUNNING, "kube-proxy": RUNNING, "by-hand": STOPPED}
        self.refusals, self.broken = 0, set()

    def query(self, name, status):
        status._obj.state = self.states[name]

    def configuration(self, name, buffer, *_):
        buffer[1] = 3 if name == "by-hand" else 2  # SERVICE_DEMAND_START, SERVICE_AUTO_START

    def control(self, name, *_):
        if self.states[name] == STARTING:
            self.refusals += 1
            self.states[name] = RUNNING if self.refusals == 2 else STARTING
            raise windows_error(1052)
        if self.dependents_of(name, 1):
            raise windows_error(1051)
        self.states[name] = STOPPED

    def start(self, name, *_):
        if name in self.broken:
            raise windows_error(1053)
        self.states |= {"kubelet": RUNNING, name: RUNNING}

    def dependents_of(self, name, which):
        others = [each for each in self.states if name == "kubelet" != each]
        return [each for each in others if which & (2 if self.states[each] == STOPPED else 1)]

    def dependents(self, name, which, found, _size, _needed, count):
        count._obj.value = len(names := self.dependents_of(name, which))
        for number, each in enumerate(names):
            found[number].name = each


@pytest.fixture
def manager(monkeypatch):
    stand_in = Manager()
    calls = {
        "_service": contextmanager(lambda name, _access: (yield name)),
        "_query": stand_in.query,
        "_query_configuration": stand_in.configuration,
        "_control": stand_in.control,
        "_start": stand_in.start,
        "_list_dependents": stand_in.dependents,
    }
    for name, call in calls.items():
        monkeypatch.setattr(windows_services, name, call)
    return stand_in


def test_leave_starts_again_what_it_stopped_with_the_kubelet(manager, monkeypatch, tmp_path):
    monkeypatch.setattr(windows_profile, "find_services", WindowsServices)
    windows.put(tmp_path / windows.CONFIG, b"")
    before, run = dict(manager.states), Run(5)
    service = WindowsProfile(Root(tmp_path), {}, KubeletSettings()).service(run)
    service.stop()
    assert set(manager.states.values()) == {STOPPED}
    service.resume_earlier_role()
    assert (manager.states, run.findings) == (before, [])


def test_a_service_that_is_starting_is_waited_for(manager):
    manager.states["kubelet"] = STARTING
    WindowsServices(Run(5)).stop("kubelet")
    assert (manager.states["kubelet"], manager.refusals) == (STOPPED, 2)


def test_what_a_failed_restart_left_stopped_is_named_then_and_by_the_next(manager):
    manager.broken = {"kubelet"}
    with pytest.raises(Failure):
        WindowsServices(first := Run(5)).restart("kubelet")
    manager.broken = set()
    WindowsServices(second := Run(5)).restart("kubelet")
    for run in (first, second):
        (finding,) = run.findings
        assert finding.fix.endswith("Start-Service kube-proxy")


@pytest.mark.parametrize(
    "target", ["\\\\?\\C:\\pki\\one.pem", "C:\\pki\\one.pem", "\\pki\\one.pem", "\\\\?\\c:\\pki\\current.pem"]
)
def test_a_link_that_windows_made_stays_under_the_root(tmp_path, target):
    windows.put(tmp_path / "pki/one.pem", b"")
    (tmp_path / "pki/current.pem").symlink_to("one.pem")
    (tmp_path / "link").symlink_to(target)
    assert Root(tmp_path).locate("link", tmp_path) == tmp_path / "pki/one.pem"


@pytest.mark.parametrize(
    ("written", "read"), [("C:\\k\\a", "\\\\?\\C:\\k\\a"), ("\\\\nas\\k", "\\\\?\\UNC\\nas\\k"), ("a", "a")]
)
def test_a_link_is_in_place_although_windows_spells_its_target_otherwise(
    tmp_path, monkeypatch, written, read
):
    monkeypatch.setattr(files, "system", windows_files)
    (link := tmp_path / "link").symlink_to(read)
    assert files.satisfies(files.observe(link), files.Link(link, written))


@pytest.mark.parametrize(
    ("kind", "scripts", "variable", "name"),
    [
        (KubeletProfile, {windows.START_KUBELET: windows.start_kubelet("$(hostname)")}, None, "this-pc"),
        (KubeletProfile, {windows.START_KUBELET: windows.start_kubelet("$mine")}, None, None),
        (
            KubeletProfile,
            {windows.START_KUBELET: "kubelet --hostname-override=a $global:KubeletArgs"},
            None,
            None,
        ),
        (WindowsProfile, {windows.SETTINGS: windows.settings()}, "set", "this-pc"),
        (WindowsProfile, {windows.SETTINGS: windows.settings(calico="3.30")}, None, "this-pc"),
        (WindowsProfile, {windows.SETTINGS: windows.settings(calico="3.30")}, "set", "set"),
        (WindowsProfile, {windows.SETTINGS: windows.settings("'a.b'", calico="3.30")}, None, "a.b"),
        (WindowsProfile, {windows.SETTINGS: windows.settings("Get-Name")}, None, None),
        (WindowsProfile, {windows.SETTINGS: windows.settings('"a"') + windows.settings('"b"')}, None, None),
        (WindowsProfile, {}, None, None),
    ],
)
def test_the_name_that_a_script_gives_on_the_machine_itself(
    tmp_path, monkeypatch, kind, scripts, variable, name
):
    class Machine(Root):
        is_host = True

    monkeypatch.setattr(machine, "hostname", lambda: "this-pc")
    monkeypatch.setattr(os, "environ", {"NODENAME": variable} if variable else {})
    for path, text in {windows.SCRIPT: windows.script(), **scripts}.items():
        windows.put(tmp_path / path, text.encode())
    assert kind(Machine(tmp_path), {}, KubeletSettings()).given_flags().get("hostname-override") == name


@given(
    st.lists(
        st.sampled_from(["$env:NODENAME", "=", " ", "\n", "#", "<#", '"', "a", "$(hostname)"]), max_size=12
    )
)
def test_any_settings_give_a_plain_name_or_none(words):
    assert set(name_in_settings("".join(words), "a", None) or "a") == {"a"}


@pytest.fixture
def schtasks(tmp_path, monkeypatch):
    """Keeps the registered task as the file that this returns."""
    task, program = tmp_path / "task", tmp_path / "System32/schtasks.exe"
    cases = f'/Create) echo "$@" > {task};; /Query) test -e {task};; /Delete) /bin/rm {task};;'
    windows.put(program, f"#!/bin/sh\ncase $1 in {cases} esac\n".encode())
    program.chmod(0o755)
    monkeypatch.setenv("SYSTEMROOT", str(tmp_path))
    monkeypatch.setattr(timer, "is_windows", lambda: True)
    return task


def test_the_scheduled_task_is_registered_and_removed(schtasks, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", "C:\\Program Files\\R&D\\python.exe")
    monkeypatch.setattr(timer, "_TASKS", str(tmp_path))
    node = LocalNode(WindowsProfile(Root(), {}, KubeletSettings()), Ledger(Root(tmp_path)), ())
    lifecycle = SimpleNamespace(
        node=node, add_files=apply_all, observed=SimpleNamespace(control_plane=None), changes=Changes()
    )

    def install(**options):
        timer.install(lifecycle, Run(5), RenewOptions(**options), actions := [])
        return [action["why"] for action in actions]

    file, wanted = tmp_path / "kubejoin-renew.xml", {"approve": True, "metrics_file": "/a b.prom"}
    assert install(**wanted, dry_run=True) == ["The node has none."] and not file.exists()
    assert install(**wanted) == ["The node has none."]
    assert schtasks.read_text() == f"/Create /TN kubejoin-renew /XML {file} /F\n"
    task = ElementTree.fromstring(file.read_bytes())
    assert [task.findtext(f".//{{*}}{name}") for name in ("UserId", "Interval", "Command", "Arguments")] == [
        *("S-1-5-18", "PT1H", '"C:\\Program Files\\R&D\\python.exe"'),
        '-m kubejoin renew --approve --metrics-file "/a b.prom"',
    ]
    assert task.findtext(".//{*}BootTrigger/{*}Repetition/{*}Interval") == "PT1M"
    schtasks.write_text("untouched")
    assert install(**wanted) == [] and schtasks.read_text() == "untouched"
    schtasks.unlink()
    assert install(**wanted) == ["It is installed, but stopped or disabled."] and schtasks.exists()
    record = Record("join", "leaving", "windows", "w", "", (), originals=(Original(str(file), "absent"),))
    for _ in range(2):  # A leave may be run again.
        timer.stop(node, record, Run(5))
        assert not schtasks.exists()

    (tmp_path / "System32/schtasks.exe").write_text("#!/bin/sh\necho 'Access is denied.' >&2; exit 1\n")
    with pytest.raises(Failure) as caught:
        install()
    assert caught.value.finding.evidence == ("Access is denied.",)
