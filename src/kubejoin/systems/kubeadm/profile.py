"""A kubelet with kubeadm's files."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kubejoin.background import Background
from kubejoin.enroll.base import ClusterFacts, Identity
from kubejoin.findings import Cause, Failure, Finding, Json, Malformed, command, error, warning
from kubejoin.formats import documents
from kubejoin.formats.fields import dig
from kubejoin.formats.text import decode
from kubejoin.formats.version import Release
from kubejoin.host import checks, machine
from kubejoin.host.facts import CONTAINERD, HostFacts, gather, installed_release
from kubejoin.host.files import PUBLIC, Absent, File, State
from kubejoin.host.services import Services
from kubejoin.kube.settings import ClusterSettings
from kubejoin.kubelet import settings as kubelet_settings
from kubejoin.kubelet.flags import flags_in_env
from kubejoin.kubelet.settings import KubeletPlace
from kubejoin.lifecycle.profile import Enrolment
from kubejoin.run import Run
from kubejoin.systems.rotating import RotatingKubelet

CA_PATH = "ca_cert_path"
_CA = "/etc/kubernetes/pki/ca.crt"


class KubeletProfile(RotatingKubelet):
    name = "kubelet"
    names_itself = True
    takes = frozenset(
        ("cri_socket", "taints", "kubelet_extra_args", "patches", "cluster_dns", "cluster_domain")
    )

    _survey: Background[HostFacts] | None = None
    _ignore: Sequence[str] = ()
    _server_release: Release | None = None

    @property
    def kubeconfig(self) -> Path:
        return self.root.path("/etc/kubernetes/kubelet.conf")

    @property
    def ca_file(self) -> Path:
        return self.root.path(self.options.get(CA_PATH, _CA))

    @property
    def configuration_file(self) -> Path:
        return self._own("config.yaml")

    def _own(self, name: str) -> Path:
        return self.root.path(f"/var/lib/kubelet/{name}")

    def paths(self) -> list[Path]:
        own = [self._own("config.yaml"), self._own("kubeadm-flags.env")]
        return [*own, self.ca_file, self.client_store.current, self.kubeconfig]

    def is_present(self) -> bool:
        return self._own("kubeadm-flags.env").exists() or (super().is_present() and self.ca_file.exists())

    def adopt(self) -> None:
        super().adopt()
        in_file = dig(self.configuration(), "authentication", "x509", "clientCAFile")
        if ca := self.unusual(self.running_flag("client-ca-file") or in_file, _CA):
            self.options.setdefault(CA_PATH, ca)

    def running_flag(self, name: str) -> str | None:
        return self.agent_flag(name) or self._written_flags().get(name)

    def configured_name(self) -> str | None:
        return self.running_flag("hostname-override")

    def _written_flags(self) -> dict[str, str]:
        with suppress(Malformed):  # A node that another tool joined may have no such file.
            return flags_in_env(decode(self.read(self._own("kubeadm-flags.env"))), "KUBELET_KUBEADM_ARGS")
        return {}

    def agent_flag(self, name: str) -> str | None:
        # kubeadm's drop-in puts KUBELET_EXTRA_ARGS last, so it wins over everything that the join writes.
        return self.environment_flag("KUBELET_EXTRA_ARGS", name) or dict(self.settings.extra_args).get(name)

    def survey(self, run: Run) -> None:
        def from_afar() -> HostFacts:
            return HostFacts(True, None, installed_release(run), self.settings.cri_socket or CONTAINERD)

        self._survey = Background(
            lambda: gather(self.settings.cri_socket, run) if self.root.is_host else from_afar()
        )

    @property
    def _facts(self) -> HostFacts:
        assert self._survey, "a join surveys the host first"
        return self._survey.result()

    def services(self, run: Run) -> Services | None:
        return self._facts.services if self._survey else super().services(run)

    def preflight(self, contact: ClusterFacts, enrolment: Enrolment, ignore: Sequence[str]) -> list[Finding]:
        self._ignore, self._server_release = ignore, contact.release
        if "KubeletConfiguration" in self.read_kubeconfig(self.kubeconfig).broken.get(self.kubeconfig, ""):
            summary = (
                f"{self.kubeconfig} is a kubelet configuration, as puppet-k8s writes it, not a kubeconfig."
            )
            raise Failure(error(Cause.LEFTOVER_STATE, summary, fix="Add --profile puppet."))
        # Patches and arguments that cannot work fail here, before a certificate is asked for.
        kubelet_settings.flags_env(self.settings, self._place(enrolment))
        known = enrolment.settings.kubelet is not None
        configuration = self._configuration(enrolment) if known else None
        if not self.root.is_host:
            return []
        return checks.judge(
            self._facts,
            server_release=contact.release,
            clock_offset=contact.clock_offset,
            node_ips=self._place(enrolment).ips,
            swap_allowed=True if configuration is None else self._allows_swap(configuration),
            ignore=ignore,
        )

    def configure(self, enrolment: Enrolment, run: Run) -> list[State]:
        if enrolment.settings.kubelet is None:
            run.note(_without_cluster_configuration(enrolment.settings, self.settings.cluster_dns))
        place, configuration = self._place(enrolment), self._configuration(enrolment)
        if swap := checks.swap_finding(self._facts, self._allows_swap(configuration), self._ignore):
            if swap.severity == "error":
                raise Failure(swap)
            run.note(swap)
        texts = {
            "config.yaml": documents.dump(configuration),
            "kubeadm-flags.env": kubelet_settings.flags_env(self.settings, place),
        }
        if instance := kubelet_settings.instance_configuration(place):
            texts["instance-config.yaml"] = documents.dump(instance)
        return [
            *(File(self._own(name), text.encode(), PUBLIC) for name, text in texts.items()),
            Absent(self.root.path("/etc/kubernetes/bootstrap-kubelet.conf")),  # It would hold an old token.
        ]

    def enable_serving(self) -> list[State]:
        path = self._own("config.yaml")
        try:
            configuration = documents.load(self.read(path), typed=True)
        except Malformed as problem:
            raise Failure(
                error(
                    Cause.KUBELET_CONFIG_WRONG,
                    f"{path} cannot be used: {problem}.",
                    fix="Correct it, or copy it from another node of this cluster.",
                )
            ) from None
        if configuration.get("serverTLSBootstrap") is True:
            return []
        # Files that are named would still be served to a client that dials an address.
        kept = {
            key: value
            for key, value in configuration.items()
            if key not in ("tlsCertFile", "tlsPrivateKeyFile")
        }
        return [File(path, documents.dump(kept | {"serverTLSBootstrap": True}).encode(), PUBLIC)]

    def start_command(self, identity: Identity) -> str:
        flags = {
            "kubeconfig": str(self.kubeconfig),
            "config": str(self.configuration_file),
            **self._written_flags(),
        }
        return command("kubelet", *(f"--{name}={value}" for name, value in flags.items()))

    def _place(self, enrolment: Enrolment) -> KubeletPlace:
        return KubeletPlace(
            name=enrolment.identity.name,
            hostname=machine.hostname(),
            ips=tuple(str(ip) for ip in enrolment.identity.ips),
            release=self._facts.kubelet_release or self._server_release,
            root=str(self.root.folder or self.root.top.drive),
            ca_file=str(self.ca_file),
            cri_socket=self._facts.cri_socket,
            server_tls_bootstrap=enrolment.signed_serving,
            resolv_conf=machine.resolved_conf(),
        )

    def _configuration(self, enrolment: Enrolment) -> Json:
        base = enrolment.settings.kubelet
        if base is None:
            base = kubelet_settings.safe_defaults(machine.runs_systemd())
        settings = self.settings
        if settings.cluster_dns and settings.cluster_domain is None and "clusterDomain" not in base:
            settings = replace(settings, cluster_domain="cluster.local")
        return kubelet_settings.kubelet_configuration(base, settings, self._place(enrolment))

    def _allows_swap(self, configuration: Json) -> bool:
        return self.agent_flag("fail-swap-on") == "false" or configuration.get("failSwapOn") is False


def _without_cluster_configuration(settings: ClusterSettings, cluster_dns: Sequence[str]) -> Finding:
    if settings.kubeadm is not None and settings.refusal:
        # Defaults that differ from the rest of a kubeadm cluster would be a fault that shows much later.
        raise Failure(
            error(
                Cause.BOOTSTRAP_RBAC_MISSING,
                "This is a kubeadm cluster, and neither the token nor the node may read its kubelet configuration.",
                str(settings.refusal),
                fix="On the control plane, restore the ConfigMap and its Role: "
                "kubeadm init phase upload-config kubelet",
            )
        )
    lacks = "eviction settings, reservations and cgroup driver"
    return warning(
        Cause.KUBELET_CONFIG_MISSING,
        "The cluster publishes no kubelet configuration, so the kubelet gets safe defaults: "
        "no anonymous access, and webhook authorization.",
        f"they lack the cluster's own {lacks}",
        "" if cluster_dns else "they name no cluster DNS, so pods cannot resolve services",
        str(settings.refusal or ""),
        fix="Give the rest with --patches DIR."
        if cluster_dns
        else "Join with --cluster-dns ADDRESS (kubectl -n kube-system get service kube-dns shows it), "
        "and give the rest with --patches DIR.",
    )
