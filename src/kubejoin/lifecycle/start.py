"""Starts the agent and watches until its Node has registered, or it has died."""

import time
from dataclasses import dataclass

from kubejoin.findings import Cause, Failure, Finding, command, error, info, warning
from kubejoin.formats.fields import text_at
from kubejoin.host.machine import this_machine
from kubejoin.host.services import Services, log_command, restart_command
from kubejoin.kube.api import Api, node_path, path_of
from kubejoin.kube.nodes import Node
from kubejoin.lifecycle.profile import Profile

_LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{}"
_CHECK_SECONDS = 0.7
_SLOW_SECONDS = 15.0
_ADDRESS_SECONDS = 20.0


@dataclass(frozen=True)
class Pulse:
    """A Node's signs of life. An old Node says nothing about the new agent until they change."""

    node: Node | None
    renewed: str

    @classmethod
    def take(cls, api: Api, name: str, *, lease: bool) -> "Pulse":
        body = api.get_or_none(node_path(name))
        renewed = (
            text_at(api.get_or_empty(path_of(_LEASE, name)), "spec", "renewTime") if body and lease else ""
        )
        return cls(Node.of(body) if body else None, renewed)

    def differs_from(self, before: "Pulse") -> bool:
        if self.node is None or before.node is None:
            return self.node is not None
        if self.node.heartbeat != before.node.heartbeat:
            return True
        # A kubelet that restarts within a second of its last report leaves the heartbeat as it was.
        return self.renewed != before.renewed and self.node.machine_id == before.node.machine_id


def start_and_confirm(profile: Profile, services: Services, api: Api, name: str) -> Node:
    run = api.run
    before = Pulse.take(api, name, lease=True)
    # The machine whose name is being taken over may still renew the lease.
    own_lease = (
        before.node is not None and before.node.machine_id == this_machine(profile.root.top).machine_id
    )
    before = before if own_lease else Pulse(before.node, "")
    profile.restart(services)
    run.say("start", f"Started {profile.unit}; waiting for Node {name} to register")
    started = checked = time.monotonic()
    registered: float | None = None
    restarts: int | None = None
    while True:
        pulse, now = Pulse.take(api, name, lease=own_lease), time.monotonic()
        node = pulse.node if pulse.differs_from(before) else None
        if node and node.addresses.ips:
            return node
        if node and node.awaits_cloud:
            run.note(_awaits_cloud(name))
            return node
        out_of_time = run.left() < 0.5
        if node:
            registered = registered or now
            if out_of_time or now - registered > _ADDRESS_SECONDS:
                raise Failure(_no_address(node))
        if out_of_time or now - checked > _CHECK_SECONDS:
            state = services.state(profile.unit)
            restarts = state.restarts if restarts is None else restarts
            if state.failed or state.restarts > restarts or (out_of_time and not state.running):
                raise Failure(profile.why_dead(services.log(profile.unit), state.exit_status))
            checked = time.monotonic()
            if out_of_time:
                raise Failure(_not_registered(profile, services, name))
            if now - started > _SLOW_SECONDS and not node:
                run.announce(_not_registered(profile, services, name))
        run.sleep(min(0.4, 0.03 + (now - started) / 30))


def _awaits_cloud(name: str) -> Finding:
    return warning(
        Cause.NODE_IP_WRONG,
        f"Node {name} has no address yet: it waits for the cloud controller manager.",
        fix=f"If it still has none in a minute, check that controller: {command('kubectl', 'describe', 'node', name)}",
    )


def _no_address(node: Node) -> Finding:
    return error(
        Cause.NODE_IP_WRONG,
        f"Node {node.name} registered without an IP address, so nothing can reach it.",
        f"it reports {node.addresses}",
        fix="Run the same command with --node-ip set to an address of one of this machine's interfaces.",
    )


def _not_registered(profile: Profile, services: Services, name: str) -> Finding:
    complaints = [line for line in services.log(profile.unit) if line.startswith("E") or "rror" in line]
    telling = [line for line in complaints if "egister" in line] or complaints
    return error(
        Cause.NODE_NOT_REGISTERED,
        f"{profile.unit} runs, and has not registered Node {name}.",
        *telling[-2:],
        fix=f"Read its log ({log_command(profile.unit)}), check that its unit uses "
        f"{profile.kubeconfig} and has the right proxy settings, then run the same command again.",
    )


def no_service_manager(unit: str, start: str) -> Finding:
    return info(
        Cause.AGENT_NOT_STARTED,
        f"The files are in place, and there is no service manager here to start {unit}.",
        fix=f"Start it with: {start}",
    )


def node_missing(unit: str, name: str) -> Finding:
    return warning(
        Cause.NODE_NOT_REGISTERED,
        f"This machine has valid credentials, and the cluster has no Node {name}.",
        fix=f"The agent registers when it starts: {restart_command(unit)}",
    )
