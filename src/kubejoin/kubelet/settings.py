"""The content of the kubelet's configuration files, as kubeadm would write them.

`kubeadm` is always the cluster's ClusterConfiguration, or None where it has none.
"""

import copy

from kubejoin.findings import Json
from kubejoin.formats.fields import dig, text_at
from kubejoin.formats.version import Release
from kubejoin.frozen import frozen
from kubejoin.kubelet.configuration import TYPE
from kubejoin.kubelet.flags import Flag, Taint, before, env_file, node_ip_flags, with_extra_args
from kubejoin.kubelet.kubeadm_releases import RuntimeNaming, runtime_naming
from kubejoin.kubelet.patches import Patch, apply_patches

_CERTIFICATES = "/etc/kubernetes/pki"
# Not resolvConf or the runtime's socket: they are the host's, and do not exist under another root.
_OWN_PATHS = ("staticPodPath", "podLogsDir", "volumePluginDir", "tlsCertFile", "tlsPrivateKeyFile")


@frozen
class KubeletSettings:
    """What the operator asked for."""

    cri_socket: str | None = None
    taints: tuple[Taint, ...] = ()
    extra_args: tuple[tuple[str, str], ...] = ()
    patches: tuple[Patch, ...] = ()
    cluster_dns: tuple[str, ...] = ()
    cluster_domain: str | None = None


@frozen
class KubeletPlace:
    """What the join found out about the node.

    `root` is "" for /, and `ca_file` includes it already. A `release` of None stands for the newest.
    `ips` is empty when no address is to be pinned. `resolv_conf` is systemd-resolved's file where that is
    active.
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
        **TYPE,
        "authentication": {"anonymous": {"enabled": False}, "webhook": {"enabled": True}},
        "authorization": {"mode": "Webhook"},
        **({"cgroupDriver": "systemd"} if systemd else {}),
        "healthzBindAddress": "127.0.0.1",
        "healthzPort": 10248,
        "readOnlyPort": 0,
        "rotateCertificates": True,
        "staticPodPath": "/etc/kubernetes/manifests",
    }


def kubelet_configuration(
    base: Json, settings: KubeletSettings, place: KubeletPlace, kubeadm: Json | None
) -> Json:
    """config.yaml. As in kubeadm, patches have the last word on everything but the runtime's endpoint."""
    configuration = TYPE | copy.deepcopy(base)
    if own_client_ca(base, kubeadm) is None:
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
    elif _runtime(place, kubeadm).node_local:
        configuration["containerRuntimeEndpoint"] = place.cri_socket
    if root := place.root.rstrip("/"):
        for key in _OWN_PATHS:
            _move_under(root, configuration, key)
        x509 = _section(_section(configuration, "authentication"), "x509")
        if x509.get("clientCAFile") != place.ca_file:
            _move_under(root, x509, "clientCAFile")
    return configuration


def own_client_ca(base: Json, kubeadm: Json | None) -> str | None:
    """The cluster's clientCAFile, if it is another than the one that kubeadm fills in by default.

    The default stands for the cluster's CA, wherever this node keeps that
    (cmd/kubeadm/app/componentconfigs/kubelet.go).
    """
    named = dig(base, "authentication", "x509", "clientCAFile")
    folders = (_CERTIFICATES, text_at(kubeadm, "certificatesDir").rstrip("/") or _CERTIFICATES)
    defaults = ["", *(f"{folder}/ca.crt" for folder in folders)]
    return named if isinstance(named, str) and named not in defaults else None


def instance_configuration(place: KubeletPlace, kubeadm: Json | None) -> Json | None:
    """instance-config.yaml, or None where kubeadm writes no such file."""
    return {"containerRuntimeEndpoint": place.cri_socket} if _runtime(place, kubeadm).node_local else None


def flags_env(settings: KubeletSettings, place: KubeletPlace, kubeadm: Json | None) -> str:
    """kubeadm-flags.env."""
    cloud = bool(dict(settings.extra_args).get("cloud-provider"))
    flags: list[Flag] = [
        *_runtime(place, kubeadm).flags,
        *node_ip_flags(place.ips, place.release, cloud=cloud),
    ]
    if place.name != place.hostname:
        flags.append(("hostname-override", place.name))
    if settings.taints:
        flags.append(("register-with-taints", ",".join(map(str, settings.taints))))
    if root := place.root.rstrip("/"):
        flags.append(("cert-dir", f"{root}/var/lib/kubelet/pki"))
    return env_file(with_extra_args(flags, settings.extra_args))


def _runtime(place: KubeletPlace, kubeadm: Json | None) -> RuntimeNaming:
    return runtime_naming(place.cri_socket, place.release, kubeadm)


def _section(parent: Json, key: str) -> Json:
    if not isinstance(parent.get(key), dict):
        parent[key] = {}
    section: Json = parent[key]
    return section


def _move_under(root: str, section: Json, key: str) -> None:
    path = section.get(key)
    if isinstance(path, str) and path.startswith("/"):
        section[key] = root + path
