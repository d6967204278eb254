"""The content of the kubelet's configuration files, for the kubelet's release."""

import copy
from dataclasses import dataclass

from kubejoin.findings import Json
from kubejoin.formats.version import Release
from kubejoin.kubelet.flags import (
    Flag,
    Taint,
    before,
    env_file,
    node_ip_flags,
    runtime_flags,
    with_extra_args,
)
from kubejoin.kubelet.patches import Patch, apply_patches

_TYPE = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
# Not resolvConf or the runtime's socket: they are the host's, and do not exist under another root.
_OWN_PATHS = ("staticPodPath", "podLogsDir", "volumePluginDir", "tlsCertFile", "tlsPrivateKeyFile")


@dataclass(frozen=True)
class KubeletSettings:
    """What the operator asked for."""

    cri_socket: str | None = None
    taints: tuple[Taint, ...] = ()
    extra_args: tuple[tuple[str, str], ...] = ()
    patches: tuple[Patch, ...] = ()
    cluster_dns: tuple[str, ...] = ()
    cluster_domain: str | None = None


@dataclass(frozen=True)
class KubeletPlace:
    """What the join found out about the node.

    `root` is "" for /, and `ca_file` includes it already. A `release` of None stands for the newest.
    `resolv_conf` is systemd-resolved's file where that is active.
    """

    name: str
    hostname: str
    ips: tuple[str, ...]
    release: Release | None
    root: str
    ca_file: str
    cri_socket: str
    server_tls_bootstrap: bool
    resolv_conf: str | None


def safe_defaults(systemd: bool) -> Json:
    """For a cluster that publishes no kubelet configuration."""
    return {
        **_TYPE,
        "authentication": {"anonymous": {"enabled": False}, "webhook": {"enabled": True}},
        "authorization": {"mode": "Webhook"},
        **({"cgroupDriver": "systemd"} if systemd else {}),
        "healthzBindAddress": "127.0.0.1",
        "healthzPort": 10248,
        "readOnlyPort": 0,
        "rotateCertificates": True,
        "staticPodPath": "/etc/kubernetes/manifests",
    }


def kubelet_configuration(base: Json, settings: KubeletSettings, place: KubeletPlace) -> Json:
    """config.yaml. As in kubeadm, patches have the last word on everything but the runtime's endpoint."""
    configuration = _TYPE | copy.deepcopy(base)
    _section(_section(configuration, "authentication"), "x509")["clientCAFile"] = place.ca_file
    configuration["rotateCertificates"] = True
    if place.server_tls_bootstrap:
        configuration["serverTLSBootstrap"] = True
    if settings.cluster_dns:
        configuration["clusterDNS"] = list(settings.cluster_dns)
    if settings.cluster_domain is not None:
        configuration["clusterDomain"] = settings.cluster_domain
    # An empty resolvConf is a choice: it gives pods no resolvers from the host.
    if place.resolv_conf and configuration.get("resolvConf") is None:
        configuration["resolvConf"] = place.resolv_conf

    configuration = apply_patches(configuration, settings.patches)

    if before(place.release, 27):
        configuration.pop("containerRuntimeEndpoint", None)
    else:
        configuration["containerRuntimeEndpoint"] = place.cri_socket
    if root := place.root.rstrip("/"):
        for key in _OWN_PATHS:
            _move_under(root, configuration, key)
        x509 = _section(_section(configuration, "authentication"), "x509")
        if x509.get("clientCAFile") != place.ca_file:
            _move_under(root, x509, "clientCAFile")
    return configuration


def instance_configuration(place: KubeletPlace) -> Json | None:
    """instance-config.yaml, where `kubeadm upgrade` looks for the runtime: by default from 1.34, and
    behind a feature gate from 1.32."""
    return None if before(place.release, 32) else {"containerRuntimeEndpoint": place.cri_socket}


def flags_env(settings: KubeletSettings, place: KubeletPlace) -> str:
    """kubeadm-flags.env."""
    cloud = bool(dict(settings.extra_args).get("cloud-provider"))
    flags: list[Flag] = [
        *runtime_flags(place.cri_socket, place.release),
        *node_ip_flags(place.ips, place.release, cloud=cloud),
    ]
    if place.name != place.hostname:
        flags.append(("hostname-override", place.name))
    if settings.taints:
        flags.append(("register-with-taints", ",".join(map(str, settings.taints))))
    if root := place.root.rstrip("/"):
        flags.append(("cert-dir", f"{root}/var/lib/kubelet/pki"))
    return env_file(with_extra_args(flags, settings.extra_args, place.release))


def _section(parent: Json, key: str) -> Json:
    if not isinstance(parent.get(key), dict):
        parent[key] = {}
    section: Json = parent[key]
    return section


def _move_under(root: str, section: Json, key: str) -> None:
    path = section.get(key)
    if isinstance(path, str) and path.startswith("/"):
        section[key] = root + path
