"""The planner: the one place that decides what a node needs. Pure.

Every command gets its findings and its changes from here, and differs from the others only in `Desired`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from kubejoin.enroll.base import Identity
from kubejoin.findings import Cause, Finding, error, warning
from kubejoin.lifecycle import address, renewal, server_changes, serving_plan
from kubejoin.lifecycle.certificates import (
    AUTHORITY,
    CLIENT,
    CONTROL_PLANE,
    SERVING,
    Role,
    Validity,
    validity,
)
from kubejoin.lifecycle.credential_faults import cluster_faults
from kubejoin.lifecycle.diagnose import clock_faults, diagnose, unsupported_layout
from kubejoin.lifecycle.membership import (
    Membership,
    control_plane_refusal,
    is_same_machine,
    membership,
    name_taken,
)
from kubejoin.lifecycle.model import (
    Access,
    Action,
    Check,
    Desired,
    Fault,
    JoinGoal,
    Need,
    Observed,
    Plan,
    Renewal,
    Start,
    Step,
    Waiver,
    waived,
)
from kubejoin.lifecycle.profile import Enrolment
from kubejoin.lifecycle.recovery.plan import can_recover, registration
from kubejoin.pki.names import SubjectAltNames

_WITHOUT_RESTART = (Step.ANNOTATE, Step.REGISTER)


def plan(observed: Observed, desired: Desired, now: datetime) -> Plan:
    if desired.control_plane and not observed.host.live:
        # Under --root nothing starts the API server, so its silence says nothing of the files.
        desired = replace(desired, waivers=desired.waivers | {Waiver.OUTAGE})
    member = membership(observed, desired, now)
    if desired.join and member.is_new:
        planned = _new_node(observed, desired, desired.join, member, now)
    elif member.objections:
        planned = Plan(Identity(member.name, desired.ips, SubjectAltNames()))
    else:
        planned = _with_its_control_plane(observed, desired, member, now)
    claim, notes = _claim(observed, desired, planned)
    refusals = (*_off_limits(observed, desired, planned), *member.objections, *planned.refusals, *claim)
    # A warning that refuses the command is reported once, as the error.
    faults = tuple(f for f in planned.faults if f.finding not in map(Finding.as_warning, refusals))
    return replace(planned, refusals=refusals, faults=faults, notes=(*notes, *planned.notes))


def _off_limits(observed: Observed, desired: Desired, planned: Plan) -> Iterator[Finding]:
    """Machines on which a command that changes things does not start."""
    installed = observed.installed
    # A join that finds nothing to do is at home on any node.
    changes = bool(planned.actions) if desired.join else bool(desired.certificates)
    if changes and (refusal := control_plane_refusal(observed, desired)):
        yield refusal
    unsupported = unsupported_layout(installed)
    nothing_to_renew = installed.plugin and not desired.repairs and not desired.join
    if (
        unsupported
        and desired.certificates
        and not nothing_to_renew
        and not (desired.force and planned.enrolment)
    ):
        yield replace(unsupported, severity="error")


def _claim(
    observed: Observed, desired: Desired, planned: Plan
) -> tuple[list[Finding], list[tuple[str, str]]]:
    """Whether a secret may get this machine a name that a Node already has."""
    node, machine = observed.cluster.node, observed.host.machine
    is_proven = observed.cluster.bound_token or (
        not desired.join and (observed.installed.node_name or observed.record)
    )
    if node is None or is_proven or not planned.enrols or observed.cluster.access is Access.ACCEPTED:
        return [], []
    if is_same_machine(node, machine, planned.identity.ips):
        return [], [("name", f"The existing Node {node.name} belongs to this machine")]
    if desired.force:
        return [], [("name", f"Taking over Node {node.name} from machine {node.machine_id or '(unknown)'}")]
    return [name_taken(node, machine)], []


def _new_node(
    observed: Observed, desired: Desired, goal: JoinGoal, member: Membership, now: datetime
) -> Plan:
    cluster, spec = observed.cluster, desired.spec(SERVING)
    ips = desired.ips or address.route_ips(cluster.route, observed.host.addresses)
    identity = Identity(member.name, ips, spec.extra_names)
    pin, why_pinned = address.pin_for_a_new_node(observed, desired.ips)
    findings = [fault.finding for fault in cluster_faults(observed)]
    findings += [fault.finding for fault in clock_faults(observed, desired)]

    actions = [Action(Step.CONFIGURE, "node's settings", "It is a new node.", Cause.KUBELET_CONFIG_WRONG)]
    if cluster.issued or cluster.access is not Access.ACCEPTED:
        why = "The node has none that the cluster accepts."
        actions.append(Action(Step.ENROL, "client certificate", why, Cause.CREDENTIAL_REFUSED, CLIENT))
    signed = serving_plan.is_wanted_by_a_new_node(observed, member, spec)
    request = serving_plan.for_a_new_node(observed, member, spec, identity, now) if signed else None
    obstacle = observed.installed.settings.obstacles.get(SERVING)
    is_final = cluster.issued is not None or cluster.access is Access.ACCEPTED
    if request and obstacle:
        signed = False
        findings.append(serving_plan.blocked(request, obstacle))
    elif request:
        actions.append(request)
    elif not signed and not obstacle and is_final:
        findings.append(serving_plan.no_serving_cert_notice(identity, cluster.settings))

    return Plan(
        identity,
        tuple(actions),
        faults=tuple(Fault(Check.LAYOUT, finding) for finding in findings if finding.severity != "error"),
        refusals=tuple(finding for finding in findings if finding.severity == "error"),
        enrolment=Enrolment(
            identity, pin, cluster.facts, cluster.settings, is_final, signed, goal.ignore, cluster.issued
        ),
        notes=(("address", why_pinned),) if why_pinned else (),
        explained=frozenset() if signed else frozenset({SERVING}),
    )


def _with_its_control_plane(observed: Observed, desired: Desired, member: Membership, now: datetime) -> Plan:
    """A control plane's work comes first. One that is down explains its kubelet's faults, until it is back."""
    faults = diagnose(observed, desired, member, now)
    if observed.control_plane is None:
        return _joined_node(observed, desired, member, faults, now, has_other_work=False)
    from kubejoin.lifecycle.control_plane.plan import plan_control_plane  # A worker has no use for it.

    first = plan_control_plane(observed, observed.control_plane, desired, faults, now)
    planned = _joined_node(observed, desired, member, faults, now, has_other_work=bool(first.actions))
    if first.revives:
        clock = f"Assuming that this machine's clock is right: it says {now:%Y-%m-%d}"
        planned = Plan(planned.identity, notes=(("clock", clock),) if first.actions else ())
    return replace(
        planned,
        actions=(*first.actions, *planned.actions),
        faults=(*first.faults, *planned.faults),
        refusals=first.refusals,
        grace=max([planned.grace, *(fault.grace for fault in first.faults)]),
        # Once the rest is renewed, no later plan knows that these were asked for.
        caveats=(
            *(f.finding for f in first.faults if f.finding.cause is Cause.CA_KEY_UNUSABLE),
            *planned.caveats,
        ),
        due_in={**planned.due_in, **({} if first.due_in is None else {CONTROL_PLANE: first.due_in})},
        revives=first.revives,
    )


def _joined_node(
    observed: Observed,
    desired: Desired,
    member: Membership,
    faults: list[Fault],
    now: datetime,
    *,
    has_other_work: bool,
) -> Plan:
    spec = desired.spec(SERVING)
    enrol = _enrolment(observed, desired, faults)
    follows_input = desired.repairs or enrol is not None
    wanted_pin = address.pin_for_a_joined_node(observed, desired.ips)
    pin = wanted_pin if follows_input else ()
    awaited = address.awaited(observed, pin)
    identity = serving_plan.identity_of_a_joined_node(
        observed, member.name, spec, desired.ips, pin or awaited
    )
    due_in = renewal.due_in(observed, desired, now)
    is_blocked = any(fault.blocking and not (enrol and fault.remedy is Step.ENROL) for fault in faults)
    if is_blocked or not (observed.cluster.server or enrol):
        # What the run's secret would have removed is not why the run fails.
        faults.sort(key=lambda fault: enrol is not None and fault.remedy is Step.ENROL)
        return Plan(identity, faults=_remaining(faults, [], desired, stuck=True), due_in=due_in)

    actions = server_changes.for_a_node(observed, desired) if follows_input else []
    actions += _later_cas(desired, faults)
    actions += _rewrites(desired, faults, follows_input=follows_input)
    actions += [enrol] if enrol else []
    if pin:
        why = f"It becomes {', '.join(map(str, pin))}."
        actions.append(Action(Step.PIN_ADDRESS, "node's address", why, Cause.NODE_IP_WRONG, ips=pin))
    elif unapplied := address.not_applied(observed, desired.ips, would_pin=bool(wanted_pin)):
        faults.append(Fault(Check.ADDRESSES, unapplied))
    actions += [
        each for each in renewal.requests(observed, desired, due_in) if not (enrol and each.role == CLIENT)
    ]

    asked = SubjectAltNames.of(desired.ips) | spec.extra_names
    # With --approve nobody is waited for, so a restart loses nothing by following the request.
    is_urgent = not desired.approve and _restart(observed, desired, faults, actions) is not None
    has_other_work = has_other_work or desired.has_revived or bool(actions)
    if _signs_here(observed, desired, SERVING, now) and (served := observed.installed.serving):
        # Nobody is waited for here, so only one that still works is left for another run.
        is_urgent, has_other_work = (
            False,
            has_other_work and validity(served.leaf, now) is not Validity.EXPIRED,
        )
    request = serving_plan.for_a_joined_node(
        observed, spec, identity, faults, asked, has_other_work=has_other_work, has_urgent_restart=is_urgent
    )
    if request and (obstacle := observed.installed.settings.obstacles.get(SERVING)):
        faults.insert(0, Fault(Check.LAYOUT, serving_plan.blocked(request, obstacle)))
    elif request:
        actions.append(replace(request, ips=awaited))
    actions += filter(None, [_restart(observed, desired, faults, actions)])
    actions += _annotations(desired, faults)
    goes_without = actions and not request and spec.need is Need.FIT
    if all(action.role != CLIENT for action in actions):  # The key follows the certificate, in the next plan.
        actions += filter(None, [registration(observed, desired)])
    remaining = _remaining(faults, actions, desired)
    no_restart = _restart_obstacle(observed, remaining)
    kept = _settings_kept(observed) if enrol and desired.join and desired.join.has_settings else None

    return Plan(
        identity,
        tuple(replace(a, is_signed_here=_signs_here(observed, desired, a.role, now)) for a in actions),
        remaining,
        caveats=tuple(filter(None, [kept, no_restart if _restarts(actions, desired) else None])),
        restart_obstacle=no_restart,
        notes=tuple(_notes(observed, desired, due_in, now, enrols=enrol is not None)),
        explained=frozenset({SERVING} if goes_without else ()),
        grace=max((fault.grace for fault in faults), default=0.0),
        agent_works=_agent_works(observed, faults),
        due_in=due_in,
    )


def _signs_here(observed: Observed, desired: Desired, role: Role | None, now: datetime) -> bool:
    plane = observed.control_plane
    signer = plane.files.signer_for(role) if role and desired.control_plane and plane else None
    return signer is not None and signer.certificate.valid_at(now)


def _later_cas(desired: Desired, faults: Sequence[Fault]) -> Iterator[Action]:
    """A join that is run again leaves them alone, unless the node's own have expired."""
    for fault in faults:
        is_wanted = fault.finding.severity == "error" if desired.join else desired.certificates
        if fault.remedy is Step.TAKE_UP_CA and is_wanted:
            yield Action(Step.TAKE_UP_CA, "CA's certificate", fault.finding.summary, fault.finding.cause)


