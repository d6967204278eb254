"""A kubelet that has kubeadm's files, or whose own unit says where its files are."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from kubejoin.background import Background
from kubejoin.enroll.base import Identity
from kubejoin.findings import Cause, Failure, Finding, Malformed, command, error
from kubejoin.formats.version import Release
from kubejoin.host.facts import CONTAINERD, HostFacts, gather, installed_release
from kubejoin.host.files import State
from kubejoin.host.kubelet_binary import find_kubelet
from kubejoin.host.services import find_services
from kubejoin.kube.settings import ClusterSettings
from kubejoin.kubelet import command_line
from kubejoin.kubelet.command_line import CommandLine, Variable
from kubejoin.kubelet.configuration import with_settings
from kubejoin.kubelet.flag_check import arguments_after_join, check_flags
from kubejoin.kubelet.flags import KUBEADM_ARGS, node_ip_flags
from kubejoin.kubelet.kubeadm_releases import runtime_naming
from kubejoin.kubelet.layout import Layout, path_in
from kubejoin.lifecycle.certificates import SERVING
from kubejoin.lifecycle.control_plane.model import ControlPlaneFiles
from kubejoin.lifecycle.installed import AgentSettings, Balancer, Installed, exists
from kubejoin.lifecycle.profile import Adjustment, Enrolment
from kubejoin.lifecycle.service import AgentService
from kubejoin.run import Run
from kubejoin.systems.kubeadm.advice import ADVICE
from kubejoin.systems.kubeadm.new_node import CONFIGURATION, FLAGS, NewKubelet, reads_flags_file
from kubejoin.systems.puppet import puppets_kubelet
from kubejoin.systems.rotating import KUBEADMS_CONTROL_PLANE, ROTATE_SERVING, RotatingKubelet
from kubejoin.systems.unmanaged import UNMANAGED
from kubejoin.systems.windows.start_scripts import with_kubeadms_script

CA_PATH = "ca_cert_path"
# Where the kubelets of EKS, AKS, GKE and kOps have theirs.
_OTHER_KUBECONFIG = "/var/lib/kubelet/kubeconfig"


class KubeletProfile(RotatingKubelet):
    """The default profile. It writes kubeadm's files for a new node, and follows any layout on a joined one."""

    name = "kubelet"
    advice = ADVICE
    takes = frozenset(
        ("cri_socket", "taints", "kubelet_extra_args", "patches", "cluster_dns", "cluster_domain")
    )
    usual_ca = "/etc/kubernetes/pki/ca.crt"
    private_folders = ("/var/lib/kubelet",)

    _survey: Background[HostFacts] | None = None
    _flag_check: Background[Finding | None] | None = None

    def usual_line(self) -> CommandLine:
        line = with_kubeadms_script(command_line.of_kubeadm_drop_in(self.root), self.root)
        is_kubeadms = any(exists(self.root.path(path)) for path in (line.flags["kubeconfig"], FLAGS))
        if is_kubeadms or not exists(self.root.path(_OTHER_KUBECONFIG)):
            return line
        return CommandLine({"kubeconfig": _OTHER_KUBECONFIG}, {}, (), "/", "kubelet")

    @property
    def ca_file(self) -> Path:
        return self.root.path(self.options.get(CA_PATH, self.usual_ca))

    def is_present(self) -> bool:
        is_puppets = self.kubeconfig == self.root.path("/etc/kubernetes/kubelet.conf") and puppets_kubelet(
            self.root
        )
        return self.root.path(FLAGS).exists() or (exists(self.kubeconfig) and not is_puppets)

    def given_flags(self) -> Mapping[str, str]:
        return self._given_flags(self.effective_line(running=False))

    def _given_flags(self, line: CommandLine) -> Mapping[str, str]:
        own = [line.kubeadm_args] if reads_flags_file(self.root, line) else []
        # kubeadm's drop-in puts KUBELET_EXTRA_ARGS last, so it overrides everything that the join writes.
        others = {name: value for name, value in line.flags.items() if line.origins.get(name) not in own}
        return dict(self.settings.extra_args) | others

    def place_of(self, flag: str) -> str:
        origin = self.layout(running=False).line.origins.get(flag)
        return str(origin) if isinstance(origin, Path) else super().place_of(flag)

    def read(self) -> Installed:
        installed = super().read()
        other = next(
            (kind for kind in UNMANAGED if self.root.path(kind.usual_kubeconfig) == self.kubeconfig), None
        )
        return replace(installed, unsupported=other.finding()) if other else installed

    def control_plane(self) -> ControlPlaneFiles | None:
        if not self._is_a_control_plane():
            return None
        from kubejoin.systems.kubeadm.control_plane import ControlPlaneReader  # A worker has no use for it.

        return ControlPlaneReader(self.root, self.manifests).read()

    def balancer(self, port: int) -> Balancer | None:
        from kubejoin.systems.kubeadm.balancers import read_balancer  # A node that works has no use for it.

        return read_balancer(self.root, self.manifests, port, ADVICE.platform)

    def cri_socket(self, run: Run) -> str:
        """The container runtime that a join would use."""
        self.prefetch(run)
        assert self._survey
        return self._survey.result().cri_socket

    @property
    def manifests(self) -> Path:
        """The directory of the static pods."""
        named = self.layout().path("pod-manifest-path", "staticPodPath")
        return named or self.root.path("/etc/kubernetes/manifests")

    def _is_a_control_plane(self) -> bool:
        return any(self.root.path(path).exists() for path in KUBEADMS_CONTROL_PLANE)

    def ca_files(self, layout: Layout, found: Installed, *, is_new: bool = False) -> list[Path]:
        """A control plane's CA file is the control plane's, although its kubelet reads it too."""
        paths = super().ca_files(layout, found, is_new=is_new)
        is_shared = self._is_a_control_plane()
        return [path for path in paths if not (is_shared and path.resolve() == self.ca_file.resolve())]

    def agent_settings(self, layout: Layout) -> AgentSettings:
        settings = super().agent_settings(layout)
        line = layout.line if layout.line.origins else self.real_line(running=False)
        editable = line or (self.usual_line() if self.root.path(FLAGS).exists() else None)
        obstacles = dict(settings.obstacles)
        if SERVING not in settings.rotates and not self._can_enable_serving(layout, editable):
            obstacles.setdefault(SERVING, _cannot_enable_serving())
        return replace(
            settings,
            uses_hostname=True,
            can_pin=editable is not None and _can_set(editable, "node-ip"),
            external_cloud=settings.external_cloud
            or bool(dict(self.settings.extra_args).get("cloud-provider")),
            upgrade_resets_serving=self._upgrade_resets_serving(layout, editable),
            obstacles=obstacles,
            faults=settings.faults if layout.is_configured or self.is_present() else (),
        )

    def _can_enable_serving(self, layout: Layout, line: CommandLine | None) -> bool:
        by_flag = line is not None and _can_set(line, ROTATE_SERVING)
        return by_flag or (layout.configuration_file is not None and ROTATE_SERVING not in layout.line.flags)

    def _upgrade_resets_serving(self, layout: Layout, line: CommandLine | None) -> bool:
        """`kubeadm upgrade node` writes config.yaml anew, and keeps the flags and the drop-ins."""
        own = self.root.path(CONFIGURATION)
        decides = layout.configuration.origins.get("serverTLSBootstrap", layout.configuration_file)
        is_kubeadms = (
            line is not None and reads_flags_file(self.root, line) and self.root.path(FLAGS).exists()
        )
        return is_kubeadms and decides == own and not layout.line.switch(ROTATE_SERVING)

    def adjust(self, adjustment: Adjustment) -> list[State]:
        layout, files, flags = self.layout(running=False), [], {}
        if adjustment.signed_serving:
            file = layout.configuration_file
            lasts = adjustment.cluster_asks or not self._upgrade_resets_serving(layout, layout.line)
            if file is None or not lasts or ROTATE_SERVING in layout.line.flags:
                flags[ROTATE_SERVING] = "true"
            # Files that are named would still be served to a client that dials an address.
            changes = {"serverTLSBootstrap": True, "tlsCertFile": None, "tlsPrivateKeyFile": None}
            try:
                if file and not layout.is_configured:
                    raise Malformed("it does not exist")
                files += with_settings(self.root, layout.configuration, file, changes) if file else []
            except Malformed as problem:
                fix = "Correct it, or copy it from another node of this cluster."
                raise Failure(
                    error(Cause.KUBELET_CONFIG_WRONG, f"{file} cannot be used: {problem}.", fix=fix)
                ) from None
        ips = [str(ip) for ip in adjustment.pinned_ips]
        flags |= dict(node_ip_flags(ips, None, cloud=False))
        flags = {name: value for name, value in flags.items() if layout.line.flags.get(name) != value}
        return [*files, *(command_line.with_flags(layout.line, self.root, flags, KUBEADM_ARGS) or [])]

    def annotations(self, release: Release | None, settings: ClusterSettings) -> Mapping[str, str]:
        if not self.root.path(FLAGS).exists() or settings.kubeadm is None:
            return {}
        socket = self.layout().text("container-runtime-endpoint", "containerRuntimeEndpoint")
        return runtime_naming(
            socket or self.settings.cri_socket or CONTAINERD, release, settings.kubeadm
        ).annotations

    def prefetch(self, run: Run) -> None:
        def from_afar() -> HostFacts:
            return HostFacts(True, None, installed_release(run), self.settings.cri_socket or CONTAINERD)

        if self._survey is None:
            self._survey = Background(
                lambda: gather(self.settings.cri_socket, run) if self.root.is_host else from_afar()
            )
            self._flag_check = Background(lambda: self._check_flags(run))

    def _check_flags(self, run: Run) -> Finding | None:
        line = self.effective_line(running=False)
        # A program that a unit under another root names is not this machine's to run.
        program = (shutil.which(line.program) if self.root.is_host else None) or find_kubelet()
        arguments = arguments_after_join(line, self.settings.extra_args)
        return check_flags(program, arguments, min(run.left(), 30)) if program else None

    def _new(self, enrolment: Enrolment, run: Run) -> NewKubelet:
        self.prefetch(run)
        assert self._survey
        line = self.effective_line(running=False)
        return NewKubelet(
            self.root,
            self.settings,
            enrolment,
            self._survey.result(),
            line,
            self._given_flags(line),
            self.ca_file,
        )

    def preflight(self, enrolment: Enrolment, run: Run) -> list[Finding]:
        if finding := puppets_kubelet(self.root):
            return [finding]
        findings = self._new(enrolment, run).findings()
        refused = self._flag_check.result() if self._flag_check else None
        return [*findings, refused] if refused else findings

    def paths(self) -> list[Path]:
        own = [self.root.path(CONFIGURATION), self.root.path(FLAGS)]
        return [*own, self.ca_file, self.stores(self.layout())[0].current, self.kubeconfig]

    def configure(self, enrolment: Enrolment, run: Run) -> list[State]:
        return self._new(enrolment, run).files()

    def service(self, run: Run) -> AgentService | None:
        services = find_services(run)
        return AgentService(services, self.unit, ADVICE) if services else None

    def start_command(self, identity: Identity) -> str:
        line = self.effective_line(running=False)
        flags = {name: value for name, value in line.flags.items() if name != "bootstrap-kubeconfig"}
        flags |= {
            name: str(path) for name in ("kubeconfig", "config") if (path := path_in(self.root, line, name))
        }
        return command("kubelet", *(f"--{name}={value}" for name, value in flags.items()))


def _can_set(line: CommandLine, flag: str) -> bool:
    """Whether an environment file, which kubejoin edits, has the last word on a flag or could have."""
    origin = line.origins.get(flag)
    return isinstance(origin, Variable) if origin else bool(line.variables)


def _cannot_enable_serving() -> Finding:
    return error(
        Cause.LAYOUT_UNSUPPORTED,
        "The kubelet takes its settings from no file that kubejoin can edit, so it would not serve a new certificate.",
        fix=f"Give the kubelet --{ROTATE_SERVING}=true, restart it, and run `kubejoin repair`.",
    )
