"""Looks for the traces of an agent, a control plane and a kubeconfig. It contacts no cluster."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kubejoin.commands.agents import Scope, chosen
from kubejoin.commands.local import agents_of
from kubejoin.doctor.machine.kind import Traces
from kubejoin.findings import Failure
from kubejoin.frozen import frozen
from kubejoin.host.facts import socket_problem
from kubejoin.host.machine import is_privileged
from kubejoin.host.root import Root
from kubejoin.host.services import find_unit
from kubejoin.host.unit_state import UnitState
from kubejoin.kube.admin import SERVICE_ACCOUNT
from kubejoin.lifecycle.installed import Installed, exists, is_denied
from kubejoin.lifecycle.membership import current_record, has_joined
from kubejoin.lifecycle.profile import Profile
from kubejoin.lifecycle.record import Record
from kubejoin.options import NodeOptions
from kubejoin.run import Run
from kubejoin.systems import registry
from kubejoin.systems.footprints import (
    FOOTPRINTS,
    Footprint,
    bootstrap_kubeconfig,
    has,
    has_unit,
    installed_system,
)
from kubejoin.systems.rotating import RotatingKubelet
from kubejoin.systems.servers import other_server


@frozen
class Agent:
    """One agent. `units` are those that may run it, the likeliest first, and `state` is that one's."""

    footprint: Footprint
    units: tuple[str, ...]
    state: UnitState | None


@frozen
class Survey:
    """What the machine's files and units show. `traces` are about the first of `agents`."""

    traces: Traces
    agents: tuple[Agent, ...]
    bootstrap_kubeconfig: Path | None = None
    join_configuration: Path | None = None
    knows_layout: bool = False
    """Whether there are files for `doctor node` to examine: the agent's, a control plane's or kubejoin's."""
    lacks_settings: bool = False
    """Whether the agent's configuration file, which a join writes, is missing."""
    runtime_is_down: bool = False
    """Whether the socket of a running kubelet's container runtime takes no connection."""


@frozen
class _Files:
    """What a profile and kubejoin's state directory hold. `unread` says why they could not be read."""

    profile: Profile | None = None
    installed: Installed | None = None
    record: Record | None = None
    has_pending: bool = False
    unread: str = ""


def survey(options: NodeOptions, root: Root, run: Run) -> Survey:
    """Without `options.profile`, the record or the files say which agent the machine has."""
    if options.profile is not None and options.profile not in FOOTPRINTS:
        registry.profile_named(options.profile)  # It names the choices.
    names = [options.profile] if options.profile else _agents_there(options)
    asked = next(iter(names), None)
    files = _read(root, asked)
    footprint, mark = _system(root, files, asked)
    if asked and files.profile and files.profile.name != asked:
        files = _Files()  # They are another system's.
    agent, *others = (_agent(each, root, run) for each in (footprint, *(FOOTPRINTS[n] for n in names[1:])))
    bootstrap = bootstrap_kubeconfig(root, footprint, files.profile)
    configuration = next((root.path(each) for each in footprint.join_configurations if has(root, each)), None)
    held, plane = bootstrap or configuration, files.installed and files.installed.control_plane_file
    is_unfinished = bool(files.record and files.record.phase == "installing")
    traces = Traces(
        credential=_credential(files, may_bootstrap=bool(bootstrap)),
        unfinished="kubejoin's record shows a join that did not finish" if is_unfinished else "",
        bootstrap=f"{held} exists" if held else "",
        control_plane=f"{plane} exists" if plane else _server(root, footprint),
        begun=tuple(filter(None, (mark, *_begun(files, agent)))),
        kubeconfig=_kubeconfig(options, root),
    )
    is_ours = is_unfinished or files.has_pending
    knows_layout = bool(traces.credential or is_ours or (plane and not held))
    lacks_settings = bool(files.installed and not files.installed.settings.complete)
    runtime_is_down = bool(agent.state and agent.state.running) and _runtime_is_down(files.profile)
    return Survey(
        traces, (agent, *others), bootstrap, configuration, knows_layout, lacks_settings, runtime_is_down
    )


def _runtime_is_down(profile: Profile | None) -> bool:
    if not (isinstance(profile, RotatingKubelet) and is_privileged()):
        return False
    endpoint = profile.layout().text("container-runtime-endpoint", "containerRuntimeEndpoint") or ""
    return endpoint.startswith("unix://") and bool(socket_problem(endpoint))


