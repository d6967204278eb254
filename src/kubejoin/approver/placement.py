"""Which nodes the approver's pods may run on."""

import re
from collections.abc import Sequence

from kubejoin.admin_options import ManifestOptions
from kubejoin.findings import Json, Malformed, as_input
from kubejoin.kube.nodes import CONTROL_PLANE_ROLES

_CONTROL_PLANE_LABELS = (*CONTROL_PLANE_ROLES, "node.kubernetes.io/microk8s-controlplane")
_TOLERATED = (
    *(f"{label}:NoSchedule" for label in CONTROL_PLANE_ROLES),
    "node.kubernetes.io/not-ready:NoSchedule",
    "node.kubernetes.io/network-unavailable:NoSchedule",
    "node.cloudprovider.kubernetes.io/uninitialized:NoSchedule",
    "node.cilium.io/agent-not-ready:NoSchedule",
    "CriticalAddonsOnly",  # With any effect: k3s's servers have it as NoExecute.
)
_WORD = r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9]+(?:(?:-+|\.)[a-z0-9]+)*/)?{_WORD}"
_LABEL = re.compile(rf"({_KEY})=({_WORD}|)")
_TAINT = re.compile(
    rf"(?P<key>{_KEY})(?:=(?P<value>{_WORD}|))?"
    r"(?::(?P<effect>NoSchedule|PreferNoSchedule|NoExecute))?"
)


def placement(options: ManifestOptions) -> Json:
    """The fields of a pod's spec that the scheduler chooses a node by."""
    fields: Json = {
        "tolerations": [_toleration(text) for text in dict.fromkeys((*_TOLERATED, *options.tolerations))],
        "nodeSelector": _selector(options.node_selectors),
    }
    if options.node_selectors or options.any_node:
        return fields
    terms = [{"matchExpressions": [{"key": label, "operator": "Exists"}]} for label in _CONTROL_PLANE_LABELS]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return fields | {"affinity": {"nodeAffinity": required}}


def _toleration(text: str) -> Json:
    fix = "Write KEY[=VALUE][:EFFECT]. The effects are NoSchedule, PreferNoSchedule and NoExecute."
    with as_input("--toleration", fix=fix):
        if not (taint := _TAINT.fullmatch(text)):
            raise Malformed(f"{text!r} is not a taint")
    given = {name: part for name, part in taint.groupdict().items() if part is not None}
    return given | {"operator": "Equal" if "value" in given else "Exists"}


def _selector(pairs: Sequence[str]) -> dict[str, str]:
    selector = {"kubernetes.io/os": "linux"}
    with as_input("--node-selector", fix="Write KEY=VALUE, and repeat the flag for each label."):
        for pair in pairs:
            if not (label := _LABEL.fullmatch(pair)):
                raise Malformed(f"{pair!r} is not a label")
            key, value = label.groups()
            if selector.setdefault(key, value) != value:
                raise Malformed(f"{key} must already be {selector[key]!r}, so it cannot be {value!r}")
    return selector
