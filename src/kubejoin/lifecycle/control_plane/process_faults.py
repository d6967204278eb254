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
        f"it serves a certificate that ends at {stamp(served.not_after)}, and {path} holds another"
        for path, served in state.served.items()
        if path in files.leaves and served != files.leaves[path].certificate
    ]
    return signs + [
        f"{path} was changed after it started, and it reads that file only once"
        for path in component.reads_once
        # A time in the future is that of a clock which has since been set back.
        if state.started and path in files.changed and state.started < files.changed[path] <= now
    ]


def waits_for_peers(plane: ControlPlane) -> bool:
    """Whether etcd runs here, and lacks a quorum because other hosts' members are down."""
    own = plane.own_member
    voters = [member for member in plane.members if not member.is_learner]
    return bool(own and own.problem) and len(voters) > 1 and all(member.problem for member in voters)


def read_its_log(name: str) -> str:
    return f"Its logs say why it fails: tail /var/log/pods/kube-system_{name}-*/*/*.log"


def process_faults(plane: ControlPlane, desired: Desired, advice: Advice, now: datetime) -> Iterator[Fault]:
    repair = advice.kubejoin("repair", "--control-plane")
    if is_waiting := waits_for_peers(plane):
        finding = error(
            Cause.ETCD_QUORUM_AT_RISK,
            "etcd runs on this host and has no quorum, so the API server cannot work yet.",
            *quorum.states(plane.members),
            fix="Start the other control-plane hosts, and run on each: kubejoin repair --control-plane",
        )
        yield Fault(Check.CONTROL_PLANE, finding, grace=_ELECTION_SECONDS)
    elif (own := plane.own_member) and not own.problem and (fix := quorum.mending(plane.members)):
        summary = "etcd has a member that is not a healthy voter."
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
                f"{name} is not healthy." if state.pid else f"{name} does not run.",
                state.problem,
                fix=read_its_log(name)
                if desired.repairs
                else f"Run `{repair}`, which restarts it. {read_its_log(name)}",
            )
            yield Fault(
                Check.CONTROL_PLANE, finding, Step.RELOAD, component.manifest, grace=_ELECTION_SECONDS
            )
        if signs := outdated(component, state, plane.files, now):
            summary = f"{name} uses an older certificate than is on disk."
            finding = (error if desired.control_plane else warning)(
                Cause.CERTIFICATE_NOT_LOADED,
                summary,
                *signs,
                fix=f"Run: {repair}" if desired.control_plane else advice.run("renew", "--control-plane"),
            )
            yield Fault(Check.CONTROL_PLANE, finding, Step.RELOAD, component.manifest)


def publication_faults(
    observed: Observed, plane: ControlPlane, desired: Desired, now: datetime
) -> Iterator[Fault]:
    """Whether the cluster tells new nodes and pods what this host's files say."""
    published, files, advice = plane.published, plane.files, observed.advice
    graded = error if desired.control_plane and observed.host.live else warning
    wanted = desired.spec(CONTROL_PLANE).extra_names
    if published is None:
        if wanted and plane.failure:
            summary = f"{wanted} could not be recorded in kubeadm-config, so a later host would lack it."
            fix = "When the API server answers, run the same command again."
            yield Fault(
                Check.CONTROL_PLANE, graded(plane.failure.cause, summary, plane.failure.summary, fix=fix)
            )
        return
    if published.configuration is not None and (missing := wanted - published.api_names):
        summary = f"kubeadm-config does not list {missing}."
        finding = error(Cause.API_CERT_SAN_MISSING, summary, fix="Run the same command again.")
        yield Fault(Check.CONTROL_PLANE, finding, Step.RECORD_NAMES)
    if with_successors(published.cluster_info, files.ca, now) != published.cluster_info:
        summary = f"cluster-info holds an earlier certificate of the CA than {files.cluster_ca} does."
        finding = graded(Cause.CLUSTER_INFO_CA_STALE, summary, fix=advice.run("renew", "--control-plane"))
        yield Fault(Check.CONTROL_PLANE, finding, Step.PUBLISH_CA)
    if with_successors(published.root_bundle, files.ca, now) == published.root_bundle:
        return
    summary = "Pods still get the earlier certificate of the CA, in the ConfigMap kube-root-ca.crt."
    if len(published.hosts) > 1:
        finding = warning(
            Cause.CA_EXPIRED,
            summary,
            "the controller manager that leads publishes its own host's",
            fix=f"On each of {', '.join(published.hosts)}, run: kubejoin renew --control-plane --ca",
        )
        yield Fault(Check.CONTROL_PLANE, finding)
    else:
        fix = "The controller manager publishes it once it has restarted, and leads. To see: kubejoin status"
        grace = _PUBLISHING_SECONDS if observed.host.live else 0
        yield Fault(Check.CONTROL_PLANE, graded(Cause.CA_EXPIRED, summary, fix=fix), grace=grace)
