"""kubejoin join: makes this machine a working node of the target's cluster."""

from contextlib import ExitStack, closing

from kubejoin.commands.request import JoinRequest, read_join_request
from kubejoin.commands.results import ActionResult, ChangeResult, actions, note_changes
from kubejoin.enroll.base import ClusterFacts, Identity, Session
from kubejoin.findings import Report
from kubejoin.host.pending import PendingStore
from kubejoin.lifecycle.engine import Lifecycle
from kubejoin.options import JoinOptions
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
    lifecycle = Lifecycle(node, request.desired, run, resources, session)
    first = lifecycle.examine()
    try:
        if lock_error and first.actions and not first.refusals:
            raise lock_error
        lifecycle.dry_run() if dry_run else lifecycle.converge(wait=not request.options.no_wait)
    finally:
        note_changes(result, lifecycle, run)
        result.update(
            {
                "node_ips": [str(ip) for ip in first.identity.ips],
                "profile": node.profile.name,
                "kubeconfig": str(node.profile.kubeconfig),
                "dry_run": dry_run,
                "registered": lifecycle.is_registered,
                "actions": actions(lifecycle),
            }
        )
    if first.enrolment and dry_run:
        result.update({"server": session.contact.endpoint.url, "files": list(map(str, node.profile.paths()))})
    elif first.enrolment and not lifecycle.changes.started:
        result["start_command"] = node.profile.start_command(first.identity)


def _is_for(request: JoinRequest, session: Session, pending: PendingStore) -> bool:
    """Whether `pending` holds a certificate for the node that is joining."""
    assert request.desired.join
    name = request.desired.join.name
    is_a_neighbours = name in request.node.neighbours.values()
    return not is_a_neighbours and session.resume(Identity(name, (), SubjectAltNames()), pending) is not None


def _how_verified(contact: ClusterFacts) -> str:
    release = f" (Kubernetes {contact.release})" if contact.release else ""
    means = "the CA that you named" if contact.vouched else "the token's signature alone, without a pin"
    return f"Verified {contact.endpoint}{release} by {contact.means or means}"
