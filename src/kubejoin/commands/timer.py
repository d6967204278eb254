"""A systemd timer, or on Windows a scheduled task, that runs `kubejoin renew`, for agents that never renew."""

import site
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from kubejoin.findings import Cause, Failure, command, info, unsupported, warning
from kubejoin.host import windows_tasks
from kubejoin.host.files import PUBLIC, File, Link, State
from kubejoin.host.machine import is_windows, read_text
from kubejoin.host.root import Root
from kubejoin.host.services import Systemd, find_services
from kubejoin.lifecycle.engine import Lifecycle
from kubejoin.lifecycle.node import LocalNode
from kubejoin.lifecycle.record import Record, history
from kubejoin.options import RenewOptions
from kubejoin.run import Run
from kubejoin.systems.registry import ledger_of

_NAME = "kubejoin-renew"
_UNITS = "/etc/systemd/system"
_TASKS = "/var/lib/kubejoin"
_RENEW = ["renew"] if getattr(sys, "frozen", False) else ["-m", "kubejoin", "renew"]
_SERVICE = """\
[Unit]
Description=Renew this node's Kubernetes certificates
Wants=network-online.target
After=network-online.target

[Service]
Type=oneshot
ExecStart={command}
# 3 means that a CSR awaits approval; the next run takes it up.
SuccessExitStatus=3
"""
_TIMER = """\
[Unit]
Description=Renew this node's Kubernetes certificates when they are due

[Timer]
OnCalendar=hourly
RandomizedDelaySec=30min
Persistent=true

[Install]
WantedBy=timers.target
"""


def exec_start(argv: Sequence[str]) -> str:
    """Words as systemd reads them back: it expands % and $, and backslashes inside quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$", "\n": "\\n"})
    return " ".join(f'"{word.translate(escapes)}"' for word in argv)


def units(root: Root, name: str, flags: Sequence[str]) -> list[State]:
    service = _SERVICE.format(command=exec_start([sys.executable, *_RENEW, *flags]))
    timer = root.path(f"{_UNITS}/{name}.timer")
    return [
        File(timer.with_suffix(".service"), service.encode(), PUBLIC),
        File(timer, _TIMER.encode(), PUBLIC),
        # What `systemctl enable` would make, so that the ledger knows of it.
        Link(root.path(f"{_UNITS}/timers.target.wants/{timer.name}"), str(timer)),
    ]


def _name_in(records: Sequence[Record]) -> str | None:
    """The name of the timer that these records installed."""
    paths = (PurePosixPath(original.path) for record in records for original in record.originals)
    return next(
        (path.stem for path in paths if path.stem.startswith(_NAME) and path.suffix in (".timer", ".xml")),
        None,
    )


def _of_neighbours(node: LocalNode) -> dict[str, str | None]:
    names: dict[str, str | None] = {}
    for profile in node.neighbours:
        names[profile] = _NAME  # An unreadable record may have it.
        with suppress(Failure):
            names[profile] = _name_in(history(ledger_of(node.profile.root, profile).load()))
    return names


def _name_for(node: LocalNode) -> str:
    """The first agent to get a timer has the plain name."""
    is_taken = _NAME in _of_neighbours(node).values()
    return _name_in(history(node.ledger.load())) or (f"{_NAME}-{node.profile.name}" if is_taken else _NAME)


def _flags(node: LocalNode) -> list[str]:
    """The timer's run finds the record, so it needs a profile only to leave a neighbour alone."""
    profile = node.profile
    is_named = node.neighbours or profile.runs_beside_a_kubelet
    return [*profile.root.flags(), *(["--profile", profile.name] if is_named else [])]


def stop(node: LocalNode, record: Record, run: Run) -> None:
    """Stop the timer that `record` installed. Its files go with the record's others."""
    if (name := _name_in([record])) is None:
        return
    root = node.profile.root
    if root.is_host and is_windows():
        windows_tasks.remove(name, run)
    elif root.is_host and isinstance(services := find_services(run), Systemd):
        services.stop(f"{name}.timer")
    for profile, timer in _of_neighbours(node).items():
        if timer is None and node.neighbours[profile]:
            again = command("kubejoin", "renew", "--install-timer", *root.flags(), "--profile", profile)
            summary = f"The timer goes with this agent, and the other one ({profile}) has none."
            run.note(warning(Cause.SECOND_AGENT, summary, fix=f"If it needs one, run: {again}"))


def _install_task(lifecycle: Lifecycle, name: str, flags: Sequence[str], run: Run) -> None:
    """The definition goes through the ledger, which is how `leave` knows of the task."""
    if Path(__file__).is_relative_to(site.getusersitepackages()):
        raise unsupported(
            "--install-timer from a kubejoin that is installed for one user",
            fix="The task runs as SYSTEM. Install kubejoin for all users, and run the same command again.",
        )
    root = lifecycle.node.profile.root
    path = root.path(f"{_TASKS}/{name}.xml")
    definition = windows_tasks.hourly(
        [sys.executable, *_RENEW, *flags], "Renew this node's Kubernetes certificates"
    )
    lifecycle.add_files([File(path, definition, PUBLIC)])
    if root.is_host:
        windows_tasks.register(name, path, run)
        run.say("timer", f"Registered the scheduled task {name}")
    else:
        summary = "The task's definition is in place, and under --root it is not registered."
        run.note(
            info(Cause.AGENT_NOT_STARTED, summary, fix=f"Run: {windows_tasks.register_command(name, path)}")
        )


def install(lifecycle: Lifecycle, run: Run, options: RenewOptions) -> None:
    root, name = lifecycle.node.profile.root, _name_for(lifecycle.node)
    switches = {"--approve": options.approve, "--control-plane": options.control_plane, "--ca": options.ca}
    if lifecycle.observed.control_plane and not options.control_plane:
        # A playbook that gives every node a timer must not take the control plane's renewal away.
        unit = read_text(root.path(f"{_UNITS}/{name}.service"))
        switches |= {flag: exec_start([flag]) in unit for flag in ("--control-plane", "--ca")}
    flags = [*(flag for flag, is_on in switches.items() if is_on), *_flags(lifecycle.node)]
    if is_windows():
        _install_task(lifecycle, name, flags, run)
        return
    lifecycle.add_files(units(root, name, flags))
    if not root.is_host:
        return
    if services := find_services(run):
        services.restart(f"{name}.timer")
    else:
        summary = "The timer's units are in place, and there is no systemd here to start them."
        run.note(info(Cause.AGENT_NOT_STARTED, summary, fix="Keep `kubejoin renew --watch` running instead."))
