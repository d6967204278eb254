"""The MicroK8s snap on this machine: its argument files and its services."""

import re
import shutil
from collections.abc import Mapping
from contextlib import suppress

from kubejoin.findings import Cause, Failure, Malformed, command, error
from kubejoin.formats.version import Release
from kubejoin.host.programs import ProgramResult, execute
from kubejoin.host.reading import read_file
from kubejoin.host.root import Root
from kubejoin.host.unit_state import UnitState
from kubejoin.run import Run

DATA = "/var/snap/microk8s/current"
COMMON = "/var/snap/microk8s/common"
_MOUNTS = ("/var/lib/snapd/snap/microk8s/current", "/snap/microk8s/current")  # Fedora's, and Ubuntu's.
_QUESTION_SECONDS = 15.0


def read_text(root: Root, logical: str) -> str:
    """Empty for a file that is missing or unreadable."""
    with suppress(Malformed):
        return read_file(root.path(logical)).decode(errors="replace")
    return ""


def _split(line: str) -> tuple[str, str]:
    name, *value = re.split(r"[=\s]+", line.strip(), maxsplit=1)
    return name, "".join(value).strip("\"'")


def argument(text: str, name: str) -> str | None:
    """A flag's value in an argument file, which has `--name=value` or `--name value` on each line."""
    return dict(map(_split, text.splitlines())).get(f"--{name}")


def with_arguments(text: str, changes: Mapping[str, str | None]) -> str:
    """`text` with each flag set in its place or at the end, or dropped for None."""
    left = {f"--{name}": value for name, value in changes.items()}
    lines = []
    for line in text.splitlines():
        flag = _split(line)[0]
        if flag.removeprefix("--") not in changes:
            lines.append(line)
        elif (value := left.pop(flag, None)) is not None:
            lines.append(f"{flag}={value}")
    lines += [f"{flag}={value}" for flag, value in left.items() if value is not None]
    return "".join(f"{line}\n" for line in lines)


def installed_release(root: Root) -> Release | None:
    for mount in _MOUNTS:
        if found := re.search(r"(?m)^version:(.*)", read_text(root, f"{mount}/meta/snap.yaml")):
            return Release.find(found[1])
    return None


def agent_port(root: Root) -> int | None:
    """The port of this machine's own cluster agent, if it has one."""
    bind = argument(read_text(root, f"{DATA}/args/cluster-agent"), "bind") or ""
    found = re.search(":([0-9]{1,5})$", bind)
    return int(found[1]) if found else None


def find_snap(run: Run) -> "Snap | None":
    program = shutil.which("snap")
    return Snap(program, run) if program else None


class Snap:
    """Units go by systemd's names for them, such as `snap.microk8s.daemon-kubelite`."""

    def __init__(self, program: str, run: Run) -> None:
        self._program, self._run = program, run

    def state(self, unit: str) -> UnitState:
        app = _app(unit)
        outcome = execute([self._program, "services", app.partition(".")[0]], _QUESTION_SECONDS)
        if not outcome.ok:
            raise _failure(outcome, "services", app)
        row = next((row for row in map(str.split, outcome.output.splitlines()) if row[:1] == [app]), [])
        running = row[2:3] == ["active"]
        # snap does not distinguish a service that died from one that was stopped.
        return UnitState(bool(row), running, failed=bool(row) and not running, exit_status=None, restarts=0)

    def restart(self, unit: str) -> None:
        self._change("restart", unit)

    def stop(self, unit: str) -> None:
        self._change("stop", unit)

    def log(self, unit: str, lines: int = 200) -> list[str]:
        outcome = execute([self._program, "logs", f"-n={lines}", _app(unit)], _QUESTION_SECONDS)
        return [re.sub(r"^\S+ \S+\[\d+\]: ", "", line) for line in outcome.output.splitlines()]

    def _change(self, verb: str, unit: str) -> None:
        self._run.detail("service", command("snap", verb, _app(unit)))
        outcome = execute([self._program, verb, _app(unit)], self._run.left())
        if not outcome.ok and self.state(unit).exists:  # Releases differ in the services that they have.
            raise _failure(outcome, verb, _app(unit))


def _app(unit: str) -> str:
    return unit.removeprefix("snap.")


def _failure(outcome: ProgramResult, verb: str, app: str) -> Failure:
    return Failure(
        error(
            Cause.HOST_NOT_READY,
            f"{command('snap', verb, app)} failed.",
            *outcome.words(),
            fix=f"See what is wrong with {command('snap', 'logs', app)}, then run the same command again.",
        )
    )
