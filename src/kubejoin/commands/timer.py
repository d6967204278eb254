"""A systemd timer, or on Windows a scheduled task, that runs `kubejoin renew` every hour and at boot."""

import site
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from kubejoin.commands.results import ActionResult
from kubejoin.findings import Cause, Failure, command, info, unsupported, warning
from kubejoin.frozen import frozen
from kubejoin.host import systemd_timers, windows_tasks
from kubejoin.host.files import PUBLIC, Absent, File, State, observe, rehearse
from kubejoin.host.machine import is_windows, read_text
from kubejoin.host.root import Root
from kubejoin.host.services import Systemd, find_services
from kubejoin.lifecycle.engine import Lifecycle
from kubejoin.lifecycle.ledger import outstanding
from kubejoin.lifecycle.node import LocalNode
from kubejoin.lifecycle.record import TIMER_NAME, Record, history
from kubejoin.lifecycle.schedule import TIMER
from kubejoin.options import RenewOptions
from kubejoin.run import Run
from kubejoin.systems.registry import ledger_of

_TASKS = "/var/lib/kubejoin"
_RENEW = ["renew"] if getattr(sys, "frozen", False) else ["-m", "kubejoin", "renew"]


@frozen
class _Timer:
    """A timer's files, and how its scheduler is told of them. Without a scheduler, nothing can be started."""

    files: Sequence[State]
    start: Callable[[], None] | None = None
    is_in_force: bool = False
    withdraw: Callable[[], None] | None = None


def _name_in(records: Sequence[Record]) -> str | None:
    """The name of the timer that these records installed."""
    return next(filter(None, (record.timer for record in records)), None)


def _of_neighbours(node: LocalNode) -> dict[str, str | None]:
    names: dict[str, str | None] = {}
    for profile in node.neighbours:
        names[profile] = TIMER_NAME  # An unreadable record may have it.
        with suppress(Failure):
            names[profile] = _name_in(history(ledger_of(node.profile.root, profile).load()))
    return names


def _name_for(node: LocalNode) -> str:
    """The first agent to get a timer has the plain name."""
    is_taken = TIMER_NAME in _of_neighbours(node).values()
    return _name_in(history(node.ledger.load())) or (
        f"{TIMER_NAME}-{node.profile.name}" if is_taken else TIMER_NAME
    )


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
        systemd_timers.stop(services, name, run)
    for profile, timer in _of_neighbours(node).items():
        if timer is None and node.neighbours[profile]:
            again = command("kubejoin", "renew", "--install-timer", *root.flags(), "--profile", profile)
            summary = f"The renewal timer is removed with this agent, and the other one ({profile}) has none."
            run.note(warning(Cause.SECOND_AGENT, summary, fix=f"If it needs one, run: {again}"))


def install(lifecycle: Lifecycle, run: Run, options: RenewOptions, actions: list[ActionResult]) -> None:
    """Set the timer up, unless it is as wanted. `actions` gets an entry if it is not, also in a dry run."""
    node, name = lifecycle.node, _name_for(lifecycle.node)
    argv = [sys.executable, *_RENEW, *_passed_on(lifecycle, name, options, run), *_flags(node)]
    timer = _task(node.profile.root, name, argv, run) if is_windows() else _units(node, name, argv, run)
    if changes := outstanding(timer.files):
        is_new = isinstance(observe(timer.files[0].path), Absent)
        why = "The node has none." if is_new else "Its definition differs from the requested one."
    elif timer.start and not timer.is_in_force:
        why = "It is installed, but stopped or disabled."
    else:
        return
    actions.append({"what": TIMER, "why": why})
    if options.dry_run:
        run.say("plan", f"Would set up the {TIMER}. {why}")
        return
    if timer.withdraw:
        rehearse(changes)
        timer.withdraw()
    lifecycle.add_files(timer.files)  # Through the ledger, which is how `leave` knows of the timer.
    if timer.start:
        timer.start()
        lifecycle.changes.changed = True
        run.say("timer", f"Started {name}, which runs every hour and at boot")


def _passed_on(lifecycle: Lifecycle, name: str, options: RenewOptions, run: Run) -> list[str]:
    unit = read_text(lifecycle.node.profile.root.path(f"{systemd_timers.FOLDER}/{name}.service"))
    switches = {"--approve": options.approve, "--control-plane": options.control_plane, "--ca": options.ca}
    if lifecycle.observed.control_plane and not options.control_plane:
        # A playbook that gives every node a timer must not take the control plane's renewal away.
        switches |= {flag: systemd_timers.exec_start([flag]) in unit for flag in ("--control-plane", "--ca")}
    metrics = ["--metrics-file", str(Path(options.metrics_file).absolute())] if options.metrics_file else []
    words = [*(flag for flag, is_on in switches.items() if is_on), *metrics]
    for flag in ("--approve", "--metrics-file"):
        if flag not in words and systemd_timers.exec_start([flag]) in unit:
            summary = f"The earlier timer had {flag}, and the new one does not."
            fix = f"To keep it, run the same command with {flag}."
            run.note(warning(Cause.OPTION_UNSUPPORTED, summary, fix=fix))
    return words


def _units(node: LocalNode, name: str, argv: Sequence[str], run: Run) -> _Timer:
    root = node.profile.root
    units = systemd_timers.units(root, name, argv, node.profile.unit)
    if not root.is_host:
        return _Timer(units)
    if isinstance(systemd := find_services(run), Systemd):
        start = partial(systemd.restart, f"{name}.timer")
        return _Timer(units, start, systemd_timers.is_in_force(systemd, name))
    summary = "There is no systemd here to start the timer's units."
    run.note(info(Cause.AGENT_NOT_STARTED, summary, fix="Keep `kubejoin renew --watch` running instead."))
    return _Timer(units)


def _task(root: Root, name: str, argv: Sequence[str], run: Run) -> _Timer:
    if Path(__file__).is_relative_to(site.getusersitepackages()):
        raise unsupported(
            "--install-timer from a kubejoin that is installed for one user",
            fix="The task runs as SYSTEM. Install kubejoin for all users, and run the same command again.",
        )
    path = root.path(f"{_TASKS}/{name}.xml")
    definition = windows_tasks.definition(argv, "Renew this node's Kubernetes certificates")
    # Only the content counts: the mode that is read from an ACL is a guess, and the task does not depend on it.
    is_same = isinstance(held := observe(path), File) and held.content == definition
    files = [held if is_same else File(path, definition, PUBLIC)]
    if not root.is_host:
        summary = "Under --root, the task's definition is not registered."
        run.note(
            info(Cause.AGENT_NOT_STARTED, summary, fix=f"Run: {windows_tasks.register_command(name, path)}")
        )
        return _Timer(files)
    exists = path.exists() and windows_tasks.is_registered(name, run)
    # The old task goes before its definition does. So after a kill, a task that exists is the one on disk.
    withdraw = partial(windows_tasks.remove, name, run) if exists else None
    return _Timer(files, partial(windows_tasks.register, name, path, run), exists, withdraw)
