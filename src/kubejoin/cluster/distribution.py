"""What an administrator's commands need to know of a control plane's distribution. `systems/` supplies it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import field, replace

from kubejoin.admin_options import AdminOptions
from kubejoin.cluster.grants import Grant
from kubejoin.cluster.rbac import Right
from kubejoin.findings import unsupported
from kubejoin.findings.advice import ControlPlaneAdvice
from kubejoin.frozen import frozen
from kubejoin.kube.admin import connect_admin
from kubejoin.kube.api import Api
from kubejoin.run import Run


@frozen
class MemberAdmission:
    """How a control plane that has member clusters in place of nodes admits them.

    `group` is that of its tokens, and `approval` the right that gets their CSRs approved.
    """

    group: str
    approval: Right
    grants: tuple[Grant, ...]


@frozen
class Distribution:
    """The default is a cluster of nodes whose distribution is not known."""

    advice: ControlPlaneAdvice = field(default_factory=ControlPlaneAdvice)
    members: MemberAdmission | None = None

    def require_nodes(self, what: str) -> None:
        """Refuse `what`, which only a cluster of nodes has a use for."""
        if self.members:
            raise unsupported(
                f"{what}, on a control plane that has member clusters and no nodes,",
                fix=f"Use the kubeconfig of the cluster that the nodes join. For a member, run `{self.advice.prepare}` "
                f"once, and make a token with {self.advice.new_token}.",
            )


Recogniser = Callable[[Api], Distribution]


@contextmanager
def connect(options: AdminOptions, run: Run, recognise: Recogniser) -> Iterator[tuple[Api, Distribution]]:
    """An administrator's connection. From here on, the run's findings carry the distribution's advice."""
    with connect_admin(options, run) as api:
        distribution = recognise(api)
        run.advice = replace(run.advice, control_plane=distribution.advice)
        yield api, distribution