def _agents_there(options: NodeOptions) -> list[str]:
    """The profiles of the machine's agents. It is empty where there is at most a kubelet."""
    return [each.profile for each in chosen(agents_of(options), Scope.OURS) if each.profile in FOOTPRINTS]


def _read(root: Root, name: str | None) -> _Files:
    try:
        ledger, pending = registry.ledger_of(root, name), False
        record = ledger.load()
        with suppress(PermissionError):
            pending = ledger.pending.holds("")
        profile = registry.profile_found(root, record, name if name in registry.PROFILES else None)
        installed = profile.read()
    except (Failure, OSError):  # `doctor node` meets the same fault, and reports it.
        return _Files(unread="it has a node's files, which cannot be read")
    return _Files(profile, installed, current_record(record, installed), pending)


def _system(root: Root, files: _Files, asked: str | None) -> tuple[Footprint, str]:
    """The machine's system, and the file or unit that shows it.

    The default profile matches any kubelet, so it yields to another system's mark unless it has a unit or a record.
    """
    found = FOOTPRINTS[files.profile.name if files.profile else registry.DEFAULT.name]
    other, mark = installed_system(root) or (found, "")
    is_there = files.has_pending or (files.installed and has_joined(files.installed, files.record))
    if found.profile == registry.DEFAULT.name and not (files.record or files.has_pending):
        is_there = is_there and has_unit(root, registry.DEFAULT.unit)
    footprint = FOOTPRINTS[asked] if asked else found if is_there else other
    return footprint, mark if footprint is other else ""


def _agent(footprint: Footprint, root: Root, run: Run) -> Agent:
    """RKE2 installs both of its units, so the one that runs or fails is the agent's."""
    states: dict[str, UnitState] = {}
    for unit in footprint.units if root.is_host else ():
        with suppress(Failure):
            if (found := find_unit(unit, run)) and found[1].exists:
                states[unit] = found[1]
    is_server = bool(_server(root, footprint))

    def unlikelihood(unit: str) -> tuple[bool, bool]:
        state = states.get(unit)
        return not (state and (state.running or state.failed or state.uptime)), not has_unit(root, unit)

    units = tuple(sorted(footprint.units[:: -1 if is_server else 1], key=unlikelihood))
    return Agent(footprint, units, states.get(units[0]) if units else None)


def _server(root: Root, footprint: Footprint) -> str:
    mark = footprint.server_mark
    return f"{root.path(mark)} exists" if mark and has(root, mark) and other_server(root) else ""


def _credential(files: _Files, *, may_bootstrap: bool) -> str:
    installed, record = files.installed, files.record
    if installed is None:
        return files.unread
    if installed.node_name:
        return f"its agent has a client certificate for node {installed.node_name}"
    if installed.credential or installed.plugin:
        return f"{installed.kubeconfig} gives its agent a credential"
    for path, problem in installed.broken.items():
        # A kubelet writes its kubeconfig before it has the certificate that the kubeconfig names.
        if is_denied(problem) or not (may_bootstrap and path == installed.kubeconfig):
            return f"it has a node's files, of which {path} cannot be used"
    if record and record.phase != "installing" and has_joined(installed, record):
        return f"kubejoin's record shows that it joined as node {record.node_name}"
    return f"{installed.kubeconfig} exists" if exists(installed.kubeconfig) and not may_bootstrap else ""


def _begun(files: _Files, agent: Agent) -> Iterator[str]:
    if files.has_pending:
        yield "kubejoin holds the key of a join that did not finish"
    if files.installed and files.installed.present:
        yield "a join has written the agent's settings"
    if agent.state and agent.state.failed:
        yield f"the unit {agent.units[0]} fails whenever it starts"
    elif agent.state and agent.state.running:
        yield f"the unit {agent.units[0]} runs"


def _kubeconfig(options: NodeOptions, root: Root) -> str:
    """Where kubectl would look. This user's own kubeconfig says nothing of the machine in --root."""
    if options.kubeconfig is not None:
        return "--kubeconfig is given"
    if root.folder or options.profile:
        return ""
    if os.environ.get("KUBECONFIG"):
        return "KUBECONFIG is set"
    if os.path.exists(usual := os.path.expanduser("~/.kube/config")):  # noqa: PTH110, PTH111
        return f"{usual} exists"
    is_a_pod = os.environ.get("KUBERNETES_SERVICE_HOST") and os.path.exists(SERVICE_ACCOUNT / "token")  # noqa: PTH110
    return "it is a pod with a service account" if is_a_pod else ""
