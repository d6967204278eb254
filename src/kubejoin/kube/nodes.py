"""What a Node object says."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from enum import Enum, auto

from kubejoin.findings import Json, command
from kubejoin.formats.fields import dig, objects_at, text_at
from kubejoin.formats.version import Release
from kubejoin.frozen import frozen
from kubejoin.kube.api import path_of
from kubejoin.pki.names import SubjectAltNames

# A kubelet cannot give its Node either label. The second was the only one until 1.20.
CONTROL_PLANE_ROLES = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_CLOUD_TAINT = "node.cloudprovider.kubernetes.io/uninitialized"
# Reasons in a Ready condition's message (pkg/kubelet/nodestatus/setters.go and pkg/kubelet/runtime.go).
_NO_NETWORK = re.compile(r"runtime network not ready|NetworkPluginNotReady")
_STARTING = re.compile(
    r"status check may not have completed|pleg has yet to be successful|CSINode is not yet initialized"
    r"|missing node capacity for resources"
)


class Readiness(Enum):
    """What a Node's Ready condition comes to."""

    READY = auto()
    NO_NETWORK = auto()
    """It lacks only a network plug-in, as every new node does until that plug-in's pod has started."""
    NOT_READY = auto()


@frozen
class Node:
    """A Node's status. All of it is written by the node itself, so it shows consistency and never ownership."""

    name: str
    addresses: SubjectAltNames
    ready: bool
    machine_id: str
    system_uuid: str
    heartbeat: datetime | None
    awaits_cloud: bool
    port: int = 0
    ready_message: str = ""
    release: Release | None = None
    annotations: frozenset[str] = frozenset()
    has_disk_pressure: bool = False

    @property
    def readiness(self) -> Readiness:
        if self.ready:
            return Readiness.READY
        reasons = [reason for reason in self.ready_message.split(", ") if not _STARTING.search(reason)]
        only_network = reasons and all(map(_NO_NETWORK.search, reasons))
        return Readiness.NO_NETWORK if only_network else Readiness.NOT_READY

    @classmethod
    def of(cls, body: Json) -> "Node":
        conditions = objects_at(body, "status", "conditions")
        ready = next((condition for condition in conditions if condition.get("type") == "Ready"), {})
        addresses = [text_at(entry, "address") for entry in objects_at(body, "status", "addresses")]
        port = dig(body, "status", "daemonEndpoints", "kubeletEndpoint", "Port")
        annotations = dig(body, "metadata", "annotations")
        return cls(
            port=port if isinstance(port, int) and 0 < port < 65536 else 0,
            name=text_at(body, "metadata", "name"),
            addresses=SubjectAltNames.of(
                address.lower().removesuffix(".") for address in addresses if address
            ),
            ready=ready.get("status") == "True",
            machine_id=text_at(body, "status", "nodeInfo", "machineID"),
            system_uuid=text_at(body, "status", "nodeInfo", "systemUUID"),
            heartbeat=_moment(text_at(ready, "lastHeartbeatTime")),
            ready_message=text_at(ready, "message"),
            release=Release.find(text_at(body, "status", "nodeInfo", "kubeletVersion")),
            annotations=frozenset(annotations if isinstance(annotations, dict) else ()),
            has_disk_pressure=any(
                (each.get("type"), each.get("status")) == ("DiskPressure", "True") for each in conditions
            ),
            awaits_cloud=any(
                taint.get("key") == _CLOUD_TAINT for taint in objects_at(body, "spec", "taints")
            ),
        )


def drain_command(name: str, *, kubelet_runs: bool = True) -> str:
    """Only the kubelet can confirm that a pod has ended, so once it has stopped a drain must not wait for that."""
    no_wait = [] if kubelet_runs else ["--skip-wait-for-delete-timeout=1"]
    return command("kubectl", "drain", name, "--ignore-daemonsets", "--delete-emptydir-data", *no_wait)


def lease_path(name: str) -> str:
    return path_of("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{}", name)


def renewed_at(lease: Json) -> datetime | None:
    """When the node last renewed its Lease, by the node's own clock."""
    return _moment(text_at(lease, "spec", "renewTime"))


def _moment(text: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).astimezone(UTC)
    return None
