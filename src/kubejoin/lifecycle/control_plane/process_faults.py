"""Finds what is wrong with a control plane's processes, and with what its cluster publishes. Pure."""

from collections.abc import Iterator
from datetime import datetime

from kubejoin.cluster import quorum
from kubejoin.findings import Cause, error, warning
from kubejoin.lifecycle.advice import Advice
from kubejoin.lifecycle.certificates import CONTROL_PLANE
from kubejoin.lifecycle.control_plane.model import Component, ComponentState, ControlPlane, ControlPlaneFiles
from kubejoin.lifecycle.model import Check, Desired, Fault, Observed, Step
from kubejoin.pki.certificate import stamp
from kubejoin.pki.succession import with_successors

_ELECTION_SECONDS = 15.0  # Another host may be restarting etcd's leader.
_PUBLISHING_SECONDS = 60.0  # A new controller manager first waits for the last one's Lease to run out.


def outdated(
    component: Component, state: ComponentState, files: ControlPlaneFiles, now: datetime
) -> list[str]:
    """What shows that a process uses an older certificate than is on disk."""
    signs = [
        f"it serves a certificate that expires at {stamp(served.not_after)}, not the one in {path}"
        for path, served in state.served.items()
        if path in files.leaves and served != files.leaves[path].certificate
    ]
    return signs + [
        f"{path} was changed after it started, and it reads that file only when it starts"
        for path in component.reads_once
        # A time in the future is that of a clock which has since been set back.
        if state.started and path in files.changed and state.started < files.changed[path] <= now
    ]


def waits_for_peers(plane: ControlPlane) -> bool:
    """Whether etcd runs here, and lacks a quorum because other hosts' members are down."""
    own = plane.own_member
    voters = [member for member in plane.members if not member.is_learner]
    return bool(own and own.problem) and len(voters) > 1 and all(member.problem for member in voters)


def log_advice(name: str) -> str:
    return f"Its log shows why it fails: tail /var/log/pods/kube-system_{name}-*/*/*.log"


def process_faults(plane: ControlPlane, desired: Desired, advice: Advice, now: datetime) -> Iterator[Fault]:
    repair = advice.kubejoin("repair", "--control-plane")
    if is_waiting := waits_for_peers(plane):
        finding = error(
            Cause.ETCD_QUORUM_AT_RISK,
            "etcd is running on this host but has no quorum, so the API server cannot work yet.",
            *quorum.states(plane.members),
            fix="Start the other control-plane hosts, and run on each: kubejoin repair --control-plane",
        )
        yield Fault(Check.CONTROL_PLANE, finding, grace=_ELECTION_SECONDS)
    elif (own := plane.own_member) and not own.problem and (fix := quorum.repair_advice(plane.members)):
        summary = "A member of etcd is down, or is still a learner."
        yield Fault(
            Check.CONTROL_PLANE,
            warning(Cause.ETCD_QUORUM_AT_RISK, summary, *quorum.states(plane.members), fix=fix),
        )
    for component in plane.files.components:
        if (state := plane.states.get(component.name)) is None:
            continue
        name = component.name
        if state.problem and not is_waiting:
            finding = error(
                Cause.COMPONENT_DOWN,
                f"{name} is not healthy." if state.pid else f"{name} is not running.",
                state.problem,
                fix=log_advice(name)
                if desired.repairs
                else f"Run `{repair}`, which restarts it. {log_advice(name)}",
            )
            yield Fault(
                Check.CONTROL_PLANE, finding, Step.RELOAD, component.manifest, grace=_ELECTION_SECONDS
            )
        if signs := outdated(component, state, plane.files, now):
            summary = f"{name} still uses an older certificate than the one on disk."
            fix = advice.run("renew", "--control-plane")
            finding = warning(Cause.CERTIFICATE_NOT_LOADED, summary, *signs, fix=fix)
            if desired.control_plane:  # Such a command restarts it, so this is reported only if that failed.
                summary = f"{name} could not be restarted to load its new certificate."
                finding = error(Cause.CERTIFICATE_NOT_LOADED, summary, *signs, fix=f"Run: {repair}")
            yield Fault(Check.CONTROL_PLANE, finding, Step.RELOAD, component.manifest)


def publication_faults(
    observed: Observed, plane: ControlPlane, desired: Desired, now: datetime
) -> Iterator[Fault]:
    """Whether the cluster tells new nodes and pods what this host's files say."""
    published, files, advice = plane.published, plane.files, observed.advice
    wanted = desired.spec(CONTROL_PLANE).extra_names
    if published is None:
        if wanted and plane.failure:
            summary = (
                f"{wanted} could not be recorded in kubeadm-config, so a host that joins later would lack it."
            )
            fix = "When the API server answers, run the same command again."
            graded = error if observed.host.live else warning
            yield Fault(
                Check.CONTROL_PLANE, graded(plane.failure.cause, summary, plane.failure.summary, fix=fix)
            )
        return
    if published.configuration is not None and (missing := wanted - published.api_names):
        summary = f"kubeadm-config does not list {missing}."
        finding = error(Cause.API_CERT_SAN_MISSING, summary, fix="Run the same command again.")
        yield Fault(Check.CONTROL_PLANE, finding, Step.RECORD_NAMES)
    if with_successors(published.cluster_info, files.ca, now) != published.cluster_info:
        summary = f"cluster-info has an older version of the CA certificate than {files.cluster_ca}."
        finding = warning(Cause.CLUSTER_INFO_CA_STALE, summary, fix=advice.run("renew", "--control-plane"))
        yield Fault(Check.CONTROL_PLANE, finding, Step.PUBLISH_CA)
    if with_successors(published.root_bundle, files.ca, now) == published.root_bundle:
        return
    summary = "The ConfigMap kube-root-ca.crt still gives pods the older CA certificate."
    if len(published.hosts) > 1:
        finding = warning(
            Cause.CA_EXPIRED,
            summary,
            "the leading controller manager publishes the CA certificate of the host that it runs on",
            fix=f"On each of {', '.join(published.hosts)}, run: kubejoin renew --control-plane --ca",
        )
        yield Fault(Check.CONTROL_PLANE, finding)
    else:
        fix = "Wait for the restarted controller manager to become leader. To check, run: kubejoin status"
        grace = _PUBLISHING_SECONDS if observed.host.live else 0
        yield Fault(Check.CONTROL_PLANE, warning(Cause.CA_EXPIRED, summary, fix=fix), grace=grace)
