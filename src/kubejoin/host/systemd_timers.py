"""The systemd units that run a command every hour and at boot."""

from collections.abc import Sequence

from kubejoin.host.files import PUBLIC, File, Link, State
from kubejoin.host.programs import execute
from kubejoin.host.root import Root
from kubejoin.host.services import Systemd
from kubejoin.run import Run

FOLDER = "/etc/systemd/system"
BOOT_SUFFIX = "-boot.service"
_QUESTION_SECONDS = 30.0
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
# An OnBootSec= in the timer would get its random delay too. The start limit is spelt as it was before
# systemd 230, which later releases still read.
_AT_BOOT = """\
[Unit]
Description=Renew this node's Kubernetes certificates at boot
Wants=network-online.target
After=network-online.target {agent}

[Service]
# The boot does not wait for a simple service.
Type=simple
ExecStart={command}
# The cluster may not be ready for this node yet. After the last try, the hourly timer goes on.
Restart=on-failure
RestartSec=15s
StartLimitInterval=1d
StartLimitBurst=40
# 2 means bad input, which does not pass.
RestartPreventExitStatus=2

[Install]
WantedBy=multi-user.target
"""


def exec_start(argv: Sequence[str]) -> str:
    """Words as systemd reads them back: it expands % and $, and backslashes inside quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$", "\n": "\\n"})
    return " ".join(f'"{word.translate(escapes)}"' for word in argv)


def units(root: Root, name: str, argv: Sequence[str], agent: str) -> list[State]:
    """At boot the command follows the service `agent`, which it would otherwise take for a stopped one."""
    command, agent = exec_start(argv), f"{agent.removesuffix('.service')}.service"
    timer, service, boot = (root.path(f"{FOLDER}/{unit}") for unit in _names(name))
    return [
        File(service, _SERVICE.format(command=command).encode(), PUBLIC),
        File(timer, _TIMER.encode(), PUBLIC),
        File(boot, _AT_BOOT.format(command=command, agent=agent).encode(), PUBLIC),
        # What `systemctl enable` would make, so that the ledger knows of it.
        Link(root.path(f"{FOLDER}/timers.target.wants/{timer.name}"), str(timer)),
        Link(root.path(f"{FOLDER}/multi-user.target.wants/{boot.name}"), str(boot)),
    ]


def is_in_force(systemd: Systemd, name: str) -> bool:
    """Whether the timer runs, and systemd has read the units as they are on disk."""
    asked = ["systemctl", "show", "--property=NeedDaemonReload", *_names(name)]
    is_read = execute(asked, _QUESTION_SECONDS).output.count("NeedDaemonReload=no") == len(_names(name))
    return is_read and systemd.state(f"{name}.timer").running


def stop(systemd: Systemd, name: str, run: Run) -> None:
    """Stop the timer and any run that it began. A failed unit would stay listed after its file has gone."""
    for unit in _names(name):
        systemd.stop(unit)
    execute(["systemctl", "reset-failed", *_names(name)], run.left())


def _names(name: str) -> tuple[str, str, str]:
    return f"{name}.timer", f"{name}.service", f"{name}{BOOT_SUFFIX}"
