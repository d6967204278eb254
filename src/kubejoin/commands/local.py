"""Opens the node that this machine already is, whichever tool joined it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kubejoin.commands import inputs
from kubejoin.findings import Cause, Failure, Finding, command, error
from kubejoin.host.root import Root
from kubejoin.kubelet.settings import KubeletSettings
from kubejoin.lifecycle import standing
from kubejoin.lifecycle.ledger import Ledger
from kubejoin.lifecycle.profile import Installed, Profile
from kubejoin.lifecycle.record import Record
from kubejoin.options import NodeOptions
from kubejoin.run import Run
from kubejoin.systems.registry import PROFILES


@dataclass(frozen=True)
class LocalNode:
    profile: Profile
    ledger: Ledger
    record: Record | None
    installed: Installed

    @property
    def known_name(self) -> str | None:
        """The node's name where something on the machine states it."""
        recorded = self.record.node_name if self.record else None
        return self.installed.node_name or recorded or self.profile.configured_name()

    @property
    def name(self) -> str:
        return (self.known_name or self.profile.default_name()).lower()

    @property
    def exists(self) -> bool:
        return bool(self.record or self.installed.cas or self.installed.broken or self.profile.is_present())

    @property
    def ca_files(self) -> set[Path]:
        """The readable CA files beside the kubeconfig. They may differ from it, as during a CA's rotation."""
        return set(self.installed.cas) - {self.profile.kubeconfig}

    def suggest(self, *words: str) -> str:
        """A kubejoin command for this same node."""
        return command("kubejoin", *words, *self.profile.root.flags())

    def require(self, *, changing: bool) -> None:
        """Fail unless there is a node here, and one that `renew` and `repair` may change if `changing`."""
        if not self.exists:
            finding = not_joined(self.profile)
            with suppress(OSError):
                if self.ledger.pending.holds(""):
                    finding = replace(
                        finding, fix="A join has begun here. To finish it, run the same command again."
                    )
            raise Failure(finding)
        if changing:
            refuse_control_plane(self.profile)
            if self.record and self.record.phase in ("installing", "leaving"):
                raise Failure(standing.unfinished(self.record, self.profile.root))


@contextmanager
def open_node(options: NodeOptions, run: Run, *, lock: bool) -> Iterator[LocalNode]:
    root = inputs.read_root(options.root)
    if options.profile is not None:
        inputs.read_profile(options.profile)
    ledger = Ledger(root)
    with ledger.lock(run) if lock else nullcontext():
        record = ledger.load()
        if record and (record.profile not in PROFILES or options.profile not in (None, record.profile)):
            raise Failure(standing.other_profile(record, options.profile or "any that this kubejoin has"))
        profile = _profile(root, record, options.profile)
        profile.adopt()
        installed = profile.installed()
        yield LocalNode(profile, ledger, standing.current_record(record, installed), installed)


def _profile(root: Root, record: Record | None, name: str | None) -> Profile:
    if record:
        return PROFILES[record.profile](root, record.profile_options, KubeletSettings())
    candidates = [
        kind(root, {}, KubeletSettings()) for kind in PROFILES.values() if name in (None, kind.name)
    ]
    return next((profile for profile in candidates if profile.is_present()), candidates[0])


def refuse_control_plane(profile: Profile) -> None:
    if evidence := profile.control_plane_file():
        raise Failure(standing.on_control_plane(evidence))


def not_joined(profile: Profile) -> Finding:
    return error(
        Cause.NODE_NOT_JOINED,
        "This machine has not joined a cluster.",
        f"there is no {profile.kubeconfig}, and no record of a join",
        fix="Join it with `kubejoin join`. If it has joined, run this as root, or name its agent with --profile.",
    )
