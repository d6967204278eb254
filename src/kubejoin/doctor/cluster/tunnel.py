"""Judges the tunnel through which some API servers reach their kubelets, such as Konnectivity. Pure."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from kubejoin.findings import Cause, Finding, Json, command, error
from kubejoin.findings.catalogue import causes
from kubejoin.findings.text import operands
from kubejoin.formats.fields import objects_at, text_at
from kubejoin.frozen import frozen

NAMESPACE = "kube-system"
_PODS = re.compile(r"konnectivity-(agent(?!-autoscaler)|server)|tunnelfront|aks-link|vpn-shoot")
_NO_AGENT = re.compile(
    r"No (agent|backend) available|failed to find Session for client|no SSH tunnels currently open"
    r"|proxy error from \S{1,300} while dialing",
    re.IGNORECASE,
)
# A kubelet has no Unix socket that the API server would dial.
_NO_SERVER = re.compile(r"\bdial unix |dialing proxy \S{1,300} failed")
_MOST_PODS = 3


@frozen
class TunnelPod:
    """`part` is the kind of pod, such as konnectivity-agent. `problem` is empty for one that is Ready."""

    name: str
    part: str
    problem: str

    @classmethod
    def of(cls, body: Json) -> "TunnelPod | None":
        """None for a pod that is no part of a tunnel."""
        name = text_at(body, "metadata", "name")
        if not (part := _PODS.match(name)):
            return None
        conditions = objects_at(body, "status", "conditions")
        if any((each.get("type"), each.get("status")) == ("Ready", "True") for each in conditions):
            return cls(name, part[0], "")
        reasons = [
            *(
                text_at(each, "state", "waiting", "reason")
                for each in objects_at(body, "status", "containerStatuses")
            ),
            *(text_at(each, "reason") for each in conditions),
            text_at(body, "status", "phase"),
        ]
        return cls(name, part[0], next(filter(None, reasons), "not Ready"))


def from_words(words: str, evidence: str) -> Finding | None:
    """The finding for an error of the node proxy, if it is a tunnel's."""
    if _NO_AGENT.search(words):
        summary = "The API server's tunnel to the kubelet is down, so kubectl logs and exec fail."
        return error(Cause.CONTROL_PLANE_TUNNEL_DOWN, summary, evidence, fix=_usual_fix())
    if _NO_SERVER.search(words):
        return error(
            Cause.CONTROL_PLANE_TUNNEL_DOWN,
            "The API server cannot reach its tunnel's server, so kubectl logs and exec fail.",
            evidence,
            fix="On each control-plane host, start the tunnel's server (usually konnectivity-server). It must "
            "listen where the file in kube-apiserver's --egress-selector-config-file says.",
        )
    return None


def explained(
    finding: Finding, pods: Sequence[TunnelPod] | None, version: str, *, none_answers: bool
) -> Finding:
    """A node's finding, with what the tunnel's pods show. `pods` is None where they may not be listed.

    Over gRPC the API server waits 30 s for a tunnel's server that is dead, which looks like dropped packets.
    """
    if finding.cause is Cause.KUBELET_PORT_BLOCKED and pods and none_answers and any(p.problem for p in pods):
        summary = "The API server reaches no kubelet, and pods of its tunnel are not Ready."
        finding = error(Cause.CONTROL_PLANE_TUNNEL_DOWN, summary, *finding.evidence, fix=_usual_fix())
    elif finding.cause is Cause.KUBELET_PORT_BLOCKED and pods:
        doubt = "the API server may go through a tunnel, whose server and agents must reach the kubelet too"
        return replace(finding, evidence=(*finding.evidence, doubt, *_states(pods)))
    elif finding.cause is not Cause.CONTROL_PLANE_TUNNEL_DOWN:
        return finding
    fixes = causes()[finding.cause].fixes
    # A distribution whose agent holds the tunnel itself has no pod for it, and names itself in its version.
    if own := next((fix for name, fix in fixes.items() if f"+{name}" in version), None):
        return replace(finding, fix=own)
    if pods is None:
        return finding
    fix = finding.fix
    if unfit := next((pod for pod in pods if pod.problem), None):
        describe = command("kubectl", "-n", NAMESPACE, "describe", "pod", *operands(unfit.name))
        fix = f"{fix} Start with the events of this pod: {describe}"
    states = _states(pods) or [f"{NAMESPACE} has no pod that kubejoin recognises as part of a tunnel"]
    return replace(finding, evidence=(*finding.evidence, *states), fix=fix)


def _usual_fix() -> str:
    return causes()[Cause.CONTROL_PLANE_TUNNEL_DOWN].fix


def _states(pods: Sequence[TunnelPod]) -> list[str]:
    ready = Counter(pod.part for pod in pods if not pod.problem)
    counts = [
        f"{part}: {ready[part]} of {n} pods are Ready" for part, n in Counter(p.part for p in pods).items()
    ]
    return counts + [f"pod {pod.name}: {pod.problem}" for pod in pods if pod.problem][:_MOST_PODS]
