"""An agent as a unit of the machine's service manager."""

from kubejoin.findings import Finding
from kubejoin.findings.advice import SystemAdvice
from kubejoin.host.facts import socket_problem
from kubejoin.host.services import Services, log_command, restart_command
from kubejoin.host.unit_state import UnitState
from kubejoin.kubelet.exit_causes import why_kubelet_died

# The last thing that the container manager starts (pkg/kubelet/cm/container_manager_linux.go). Its path is
# fixed, whatever --root-dir says.
_DEVICE_PLUGINS = "unix:///var/lib/kubelet/device-plugins/kubelet.sock"


class AgentService:
    """A kubelet that is one unit. Systems whose agent differs subclass it."""

    def __init__(self, services: Services, unit: str, advice: SystemAdvice | None = None) -> None:
        self.services, self.unit, self.advice = services, unit, advice or SystemAdvice()

    @property
    def restart_command(self) -> str:
        return restart_command(self.unit)

    @property
    def log_command(self) -> str:
        return log_command(self.unit)

    def state(self) -> UnitState:
        return self.services.state(self.unit)

    def log(self) -> list[str]:
        return self.services.log(self.unit)

    def has_initialized(self) -> bool:
        """Whether it is known to be past its start-up checks.

        A kubelet registers, renews its Lease and opens its port before the last of them, which is fatal.
        """
        return not socket_problem(_DEVICE_PLUGINS)

    def why_dead(self, exit_status: int | None, then: str) -> Finding:
        """The cause of its last exit. `then` ends the fix."""
        return why_kubelet_died(self.log(), exit_status, self.advice, self.log_command, then=then)

    def restart(self) -> None:
        self.services.restart(self.unit)

    def stop(self) -> None:
        self.services.stop(self.unit)

    def resume_earlier_role(self) -> None:
        """After `leave`, start whatever ran here before the join."""
