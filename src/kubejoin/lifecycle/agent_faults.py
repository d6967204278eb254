"""Finds what is wrong with the agent's current process and its Node. Pure.

The agent works when it runs, is past its start-up checks, has sent a heartbeat since it started,
has a Ready Node with one of this machine's addresses, and serves the certificate that is on disk.
"""

import math
from collections.abc import Iterator
from datetime import datetime, timedelta

from kubejoin.findings import Cause, Finding, command, error, warning
from kubejoin.kube.nodes import Node, Readiness
from kubejoin.lifecycle import condition_faults, proxy_faults
from kubejoin.lifecycle.address import route_ips
from kubejoin.lifecycle.certificates import Validity, validity
from kubejoin.lifecycle.membership import Membership, is_same_machine
from kubejoin.lifecycle.model import Check, CniFolder, Fault, Observed, Process, Step, Waiver
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.pin import pins_of

SETTLED_SECONDS = 15.0
"""An agent that gives no sign of having initialized, or posts no status, counts as started after this long."""
_BRIEF_SECONDS = 25.0  # Two of the kubelet's status updates, with their jitter.
_STATUS_SECONDS = 340.0  # Without a Lease, an agent may report only every 5 minutes.
_ROUNDING = timedelta(seconds=1)  # A Node's heartbeat is rounded down.


def agent_faults(observed: Observed, member: Membership, now: datetime) -> Iterator[Fault]:
    process, advice = observed.process, observed.advice
    if process is None:
        return
    if process.death:
        yield Fault(Check.AGENT, process.death)
    elif process.state == "stopped":
        stopped = error(Cause.NODE_NOT_REGISTERED, f"{advice.unit} is stopped.", fix=advice.restart)
        yield Fault(Check.AGENT, stopped, Step.RESTART, waiver=Waiver.STOPPED, grace=_BRIEF_SECONDS)
    elif unproven := proxy_faults.outage(observed) or _unproven(observed, process, member.name, now):
        yield unproven
    else:
        if node := observed.cluster.node:
            yield from _address_faults(observed, node)
            yield from _readiness(observed, node)
            yield from _annotations(observed, node)
        yield from _port_faults(observed, process, now)


def has_heartbeat(observed: Observed, now: datetime) -> bool:
    """Whether the current process has sent a recent heartbeat. Both times are by this machine's clock."""
    cluster, process = observed.cluster, observed.process
    if cluster.node is None or process is None or process.state in ("stopped", "dead"):
        return False
    started = None if process.uptime is None else now - timedelta(seconds=process.uptime)
    lease, heartbeat = cluster.lease_renewed, cluster.node.heartbeat
    if lease is None and heartbeat:
        heartbeat += _ROUNDING  # A new Node has no Lease yet.
    last = max(filter(None, (lease, heartbeat)), default=None)
    if last is None or (started and last < started):
        return False
    return (now - last).total_seconds() <= (cluster.lease_seconds if lease else _STATUS_SECONDS)


def _unproven(observed: Observed, process: Process, name: str, now: datetime) -> Fault | None:
    cluster, advice, host = observed.cluster, observed.advice, observed.host
    log = f" If that does not help, read its log: {advice.log_command}" if advice.log_command else ""
    again = (
        f"Check that it can reach the API server with {observed.installed.kubeconfig} and its proxy settings."
    )
    node = cluster.node
    if cluster.registered is False:
        summary, evidence = (
            f"The cluster has no Node {name}.",
            f"{advice.unit} registers its Node only when it starts",
        )
        fix = advice.restart
    elif node and node.machine_id and not is_same_machine(node, host.machine, host.addresses):
        summary, fix = f"{advice.unit} has not registered Node {name}.", again + log
        evidence = f"that Node still belongs to machine {node.machine_id}, at {node.addresses}"
    elif node and not has_heartbeat(observed, now):
        summary, evidence = f"This {advice.unit} process has not sent the cluster a recent heartbeat.", again
        fix = advice.restart
    elif evidence := _sign_of_starting(process, node, now):
        summary = f"{advice.unit} has not finished starting."
        fix = f"Run the same command again.{log}"
    else:
        return None
    finding = error(Cause.NODE_NOT_REGISTERED, summary, evidence, fix=fix)
    return Fault(Check.AGENT, finding, Step.RESTART, grace=math.inf)


def _sign_of_starting(process: Process, node: Node | None, now: datetime) -> str:
    """What shows that a young process has not finished starting, if anything does.

    A kubelet may renew its Lease before it posts its first status (pkg/kubelet/kubelet.go), and until then the
    Node says what the last process said. The wait has an end, since 1.32.0 to 1.32.2 post only what has changed.
    """
    if process.uptime is None or process.uptime >= SETTLED_SECONDS:
        return ""
    if not process.initialized:
        return "it has not passed its last start-up checks"
    if node and node.heartbeat and (now - node.heartbeat - _ROUNDING).total_seconds() > process.uptime:
        return "the Node's status is older than this process"
    return ""


