"""Bindings: what the operator says that one node may be. docs/tokens.md has the stored format.

Each is a ConfigMap in kubejoin's own namespace, where no node and no token has any right.
"""

import json
from dataclasses import dataclass, field

from kubejoin.findings import Json, Malformed
from kubejoin.formats import documents
from kubejoin.formats.fields import Fields, text_at
from kubejoin.kube.api import config_map_path
from kubejoin.pki.names import SubjectAltNames, parse_address, parse_dns_name, parse_node_name

FORMAT = 1
NAMESPACE = "kubejoin-system"
LEASE = "kubejoin-approver"
COLLECTION = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
LABELS = {"app.kubernetes.io/managed-by": "kubejoin", "app.kubernetes.io/component": "binding"}
SELECTOR = "app.kubernetes.io/component=binding"

_PREFIX = "node."
_KEY = "binding.json"


@dataclass(frozen=True)
class Binding:
    """`token_id` is the one token that may obtain the node's client certificate, and `key` the SHA-256 of
    the public key that spent it. `version` is the ConfigMap's, so that a write from a stale copy fails.
    """

    node: str
    listed: SubjectAltNames
    token_id: str = ""
    replace: bool = False
    key: str = ""
    version: str = field(default="", compare=False)

    @property
    def names(self) -> SubjectAltNames:
        """All that the node's serving certificate may hold."""
        return SubjectAltNames.of([self.node]) | self.listed

    @classmethod
    def of(cls, config_map: Json) -> "Binding":
        fields = Fields(documents.load(text_at(config_map, "data", _KEY)))
        if fields.text("version") != str(FORMAT):
            raise Malformed(
                f"its format is {fields.text('version')!r}, and this kubejoin reads format {FORMAT}"
            )
        node = parse_node_name(fields.text("node"))
        if node != node_of(config_map):
            raise Malformed(f"it is for {node}, and is stored under another name")
        return cls(
            node=node,
            listed=SubjectAltNames.of(
                [*map(parse_dns_name, fields.texts("dns")), *map(parse_address, fields.texts("ips"))]
            ),
            token_id=fields.text("token_id"),
            replace=fields.flag("replace"),
            key=fields.text("key"),
            version=text_at(config_map, "metadata", "resourceVersion"),
        )

    def stored(self) -> Json:
        return {
            "version": FORMAT,
            "node": self.node,
            "ips": [str(address) for address in self.listed.ips],
            "dns": list(self.listed.dns),
            "token_id": self.token_id,
            "replace": self.replace,
            "key": self.key,
        }

    def config_map(self) -> Json:
        """For a POST, a PUT or a merge patch."""
        metadata: Json = {"name": _PREFIX + self.node, "namespace": NAMESPACE, "labels": LABELS}
        if self.version:
            metadata["resourceVersion"] = self.version
        data = {_KEY: json.dumps(self.stored(), indent=2)}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def binding_path(node: str) -> str:
    return config_map_path(NAMESPACE, _PREFIX + node)


def node_of(config_map: Json) -> str:
    """The node that a ConfigMap is about, even when its content cannot be read."""
    return text_at(config_map, "metadata", "name").removeprefix(_PREFIX)
