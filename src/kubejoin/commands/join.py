"""kubejoin join: makes this machine a working node of the target's cluster."""

from contextlib import ExitStack, closing
from dataclasses import replace

from kubejoin.commands.request import JoinRequest, read_join_request
from kubejoin.commands.results import ActionResult, ChangeResult, actions, note_changes
from kubejoin.enroll.base import ClusterFacts, Identity, Session
from kubejoin.findings import Failure, Report
from kubejoin.host.pending import PendingStore
from kubejoin.lifecycle.desires import with_control_plane
from kubejoin.lifecycle.engine import RESTART_SECONDS, Lifecycle
from kubejoin.options import JoinOptions, RenewOptions
from kubejoin.pki.names import SubjectAltNames
from kubejoin.run import Listener, Run, start_run
from kubejoin.systems.advice import with_targets


class JoinResult(ChangeResult, total=False):
    node_ips: list[str]
    profile: str
    kubeconfig: str
    dry_run: bool
    registered: bool
    actions: list[ActionResult]
    start_command: str


def join(options: JoinOptions, *, progress: Listener | None = None) -> Report:
    run, result = start_run(options, progress), JoinResult()

    def everything() -> None:
        request = read_join_request(options)
        run.advice = with_targets(request.node.profile.advice, request.options.targets)
        run.note(*request.notes)
        with ExitStack() as resources:
            _join(request, run.with_timeout(request.timeout, request.limits), resources, result)

    return run.report(everything, result)


def _join(request: JoinRequest, run: Run, resources: ExitStack, result: JoinResult) -> None:
    node, dry_run = request.node, request.options.dry_run
    node.profile.prefetch(run.share())  # It goes on meanwhile, so discovery's limit is not for it.
    with run.at_most(run.limits.discovery):
        session = resources.enter_context(closing(request.issuer.connect(run)))
    run.say("trust", _how_verified(session.contact))
    lock_error = None
    try:
        if not dry_run:
            resources.enter_context(node.ledger.lock(run))
            node.ledger.adopt_pending(lambda pending: _is_for(request, session, pending), run)
    except PermissionError as problem:
        lock_error = problem  # The host checks say so too, together with all else that is wrong.
    if request.control_plane:
        if lock_error:
            raise lock_error
        _join_the_control_plane(request, session, run, resources, result)
        return
    lifecycle = Lifecycle(node, request.desired, run, resources, session)
    first = lifecycle.examine()
    try:
        if lock_error and first.actions and not first.refusals:
            raise lock_error
        lifecycle.dry_run() if dry_run else lifecycle.converge(wait=not request.options.no_wait)
        if not dry_run:
            _set_up_the_timer(lifecycle, run)
    finally:
        note_changes(result, lifecycle, run)
        result.update(_described(request, first.identity))
        result.update({"registered": lifecycle.is_registered, "actions": actions(lifecycle)})
    if first.enrolment and dry_run:
        result.update({"server": session.contact.endpoint.url, "files": list(map(str, node.profile.paths()))})
    elif first.enrolment and not lifecycle.changes.started:
        result["start_command"] = node.profile.start_command(first.identity)


def _set_up_the_timer(lifecycle: Lifecycle, run: Run) -> None:
    """Where the cluster offers recovery, which needs something that runs `renew`. A timer that is there stays."""
    observed = lifecycle.observed
    has_one = observed.record and observed.record.timer
    if observed.host.live and observed.recovery and observed.recovery.offer and not has_one:
        from kubejoin.commands import timer  # Most joins have no use for it.

        try:
            timer.install(lifecycle, run.at_least(RESTART_SECONDS), RenewOptions(), [])
        except Failure as failure:
            run.note(failure.finding.as_warning())


def _join_the_control_plane(
    request: JoinRequest, session: Session, run: Run, resources: ExitStack, result: JoinResult
) -> None:
    """kubeadm makes the host. After that, and on a host that has joined, the lifecycle is that of any node."""
    from kubejoin.commands.control_plane_join import ControlPlaneJoin  # A worker has no use for it.

    joining, dry_run = ControlPlaneJoin(request, session, run, resources), request.options.dry_run
    is_new = not joining.has_joined()
    if is_new and dry_run:
        admission = joining.check()
        result.update(_described(request, admission.identity))
        result.update({"node_name": admission.identity.name, "server": session.contact.endpoint.url})
        result.update({"files": list(map(str, joining.paths(admission))), "changed": False, "started": False})
        result.update({"registered": False, "actions": [], "unchecked": ["process", "heartbeat", "port"]})
        return
    try:
        if is_new:
            joining.perform()
    finally:
        result.update({"changed": joining.changes.changed, "files": joining.changes.files})
    desired = with_control_plane(replace(request.desired, join=None, has_secret=False, force=False))
    lifecycle = Lifecycle(request.node, desired, run.at_least(RESTART_SECONDS), resources)
    lifecycle.changes = joining.changes
    joining.conclude()
    first = lifecycle.examine()
    try:
        lifecycle.dry_run() if dry_run else lifecycle.converge()
    finally:
        note_changes(result, lifecycle, run)
        result.update(_described(request, first.identity))
        result.update({"registered": lifecycle.is_registered, "actions": actions(lifecycle)})
    result["server"] = session.contact.endpoint.url  # Its kubelet may use this host's own API server.
    if not dry_run and not any(finding.severity == "error" for finding in run.findings):
        joining.mark_joined()


def _described(request: JoinRequest, identity: Identity) -> JoinResult:
    return {
        "node_ips": [str(ip) for ip in identity.ips],
        "profile": request.node.profile.name,
        "kubeconfig": str(request.node.profile.kubeconfig),
        "dry_run": request.options.dry_run,
    }


def _is_for(request: JoinRequest, session: Session, pending: PendingStore) -> bool:
    """Whether `pending` holds a certificate for the node that is joining."""
    assert request.desired.join
    name = request.desired.join.name
    is_a_neighbours = name in request.node.neighbours.values()
    return not is_a_neighbours and session.resume(Identity(name, (), SubjectAltNames()), pending) is not None


def _how_verified(contact: ClusterFacts) -> str:
    release = f" (Kubernetes {contact.release})" if contact.release else ""
    means = "the CA that you named" if contact.vouched else "the token's signature alone, without a CA pin"
    return f"Verified {contact.endpoint}{release} by {contact.means or means}"
