"""The annotation that kubejoin puts on what it makes. It takes the place of a node's record."""

import json
from dataclasses import asdict, fields

from kubejoin.findings import Cause, Failure, Json, error
from kubejoin.formats.fields import text_at
from kubejoin.frozen import frozen
from kubejoin.kube.transport import parse_object

ANNOTATION = "kubejoin/member"
VERSION = 1


@frozen
class Mark:
    """`endpoint` is where the operator reaches the control plane, which the agent's pods may not."""

    cluster: str
    namespace: str
    cluster_namespace: str
    endpoint: str

    @classmethod
    def of(cls, body: Json | None) -> "Mark | None":
        if not (text := text_at(body, "metadata", "annotations", ANNOTATION)):
            return None
        stored = parse_object(text.encode())
        values = [text_at(stored, each.name) for each in fields(cls)]
        if stored.get("version") != VERSION or not all(values):
            raise Failure(
                error(
                    Cause.RECORD_UNREADABLE,
                    f"The annotation {ANNOTATION} on {text_at(body, 'metadata', 'name')} is damaged, or from "
                    "a newer kubejoin.",
                    fix="Use the release of kubejoin that registered this cluster, or a later one.",
                )
            )
        return cls(*values)

    @property
    def annotations(self) -> dict[str, str]:
        return {ANNOTATION: json.dumps({"version": VERSION, **asdict(self)})}
