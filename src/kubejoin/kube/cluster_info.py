"""The cluster-info ConfigMap, in which a cluster publishes its CA and its address."""

from typing import Literal

from kubejoin.findings import Json, Malformed
from kubejoin.formats.fields import dig, text_at
from kubejoin.frozen import frozen
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.kubeconfig import Entry, Kubeconfig, ca_of, endpoint_of
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.token import BootstrapToken

NAMESPACE = "kube-public"
PUPPET_NAMESPACE = "kube-system"  # puppet-k8s publishes there, where nothing signs.
NAME = "cluster-info"
SIGNATURE_PREFIX = "jws-kubeconfig-"

Signature = Literal["valid", "wrong", "missing"]


@frozen
class ClusterInfo:
    """What the ConfigMap claims. Reading it proves nothing. `extra_bytes` is the size of its other values."""

    kubeconfig: str
    signatures: dict[str, str]
    extra_bytes: int = 0

    @classmethod
    def of(cls, config_map: Json) -> "ClusterInfo":
        data = dig(config_map, "data")
        signatures = {  # There is one for each token, so a fleet has thousands.
            key.removeprefix(SIGNATURE_PREFIX): value if isinstance(value, str) else text_at(data, key)
            for key, value in (data.items() if isinstance(data, dict) else ())
            if key.startswith(SIGNATURE_PREFIX)
        }
        extra = [
            text_at(data, key).encode(errors="replace")
            for key in (data if isinstance(data, dict) else ())
            if key != "kubeconfig" and not key.startswith(SIGNATURE_PREFIX)
        ]
        return cls(text_at(data, "kubeconfig"), signatures, sum(map(len, extra)))

    def ca(self) -> Bundle:
        if (bundle := ca_of(self._cluster())) is None:
            raise Malformed("it holds no CA")
        return bundle

    def advertised(self) -> Endpoint | None:
        try:
            return endpoint_of(self._cluster())
        except Malformed:
            return None

    def signature(self, token: BootstrapToken) -> Signature:
        if token.id not in self.signatures:
            return "missing"
        return "valid" if token.signed(self.kubeconfig, self.signatures[token.id]) else "wrong"

    def _cluster(self) -> Entry:
        clusters = list(Kubeconfig.parse(self.kubeconfig, None).clusters.values())
        if len(clusters) != 1:
            raise Malformed(f"it names {len(clusters)} clusters where one is expected")
        return clusters[0]