def _agent_works(observed: Observed, faults: Sequence[Fault]) -> bool:
    errors = {fault.check for fault in faults if fault.finding.severity == "error"}
    process = observed.process
    runs = process is not None and process.served is not None and observed.cluster.node is not None
    return runs and errors <= {Check.SERVING}


def _enrolment(observed: Observed, desired: Desired, faults: Sequence[Fault]) -> Action | None:
    """Only expiry is recovered from. A certificate that is missing or refused may have been taken away on purpose."""
    finding = next((fault.finding for fault in faults if fault.remedy is Step.ENROL), None)
    if finding is None:
        return None
    action = Action(Step.ENROL, "client certificate", finding.summary, finding.cause, CLIENT)
    if desired.has_secret:
        return action
    recovers = desired.certificates and finding.cause is CLIENT.expired and can_recover(observed)
    return replace(action, is_recovery=True) if recovers else None


def _rewrites(desired: Desired, faults: Sequence[Fault], *, follows_input: bool) -> Iterator[Action]:
    """A join that is run again leaves a node alone for as long as it works."""
    rewrites = [fault for fault in faults if fault.remedy is Step.REWRITE]
    is_broken = any(fault.finding.severity == "error" for fault in rewrites)
    if follows_input or (desired.join and is_broken):
        for fault in rewrites:
            yield Action(Step.REWRITE, f"file {fault.path}", fault.finding.summary, fault.finding.cause)


