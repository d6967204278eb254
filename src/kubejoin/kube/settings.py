"""What a cluster publishes about its own configuration, in kubeadm's ConfigMaps."""

from collections.abc import Sequence

from kubejoin.findings import Cause, Failure, Json, Malformed, error
from kubejoin.formats import documents
from kubejoin.formats.fields import dig, objects_at, text_at
from kubejoin.formats.version import Release
from kubejoin.frozen import frozen
from kubejoin.kube.api import Api, config_map_path
from kubejoin.kube.transport import Reply

_LAST_VERSIONED = (1, 24)  # Up to here the kubelet's ConfigMap may be named kubelet-config-1.MINOR.


@frozen
class ClusterSettings:
    """Either part is None when the cluster does not publish it, or hides it."""

    kubeadm: Json | None = None
    kubelet: Json | None = None
    refusal: Reply | None = None  # Why `kubelet` could not be read, when that was not a plain 404.

    @property
    def verifies_kubelets(self) -> bool:
        flag = "kubelet-certificate-authority"
        listed = objects_at(self.kubeadm, "apiServer", "extraArgs")  # A list from v1beta4 on; a map before.
        return bool(dig(self.kubeadm, "apiServer", "extraArgs", flag)) or any(
            entry.get("name") == flag and entry.get("value") for entry in listed
        )

    @property
    def verification(self) -> bool | None:
        """`verifies_kubelets`, or None where the cluster does not publish its API server's flags."""
        return None if self.kubeadm is None else self.verifies_kubelets

    @property
    def kubelet_asks(self) -> bool:
        return dig(self.kubelet, "serverTLSBootstrap") is True

    @property
    def expects_serving_certificate(self) -> bool:
        return self.verifies_kubelets or self.kubelet_asks


def read_settings(readers: Sequence[Api], release: Release | None) -> ClusterSettings:
    """Read each ConfigMap with the first of `readers` that may."""
    kubeadm, _ = _read(readers, ["kubeadm-config"], "ClusterConfiguration")
    kubelet, refusal = _read(readers, kubelet_config_names(kubeadm, release), "kubelet")
    return ClusterSettings(kubeadm, kubelet, refusal)


def kubelet_config_names(kubeadm: Json | None, release: Release | None) -> list[str]:
    """The names that the kubelet's ConfigMap may have, in the order in which to try them."""
    releases = dict.fromkeys([Release.find(text_at(kubeadm, "kubernetesVersion")), release])
    versioned = [f"kubelet-config-{each}" for each in releases if each and each <= _LAST_VERSIONED]
    return ["kubelet-config", *versioned]


def _read(readers: Sequence[Api], names: list[str], key: str) -> tuple[Json | None, Reply | None]:
    refusal = None
    for name in names:
        for api in readers:
            reply = api.call("GET", config_map_path("kube-system", name))
            if reply.ok:
                return parse_settings(name, key, reply.json()), None
            refusal = None if reply.status == 404 else reply
            if not refusal:
                break
    return None, refusal


def parse_settings(name: str, key: str, config_map: Json) -> Json:
    try:
        return documents.load(text_at(config_map, "data", key), typed=True)
    except Malformed as problem:
        raise Failure(
            error(
                Cause.KUBELET_CONFIG_WRONG,
                f"The key {key} of ConfigMap kube-system/{name} cannot be used: {problem}.",
                fix=f"On the control plane, correct it: kubectl -n kube-system edit configmap {name}",
            )
        ) from None
