"""The order of the examination: what stops every join comes before what ails one node."""

from collections.abc import Callable
from functools import partial

from kubejoin.cluster.session import connected
from kubejoin.doctor.checklist import Checklist
from kubejoin.doctor.cluster import joining, nodes, policy, requests
from kubejoin.doctor.cluster.subject import Cluster
from kubejoin.findings import Cause, Failure, Report
from kubejoin.formats.fields import text_at
from kubejoin.options import AdminOptions
from kubejoin.run import Listener, Run

_KUBELET_SECONDS = 3.0


def diagnose_cluster(
    options: AdminOptions, *, direct: bool = True, progress: Listener | None = None
) -> Report:
    """Read-only. Without `direct`, it connects to nothing but the API server."""
    run = Run(None, progress, retries=False)
    patience = max(_KUBELET_SECONDS, (options.timeout or 0) / 10)
    steps: dict[str, Callable[[Cluster], str]] = {
        "discovery": joining.check_discovery,
        "tokens": joining.check_tokens,
        "rights": joining.check_rights,
        "signer": requests.check_signer,
        "requests": requests.check_requests,
        "policy": policy.check,
        "nodes": partial(nodes.check, direct=direct, patience=patience),
    }

    def everything() -> None:
        with connected(options, run) as api:
            run.say("connect", f"Examining {api.server.endpoint}")
            version = text_at(api.request_or_fail("GET", "/version"), "gitVersion")
            run.result.update(server=api.server.endpoint.url, version=version, csrs=[], nodes=[])
            checks, cluster = Checklist(run, list(steps)), Cluster(api, version)
            for name, step in steps.items():
                with checks.step(name):
                    detail, before = "", len(run.findings)
                    try:
                        detail = step(cluster)
                    except Failure as failure:
                        if failure.finding.cause != Cause.PERMISSION_DENIED:
                            raise
                        # A right that this credential lacks is no fault of the cluster.
                        checks.found(name, failure.finding.as_warning())
                    checks.found(name, *run.findings[before:])
                    checks.passed(name, detail)

    return run.report(everything)
