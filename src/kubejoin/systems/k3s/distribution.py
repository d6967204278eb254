"""What differs between k3s and RKE2, and between an agent's service and a server's."""

from kubejoin.findings import command
from kubejoin.frozen import frozen

API_PORT = 6443


@frozen
class Distribution:
    """`name` is the program's, and is part of its paths, its URLs and its variables."""

    name: str
    title: str
    supervisor_port: int
    server_unit: str

    @property
    def agent_unit(self) -> str:
        return f"{self.name}-agent"

    @property
    def data_dir(self) -> str:
        return f"/var/lib/rancher/{self.name}"

    @property
    def config_file(self) -> str:
        return f"/etc/rancher/{self.name}/config.yaml"

    @property
    def token_file(self) -> str:
        """Where a server keeps the full token."""
        return f"{self.data_dir}/server/node-token"

    @property
    def has_one_port(self) -> bool:
        """Whether the supervisor and the API server share a port."""
        return self.supervisor_port == API_PORT

    def variable(self, suffix: str) -> str:
        return f"{self.name.upper()}_{suffix}"

    def rotation(self, unit: str) -> str:
        """The sentence that replaces a server's certificates, however long they have left."""
        return (
            f"To renew its certificates, stop the {unit} service, run `{self.name} certificate rotate`, "
            "and start it again."
        )


K3S = Distribution("k3s", "k3s", API_PORT, "k3s")
RKE2 = Distribution("rke2", "RKE2", 9345, "rke2-server")
DISTRIBUTIONS = {each.name: each for each in (K3S, RKE2)}


@frozen
class Unit:
    """The service that runs the distribution on this machine, under systemd or OpenRC."""

    name: str
    is_openrc: bool = False

    def command(self, verb: str) -> str:
        return command(
            *(("rc-service", self.name, verb) if self.is_openrc else ("systemctl", verb, self.name))
        )

    @property
    def restart(self) -> str:
        return self.command("restart")

    @property
    def diagnose_log(self) -> str:
        if self.is_openrc:
            return command("kubejoin", "doctor", "log", f"/var/log/{self.name}.log")
        return f"{command('journalctl', '-u', self.name, '-n', 500)} | kubejoin doctor log"
