"""Bindings: the names and addresses that one node may have, and the token that admits it.

Each is the ConfigMap kubejoin-system/node.NAME, where no node and no token may write. Every later release must
read its format. The key `binding.json` holds:

    version    1. A binding of an unknown format is reported, and never overwritten.
    node       The node's name.
    ips, dns   What the serving certificate may hold besides that name.
    token_id   The one token that may obtain the client certificate, or empty.
    replace    Whether that token may take an existing Node's name.
    key        The SHA-256 of the public key that spent the token; empty until then.
    serial     A copy of the one below. Its absence shows that version 0.1.0 wrote here last.

The key `token.json` distinguishes the token from others that had its id. Version 0.1.0 does not write it, and it
counts only while its `token_id` is the binding's.

    serial     Random. The token is in the group system:bootstrappers:kubejoin:bound:SERIAL.
    expires    From then on the approver approves none of the token's CSRs, whatever its Secret says.
    names      `dns` and `ips` as written. They distinguish 0.1.0's `binding set` from its `token create`.

The approver adds `place.json` and `recovery.json` (see `binding_parts.py`), which version 0.1.0 ignores.
"""

import json
from collections.abc import Iterable
from dataclasses import field, replace
from datetime import datetime

from kubejoin.cluster.binding_parts import Place, RecoveryKey
from kubejoin.findings import Json, Malformed
from kubejoin.formats import documents
from kubejoin.formats.fields import Fields, text_at
from kubejoin.formats.rfc3339 import parse_time
from kubejoin.frozen import frozen
from kubejoin.kube.admission import BOUND_GROUP
from kubejoin.kube.api import config_map_path
from kubejoin.pki.certificate import stamp
from kubejoin.pki.names import SubjectAltNames, parse_address, parse_dns_name, parse_node_name

FORMAT = 1
NAMESPACE = "kubejoin-system"
LEASE = "kubejoin-approver"
COLLECTION = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
COMPONENT = "app.kubernetes.io/component"
LABELS = {"app.kubernetes.io/managed-by": "kubejoin", COMPONENT: "binding"}
SELECTOR = f"{COMPONENT}=binding"
SERIAL_PREFIX = f"{BOUND_GROUP}:"

_PREFIX = "node."
_KEY = "binding.json"
_TOKEN_KEY = "token.json"  # Apart, because earlier releases rewrite the other without what they do not know.
_PLACE_KEY = "place.json"
_RECOVERY_KEY = "recovery.json"


@frozen
class Binding:
    """`token_id` is the one token that may obtain the node's client certificate, and `key` the SHA-256 of
    the public key that spent it. `version` is the ConfigMap's, so that a write from a stale copy fails.

    An id can be used again, so each token also has a random `serial`. It is the end of one of the token's
    groups, which the API server copies into every CSR. An earlier release's token has none, nor `expires`.
    """

    node: str
    listed: SubjectAltNames
    token_id: str = ""
    replace: bool = False
    key: str = ""
    serial: str = ""
    expires: datetime | None = None
    version: str = field(default="", compare=False)
    place: Place | None = None
    recovery: RecoveryKey | None = None

    @property
    def names(self) -> SubjectAltNames:
        """All that the node's serving certificate may hold."""
        return SubjectAltNames.of([self.node]) | self.listed

    @property
    def holds(self) -> list[str]:
        """All that no other binding may have, in words."""
        return [*self.names.texts(), *([f"token {self.token_id}"] if self.token_id else [])]

    def is_for(self, token_id: str, groups: Iterable[str]) -> bool:
        """Whether a token is this binding's, and not another with the same id."""
        own = {BOUND_GROUP, *([SERIAL_PREFIX + self.serial] if self.serial else [])}
        return bool(token_id) and token_id == self.token_id and set(filter(is_bound_group, groups)) == own

    def has_expired(self, now: datetime) -> bool:
        return self.expires is not None and now >= self.expires

    def awaits_a_machine(self, now: datetime) -> bool:
        """Whether its token can still admit one."""
        return bool(self.token_id) and not self.key and not self.has_expired(now)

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
        binding = cls(
            node=node,
            listed=SubjectAltNames.of(
                [*map(parse_dns_name, fields.texts("dns")), *map(parse_address, fields.texts("ips"))]
            ),
            token_id=fields.text("token_id"),
            replace=fields.flag("replace"),
            key=fields.text("key"),
            version=text_at(config_map, "metadata", "resourceVersion"),
        )
        place, recovery = (binding._part(config_map, key) for key in (_PLACE_KEY, _RECOVERY_KEY))
        binding = replace(
            binding,
            place=Place.of(place) if place else None,
            recovery=RecoveryKey.of(recovery) if recovery else None,
        )
        token = text_at(config_map, "data", _TOKEN_KEY)
        return binding._with_token(Fields(documents.load(token)), fields.text("serial")) if token else binding

    @property
    def _admission(self) -> str:
        """It changes when the node's name is given to another machine."""
        return f"{self.token_id}/{self.key}"

    def _part(self, config_map: Json, key: str) -> Fields | None:
        """An earlier release leaves these keys in place when it binds a new token. They then no longer count."""
        text = text_at(config_map, "data", key)
        fields = Fields(documents.load(text)) if text else None
        return fields if fields and fields.text("of") == self._admission else None

    def _with_token(self, token: Fields, echoed_serial: str) -> "Binding":
        """Adds what `token.json` says, unless an earlier release has since bound another token.

        Whatever that release writes loses the echo. Its approver sets the key, and its `binding set` changes
        the names; a write that did neither made a new token.
        """
        rewritten = echoed_serial != token.text("serial")
        renewed = rewritten and not self.key and token.texts("names") == self.listed.texts()
        if renewed or token.text("token_id") != self.token_id:
            return self
        expires = parse_time(token.text("expires")) if token.text("expires") else None
        return replace(self, serial=token.text("serial"), expires=expires)

    def described(self) -> Json:
        """The fields that reports show."""
        return {
            "node": self.node,
            "ips": [str(address) for address in self.listed.ips],
            "dns": list(self.listed.dns),
            "token_id": self.token_id,
            "replace": self.replace,
            "key": self.key,
        }

    def config_map(self) -> Json:
        """For a POST or, with a `version`, for a merge patch."""
        metadata: Json = {"name": _PREFIX + self.node, "namespace": NAMESPACE, "labels": LABELS}
        if self.version:
            metadata["resourceVersion"] = self.version
        stored = {"version": FORMAT, **self.described(), **({"serial": self.serial} if self.serial else {})}
        token = {
            "token_id": self.token_id,
            "serial": self.serial,
            "expires": self.expires and stamp(self.expires),
            "names": self.listed.texts(),
        }
        data: Json = {_KEY: json.dumps(stored, indent=2), _TOKEN_KEY: json.dumps(token, indent=2)}
        for key, part in ((_PLACE_KEY, self.place), (_RECOVERY_KEY, self.recovery)):
            if part:
                data[key] = json.dumps({"of": self._admission, **part.stored()}, indent=2)
            elif self.version:
                data[key] = None
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def is_bound_group(group: str) -> bool:
    """Whether a group is that of all bound tokens, or that of a single one."""
    return group == BOUND_GROUP or group.startswith(SERIAL_PREFIX)


def binding_path(node: str) -> str:
    return config_map_path(NAMESPACE, _PREFIX + node)


def node_of(config_map: Json) -> str:
    """The node that a ConfigMap is about, even when its content cannot be read."""
    return text_at(config_map, "metadata", "name").removeprefix(_PREFIX)
