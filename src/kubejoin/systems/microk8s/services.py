"""The snap's services on a worker."""

from kubejoin.findings import command
from kubejoin.host.services import Services
from kubejoin.lifecycle.service import AgentService
from kubejoin.systems.microk8s.advice import ADVICE

KUBELITE = "snap.microk8s.daemon-kubelite"


class Kubelite(AgentService):
    """The snap's services, of which kubelite holds the kubelet. `proxy` is a name such as `traefik`."""

    def __init__(self, services: Services, proxy: str) -> None:
        super().__init__(services, KUBELITE, ADVICE)
        self._proxy = proxy

    @property
    def restart_command(self) -> str:
        return snap_command("restart", "kubelite", self._proxy)

    @property
    def log_command(self) -> str:
        return snap_command("logs", "kubelite")

    def restart(self) -> None:
        for name in in_order(self._proxy):
            self.services.restart(unit_of(name))

    def stop(self) -> None:
        self.services.stop(self.unit)
        self.services.stop(unit_of(self._proxy))

    def resume_earlier_role(self) -> None:
        for name in reversed(in_order(self._proxy)):  # The datastore before the API server that needs it.
            self.services.restart(unit_of(name))


def unit_of(name: str) -> str:
    return f"snap.microk8s.daemon-{name}"


def snap_command(verb: str, *names: str) -> str:
    return command("snap", verb, *(f"microk8s.daemon-{name}" for name in names))


def in_order(proxy: str) -> list[str]:
    """MicroK8s's own order. On a worker, the locks make the control plane's services end at once."""
    return ["kubelite", "etcd", "apiserver-kicker", proxy, "k8s-dqlite"]
