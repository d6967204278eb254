"""Reads the agent's Deployment, whichever tool wrote it, and decides which of its flags must change. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field

from kubejoin.findings import Json
from kubejoin.formats.fields import dig, objects_at, text_at, texts_at
from kubejoin.frozen import frozen
from kubejoin.systems.karmada.generation import CURRENT, Generation
from kubejoin.systems.karmada.objects import LEASE_NAMESPACE_FLAG, NAMESPACE, SECRET_NAMESPACE_FLAG
from kubejoin.systems.karmada.release import AgentRelease


@frozen
class FlagChange:
    """A flag's new value, or None if it must go."""

    name: str
    value: str | None
    why: str


@frozen
class AgentDeployment:
    """How the agent is run. Of a flag that is given twice, `flags` has the last value.

    `is_down` is whether the Deployment's controller has looked, and found no pod available.
    """

    namespace: str
    image: str
    replicas: int
    is_down: bool
    flags: Mapping[str, str] = field(repr=False)

    @classmethod
    def of(cls, body: Json) -> "AgentDeployment":
        container = next(iter(_containers(body)), {})
        words = [word.partition("=") for key in ("command", "args") for word in texts_at(container, key)]
        return cls(
            text_at(body, "metadata", "namespace"),
            text_at(container, "image"),
            dig(body, "spec", "replicas") or 0,
            bool(dig(body, "status", "observedGeneration") and not dig(body, "status", "availableReplicas")),
            {name.removeprefix("--"): value for name, equals, value in words if equals},
        )

    @property
    def release(self) -> AgentRelease | None:
        return AgentRelease.of(self.image)

    @property
    def lease_namespace(self) -> str | None:
        """Where on the control plane the pods elect their leader, if they do."""
        if self.flags.get("leader-elect") == "false":
            return None
        return self.flags.get(LEASE_NAMESPACE_FLAG) or NAMESPACE

    @property
    def unknown_flags(self) -> list[str]:
        return [name for name in self.flags if self.release and not self.release.has_flag(name)]

    @property
    def tries_to_rotate(self) -> bool:
        return "certRotation" in self.flags.get("controllers", "").split(",")

    @property
    def finds_its_secret(self) -> bool:
        return self.flags.get(SECRET_NAMESPACE_FLAG, NAMESPACE) == self.namespace

    def is_trusted_to_rotate(self, identity: Generation) -> bool:
        """Never for the old identity: it cannot see that an upgrade has ended the approval of its requests."""
        is_able = identity is CURRENT and self.release is not None and self.release.rotates(identity)
        return is_able and self.tries_to_rotate and self.finds_its_secret

    def flag_changes(self, new_lease_namespace: str | None) -> Iterator[FlagChange]:
        """What lets it start, lead and rotate. `new_lease_namespace` replaces one that does not exist."""
        for name in self.unknown_flags:
            yield FlagChange(name, None, f"karmada-agent {self.release} does not have it.")
        if new_lease_namespace:
            why = f"The control plane has no namespace {self.lease_namespace}."
            yield FlagChange(LEASE_NAMESPACE_FLAG, new_lease_namespace, why)
        can_be_told = self.release is None or self.release.has_flag(SECRET_NAMESPACE_FLAG)
        if self.tries_to_rotate and not self.finds_its_secret and can_be_told:
            why = "Rotation looks for the Secret in another namespace."
            yield FlagChange(SECRET_NAMESPACE_FLAG, self.namespace, why)


def with_flags(body: Json, changes: Sequence[FlagChange]) -> Json:
    """The merge patch that makes these changes to a Deployment."""
    agent, *others = _containers(body)
    replaced = tuple(f"--{change.name}=" for change in changes)
    lists = {
        key: [word for word in texts_at(agent, key) if not word.startswith(replaced)]
        for key in ("command", "args")
        if key in agent
    }
    added = [f"--{change.name}={change.value}" for change in changes if change.value is not None]
    lists.setdefault("command" if list(lists) == ["command"] else "args", []).extend(added)
    return {"spec": {"template": {"spec": {"containers": [agent | lists, *others]}}}}


def _containers(body: Json) -> list[Json]:
    return objects_at(body, "spec", "template", "spec", "containers")
