"""The node that a command works on: its profile, and kubejoin's own folder there."""

from dataclasses import dataclass

from kubejoin.host.accounts import is_another_users
from kubejoin.lifecycle.advice import Advice
from kubejoin.lifecycle.ledger import Ledger
from kubejoin.lifecycle.profile import Profile
from kubejoin.lifecycle.service import AgentService


@dataclass(frozen=True)
class LocalNode:
    """`flags` are what a suggested command needs to find this same node."""

    profile: Profile
    ledger: Ledger
    flags: tuple[str, ...]

    def advice(self, service: AgentService | None = None) -> Advice:
        return Advice(
            unit=self.profile.unit,
            restart_command=service.restart_command if service else "",
            log_command=service.log_command if service else "",
            flags=self.flags,
            target_from=self.profile.target_from,
            kubeconfig_is_trusted=not is_another_users(self.profile.kubeconfig),
        )
