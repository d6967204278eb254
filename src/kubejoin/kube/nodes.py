"""What a Node object says."""

from dataclasses import dataclass

from kubejoin.findings import Json
from kubejoin.formats.fields import dig, objects_at, text_at
from kubejoin.pki.names import SubjectAltNames

_CLOUD_TAINT = "node.cloudprovider.kubernetes.io/uninitialized"


@dataclass(frozen=True)
class Node:
    """All of it is written by the node itself, so it shows consistency and never ownership."""

    name: str
    addresses: SubjectAltNames
    ready: bool
    machine_id: str
    system_uuid: str
    heartbeat: str
    awaits_cloud: bool
    port: int = 0

    @classmethod
    def of(cls, body: Json) -> "Node":
        conditions = objects_at(body, "status", "conditions")
        ready = next((condition for condition in conditions if condition.get("type") == "Ready"), {})
        addresses = [text_at(entry, "address") for entry in objects_at(body, "status", "addresses")]
        port = dig(body, "status", "daemonEndpoints", "kubeletEndpoint", "Port")
        return cls(
            port=port if isinstance(port, int) and 0 < port < 65536 else 0,
            name=text_at(body, "metadata", "name"),
            addresses=SubjectAltNames.of(
                address.lower().removesuffix(".") for address in addresses if address
            ),
            ready=ready.get("status") == "True",
            machine_id=text_at(body, "status", "nodeInfo", "machineID"),
            system_uuid=text_at(body, "status", "nodeInfo", "systemUUID"),
            heartbeat=text_at(ready, "lastHeartbeatTime"),
            awaits_cloud=any(
                taint.get("key") == _CLOUD_TAINT for taint in objects_at(body, "spec", "taints")
            ),
        )