def _address_faults(observed: Observed, node: Node) -> Iterator[Fault]:
    settings, own, advice = observed.installed.settings, observed.host.addresses, observed.advice
    if node.awaits_cloud and not node.addresses.ips:
        describe = command("kubectl", "describe", "node", node.name)
        finding = warning(
            Cause.NODE_IP_WRONG,
            f"Node {node.name} has no address yet: it waits for the cloud controller manager.",
            fix=f"If it still has none in a minute, check that controller: {describe}",
        )
        yield Fault(Check.ADDRESSES, finding)
        return
    wanted = settings.pinned_ips[:1] if not settings.external_cloud else ()
    if set(node.addresses.ips) & set(own) and set(wanted) <= set(node.addresses.ips):
        return
    example = next(map(str, route_ips(observed.cluster.route, own)), "IP")
    fix = (
        advice.run("repair", "--node-ip", example)
        if settings.can_pin
        else f"Give {advice.unit} --node-ip={example}, restart it, and run: {advice.kubejoin('repair')}"
    )
    finding = error(
        Cause.NODE_IP_WRONG,
        f"Node {node.name} does not report this machine's address, so requests for logs do not reach it.",
        f"it reports {node.addresses}; this machine has {SubjectAltNames.of(own)}",
        f"{advice.unit} has --node-ip={wanted[0]}" if wanted else "",
        fix=fix,
    )
    yield Fault(Check.ADDRESSES, finding, Step.PIN_ADDRESS, grace=_BRIEF_SECONDS)


def _readiness(observed: Observed, node: Node) -> Iterator[Fault]:
    if pressure := condition_faults.disk_pressure(node, node.name):
        yield Fault(Check.AGENT, pressure)
    if finding := condition_faults.no_network(node, node.name, _in_the_cni_folder(observed.cni)):
        yield Fault(Check.AGENT, finding)
    elif node.readiness is not Readiness.READY:
        log = observed.advice.log_command
        finding = error(
            Cause.NODE_NOT_READY,
            f"Node {node.name} is not Ready.",
            node.ready_message,
            fix="Correct the problem that its Ready condition reports."
            + (f" The log says more: {log}" if log else ""),
        )
        yield Fault(Check.AGENT, finding, grace=math.inf)


def _in_the_cni_folder(cni: CniFolder | None) -> str:
    if cni is None:
        return ""
    if not cni.files:
        return f"{cni.path} has no network configuration, which the CNI plug-in's pod writes when it starts"
    return (
        f"{cni.path} has {', '.join(cni.files)}: the container runtime has not loaded that yet, rejects it "
        "or reads another directory; its log says which"
    )


def _annotations(observed: Observed, node: Node) -> Iterator[Fault]:
    if missing := [key for key in observed.cluster.annotations if key not in node.annotations]:
        finding = warning(
            Cause.KUBELET_CONFIG_WRONG,
            f"Node {node.name} lacks the annotation {', '.join(missing)}, which the node's next upgrade needs.",
            fix=observed.advice.run("repair"),
        )
        yield Fault(Check.AGENT, finding, Step.ANNOTATE)


def _port_faults(observed: Observed, process: Process, now: datetime) -> Iterator[Fault]:
    advice, on_disk = observed.advice, observed.installed.serving
    if on_disk and process.served == () and validity(on_disk.leaf, now) is Validity.EXPIRED:
        return  # A kubelet serves nothing in place of an expired certificate, and a restart does not help.
    if process.served is None:
        summary = f"{advice.unit} is not serving on {process.endpoint}."
        finding = error(Cause.KUBELET_PORT_BLOCKED, summary, fix=advice.restart)
    elif on_disk and process.served[:1] != on_disk.chain[:1]:
        finding = error(
            Cause.CREDENTIAL_FILE_BROKEN,
            f"{process.endpoint} does not serve the certificate that is in the node's files.",
            f"it serves {process.served[0].subject if process.served else 'none'}",
            fix=advice.restart,
        )
    else:
        return
    yield Fault(Check.PORT, finding, Step.RESTART, grace=_BRIEF_SECONDS)


def name_faults(observed: Observed, member: Membership, now: datetime) -> Iterator[Fault]:
    installed, host, advice = observed.installed, observed.host, observed.advice
    if member.name_is_guessed and observed.cluster.registered is False:
        finding = error(
            Cause.NODE_NOT_REGISTERED,
            f"The cluster has no Node {member.name}, which is this machine's host name.",
            f"{installed.kubeconfig} holds no node client certificate from which to read the node name",
            fix=f"Find it with `kubectl get nodes`, and run: {advice.kubejoin('repair', '--node-name', 'NAME')}",
        )
        yield Fault(Check.NAME, finding if host.live else finding.as_warning(), blocking=True)
    settings, certified = installed.settings, installed.node_name
    registers = (settings.name or (host.default_name if host.live and settings.uses_hostname else "")).lower()
    if certified and registers and certified != registers:
        finding = _wrong_name(observed, certified, registers)
        # A kubelet that runs keeps the host name that it started with.
        works = not settings.name and has_heartbeat(observed, now)
        yield Fault(Check.NAME, finding.as_warning() if works else finding, breaks_restart=works)


def _wrong_name(observed: Observed, certified: str, registers: str) -> Finding:
    server, ips = observed.installed.server, observed.installed.settings.pinned_ips
    join = observed.advice.join_as(
        registers,
        observed.profile,
        server.endpoint.url if server else "",
        ",".join(pins_of(server.ca if server else None)),
        ",".join(map(str, ips)),
    )
    if certified.lower() == registers:
        return error(
            Cause.NODE_NAME_INVALID,
            f"The client certificate is for {certified}, with capitals, and the kubelet registers {registers}.",
            fix=f"To get a certificate for the lower-case name, {join}",
        )
    return error(
        Cause.NODE_NAME_MISMATCH,
        f"The client certificate is for node {certified}, and the kubelet registers {registers}.",
        "the API server rejects all of its updates to its Node and pods",
        fix=f"Give the kubelet --hostname-override={command(certified)} and restart it. "
        f"Or, to join as {registers}, {join}",
    )
