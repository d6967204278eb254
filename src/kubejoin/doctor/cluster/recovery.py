"""Whether the nodes of a cluster that has recovery switched on could come back by themselves."""

from collections.abc import Iterator

from kubejoin.cluster.approver_check import outdated_approver
from kubejoin.cluster.binding_import import read_candidates
from kubejoin.cluster.claims import Bindings
from kubejoin.cluster.recovery import TOKEN_ID, is_recovery_token
from kubejoin.doctor.cluster.facts import Cluster
from kubejoin.doctor.cluster.grouping import some
from kubejoin.findings import Cause, Finding, warning


def recovery_findings(cluster: Cluster, bindings: Bindings) -> Iterator[Finding | None]:
    if not any(each.id == TOKEN_ID and is_recovery_token(each, cluster.now) for each in cluster.tokens):
        summary = "The cluster was prepared with --recovery, and its recovery token is gone or was changed."
        yield warning(Cause.RECOVERY_UNAVAILABLE, summary, fix=cluster.remedies.prepare)
    yield outdated_approver(cluster.api, "expired nodes wait")
    workers = [node.name for node in read_candidates(cluster.api) if not node.is_control_plane]
    unbound = [name for name in workers if name not in bindings.readable]
    keyless = [name for name in workers if (found := bindings.readable.get(name)) and not found.recovery]
    if unbound or keyless:
        first = "Run `kubejoin binding import`. Then on" if unbound else "On"
        yield warning(
            Cause.RECOVERY_UNAVAILABLE,
            f"{len(unbound) + len(keyless)} of {len(workers)} workers could not recover by themselves.",
            f"without a binding: {some(unbound)}" if unbound else "",
            f"without a recovery key: {some(keyless)}" if keyless else "",
            fix=f"{first} each of them, run: kubejoin renew --install-timer",
        )
