"""What each release of karmada-agent can do. Pure."""

import re

from kubejoin.frozen import frozen
from kubejoin.systems.karmada.generation import CURRENT, Generation

ROTATION_SINCE = 4
NEW_IDENTITY_SINCE = 12

# The minor releases that have a flag, from cmd/agent/app/options/options.go. An agent exits on any other.
_FLAGS = {
    "karmada-kubeconfig-namespace": range(ROTATION_SINCE, 1000),
    "cluster-zones": range(8, 1000),
    "health-probe-bind-address": range(11, 1000),
    "bind-address": range(12),
    "secure-port": range(12),
}
# Where pkg/controllers/certificate/cert_rotation_controller.go stopped asking the kubelet's signer.
_NEW_SIGNER_SINCE = {15: 7, 16: 4, 17: 1}
_TAG = re.compile(r":v1\.([3-9]|[1-9][0-9]{1,2})\.([0-9]{1,3})(-[^/:@]*)?(@.*)?\Z")


@frozen
class AgentRelease:
    """The release 1.`minor`.`patch`."""

    minor: int
    patch: int
    is_preview: bool = False

    @classmethod
    def of(cls, image: str) -> "AgentRelease | None":
        """The release that an image's tag names. `latest` and a bare digest name none."""
        if not (tag := _TAG.search(image)):
            return None
        return cls(int(tag[1]), int(tag[2]), (tag[3] or "").startswith(("-alpha", "-beta", "-rc")))

    def has_flag(self, name: str) -> bool:
        return name not in _FLAGS or self.minor in _FLAGS[name]

    def restarts_as(self, identity: Generation) -> bool:
        """Before 1.10 it updates its Cluster at every start (pkg/util/cluster.go), which its own roles forbid."""
        return self.minor >= 10 or not identity.own_rights

    def rotates(self, identity: Generation) -> bool:
        """Whether its own rotation asks the signer that approves this identity."""
        if self.minor < ROTATION_SINCE:
            return False
        first = _NEW_SIGNER_SINCE.get(self.minor, 0)
        asks_new_signer = self.minor >= min(_NEW_SIGNER_SINCE) and (
            self.patch > first or (self.patch == first and not self.is_preview)
        )
        return asks_new_signer == (identity is CURRENT)

    def __str__(self) -> str:
        return f"v1.{self.minor}.{self.patch}"
