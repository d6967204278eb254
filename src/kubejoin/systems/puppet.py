"""A kubelet that puppet-k8s configures. Its configuration, unit and bootstrap file stay Puppet's."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kubejoin.enroll.base import Identity
from kubejoin.findings import Cause, Finding, Malformed, error
from kubejoin.formats import documents
from kubejoin.host.fqdn import fqdn
from kubejoin.host.root import Root
from kubejoin.host.services import manager_of
from kubejoin.host.text_files import read_text
from kubejoin.kubelet.command_line import CommandLine, flags_of
from kubejoin.kubelet.layout import PKI, Layout
from kubejoin.lifecycle.certificates import CLIENT, SERVING
from kubejoin.lifecycle.installed import AgentSettings, exists
from kubejoin.lifecycle.service import AgentService
from kubejoin.run import Run
from kubejoin.systems.puppet_advice import ADVICE
from kubejoin.systems.rotating import RotatingKubelet

_KUBECONFIG = "/srv/kubernetes/kubelet.kubeconf"
_BOOTSTRAP = "/srv/kubernetes/bootstrap-kubelet.kubeconf"
_CONFIGURATION = "/etc/kubernetes/kubelet.conf"  # Where kubeadm has its kubeconfig.


class PuppetProfile(RotatingKubelet):
    """Only the credentials are kubejoin's. The rest of the host may be set up later in Puppet's run."""

    name = "puppet"
    advice = ADVICE
    usual_ca = f"{PKI}/ca.pem"

    def usual_line(self) -> CommandLine:
        flags = {"kubeconfig": _KUBECONFIG, "config": _CONFIGURATION}
        for logical in ("/etc/sysconfig/kubelet", "/etc/default/kubelet"):
            with suppress(Malformed):
                flags |= flags_of(read_text(self.root, self.root.path(logical)) or "", "KUBELET_ARGS")
        return CommandLine(flags, {}, (), "/", "kubelet")

    def is_own(self, line: CommandLine) -> bool:
        # Until Puppet has run, the unit may be the one that the kubelet's package brought.
        return super().is_own(line) and line.flags["kubeconfig"] != _CONFIGURATION

    def is_present(self) -> bool:
        return any(exists(self.root.path(logical)) for logical in (_KUBECONFIG, _BOOTSTRAP))

    def default_name(self) -> str:
        return fqdn()

    def given_flags(self) -> Mapping[str, str]:
        return self.layout(running=False).line.flags

    def agent_settings(self, layout: Layout) -> AgentSettings:
        settings = replace(super().agent_settings(layout), expects_serving=True, complete=True)
        if not layout.is_configured:  # The module turns both on.
            return replace(settings, rotates=frozenset({CLIENT, SERVING}), faults=())
        if SERVING in settings.rotates or settings.obstacles:
            return settings
        obstacle = error(
            Cause.KUBELET_CONFIG_WRONG,
            "Puppet manages the kubelet's configuration, and serverTLSBootstrap is off in it.",
            fix="Set serverTLSBootstrap to true in the config of k8s::node::kubelet, and run Puppet.",
        )
        return replace(settings, obstacles={SERVING: obstacle})

    def paths(self) -> list[Path]:
        return [*(store.current for store in self.stores(self.layout())), self.ca_file, self.kubeconfig]

    def service(self, run: Run) -> AgentService | None:
        services = manager_of(self.unit, run) if self.layout().is_configured else None
        return AgentService(services, self.unit, ADVICE) if services else None

    def start_command(self, identity: Identity) -> str:
        return "puppet agent --test"


def puppets_kubelet(root: Root) -> Finding | None:
    """Why another profile may not set up this machine's kubelet, if it is Puppet's."""
    path = root.path(_CONFIGURATION)
    with suppress(Malformed):
        if documents.load(read_text(root, path) or "{}").get("kind") == "KubeletConfiguration":
            summary = f"{path} is a kubelet configuration, as puppet-k8s writes it, not a kubeconfig."
            return error(Cause.LEFTOVER_STATE, summary, fix="Add --profile puppet.")
    return None