def _restart(
    observed: Observed, desired: Desired, faults: Sequence[Fault], others: Sequence[Action]
) -> Action | None:
    """A change of files restarts the agent anyway. A request does not, for as long as it waits."""
    unit, record, proxy = observed.advice.unit, observed.record, observed.installed.proxy
    what = f"{unit} and {proxy.unit} processes" if proxy else f"{unit} process"
    if not desired.certificates or any(action.step is not Step.REQUEST for action in others):
        return None
    stuck = next((fault.finding for fault in faults if fault.remedy is Step.RESTART), None)
    if stuck and desired.start is Start.WHENEVER_NEEDED:
        return Action(Step.RESTART, what, stuck.summary, stuck.cause)
    if record and record.phase == "mending" and not others:
        why = "An earlier run changed its files, but did not restart it."
        return Action(Step.RESTART, what, why, Cause.LEFTOVER_STATE)
    return None


def _restarts(actions: Sequence[Action], desired: Desired) -> bool:
    return desired.start is not Start.NEVER and any(each.step not in _WITHOUT_RESTART for each in actions)


def _restart_obstacle(observed: Observed, remaining: Sequence[Fault]) -> Finding | None:
    """A running agent is worth more than a restart after which it is down. Its new files wait for the next."""
    found = next((fault.finding for fault in remaining if fault.breaks_restart), None)
    if found is None or observed.process is None or observed.process.state != "running":
        return None
    return error(
        found.cause,
        f"{observed.advice.unit} needs a restart, but would not work after one, so it is left running.",
        found.summary,
        "it uses new certificates and settings only from its next start",
        fix=found.fix,
    )


