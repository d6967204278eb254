"""Rewrites kubejoin's fixes in terms of the tasks and their options, by each finding's cause. Pure."""

import re
from collections.abc import Collection

from .report import Json

_REPAIR = "Run the task kubejoin.fleet.repair on this host."
_AGAIN = "Run the play again, which resumes where this run stopped. To wait longer, raise `timeout`."
_APPROVER = "Check that kubejoin's approver is running. `kubejoin doctor cluster` says why a CSR is pending."
_OTHER_CA = (
    "If the cluster has moved, run the task kubejoin.fleet.repair with `endpoint`. If its CA was replaced, "
    "run that task with `replace_ca: true`."
)

# These take the place of kubejoin's fix, which would be one of its own command lines.
_FIXES = {
    "api-server-throttling": "Raise `timeout`, or lower the play's `serial`.",
    "client-cert-expired": _REPAIR,
    "client-csr-unapproved": f"{_APPROVER} {_AGAIN}",
    "credential-refused": _REPAIR,
    "interrupted": _AGAIN,
    "node-ca-wrong": _OTHER_CA,
    "recovery-refused": "The task kubejoin.fleet.repair uses a token instead. Check that no other host is this node.",
    "second-agent": "Say which agent the task is about with `profile`.",
    "serving-cert-expired": _REPAIR,
    "serving-cert-self-signed": "Run the task kubejoin.fleet.repair with `serving_cert: always`, its default.",
    "serving-csr-unapproved": f"{_APPROVER} The node's names and addresses must all be in its binding, which "
    f"`ips` and `dns` fill. {_AGAIN}",
}
# As warnings, these are about a certificate that has not expired yet, or about a self-signed one.
_EXPIRING = ("client-cert-expired", "serving-cert-expired")
_RENEW = "Run the task kubejoin.fleet.timer on this host, which renews what is due."
_NOT_JOINED = "Run the task kubejoin.fleet.join. If the host has joined, set `become: true` or `profile`."
_FIXES_BY_TASK = {
    "join": {
        "control-plane-host": "Leave this host out of the join, and use the task kubejoin.fleet.repair.",
        "identity-reserved": "Give only the host's own name and addresses in `name`, `ips` and `dns`.",
        "leftover-state": "To move the host from another cluster or profile, set `force: true`; its files are "
        "kept as a backup. If a leave was cut short, first run the task kubejoin.fleet.leave.",
        "node-ip-wrong": "Put an address of one of the host's interfaces first in `ips`. To move a node that has "
        "joined, run the task kubejoin.fleet.repair with `ips`.",
        "node-name-taken": "Choose another `name`. For a host that was rebuilt, set `replace: true`.",
    },
    "repair": {
        "identity-reserved": "Give only the host's own name and addresses in `name`, `ips` and `dns`.",
        "node-ip-wrong": "Give the host's present address in `ips`.",
        "node-not-joined": _NOT_JOINED,
    },
    "timer": {
        "node-ip-wrong": "Run the task kubejoin.fleet.repair with the host's present address in `ips`.",
        "node-not-joined": _NOT_JOINED,
    },
    "leave": {
        "node-not-drained": "Drain the node with `kubectl drain`. To leave with its pods, set `force: true`.",
    },
}

# These follow kubejoin's fix, which differs too much from one finding to the next to be replaced.
_AS_ROOT = "To run as root, set `become: true`."
_CONTROL_PLANE = (
    "On kubeadm's control planes, kubejoin.fleet.timer renews and kubejoin.fleet.repair repairs with "
    "`control_plane: true`."
)
_ENDPOINT = (
    "The tasks kubejoin.fleet.join and kubejoin.fleet.repair take the API server's address in `endpoint`."
)
_ADDED = {
    "advertised-address-unreachable": _ENDPOINT,
    "api-cert-expired": _CONTROL_PLANE,
    "api-cert-san-missing": _ENDPOINT,
    "ca-expired": "On kubeadm's control planes, kubejoin.fleet.timer renews the CA with `control_plane: true` "
    "and `ca: true`.",
    "certificate-not-loaded": _CONTROL_PLANE,
    "cluster-info-ca-stale": _CONTROL_PLANE,
    "component-down": _CONTROL_PLANE,
    "control-plane-cert-expired": _CONTROL_PLANE,
    "file-access-failed": _AS_ROOT,
    "host-not-ready": f"{_AS_ROOT} The task kubejoin.fleet.join passes `join_args` on to kubejoin.",
    "kubelet-config-missing": "The task kubejoin.fleet.join passes `join_args` on to kubejoin.",
}

# The option that each flag carries. A complaint about input is always about the flags of its own command.
_OPTIONS = {
    "--context": "context",
    "--dns": "dns",
    "--endpoint": "endpoint",
    "--ip": "ips",
    "--kubeconfig": "kubeconfig",
    "--metrics-file": "metrics_file",
    "--node": "name",
    "--node-ip": "ips",
    "--node-name": "name",
    "--profile": "profile",
    "--root": "root",
    "--san": "dns",
    "--server": "endpoint",
    "--timeout": "timeout",
}
_FLAG = re.compile(r"(?<![\w-])'?(--[a-z][a-z-]*)(?:'(?!\w))?")
_TARGET = "The task passes `endpoint` to kubejoin as its target."
_HELP = re.compile(r"kubejoin [a-z ]+ --help")


def for_task(
    finding: Json,
    task: str,
    own_flags: Collection[str] = (),
    *,
    causes: Collection[str] = (),
    has_endpoint: bool = False,
) -> Json:
    """The finding with a fix that suits the task. `causes` are those of its whole report.

    `own_flags` are those that the operator wrote as flags, as in `join_args`, and are left as they are.
    """
    cause = finding["cause"]
    if cause in ("join-input-malformed", "option-unsupported"):
        # `repair` reads --server as its target, so a complaint about it names no flag.
        if task == "repair" and has_endpoint and not _FLAG.search(finding["summary"]):
            return finding | {"fix": f"{finding['fix']} ({_TARGET})"}
        return _about_options(finding, task, own_flags)
    is_self_signed = cause == "serving-cert-expired" and "serving-cert-self-signed" in causes
    if cause in _EXPIRING and finding["severity"] != "error" and not is_self_signed:
        return finding | {"fix": _RENEW}
    if fix := _FIXES_BY_TASK[task].get(cause) or _FIXES.get(cause):
        return finding | {"fix": fix}
    return finding | {"fix": f"{finding['fix']} ({_ADDED[cause]})"} if cause in _ADDED else finding


def _about_options(finding: Json, task: str, own_flags: Collection[str]) -> Json:
    known = {flag: f"`{option}`" for flag, option in _OPTIONS.items() if flag not in own_flags}
    summary, fix = (
        _FLAG.sub(lambda found: known.get(found[1], found[0]), finding[part]) for part in ("summary", "fix")
    )
    if summary != finding["summary"]:
        fix = _HELP.sub(f"ansible-doc kubejoin.fleet.{task}", fix)
    return finding | {"summary": summary, "fix": fix}


def one_line(finding: Json) -> str:
    """A finding as one line of a task's message."""
    evidence = "".join(f" ({line})" for line in finding["evidence"])
    return f"[{finding['cause']}] {finding['summary']}{evidence} Fix: {finding['fix']}"
