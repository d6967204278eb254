"""A kubelet that puppet-k8s configures. Its configuration, unit and bootstrap file stay Puppet's."""

from collections.abc import Sequence
from pathlib import Path

from kubejoin.enroll.base import ClusterFacts, Identity
from kubejoin.findings import Finding
from kubejoin.host.fqdn import fqdn
from kubejoin.host.services import Services, manager_of
from kubejoin.lifecycle.profile import Enrolment, Kind
from kubejoin.run import Run
from kubejoin.systems.rotating import PKI, RotatingKubelet


class PuppetProfile(RotatingKubelet):
    name = "puppet"
    expects_serving = True

    @property
    def kubeconfig(self) -> Path:
        return self.root.path("/srv/kubernetes/kubelet.kubeconf")

    @property
    def ca_file(self) -> Path:
        return self.root.path(f"{PKI}/ca.pem")

    @property
    def configuration_file(self) -> Path:
        return self.root.path("/etc/kubernetes/kubelet.conf")

    def paths(self) -> list[Path]:
        return [self.client_store.current, self.serving_store.current, self.ca_file, self.kubeconfig]

    def is_present(self) -> bool:
        return super().is_present() or self.kubeconfig.with_name("bootstrap-kubelet.kubeconf").exists()

    def default_name(self) -> str:
        return fqdn()

    def agent_flag(self, name: str) -> str | None:
        return self.environment_flag("KUBELET_ARGS", name)

    def rotates(self, kind: Kind) -> bool:
        return self.configuration() is None or super().rotates(kind)  # The module turns both on.

    def preflight(self, contact: ClusterFacts, enrolment: Enrolment, ignore: Sequence[str]) -> list[Finding]:
        # The rest of the host is Puppet's to set up, perhaps later in the same run.
        return self.check_clock(contact, ignore)

    def services(self, run: Run) -> Services | None:
        return manager_of(self.unit, run) if self.root.is_host and self.configuration() else None

    def start_command(self, identity: Identity) -> str:
        return "puppet agent --test"