def _annotations(desired: Desired, faults: Sequence[Fault]) -> Iterator[Action]:
    for fault in faults:
        if fault.remedy is Step.ANNOTATE and (desired.repairs or desired.join):
            yield Action(Step.ANNOTATE, "Node's annotations", fault.finding.summary, fault.finding.cause)


def _remaining(
    faults: Sequence[Fault], actions: Sequence[Action], desired: Desired, *, stuck: bool = False
) -> tuple[Fault, ...]:
    """The faults that `actions` leave, as severe as they are for this command."""
    steps = {action.step for action in actions}
    roles = {action.role for action in actions}
    restarts = _restarts(actions, desired)
    waivers, explained = desired.waivers, desired.spec(SERVING).need is Need.EXPLAINED

    def is_cured(fault: Fault) -> bool:
        if fault.check is Check.SERVING:
            return SERVING in roles or (explained and fault.waiver is Waiver.NO_SIGNED_SERVING)
        if fault.remedy is Step.RESTART:
            return restarts and fault.waiver not in waivers
        if fault.remedy is Step.REQUEST:
            return CLIENT in roles
        return fault.remedy in steps

    def graded(fault: Fault) -> Fault:
        if fault.finding.severity == "error" and fault.waiver in waivers:
            return replace(fault, finding=waived(fault.finding))
        if stuck and fault.blocking and desired.repairs:
            return replace(fault, finding=replace(fault.finding, severity="error"))
        return fault

    return tuple(graded(fault) for fault in faults if not is_cured(fault))


def _notes(
    observed: Observed, desired: Desired, due_in: dict[Role, float], now: datetime, *, enrols: bool
) -> Iterator[tuple[str, str]]:
    if desired.join and not desired.join.configured:
        kept = ", and keeps its settings" if enrols or desired.join.has_settings else ""
        yield "check", f"This machine has already joined{kept}{'; only its credentials change' * enrols}"
    for role in renewal.left_to_the_agent(observed, desired, due_in, now):
        yield role.name, f"The {role.name} certificate is left to {observed.advice.unit}, which rotates it"


def _settings_kept(observed: Observed) -> Finding:
    return warning(
        Cause.OPTION_UNSUPPORTED,
        "The node has already joined, so the kubelet settings that you gave are not applied.",
        fix=f"To apply them, run `{observed.advice.kubejoin('leave')}` or reset the node, and join again.",
    )


def after_control_plane(desired: Desired, *, is_complete: bool) -> Desired:
    """What is still desired once the control plane has had its work."""
    certificates = tuple(
        replace(spec, renewal=Renewal.NO) if spec.role in (AUTHORITY, CONTROL_PLANE) else spec
        for spec in desired.certificates
    )
    return replace(desired, certificates=certificates, has_revived=True, is_held_back=not is_complete)


def after(desired: Desired, done: Plan, *, went_without: bool, restarted: bool) -> Desired:
    """What is still desired once `done` has been applied. Planning for it is how a command is verified."""
    explained = done.explained | ({SERVING} if went_without else set())
    quiet = Need.EXPLAINED if desired.join else Need.HELD
    certificates = tuple(
        replace(spec, renewal=Renewal.NO, need=quiet if spec.role in explained else spec.need)
        for spec in desired.certificates
    )
    return replace(
        desired,
        certificates=certificates,
        join=desired.join and replace(desired.join, configured=True),
        has_secret=False,
        has_registered=desired.has_registered or done.action(Step.REGISTER) is not None,
        start=Start.AFTER_CHANGE if desired.start is Start.WHENEVER_NEEDED else desired.start,
        waivers=desired.waivers - {Waiver.OUTAGE} - ({Waiver.STOPPED} if restarted else set()),
    )
