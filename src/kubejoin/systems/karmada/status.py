"""`status` for a Karmada member."""

from kubejoin.findings import Failure, Report
from kubejoin.formats.fields import dig
from kubejoin.lifecycle.metrics import with_metrics
from kubejoin.lifecycle.results import CertificateResult, describe_certificate
from kubejoin.options import StatusOptions
from kubejoin.run import STATUS_TIMEOUT, Listener, start_run
from kubejoin.systems.karmada import control_plane
from kubejoin.systems.karmada.member import MemberResult, open_member


class MemberStatusResult(MemberResult, total=False):
    """The result of `status` for a member. `accepted`, `registered` and `ready` are None when unknown."""

    cluster_id: str
    joined_by: str
    ca_certificates: list[CertificateResult]
    available_replicas: int
    accepted: bool | None
    registered: bool | None
    ready: bool | None


def status(options: StatusOptions, *, progress: Listener | None = None) -> Report:
    """Report on a member's agent, its certificate and its Cluster, without changing anything."""
    run = start_run(options, progress, default=STATUS_TIMEOUT)
    result: MemberStatusResult = {}

    def examine() -> None:
        with open_member(options, run) as member:
            member.describe(result)
            member.describe(result, agent := member.require())
            deployment = member.find(member.deployment)
            result["cluster_id"] = member.id
            result["joined_by"] = "kubejoin" if member.mark else "another tool"
            result["ca_certificates"] = [
                describe_certificate(ca, run.clock.now()) for ca in agent.server.ca or ()
            ]
            result["available_replicas"] = dig(deployment, "status", "availableReplicas") or 0
            result["accepted"] = result["registered"] = result["ready"] = None
            run.note(control_plane.expiry(member, agent))
            if not deployment:
                run.note(control_plane.no_deployment(member))
            with agent.connect(run) as api:
                try:
                    cluster = control_plane.own_cluster(member, agent, api)
                except Failure as failure:
                    if failure.finding.cause in control_plane.REFUSALS:
                        result["accepted"] = False
                    raise
            result["accepted"], result["registered"] = True, cluster is not None
            if cluster:
                result["ready"] = cluster.ready
                run.note(control_plane.clash(agent.name, member.id, [cluster]))
            else:
                run.note(control_plane.not_registered(member, agent).as_warning())

    return with_metrics(run.report(examine, result), options.metrics_file, run)
