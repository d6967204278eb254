"""`status` for a Karmada member."""

from kubejoin.findings import Failure, Report
from kubejoin.formats.fields import dig
from kubejoin.lifecycle.metrics import with_metrics
from kubejoin.lifecycle.results import CertificateResult, describe_certificate
from kubejoin.options import StatusOptions
from kubejoin.run import STATUS_TIMEOUT, Listener, start_run
from kubejoin.systems.karmada import control_plane, health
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
            try:
                with agent.connect(run) as api:
                    state = health.observe(member, agent, api)
            except Failure:
                run.note(*control_plane.expiry_findings(member, agent, run.clock.now()))
                raise
            result["accepted"] = state.refusal is None
            if state.refusal is None:
                result["registered"] = state.cluster is not None
                result["ready"] = state.cluster.ready if state.cluster else None
            health.verify(member, agent, state)

    return with_metrics(run.report(examine, result), options.metrics_file, run)
