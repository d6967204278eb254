"""Reads a dead kubelet's log for the reason."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kubejoin.findings import Cause, Finding, error
from kubejoin.findings.advice import SystemAdvice

AGAIN = "then run the same command again."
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
# The kernel gives a disk's errors for its own files and limits too.
_NOT_A_DISK = r"inotify|cgroup|/sys/|/dev/kmsg"


class _Sign(NamedTuple):
    """`fix` is a template over the pattern's group `what` and the system's `platform` and `agent` advice.

    A line that also matches `unless` means something else.
    """

    pattern: str
    cause: Cause
    summary: str
    fix: str
    unless: str = ""


class KnownExit(NamedTuple):
    """Why a kubelet stopped. `what` is the flag or file that its message names."""

    cause: Cause
    summary: str
    template: str
    what: str

    def fix(self, advice: SystemAdvice, then: str) -> str:
        """The fix in one system's commands. `then` ends it."""
        return f"{self.template.format(platform=advice.platform, agent=advice.agent, what=self.what)} {then}"


# The first match decides, so a specific wording comes before a general one that would match it too.
_SIGNS = (
    _Sign(
        r"running with swap on",
        Cause.HOST_NOT_READY,
        "swap is on",
        "{platform.swap_off}, or set failSwapOn: false in {agent.configuration},",
    ),
    _Sign(
        r"unknown (?:shorthand )?flag: (?P<what>\S{1,80}?)(?:\"|\s|$)",
        Cause.KUBELET_CONFIG_WRONG,
        "it does not know the flag {what}",
        "Take {what} out of {agent.arguments},",
    ),
    _Sign(
        r"invalid argument .{0,300} for \\?\"(?:-\w, )?(?P<what>--[\w-]{1,80})",
        Cause.KUBELET_CONFIG_WRONG,
        "it refuses the value of {what}",
        "Correct {what} in {agent.arguments},",
    ),
    _Sign(
        r"labels specified with --node-labels",
        Cause.KUBELET_CONFIG_WRONG,
        "a node may not give itself one of the labels in --node-labels",
        "Take that label out of --node-labels= in {agent.arguments} (an admin can set it later with kubectl "
        "label node),",
    ),
    _Sign(
        r"not run on a host using cgroup v1|cgroup v1 support is (?:unsupported|disabled)",
        Cause.HOST_NOT_READY,
        "this host uses cgroup v1",
        "{platform.use_cgroup_v2}, or set failCgroupV1: false in {agent.configuration},",
    ),
    _Sign(
        r"cgroup driver.{0,40} is different from|systemd not running on this host"
        r"|systemd cgroup manager not available",
        Cause.HOST_NOT_READY,
        "its cgroup driver does not suit this host or its runtime",
        "{platform.match_cgroup_driver}; the kubelet's is cgroupDriver in {agent.configuration},",
    ),
    _Sign(
        r"unknown service runtime\.v1",
        Cause.HOST_NOT_READY,
        "the container runtime does not serve the CRI version that it needs",
        "{agent.enable_cri},",
    ),
    _Sign(
        r"address already in use|Only one usage of each socket address",
        Cause.LEFTOVER_STATE,
        "another program holds one of its ports",
        "{platform.find_listener} and stop it,",
    ),
    _Sign(
        r"no space left on device|disk quota exceeded|not enough space on the disk",
        Cause.NODE_DISK_UNUSABLE,
        "its disk is full",
        "Free some space on the file system that holds {agent.state_folder}, or enlarge it,",
        unless=_NOT_A_DISK,
    ),
    _Sign(
        r"read-only file system|input/output error|structure needs cleaning",
        Cause.NODE_DISK_UNUSABLE,
        "its disk is read-only or failing",
        "Look for I/O errors in the kernel's log, and repair, replace or remount the file system that the "
        "message names,",
        unless=_NOT_A_DISK,
    ),
    _Sign(
        r"unable to load (?:client CA file|bootstrap kubeconfig)|invalid kubeconfig|error loading config file"
        r"|unable to read (?:client-cert|client-key|certificate-authority)|could not convert data from"
        r"|failed to initialize (?:client |server )?certificate (?:store|manager)|failed to find any PEM"
        r"|private key does not match public key|bootstrap client certificate.{0,200} expired",
        Cause.CREDENTIAL_FILE_BROKEN,
        "it cannot use its kubeconfig, a certificate or a key",
        "Check that the file named above is readable, and that --kubeconfig= in {agent.arguments} names the "
        "node's kubeconfig,",
    ),
    _Sign(
        r"manager checkpoint file \\{0,3}\"(?P<what>/[\w./-]{0,200}(?:cpu|memory)_manager_state)\\{0,3}\"",
        Cause.KUBELET_CHECKPOINT_STALE,
        "its checkpoint {what} does not match its settings or this machine",
        "Drain the node if it has pods, remove {what},",
    ),
    _Sign(
        r"could not restore state from checkpoint|checkpoint is corrupted|could not initialize checkpoint manager"
        r"|delete the (?:CPU|memory) manager checkpoint file|start (?:cpu|memory) manager error",
        Cause.KUBELET_CHECKPOINT_STALE,
        "a checkpoint does not match its settings or this machine",
        "Drain the node if it has pods, remove the checkpoint that the message is about (usually "
        "cpu_manager_state or memory_manager_state) from {agent.state_folder},",
    ),
    _Sign(
        r"failed to (?:validate|parse) kubelet flag|bad --node-ip|unsupported CRI runtime"
        r"|endpoint address was not specified|unknown command",
        Cause.KUBELET_CONFIG_WRONG,
        "it refuses its flags",
        "Correct the flag named above in {agent.arguments},",
    ),
    _Sign(
        r"invalid Node Allocatable configuration",
        Cause.KUBELET_CONFIG_WRONG,
        "it is told to reserve more than this machine has",
        "Lower kube-reserved, system-reserved or eviction-hard in its configuration or in {agent.arguments},",
    ),
    _Sign(
        r"failed to (?:load|validate) kubelet config|invalid configuration|unrecognized feature gate"
        r"|cannot set feature gate|failed to (?:set|merge) feature gates",
        Cause.KUBELET_CONFIG_WRONG,
        "it refuses its configuration",
        "Correct the field named above in {agent.configuration},",
    ),
    _Sign(
        r"validate service connection|validate CRI|failed to get docker version|connect to the Docker daemon"
        r"|dial unix|get remote runtime typed version|Connect remote runtime|failed to create kubelet: rpc",
        Cause.HOST_NOT_READY,
        "the container runtime does not answer",
        "{agent.start_runtime},",
    ),
    _Sign(
        r"too many open files|inotify",
        Cause.HOST_NOT_READY,
        "the host has run out of inotify instances or file handles",
        "{platform.raise_file_limits},",
        unless=r"no such file",
    ),
    _Sign(
        r"cgroup",
        Cause.HOST_NOT_READY,
        "it cannot set up its cgroups",
        "{platform.enable_cgroups},",
    ),
    _Sign(
        r"invalid kernel flag|open /proc/sys/|/dev/kmsg",
        Cause.HOST_NOT_READY,
        "it cannot use a kernel setting or device",
        "{platform.allow_kernel_setting},",
    ),
    _Sign(
        r"failed to (?:locate executable|execute)|failed at step EXEC",
        Cause.HOST_NOT_READY,
        "its unit names a program that cannot be run",
        "{agent.install_kubelet},",
    ),
)


