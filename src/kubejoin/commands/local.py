"""Finds the agents that this machine already has, whichever tool joined them."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from kubejoin.findings import Failure, bad_input
from kubejoin.frozen import frozen
from kubejoin.host.root import Root, without_prefix
from kubejoin.lifecycle.ledger import Ledger
from kubejoin.lifecycle.membership import has_joined, other_profile
from kubejoin.lifecycle.node import LocalNode
from kubejoin.lifecycle.profile import Profile
from kubejoin.lifecycle.record import Record
from kubejoin.options import NodeOptions, StrPath
from kubejoin.run import Run
from kubejoin.systems import registry
from kubejoin.systems.servers import other_server


@frozen
class Agent:
    """An agent of which the machine has some trace. `is_ours` means that it has a record or pending keys."""

    profile: str
    is_ours: bool
    has_joined: bool
    node_name: str | None = None
    forced_over: str = ""


def read_root(folder: StrPath | None) -> Root:
    if folder is None:
        return Root()
    if not str(folder) or not str(folder).isprintable():
        # An unset shell variable must not turn a trial in a directory into a change to the machine.
        raise bad_input(
            "--root is empty or holds control characters.", fix="Name a directory, or leave it out."
        )
    path = Path(without_prefix(str(Path(folder).resolve())))
    if path.exists() and not path.is_dir():
        raise bad_input(
            f"--root {path} is not a directory.", fix="Name a directory; it is made if it is missing."
        )
    return Root(path)


@contextmanager
def open_node(options: NodeOptions, run: Run, *, lock: bool) -> Iterator[LocalNode]:
    """The agent that `options.profile` names, or else the kubelet."""
    root = read_root(options.root)
    kind = None if options.profile is None else registry.profile_named(options.profile)
    ledger = registry.ledger_of(root, options.profile)
    with ledger.lock(run) if lock else nullcontext():
        record = ledger.load()
        if record and options.profile not in (None, record.profile):
            raise Failure(other_profile(record, str(options.profile)))
        profile = registry.profile_found(root, record, options.profile)
        run.advice = profile.advice
        yield local_node(profile, ledger, is_named=bool(kind and not record))


def local_node(
    profile: Profile, ledger: Ledger, *, is_named: bool = False, is_forced: bool = False
) -> LocalNode:
    """Suggested commands name the profile where it `is_named` by the operator alone, or has a neighbour."""
    others = neighbours(profile.root, profile.name)
    named = ("--profile", profile.name) if is_named or others else ()
    beside = {agent.profile: agent.node_name for agent in others}
    return LocalNode(
        profile, ledger, (*profile.root.flags(), *named), beside, is_forced, other_server(profile.root)
    )


def agents_of(options: NodeOptions) -> list[Agent]:
    """The machine's agents, the kubelet first. The list is empty where there is at most a kubelet."""
    try:
        root = read_root(options.root)
    except (Failure, OSError):
        return []  # `open_node` says what is wrong.
    beside = [agent for name in registry.BESIDE_A_KUBELET if (agent := _agent(root, name))]
    return [*filter(None, [_agent(root, None)]), *beside] if beside else []


def neighbours(root: Root, profile: str) -> list[Agent]:
    """The machine's agents, other than the one that has `profile` or would be replaced by it."""
    own = registry.ledger_name(profile)
    others = (name for name in (None, *registry.BESIDE_A_KUBELET) if name != own)
    return [agent for name in others if (agent := _agent(root, name))]


def _agent(root: Root, ledger_name: str | None) -> Agent | None:
    record: Record | None = None
    profile: Profile | None = None
    ledger: Ledger | None = None
    is_ours = True  # As long as the ledger has not been read.
    try:
        ledger = registry.ledger_of(root, ledger_name)
        record = ledger.load()
        is_ours = bool(record) or _has_pending(ledger)
        profile = registry.profile_found(root, record, ledger_name)
        if profile.name not in registry.PROFILES or not (is_ours or profile.is_present()):
            return None
        installed = profile.read()
    except (Failure, OSError):
        if ledger_name and not (record or (ledger and ledger.has_a_folder())):
            return Agent(ledger_name, is_ours=False, has_joined=True) if profile else None
        # It counts as being there, so that the command meets the same fault and reports it.
        name = (profile and profile.name) or (record and record.profile) or ledger_name
        return Agent(name or registry.DEFAULT.name, is_ours, has_joined=True)
    joined = has_joined(installed, record)
    name = installed.node_name or (record and record.node_name) or installed.settings.name
    name = (name or profile.default_name()) if joined else None
    return Agent(profile.name, is_ours, joined, name, record.forced_over if record else "")


def _has_pending(ledger: Ledger) -> bool:
    with suppress(PermissionError):
        return ledger.pending.holds("")
    return False
