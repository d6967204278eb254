"""Lists everything that is wrong with a node that has joined, root causes first. Pure."""

from dataclasses import replace
from datetime import datetime, timedelta

from kubejoin.findings import Cause, Finding, warning
from kubejoin.host.checks import clock_finding
from kubejoin.lifecycle.agent_faults import agent_faults, name_faults
from kubejoin.lifecycle.credential_faults import (
    ca_date_faults,
    client_faults,
    cluster_faults,
    endpoint_faults,
    file_faults,
)
from kubejoin.lifecycle.installed import Installed
from kubejoin.lifecycle.membership import Membership
from kubejoin.lifecycle.model import Check, ClusterView, Desired, Fault, Observed, Step
from kubejoin.lifecycle.proxy_faults import backend_faults
from kubejoin.lifecycle.recovery.plan import recovery_faults
from kubejoin.lifecycle.serving_faults import serving_faults
from kubejoin.lifecycle.state_faults import disk_faults, with_checkpoints


def diagnose(observed: Observed, desired: Desired, member: Membership, now: datetime) -> list[Fault]:
    """The faults are the same for every command. A join may only ignore a check, or choose an endpoint."""
    installed, true_time = observed.installed, cluster_time(observed.cluster, now)
    disk = list(disk_faults(observed, desired))
    roots = [
        *file_faults(observed, member),
        *ca_date_faults(observed, true_time),
        *client_faults(observed, member, true_time),
        *name_faults(observed, member, now),
    ]
    roots = [_with_enrolment(fault, roots) for fault in roots]
    # Files that kubejoin cannot read in an unsupported layout may be sound, so they explain no other fault.
    unsupported = unsupported_layout(installed)
    unread = [fault for fault in roots if unsupported and _is_a_broken_file(fault)]
    roots = [fault for fault in roots if fault not in unread]
    way = [*backend_faults(observed), *cluster_faults(observed), *endpoint_faults(observed, desired)]
    serving = list(serving_faults(observed, desired, true_time))
    agent = with_checkpoints(observed, list(agent_faults(observed, member, now)))
    if any(fault.finding.severity == "error" for fault in (*disk, *roots)) or any(
        fault.blocking for fault in way
    ):
        # An agent dies, or never registers, for a bad disk, a wrong name or unusable credentials alone.
        agent = []
        serving = [fault for fault in serving if fault.finding.cause is not Cause.SERVING_CSR_UNAPPROVED]
    # A kubelet may accept a configuration file that kubejoin cannot parse, but never a missing one.
    settings = [
        Fault(Check.PORT, finding)
        if finding.cause is Cause.KUBELET_API_OPEN
        else Fault(Check.AGENT, finding, breaks_restart=installed.settings.lacks_configuration)
        for finding in installed.settings.faults
    ]
    running = [*agent, *way] if _proxy_needs_the_agent(observed) else [*way, *agent]
    # What keeps the other advice from working comes first. The serving certificate stops only logs and exec.
    ranked = sorted([*roots, *running, *settings, *serving], key=lambda fault: not fault.blocking)
    faults = [
        *clock_faults(observed, desired),
        *disk,
        *ranked,
        *recovery_faults(observed, desired, true_time or now),
    ]
    # A plug-in's pod fails for almost any other fault of its node.
    faults.sort(key=lambda fault: fault.finding.cause is Cause.CNI_NOT_READY)
    if unsupported:
        if observed.other_server:
            unsupported = replace(unsupported, fix=observed.other_server.fix)
        layout = _layout_fault(unsupported, unread, installed)
        return [layout, *(_beyond_reach(fault, unsupported.fix) for fault in faults)]
    if installed.control_plane_file and not observed.control_plane:
        fix = "kubejoin changes nothing on this kind of control plane. Use the tool that set this one up."
        return [_beyond_reach(fault, fix) for fault in faults]
    return faults


def _proxy_needs_the_agent(observed: Observed) -> bool:
    """Whether the node's proxy is a static pod of a kubelet that is down."""
    dead, process = observed.dead_loopback, observed.process
    is_a_pod = dead and dead.balancer and dead.balancer.is_a_static_pod
    return bool(is_a_pod and process and process.state in ("stopped", "dead"))


def clock_faults(observed: Observed, desired: Desired) -> list[Fault]:
    finding = clock_finding(observed.cluster.clock_offset, desired.join.ignore if desired.join else ())
    if finding and desired.join and not observed.host.live:
        finding = finding.as_warning()  # The agent will run on another machine, by another clock.
    return [Fault(Check.CLUSTER, finding)] if finding else []


def cluster_time(cluster: ClusterView, now: datetime) -> datetime | None:
    """The time by which the cluster judges certificates. None if all that is known is that `now` is wrong."""
    if cluster.failure and cluster.failure.cause is Cause.CLOCK_SKEW:
        return None
    # The server gives its time in whole seconds, so a small difference is no reason to prefer it.
    return now - timedelta(seconds=cluster.clock_offset or 0) if clock_finding(cluster.clock_offset) else now


def unsupported_layout(installed: Installed) -> Finding | None:
    if installed.unsupported or not installed.plugin:
        return installed.unsupported
    return warning(
        Cause.LAYOUT_UNSUPPORTED,
        "The kubelet gets its credential from a plug-in, so it has no client certificate to renew.",
        f"{installed.kubeconfig} names {installed.plugin}",
        "kubejoin runs no such plug-in, so it has not asked the cluster about this node",
        fix="To check the Node, run where you have a kubeconfig: kubejoin doctor cluster",
    )


def _with_enrolment(fault: Fault, faults: list[Fault]) -> Fault:
    """`renew` fails on a node that needs a token. The command that brings the token takes up a later CA too."""
    enrolment = next((each.finding for each in faults if each.remedy is Step.ENROL), None)
    if enrolment and fault.remedy is Step.TAKE_UP_CA:
        return replace(fault, finding=replace(fault.finding, fix=enrolment.fix))
    return fault


def _is_a_broken_file(fault: Fault) -> bool:
    return fault.check is Check.FILES and fault.finding.cause is Cause.CREDENTIAL_FILE_BROKEN


def _layout_fault(unsupported: Finding, unread: list[Fault], installed: Installed) -> Fault:
    evidence = (*unsupported.evidence, *(fault.finding.summary for fault in unread))
    severity = "error" if installed.broken else unsupported.severity
    return Fault(Check.LAYOUT, replace(unsupported, severity=severity, evidence=evidence))


def _beyond_reach(fault: Fault, fix: str) -> Fault:
    """A fault that no command of kubejoin's may remove here must not advise one."""
    if fault.check in (Check.AGENT, Check.PORT) and fault.finding.cause is not Cause.KUBELET_CONFIG_WRONG:
        return replace(fault, remedy=None)
    advises_kubejoin = fault.remedy or fault.check is Check.SERVING
    return replace(fault, remedy=None, finding=replace(fault.finding, fix=fix)) if advises_kubejoin else fault
