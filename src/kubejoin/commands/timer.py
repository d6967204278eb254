"""A systemd timer that runs `kubejoin renew`, for agents that never renew."""

import sys
from collections.abc import Sequence

from kubejoin.findings import Cause, info, unsupported
from kubejoin.host.files import PUBLIC, File, Link, State
from kubejoin.host.machine import is_windows
from kubejoin.host.root import Root
from kubejoin.host.services import find_services
from kubejoin.lifecycle.engine import Lifecycle
from kubejoin.run import Run

UNIT = "kubejoin-renew.timer"
PATH = f"/etc/systemd/system/{UNIT}"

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


def units(root: Root, *, approve: bool) -> list[State]:
    service = _SERVICE.format(
        command=exec_start([sys.executable, *_RENEW, *(["--approve"] if approve else []), *root.flags()])
    )
    return [
        File(root.path(PATH).with_suffix(".service"), service.encode(), PUBLIC),
        File(root.path(PATH), _TIMER.encode(), PUBLIC),
        # What `systemctl enable` would make, so that the ledger knows of it.
        Link(root.path(f"/etc/systemd/system/timers.target.wants/{UNIT}"), str(root.path(PATH))),
    ]


def install(lifecycle: Lifecycle, run: Run, *, approve: bool) -> None:
    root = lifecycle.node.profile.root
    if is_windows():
        raise unsupported(
            "--install-timer on Windows",
            fix="Use the Task Scheduler: schtasks /Create /TN kubejoin-renew /SC HOURLY /RU SYSTEM "
            f"/TR \"'{sys.executable}' {' '.join(_RENEW)}\"",
        )
    lifecycle.add_files(units(root, approve=approve))
    if not root.is_host:
        return
    if services := find_services(run):
        services.restart(UNIT)
    else:
        summary = "The timer's units are in place, and there is no systemd here to start them."
        run.note(info(Cause.AGENT_NOT_STARTED, summary, fix="Keep `kubejoin renew --watch` running instead."))
