"""Picks what a command is about by its profile: this machine, or a member cluster."""

import threading
from dataclasses import MISSING, fields
from importlib import import_module
from typing import Any

from kubejoin.findings import Finding, Report, unsupported
from kubejoin.options import (
    AgentOptions,
    JoinOptions,
    LeaveOptions,
    RegisterOptions,
    RenewOptions,
    RepairOptions,
    StatusOptions,
)
from kubejoin.run import Listener

_Options = JoinOptions | StatusOptions | RenewOptions | RepairOptions | LeaveOptions

# Each is imported when it is chosen. A profile that is not named here is a node's.
_NODE = {verb: f"commands.{verb}" for verb in ("join", "status", "renew", "repair", "leave")}
_MEMBERS = {
    "karmada": {verb: f"systems.karmada.{verb}" for verb in ("status", "renew", "repair", "leave")}
    | {"join": "systems.karmada.register"}
}
_ONLY_FOR_MEMBERS = {each.name for each in fields(AgentOptions)} | {"karmada_config", "karmada_context"}
_ALSO_FOR_MEMBERS = {each.name for each in fields(RegisterOptions)} | {"profile", "metrics_file", "watch"}


def join(options: JoinOptions, *, progress: Listener | None = None) -> Report:
    """Join this machine to a cluster. On a node that has joined, it changes nothing.

    Every failure, bad input included, comes back as a report with findings; check `Report.ok`.
    """
    return _call("join", options, progress=progress)


def status(options: StatusOptions, *, progress: Listener | None = None) -> Report:
    """Report on the node. It fails unless the node's credentials, its agent and its Node all work."""
    return _call("status", options, progress=progress)


def renew(
    options: RenewOptions, *, progress: Listener | None = None, stop: threading.Event | None = None
) -> Report:
    """Renew what is due. With `watch` it goes on until `stop` is set, and returns the last round's report."""
    return _call("renew", options, progress=progress, stop=stop)


def repair(options: RepairOptions, *, progress: Listener | None = None) -> Report:
    """`result["actions"]` lists what was mended, or with `dry_run` what would be."""
    return _call("repair", options, progress=progress)


def leave(options: LeaveOptions, *, progress: Listener | None = None) -> Report:
    """Undo a join."""
    return _call("leave", options, progress=progress)


def _call(verb: str, options: _Options, **keywords: Any) -> Report:
    if misplaced := misplaced_options(options):
        return Report({}, misplaced, 2)
    home = _MEMBERS.get(options.profile or "", _NODE)[verb]
    report: Report = getattr(import_module(f"kubejoin.{home}"), verb)(options, **keywords)
    return report


def misplaced_options(options: _Options) -> tuple[Finding, ...]:
    """Ignoring these would act on the wrong thing: `leave --kubeconfig F` on this machine, for one."""
    given = [
        each.name
        for each in fields(options)
        if getattr(options, each.name) not in (each.default, []) and each.default is not MISSING
    ]
    if options.profile in _MEMBERS:
        known = (
            _ONLY_FOR_MEMBERS
            | _ALSO_FOR_MEMBERS
            | ({"force"} if isinstance(options, RenewOptions) else set())
        )
        wrong, where = [name for name in given if name not in known], f"with --profile {options.profile}"
        fix = "Leave it out: it is for nodes."
    else:
        wrong, where = [name for name in given if name in _ONLY_FOR_MEMBERS], "for a node"
        fix = f"Add --profile {' or '.join(_MEMBERS)} if you mean a member cluster. Otherwise leave it out."
    return tuple(
        unsupported(f"The option {name.replace('_', '-')} {where}", fix=fix).finding for name in wrong
    )
