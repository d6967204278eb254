"""The node that a command works on: its profile, and kubejoin's own directory there."""

from collections.abc import Mapping
from dataclasses import field

from kubejoin.findings import Cause, Finding, command, error, warning
from kubejoin.frozen import frozen
from kubejoin.host.accounts import is_another_users
from kubejoin.lifecycle.advice import Advice
from kubejoin.lifecycle.ledger import Ledger
from kubejoin.lifecycle.profile import Enrolment, Profile
from kubejoin.lifecycle.service import AgentService
from kubejoin.run import Run


@frozen
class LocalNode:
    """`flags` are what a suggested command needs to find this same node.

    `neighbours` holds the profile of each other agent on the machine, and its Node's name if it has joined.
    `is_forced` is for a join with --force.
    """

    profile: Profile
    ledger: Ledger
    flags: tuple[str, ...]
    neighbours: Mapping[str, str | None] = field(default_factory=dict)
    is_forced: bool = False
    other_server: Finding | None = None

    @property
    def forced_over(self) -> str:
        """The Node of the neighbour that a forced join comes on top of."""
        return next(filter(None, self.neighbours.values()), "") if self.is_forced else ""

    def preflight(self, enrolment: Enrolment, run: Run) -> list[Finding]:
        """Everything that would keep a new agent from working here."""
        name = enrolment.identity.name
        taken = [self._sharing(name, other) for other, its in self.neighbours.items() if its == name]
        return [*taken, *self.profile.preflight(enrolment, run)]

    def _sharing(self, name: str, other: str) -> Finding:
        """With --force a kubelet may succeed the agent beside it. That agent never takes a kubelet's Node."""
        if not self.is_forced or self.profile.runs_beside_a_kubelet:
            return name_is_a_neighbours(name, other)
        leave = command("kubejoin", "leave", *self.profile.root.flags(), "--profile", other)
        return warning(
            Cause.NODE_NAME_TAKEN,
            f"This machine's other agent ({other}) has the node name {name} too, and only one of them can run.",
            fix=f"Stop and disable it. If kubejoin joined it, run: {leave}",
        )

    def advice(self, service: AgentService | None = None, *, holds_ca_key: bool = False) -> Advice:
        return Advice(
            unit=self.profile.unit,
            restart_command=service.restart_command if service else "",
            log_command=service.log_command if service else "",
            flags=self.flags,
            holds_ca_key=holds_ca_key,
            system=self.profile.advice,
            target_from=self.profile.target_from,
            kubeconfig_is_trusted=not is_another_users(self.profile.kubeconfig),
        )


def name_is_a_neighbours(name: str, profile: str) -> Finding:
    return error(
        Cause.NODE_NAME_TAKEN,
        f"This machine's other agent ({profile}) has the node name {name}, and each needs a separate Node.",
        fix=f"Choose another name, such as --node-name {name}-2",
    )
