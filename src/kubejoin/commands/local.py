"""Finds the node that this machine already is, whichever tool joined it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from kubejoin.findings import Failure, bad_input
from kubejoin.host.root import Root
from kubejoin.kubelet.settings import KubeletSettings
from kubejoin.lifecycle.ledger import Ledger
from kubejoin.lifecycle.membership import other_profile
from kubejoin.lifecycle.node import LocalNode
from kubejoin.options import NodeOptions, StrPath
from kubejoin.run import Run
from kubejoin.systems.registry import PROFILES, profile_named, profile_present


def read_root(folder: StrPath | None) -> Root:
    if folder is None:
        return Root()
    if not str(folder) or not str(folder).isprintable():
        # An unset shell variable must not turn a trial in a folder into a change to the machine.
        raise bad_input("--root is empty or holds control characters.", fix="Name a folder, or leave it out.")
    path = Path(folder).resolve()
    if path.exists() and not path.is_dir():
        raise bad_input(f"--root {path} is not a folder.", fix="Name a folder; it is made if it is missing.")
    return Root(path)


@contextmanager
def open_node(options: NodeOptions, run: Run, *, lock: bool) -> Iterator[LocalNode]:
    root = read_root(options.root)
    kind = None if options.profile is None else profile_named(options.profile)
    ledger, flags = Ledger(root), root.flags()
    with ledger.lock(run) if lock else nullcontext():
        if record := ledger.load():
            if record.profile not in PROFILES or options.profile not in (None, record.profile):
                raise Failure(other_profile(record, options.profile or "any that this kubejoin has"))
            profile = PROFILES[record.profile](root, record.profile_options, KubeletSettings())
        elif kind:
            profile, flags = kind(root, {}, KubeletSettings()), (*flags, "--profile", kind.name)
        else:
            profile = profile_present(root)
        yield LocalNode(profile, ledger, flags)
