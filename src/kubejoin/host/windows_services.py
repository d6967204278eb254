"""Windows' service manager, through its API: what sc.exe prints depends on the system's language."""

import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kubejoin.findings import Cause, Failure, error
from kubejoin.host.root import Root
from kubejoin.host.unit_state import UnitState
from kubejoin.host.windows_api import BOOL, DWORD, HANDLE, POINTER, TEXT, code_of, function
from kubejoin.run import Run

STOPPED, STARTING, STOPPING, RUNNING, PAUSED = 1, 2, 3, 4, 7
_QUERY, _DEPENDENTS, _START, _STOP = 0x4, 0x8, 0x10, 0x20
_DENIED, _ALREADY_RUNNING, _NO_SUCH_SERVICE, _BUSY, _NOT_ACTIVE = 5, 1056, 1060, 1061, 1062
_OWN_EXIT_CODE, _NEVER_STARTED = 1066, 1077
# Where Calico's and kubeadm's scripts have NSSM put a service's output.
_LOGS = ("/k/{}.err.log", "/var/log/{0}/{0}.err.log")
_LOG_BYTES = 2**18

_open_manager = function("advapi32", "OpenSCManagerW", HANDLE, TEXT, TEXT, DWORD)
_open_service = function("advapi32", "OpenServiceW", HANDLE, HANDLE, TEXT, DWORD)
_close = function("advapi32", "CloseServiceHandle", BOOL, HANDLE)
_query = function("advapi32", "QueryServiceStatus", BOOL, HANDLE, POINTER)
_control = function("advapi32", "ControlService", BOOL, HANDLE, DWORD, POINTER)
_start = function("advapi32", "StartServiceW", BOOL, HANDLE, DWORD, POINTER)
_list_dependents = function(
    "advapi32", "EnumDependentServicesW", BOOL, HANDLE, DWORD, POINTER, DWORD, POINTER, POINTER
)


class _Status(ctypes.Structure):
    _fields_ = tuple(
        (name, DWORD) for name in ("kind", "state", "controls", "code", "own_code", "checkpoint", "wait")
    )


class _Dependent(ctypes.Structure):
    _fields_ = (("name", TEXT), ("title", TEXT), ("status", _Status))


def unit_state(state: int, code: int, own_code: int) -> UnitState:
    """NSSM shows a service as paused while it waits to restart a program that died."""
    status = {_OWN_EXIT_CODE: own_code, _NEVER_STARTED: 0}.get(code, code)
    failed = state == PAUSED or (state == STOPPED and status != 0)
    return UnitState(True, state in (STARTING, RUNNING), failed, status or None, restarts=0)


class WindowsServices:
    """Whether a service starts at boot is left as its installer set it."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def state(self, unit: str) -> UnitState:
        with _explained("query", unit):
            try:
                status = _status(unit)
            except OSError as problem:
                if code_of(problem) != _NO_SUCH_SERVICE:
                    raise
                return UnitState(False, False, False, None, 0)
        return unit_state(status.state, status.code, status.own_code)

    def restart(self, unit: str) -> None:
        with _explained("restart", unit):
            for name in reversed(self._stop_with_dependents(unit)):
                self._run.detail("service", f"Start-Service {name}")
                with _service(name, _START) as service, _tolerating(_ALREADY_RUNNING):
                    _start(service, 0, None)

    def stop(self, unit: str) -> None:
        with _explained("stop", unit), _tolerating(_NO_SUCH_SERVICE):
            self._stop_with_dependents(unit)

    def log(self, unit: str, lines: int = 200) -> list[str]:
        for logical in _LOGS:
            with suppress(OSError), Root().path(logical.format(unit)).open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_BYTES))
                return file.read().decode(errors="replace").splitlines()[-lines:]
        return []

    def _stop_with_dependents(self, unit: str) -> list[str]:
        """Windows stops no service while one that depends on it runs, as kube-proxy may."""
        names = [*_running_dependents(unit), unit]
        for name in names:
            self._run.detail("service", f"Stop-Service {name}")
            while (state := _status(name).state) != STOPPED:
                if state != STOPPING:
                    with _service(name, _STOP) as service, _tolerating(_BUSY, _NOT_ACTIVE):
                        _control(service, 1, ctypes.byref(_Status()))
                if not self._run.left():
                    raise TimeoutError(0, f"{name} did not stop in time")
                time.sleep(0.1)
        return names


def _status(unit: str) -> _Status:
    status = _Status()
    with _service(unit, _QUERY) as service:
        _query(service, ctypes.byref(status))
    return status


def _running_dependents(unit: str) -> list[str]:
    """In the order in which they can be stopped."""
    found, needed, count = (_Dependent * 1024)(), DWORD(), DWORD()
    with _service(unit, _DEPENDENTS) as service:
        _list_dependents(service, 1, found, ctypes.sizeof(found), ctypes.byref(needed), ctypes.byref(count))
    return [entry.name for entry in found[: count.value]]


@contextmanager
def _service(unit: str, access: int) -> Iterator[int]:
    manager = _open_manager(None, None, 1)
    try:
        service = _open_service(manager, unit, access)
        try:
            yield service
        finally:
            _close(service)
    finally:
        _close(manager)


@contextmanager
def _tolerating(*codes: int) -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        if code_of(problem) not in codes:
            raise


@contextmanager
def _explained(verb: str, unit: str) -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        step = {
            _DENIED: "Open PowerShell as Administrator",
            _NO_SUCH_SERVICE: f"Install the {unit} service (Calico's install-kube-services.ps1 does)",
        }.get(code_of(problem), f"See what is wrong with `Get-Service {unit}` and correct it")
        raise Failure(
            error(
                Cause.HOST_NOT_READY,
                f"Windows could not {verb} the {unit} service.",
                problem.strerror or str(problem),
                fix=f"{step}, then run the same command again.",
            )
        ) from None
