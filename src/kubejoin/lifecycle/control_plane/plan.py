"""Decides what a control plane on this host needs. The planner puts this before the kubelet's work. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from kubejoin.findings import Cause, Finding
from kubejoin.frozen import frozen
from kubejoin.lifecycle.certificates import CLIENT, SERVING, Validity, validity
from kubejoin.lifecycle.control_plane.file_faults import file_faults
from kubejoin.lifecycle.control_plane.model import ControlPlane
from kubejoin.lifecycle.control_plane.process_faults import outdated, process_faults, publication_faults
from kubejoin.lifecycle.control_plane.renewal import RenewalSchedule
from kubejoin.lifecycle.model import Action, Desired, Fault, Need, Observed, Step

_PUBLICATIONS = {
    Step.PUBLISH_CA: ("CA in cluster-info", Cause.CLUSTER_INFO_CA_STALE),
    Step.RECORD_NAMES: ("certSANs in kubeadm-config", Cause.API_CERT_SAN_MISSING),
}


@frozen
class ControlPlanePlan:
    """`revives` means that the host does not work now, so that its kubelet can be judged only afterwards."""

    actions: tuple[Action, ...] = ()
    faults: tuple[Fault, ...] = ()
    refusals: tuple[Finding, ...] = ()
    revives: bool = False
    due_in: float | None = None


def plan_control_plane(
    observed: Observed, plane: ControlPlane, desired: Desired, kubelet: Sequence[Fault], now: datetime
) -> ControlPlanePlan:
    """`kubelet` are the faults of this host's kubelet."""
    schedule, advice = RenewalSchedule(plane, desired, now), observed.advice
    in_files = list(file_faults(plane, schedule, desired, advice, now))
    faults = [*in_files, *process_faults(plane, desired, advice, now)]
    faults += publication_faults(observed, plane, desired, now)
    if not desired.control_plane:
        return ControlPlanePlan(faults=tuple(faults))

    writes = [*schedule.actions(), *_kubelets_certificates(observed, plane, schedule, desired, kubelet, now)]
    if refusals := [fault.finding for fault in _left(in_files, writes) if fault.blocking]:
        return ControlPlanePlan(refusals=tuple(refusals), revives=True)
    has_expired = any(action.step is Step.SIGN_FOR_KUBELET for action in writes) or any(
        fault.finding.severity == "error" and fault not in _left(in_files, writes) for fault in in_files
    )
    may_revive = (has_expired or desired.repairs) and not desired.has_revived
    reloads = list(_reloads(observed, plane, desired, writes, now, may_revive=may_revive))
    revives = has_expired or (may_revive and bool(reloads) and _is_down(plane))
    if reloads and not revives and plane.published is None and plane.failure:
        summary = "Nothing was changed: a restart needs the control plane's Lease, and no API server answers."
        refusal = replace(plane.failure, summary=summary, evidence=(plane.failure.summary,))
        return ControlPlanePlan(faults=tuple(faults), refusals=(refusal,))
    publications: dict[Step | None, str] = {
        fault.remedy: fault.finding.summary for fault in faults if fault.remedy in _PUBLICATIONS
    }
    # Published under the same Lease, so that the next host adopts this certificate instead of signing another.
    signs = any(action.step is Step.RENEW_CA and not action.given for action in writes)
    if signs and schedule.renews_the_clusters_ca() and plane.published and plane.published.cluster_info:
        publications[Step.PUBLISH_CA] = "The CA certificate was renewed."
    actions = (*writes, *reloads, *_publications(publications))
    return ControlPlanePlan(
        actions, _left(in_files if revives else faults, actions), (), revives, schedule.first_due()
    )


def _is_down(plane: ControlPlane) -> bool:
    return any(state.problem for state in plane.states.values())


def _left(faults: Sequence[Fault], actions: Sequence[Action]) -> tuple[Fault, ...]:
    """The faults that `actions` do not remove."""
    cured = {(action.step, path) for action in actions for path in action.paths or (None,)}
    return tuple(fault for fault in faults if (fault.remedy, fault.path) not in cured)


def _kubelets_certificates(
    observed: Observed,
    plane: ControlPlane,
    schedule: RenewalSchedule,
    desired: Desired,
    kubelet: Sequence[Fault],
    now: datetime,
) -> Iterator[Action]:
    """A kubelet without a client certificate exits, and then no static pod starts."""
    signer, held = plane.files.signer_for(CLIENT), observed.installed.client
    why = next((fault.finding.summary for fault in kubelet if fault.remedy is Step.ENROL), "")
    if held and desired.force and validity(held.leaf, now) is Validity.NOT_YET:
        why = "It is not valid yet."
    has_a_server = observed.installed.server or plane.files.admin
    if not (why and signer and has_a_server and schedule.end_of(signer) > now):
        return
    yield Action(Step.SIGN_FOR_KUBELET, "kubelet's client certificate", why, CLIENT.expired, CLIENT)
    # Otherwise it would start without a serving certificate, and create a CSR that nobody needs.
    served, signer = observed.installed.signed_serving, plane.files.signer_for(SERVING)
    is_the_clusters = (
        served and signer and served.leaf.issued_by(signer.certificate) and schedule.end_of(signer) > now
    )
    is_wanted = (
        desired.spec(SERVING).need is not Need.NEVER and SERVING not in observed.installed.settings.obstacles
    )
    if served and is_the_clusters and is_wanted and validity(served.leaf, now) is Validity.EXPIRED:
        what = "kubelet's serving certificate"
        yield Action(
            Step.SIGN_FOR_KUBELET, what, "It has expired.", SERVING.expired, SERVING, served.leaf.names
        )


def _reloads(
    observed: Observed,
    plane: ControlPlane,
    desired: Desired,
    writes: Sequence[Action],
    now: datetime,
    *,
    may_revive: bool,
) -> Iterator[Action]:
    """A component is stopped only where a kubelet will start it again."""
    process = observed.process
    runs = process is not None and (process.state == "running" or process.served is not None)
    is_started = desired.repairs or any(action.step is Step.SIGN_FOR_KUBELET for action in writes)
    if not (runs or is_started) or desired.is_held_back:
        return
    written = {path for action in writes for path in action.paths}
    for component in plane.files.components:
        if (state := plane.states.get(component.name)) is None:
            continue
        changed = [f"it reads {path} only when it starts" for path in component.reads_once if path in written]
        # One that has failed for a while is started again only after a wait of up to five minutes.
        stuck = [state.problem] if state.problem and may_revive else []
        reasons = [*changed, *outdated(component, state, plane.files, now), *stuck]
        if reasons:
            why = f"{reasons[0][:1].upper()}{reasons[0][1:].removesuffix('.')}."
            what = f"{component.name} process"
            yield Action(Step.RELOAD, what, why, Cause.CERTIFICATE_NOT_LOADED, paths=(component.manifest,))


def _publications(reasons: Mapping[Step | None, str]) -> Iterator[Action]:
    for step, (what, cause) in _PUBLICATIONS.items():
        if step in reasons:
            yield Action(step, what, reasons[step], cause)