def why_kubelet_died(
    log: Sequence[str], exit_status: int | None, advice: SystemAdvice, log_command: str, *, then: str = AGAIN
) -> Finding:
    """The cause of the last exit in `log`, which lists the oldest line first."""
    lines = _deciding_lines([line[:_LONGEST_LINE] for line in _unfolded(log) if line.strip()])
    status = [f"The kubelet exited with status {exit_status}."] if exit_status else []
    for line in reversed(lines):
        if known := known_exit(line):
            return error(known.cause, known.summary, line, *status, fix=known.fix(advice, then))
    return error(
        Cause.HOST_NOT_READY,
        "The kubelet stopped right after it was started.",
        *(lines or ["Its log is empty, or cannot be read."]),
        *status,
        fix=f"Read its whole log with {log_command}, correct the fault, {then}",
    )


def known_exit(line: str) -> KnownExit | None:
    """What one fatal line means, if its wording is known."""
    for sign in _SIGNS:
        found = re.search(sign.pattern, line, re.IGNORECASE)
        if found and not (sign.unless and re.search(sign.unless, line)):
            what = found.groupdict().get("what", "")
            summary = f"The kubelet stopped because {sign.summary.format(what=what)}."
            return KnownExit(sign.cause, summary, sign.fix, what)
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
    with_output = [start for start in starts if start]
    # In a restart loop the newest start may not have reached its end yet.
    ended = bool(log) and bool(_ENDED.search(log[-1]))
    for start in reversed(with_output[-1 if ended else -2 :]):
        if fatal := [line for line in start if _FATAL.search(line)]:
            return fatal[-1:]
    last = with_output[-1] if with_output else []
    return ([line for line in last if _ERROR.search(line)] or last)[-_MOST_LINES:]
