"""The order of the examination: what stops every join comes before what is wrong with one node."""

from collections.abc import Callable
from typing import TypedDict

from kubejoin.admin_options import AdminOptions
from kubejoin.cluster.distribution import connect
from kubejoin.doctor.checklist import Checklist, CheckResult
from kubejoin.doctor.cluster import joining, nodes, policy, requests
from kubejoin.doctor.cluster.facts import Cluster
from kubejoin.doctor.cluster.metrics import cluster_textfile
from kubejoin.findings import Cause, Failure, Json, Report, bad_input
from kubejoin.formats.fields import text_at
from kubejoin.lifecycle.metrics import check_metrics_file, with_textfile
from kubejoin.options import StrPath
from kubejoin.run import Listener, Run, start_run
from kubejoin.systems.control_planes import recognise

PROBE_TIMEOUT = 3.0


class ClusterDoctorResult(TypedDict, total=False):
    """The result of `doctor cluster`."""

    server: str
    version: str
    checks: list[CheckResult]
    csrs: list[Json]
    nodes: list[Json]


def diagnose_cluster(
    options: AdminOptions,
    *,
    direct: bool = True,
    probe_timeout: float = PROBE_TIMEOUT,
    metrics_file: StrPath | None = None,
    progress: Listener | None = None,
) -> Report:
    """Examine a cluster's joining, CSRs and kubelets, without changing anything.

    Without `direct`, it connects to nothing but the API server. Each kubelet has `probe_timeout` seconds.
    `metrics_file` is written however the run ends, so that an earlier run's health is not left in place.
    """
    run = start_run(options, progress, retries=False)
    result: ClusterDoctorResult = {}

    def check_requests(cluster: Cluster) -> str:
        result["csrs"].extend(requests.check_requests(cluster))
        return "no CSR is stuck or denied"

    def check_nodes(cluster: Cluster) -> str:
        result["nodes"] = rows = nodes.check(cluster, direct=direct, probe_timeout=probe_timeout)
        unknown = sum(not (row["expires"] and row["client_expires"]) for row in rows)
        caveat = f", {unknown} with an unknown expiry" if unknown else ""
        return f"{len(rows)} examined{caveat}" if rows else "the cluster has no Nodes"

    steps: dict[str, Callable[[Cluster], str]] = {
        "discovery": joining.check_discovery,
        "tokens": joining.check_tokens,
        "rights": joining.check_rights,
        "signer": requests.check_signer,
        "requests": check_requests,
        "policy": policy.check,
        "nodes": check_nodes,
    }

    def everything() -> None:
        if not probe_timeout > 0:
            raise bad_input("--probe-timeout must be greater than zero.", fix="Give a duration such as 10s.")
        with connect(options, run, recognise) as (api, distribution):
            run.say("connect", f"Examining {api.server.endpoint}")
            version = text_at(api.request_or_fail("GET", "/version"), "gitVersion")
            result["server"], result["version"] = api.server.endpoint.url, version
            result["csrs"], result["nodes"] = [], []
            api.run.retry(api.check_started)  # Its roles and cluster-info may be yet to come.
            checks, cluster = Checklist(run, list(steps)), Cluster(api, version, distribution)
            result["checks"] = checks.rows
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

    if metrics_file is None:
        return run.report(everything, result)
    if not (refused := Run(None).report(lambda: check_metrics_file(metrics_file), {})).ok:
        return refused
    report = run.report(everything, result)
    return with_textfile(report, metrics_file, cluster_textfile(report, run.clock.now()))
