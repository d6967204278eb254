"""Windows' service manager, through its API: what sc.exe prints depends on the system's language."""

import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kubejoin.findings import Cause, Failure, command, error, warning
from kubejoin.host.root import Root
from kubejoin.host.unit_state import UnitState
from kubejoin.host.windows_api import BOOL, DWORD, HANDLE, POINTER, TEXT, code_of, function
from kubejoin.run import Run

STOPPED, STARTING, STOPPING, RUNNING, PAUSED = 1, 2, 3, 4, 7
_CONFIGURATION, _QUERY, _DEPENDENTS, _START, _STOP = 0x1, 0x4, 0x8, 0x10, 0x20
_DENIED, _ALREADY_RUNNING, _NO_SUCH_SERVICE, _BUSY, _NOT_ACTIVE = 5, 1056, 1060, 1061, 1062
_NOT_YET_STOPPABLE, _OWN_EXIT_CODE, _NEVER_STARTED = 1052, 1066, 1077
_ACTIVE, _INACTIVE = 1, 2
_AUTOMATIC = 2
# Where Calico's and kubeadm's scripts have NSSM put a service's output.
_LOGS = ("/k/{}.err.log", "/var/log/{0}/{0}.err.log")
_LOG_BYTES = 2**18

_open_manager = function("advapi32", "OpenSCManagerW", HANDLE, TEXT, TEXT, DWORD)
_open_service = function("advapi32", "OpenServiceW", HANDLE, HANDLE, TEXT, DWORD)
_close = function("advapi32", "CloseServiceHandle", BOOL, HANDLE)
_query = function("advapi32", "QueryServiceStatus", BOOL, HANDLE, POINTER)
_query_configuration = function("advapi32", "QueryServiceConfigW", BOOL, HANDLE, POINTER, DWORD, POINTER)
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
    """Whether a service starts at boot is left as its installer set it.

    Windows stops no service while one that depends on it runs, as kube-proxy may. Those are stopped first,
    and the next `restart` starts them again.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._stopped_with: dict[str, list[str]] = {}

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
            try:
                self._stop_with_dependents(unit)
                for name in [unit, *reversed(self._stopped_with.pop(unit))]:
                    self._run.detail("service", f"Start-Service {name}")
                    with _service(name, _START) as service, _tolerating(_ALREADY_RUNNING):
                        _start(service, 0, None)
            finally:
                self.note_stopped_dependents(unit)

    def note_stopped_dependents(self, unit: str) -> None:
        """Name those that start at boot and are stopped, as a run that failed or was killed leaves them."""
        with suppress(OSError):
            for name in filter(_starts_at_boot, reversed(_dependents(unit, _INACTIVE))):
                summary = f"The {name} service depends on {unit}, and is stopped."
                fix = f"Once {unit} works, run: {command('Start-Service', name)}"
                self._run.note(warning(Cause.AGENT_NOT_STARTED, summary, fix=fix))

    def stop(self, unit: str) -> None:
        with _explained("stop", unit), _tolerating(_NO_SUCH_SERVICE):
            self._stop_with_dependents(unit)

    def log(self, unit: str, lines: int = 200) -> list[str]:
        for logical in _LOGS:
            with suppress(OSError), Root().path(logical.format(unit)).open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_BYTES))
                return file.read().decode(errors="replace").splitlines()[-lines:]
        return []

    def _stop_with_dependents(self, unit: str) -> None:
        running = _dependents(unit, _ACTIVE)
        self._stopped_with[unit] = list(dict.fromkeys([*self._stopped_with.get(unit, ()), *running]))
        for name in [*running, unit]:
            self._run.detail("service", f"Stop-Service {name}")
            has_refused = False
            while (state := _status(name).state) != STOPPED:
                if state != STOPPING and not _ask_to_stop(name) and not has_refused:
                    has_refused = True
                    self._run.say("service", f"{name} is not ready to stop; waiting for it")
                if not self._run.left():
                    raise TimeoutError(0, f"{name} did not stop in time")
                time.sleep(0.1)


def _ask_to_stop(unit: str) -> bool:
    """Whether it took the request. One that is still starting does not."""
    with _service(unit, _STOP) as service, _tolerating(_BUSY, _NOT_YET_STOPPABLE):
        with _tolerating(_NOT_ACTIVE):
            _control(service, 1, ctypes.byref(_Status()))
        return True
    return False


def _status(unit: str) -> _Status:
    status = _Status()
    with _service(unit, _QUERY) as service:
        _query(service, ctypes.byref(status))
    return status


def _starts_at_boot(unit: str) -> bool:
    configuration = (DWORD * 2048)()  # At most 8 KB, of which the start type is the second field.
    with _service(unit, _CONFIGURATION) as service:
        _query_configuration(service, configuration, ctypes.sizeof(configuration), ctypes.byref(DWORD()))
    return bool(configuration[1] == _AUTOMATIC)


def _dependents(unit: str, state: int) -> list[str]:
    """In the order in which they can be stopped."""
    found, needed, count = (_Dependent * 1024)(), DWORD(), DWORD()
    with _service(unit, _DEPENDENTS) as service:
        _list_dependents(
            service, state, found, ctypes.sizeof(found), ctypes.byref(needed), ctypes.byref(count)
        )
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
