"""The settings that a join gives a new kubelet, and the checks of its host. Nothing here writes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kubejoin.findings import Cause, Finding, Json, error, warning
from kubejoin.formats import documents
from kubejoin.formats.fields import dig
from kubejoin.frozen import frozen
from kubejoin.host import checks, machine
from kubejoin.host.disk import disk_at
from kubejoin.host.facts import HostFacts
from kubejoin.host.files import PUBLIC, Absent, File, State
from kubejoin.host.root import Root
from kubejoin.kube.settings import ClusterSettings
from kubejoin.kubelet import settings as contents
from kubejoin.kubelet.command_line import CommandLine, flags_of
from kubejoin.kubelet.flags import KUBEADM_ARGS
from kubejoin.kubelet.layout import PKI, ROOT_DIR, path_in
from kubejoin.kubelet.settings import KubeletPlace, KubeletSettings
from kubejoin.lifecycle.profile import Enrolment
from kubejoin.systems.kubeadm.advice import ADVICE
from kubejoin.systems.rotating import ROTATE_SERVING

CONFIGURATION = "/var/lib/kubelet/config.yaml"
FLAGS = "/var/lib/kubelet/kubeadm-flags.env"
INSTANCE = "/var/lib/kubelet/instance-config.yaml"
BOOTSTRAP = "/etc/kubernetes/bootstrap-kubelet.conf"


def reads_flags_file(root: Root, line: CommandLine) -> bool:
    """Whether the kubelet gets the flags in kubeadm-flags.env, which may be a link."""
    own = root.path(FLAGS)
    return line.kubeadm_args is not None and line.kubeadm_args.path in (own, root.locate(FLAGS, root.top))


@frozen
class NewKubelet:
    """`line` is that of the kubelet's next start, and `given` are the flags in it that a join does not write."""

    root: Root
    settings: KubeletSettings
    enrolment: Enrolment
    facts: HostFacts
    line: CommandLine
    given: Mapping[str, str]
    ca_file: Path

    def files(self) -> list[State]:
        """kubeadm's files. A configuration that the unit names is written only where there is none."""
        own, named = self.root.path(CONFIGURATION), path_in(self.root, self.line, "config")
        configuration = documents.dump(self._configuration)
        texts = {own: configuration, self.root.path(FLAGS): self._flags_env}
        if named and not named.exists():
            texts[named] = configuration
        if instance := contents.instance_configuration(self._place, self.enrolment.settings.kubeadm):
            texts[self.root.path(INSTANCE)] = documents.dump(instance)
        return [
            *(File(path, text.encode(), PUBLIC) for path, text in texts.items()),
            Absent(self.root.path(BOOTSTRAP)),  # It would hold an old token.
        ]

    def findings(self) -> list[Finding]:
        """Patches and arguments that cannot work fail here too, before a certificate is asked for."""
        enrolment, cluster = self.enrolment, self.enrolment.settings
        findings = list(self._lost_flags())
        is_known = cluster.kubelet is not None or enrolment.settings_are_final
        swap_allowed = not is_known or self._configuration.get("failSwapOn") is False
        if cluster.kubelet is None and enrolment.settings_are_final:
            findings.append(_without_cluster_configuration(cluster, self.settings.cluster_dns))
        if not self.root.is_host:
            return findings
        findings += self._missing_client_ca()
        folder = Path(self.line.folder, self.given.get("root-dir") or ROOT_DIR)
        findings += filter(None, [checks.disk_finding(disk_at(folder), enrolment.ignore)])
        return findings + checks.judge(
            self.facts,
            ADVICE,
            server_release=enrolment.cluster.release if enrolment.cluster else None,
            node_ips=[str(ip) for ip in enrolment.identity.ips],
            swap_allowed=swap_allowed or self.given.get("fail-swap-on") == "false",
            ignore=enrolment.ignore,
        )

    def _missing_client_ca(self) -> Iterator[Finding]:
        """A join keeps the cluster's own clientCAFile, and has no way to fetch it."""
        cluster = self.enrolment.settings
        named = contents.own_client_ca(cluster.kubelet or {}, cluster.kubeadm)
        if named is None or named != dig(self._configuration, "authentication", "x509", "clientCAFile"):
            return
        path = self.root.path(CONFIGURATION).parent / named
        if "client-ca-file" not in self.given and path != self.ca_file and not os.path.lexists(path):
            yield error(
                Cause.KUBELET_CONFIG_WRONG,
                f"The cluster's kubelet-config names {named} as its clientCAFile, and this machine has no such file.",
                fix="Copy it from another node of this cluster, then run the same command again.",
            )

    def _lost_flags(self) -> Iterator[Finding]:
        """A unit that does not read kubeadm-flags.env must itself give what the operator asked for."""
        written = flags_of(self._flags_env, KUBEADM_ARGS)
        if reads_flags_file(self.root, self.line):
            return
        asked = ["hostname-override", "node-ip", "register-with-taints", *dict(self.settings.extra_args)]
        lost = [name for name in asked if name in written and self.line.flags.get(name) != written[name]]
        if lost:
            yield error(
                Cause.LAYOUT_UNSUPPORTED,
                f"The kubelet's unit does not read {FLAGS}, so a join cannot give it flags.",
                fix=f"Add {' '.join(f'--{name}={written[name]}' for name in lost)} to the kubelet's own "
                f"command line ({ADVICE.agent.show_command_line}), then run the same command again.",
            )

    @cached_property
    def _place(self) -> KubeletPlace:
        enrolment = self.enrolment
        return KubeletPlace(
            name=enrolment.identity.name,
            hostname=machine.hostname(),
            ips=tuple(str(ip) for ip in enrolment.pinned_ips),
            release=self.facts.kubelet_release or (enrolment.cluster.release if enrolment.cluster else None),
            root=str(self.root.folder or self.root.top.drive),
            ca_file=str(self.ca_file),
            cri_socket=self.facts.cri_socket,
            server_tls_bootstrap=enrolment.signed_serving,
            resolv_conf=machine.resolved_conf(),
        )

    @cached_property
    def _flags_env(self) -> str:
        cluster, more = self.enrolment.settings, {}
        if self.enrolment.signed_serving and not cluster.kubelet_asks:
            # `kubeadm upgrade node` writes config.yaml anew from the cluster's, and keeps the flags.
            more[ROTATE_SERVING] = "true"
        store = path_in(self.root, self.line, "cert-dir")
        if store and "cert-dir" not in self.given and not store.as_posix().endswith(PKI):
            more["cert-dir"] = str(store)  # The certificates go where the kubelet had its last ones.
        given = dict(self.settings.extra_args)
        extra = (
            *((name, value) for name, value in more.items() if name not in given),
            *self.settings.extra_args,
        )
        return contents.flags_env(replace(self.settings, extra_args=extra), self._place, cluster.kubeadm)

    @cached_property
    def _configuration(self) -> Json:
        cluster, settings = self.enrolment.settings, self.settings
        base = contents.safe_defaults(machine.runs_systemd()) if cluster.kubelet is None else cluster.kubelet
        if settings.cluster_dns and settings.cluster_domain is None and "clusterDomain" not in base:
            settings = replace(settings, cluster_domain="cluster.local")
        return contents.kubelet_configuration(base, settings, self._place, cluster.kubeadm)


def _without_cluster_configuration(settings: ClusterSettings, cluster_dns: Sequence[str]) -> Finding:
    if settings.kubeadm is not None and settings.refusal:
        # Defaults that differ from the rest of a kubeadm cluster would be a fault that shows much later.
        return error(
            Cause.BOOTSTRAP_RBAC_MISSING,
            "This is a kubeadm cluster, and neither the token nor the node may read its kubelet configuration.",
            str(settings.refusal),
            fix="On the control plane, restore the ConfigMap and its Role: kubeadm init phase upload-config kubelet",
        )
    return warning(
        Cause.KUBELET_CONFIG_MISSING,
        "The cluster publishes no kubelet configuration, so the kubelet gets safe defaults: "
        "no anonymous access, and webhook authorization.",
        "they lack the cluster's own eviction settings, reservations and cgroup driver",
        "" if cluster_dns else "they name no cluster DNS, so pods cannot resolve services",
        str(settings.refusal or ""),
        fix="Give the rest with --patches DIR."
        if cluster_dns
        else "Join with --cluster-dns ADDRESS (kubectl -n kube-system get service kube-dns shows it), "
        "and give the rest with --patches DIR.",
    )
