"""Reads a dead kubelet's log for the reason."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kubejoin.findings import Cause, Finding, error
from kubejoin.host.services import log_command

AGAIN = "then run the same command again."
_FLAG_FILES = "the join's extra arguments, /etc/default/kubelet or the unit (systemctl cat kubelet)"
_MOST_LINES = 3
_LONGEST_LINE = 2000

_STARTED = re.compile(r"(^|systemd\[1\]: )Start(ed|ing) .{0,40}kubelet", re.IGNORECASE)
_FROM_SYSTEMD = re.compile(r"(^|systemd\[1\]: )(\S+\.service: |St(art|opp)(ed|ing) |Failed to start .*\.$)")
_ENDED = re.compile(r"\.service: (Main process exited|Failed with result|Scheduled restart|Consumed)")
_FATAL = re.compile(
    r'\bF[0-9]{4} |"command failed"|(^|: )(Error|error|panic): |[Ff]ailed to run [Kk]ubelet|unknown flag'
    r"|Failed to (start ContainerManager|listen and serve|start cAdvisor|load kubelet|parse kubelet"
    r"|validate kubelet|construct kubelet|locate executable|execute)"
)
_ERROR = re.compile(r"\bE[0-9]{4} ")
# Errors that a healthy kubelet logs too, while it starts.
_HARMLESS = re.compile(
    r"Unable to read config path|Failed to find cgroups of kubelet|no imagefs label|invalid capacity 0"
    r"|has been deprecated|[Cc]ontainer runtime network not ready|Skipping pod synchronization"
)


class _Sign(NamedTuple):
    pattern: str
    cause: Cause
    summary: str
    fix: str


# The first match decides, so a specific wording comes before a general one that would match it too.
_SIGNS = (
    _Sign(
        r"running with swap on",
        Cause.HOST_NOT_READY,
        "swap is on",
        "Run swapoff -a and take swap out of /etc/fstab, or set failSwapOn: false with a patch,",
    ),
    _Sign(
        r"unknown (?:shorthand )?flag: (?P<what>\S{1,80}?)(?:\"|\s|$)",
        Cause.KUBELET_CONFIG_WRONG,
        "it does not know the flag {what}",
        f"Take {{what}} out of {_FLAG_FILES},",
    ),
    _Sign(
        r"invalid argument .{0,300} for \\?\"(?:-\w, )?(?P<what>--[\w-]{1,80})",
        Cause.KUBELET_CONFIG_WRONG,
        "it refuses the value of {what}",
        f"Correct {{what}} in {_FLAG_FILES},",
    ),
    _Sign(
        r"labels specified with --node-labels",
        Cause.KUBELET_CONFIG_WRONG,
        "a node may not give itself one of the labels in --node-labels",
        "Take that label out of --node-labels (an admin can set it later with kubectl label node),",
    ),
    _Sign(
        r"not run on a host using cgroup v1|cgroup v1 support is (?:unsupported|disabled)",
        Cause.HOST_NOT_READY,
        "this host uses cgroup v1",
        "Boot with systemd.unified_cgroup_hierarchy=1, or set failCgroupV1: false with a patch,",
    ),
    _Sign(
        r"cgroup driver.{0,40} is different from|systemd not running on this host"
        r"|systemd cgroup manager not available",
        Cause.HOST_NOT_READY,
        "its cgroup driver does not suit this host or its runtime",
        "Give the runtime and the kubelet (cgroupDriver, with a patch) the same driver: systemd where "
        "systemd runs, else cgroupfs,",
    ),
    _Sign(
        r"unknown service runtime\.v1",
        Cause.HOST_NOT_READY,
        "the container runtime does not serve the CRI version that it needs",
        'Take "cri" out of disabled_plugins in /etc/containerd/config.toml (kubelet 1.26 and later also '
        "need containerd 1.6), run systemctl restart containerd,",
    ),
    _Sign(
        r"address already in use|Only one usage of each socket address",
        Cause.LEFTOVER_STATE,
        "another program holds one of its ports",
        "Find the program with ss -ltnp '( sport = :10250 or sport = :10248 )' and stop it,",
    ),
    _Sign(
        r"unable to load (?:client CA file|bootstrap kubeconfig)|invalid kubeconfig|error loading config file"
        r"|unable to read (?:client-cert|client-key|certificate-authority)|could not convert data from"
        r"|failed to initialize (?:client |server )?certificate (?:store|manager)|failed to find any PEM"
        r"|private key does not match public key|bootstrap client certificate.{0,200} expired",
        Cause.CREDENTIAL_FILE_BROKEN,
        "it cannot use its kubeconfig, a certificate or a key",
        "Check that the file named above is readable, and that the unit (systemctl cat kubelet) passes "
        "--kubeconfig=/etc/kubernetes/kubelet.conf,",
    ),
    _Sign(
        r"could not restore state from checkpoint|checkpoint is corrupted",
        Cause.LEFTOVER_STATE,
        "a checkpoint from its earlier life no longer fits",
        "Remove /var/lib/kubelet/cpu_manager_state and /var/lib/kubelet/memory_manager_state,",
    ),
    _Sign(
        r"failed to (?:validate|parse) kubelet flag|bad --node-ip|unsupported CRI runtime"
        r"|endpoint address was not specified|unknown command",
        Cause.KUBELET_CONFIG_WRONG,
        "it refuses its flags",
        f"Correct the flag named above in {_FLAG_FILES},",
    ),
    _Sign(
        r"invalid Node Allocatable configuration",
        Cause.KUBELET_CONFIG_WRONG,
        "it is told to reserve more than this machine has",
        f"Lower kube-reserved, system-reserved or eviction-hard in its configuration, {_FLAG_FILES},",
    ),
    _Sign(
        r"failed to (?:load|validate) kubelet config|invalid configuration|unrecognized feature gate"
        r"|cannot set feature gate|failed to (?:set|merge) feature gates",
        Cause.KUBELET_CONFIG_WRONG,
        "it refuses its configuration",
        "Correct the field named above with a patch (--patches), or in the cluster's kubelet-config "
        "ConfigMap,",
    ),
    _Sign(
        r"validate service connection|validate CRI|failed to get docker version|connect to the Docker daemon"
        r"|dial unix|get remote runtime typed version|Connect remote runtime|failed to create kubelet: rpc",
        Cause.HOST_NOT_READY,
        "the container runtime does not answer",
        "Start the runtime (systemctl enable --now containerd), or name its socket with --cri-socket,",
    ),
    _Sign(
        r"cgroup",
        Cause.HOST_NOT_READY,
        "it cannot set up its cgroups",
        "Enable the cpu, cpuset, memory and pids controllers (on a Raspberry Pi, add cgroup_enable=memory "
        "to the kernel's command line and reboot), check that any cgroupRoot exists,",
    ),
    _Sign(
        r"invalid kernel flag|open /proc/sys/|/dev/kmsg",
        Cause.HOST_NOT_READY,
        "it cannot use a kernel setting or device",
        "Set the sysctl named above, or in a container make /proc/sys writable and provide /dev/kmsg,",
    ),
    _Sign(
        r"too many open files|inotify",
        Cause.HOST_NOT_READY,
        "the host has run out of inotify instances or file handles",
        "Run sysctl -w fs.inotify.max_user_instances=8192 fs.inotify.max_user_watches=524288,",
    ),
    _Sign(
        r"failed to (?:locate executable|execute)|failed at step EXEC",
        Cause.HOST_NOT_READY,
        "its unit names a program that cannot be run",
        "Install the kubelet at the path in ExecStart (systemctl cat kubelet),",
    ),
)


def why_kubelet_died(log: Sequence[str], exit_status: int | None, *, then: str = AGAIN) -> Finding:
    """The cause of the last exit in `log`, which lists the oldest line first."""
    lines = _deciding_lines([line[:_LONGEST_LINE] for line in _unfolded(log) if line.strip()])
    status = [f"The kubelet exited with status {exit_status}."] if exit_status else []
    for line in reversed(lines):
        if known := known_exit(line, *status, then=then):
            return known
    return error(
        Cause.HOST_NOT_READY,
        "The kubelet stopped right after it was started.",
        *(lines or ["Its log is empty, or cannot be read."]),
        *status,
        fix=f"Read its whole log with {log_command('kubelet')}, correct the fault, {then}",
    )


def known_exit(line: str, *evidence: str, then: str = AGAIN) -> Finding | None:
    """What one fatal line means, if its wording is known. `then` ends the fix."""
    for sign in _SIGNS:
        if found := re.search(sign.pattern, line, re.IGNORECASE):
            names = found.groupdict()
            return error(
                sign.cause,
                f"The kubelet stopped because {sign.summary.format_map(names)}.",
                line,
                *evidence,
                fix=f"{sign.fix.format_map(names)} {then}",
            )
    return None


def _unfolded(log: Sequence[str]) -> list[str]:
    """klog writes a value of several lines between `=<` and ` >`. Make each such record one line."""
    lines: list[str] = []
    inside = False
    for line in log:
        if inside and line[:1].isspace():
            inside = line.strip() != ">"
            lines[-1] += " " + line.strip()
        else:
            inside = line.endswith("=<")
            lines.append(line)
    return lines


def _deciding_lines(log: list[str]) -> list[str]:
    """The last fatal line of the last start that has one; failing that, the last start's errors."""
    starts: list[list[str]] = [[]]
    for line in log:
        if _STARTED.search(line):
            starts.append([])
        elif not _HARMLESS.search(line) and (_FATAL.search(line) or not _FROM_SYSTEMD.search(line)):
            starts[-1].append(line)
    spoken = [start for start in starts if start]
    # In a restart loop the newest start may not have reached its end yet.
    ended = bool(log) and bool(_ENDED.search(log[-1]))
    for start in reversed(spoken[-1 if ended else -2 :]):
        if fatal := [line for line in start if _FATAL.search(line)]:
            return fatal[-1:]
    last = spoken[-1] if spoken else []
    return ([line for line in last if _ERROR.search(line)] or last)[-_MOST_LINES:]
