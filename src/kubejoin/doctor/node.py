"""Examines a node that has joined, whichever tool joined it."""

from typing import TYPE_CHECKING

from kubejoin.commands.agents import Scope, for_each, merged
from kubejoin.commands.status import StatusResult, examine
from kubejoin.commands.supervised import supervised_node
from kubejoin.doctor.certificates import strictness
from kubejoin.doctor.checklist import Checklist, CheckResult
from kubejoin.findings import Failure, Report
from kubejoin.lifecycle.control_plane.model import ControlPlane
from kubejoin.lifecycle.model import Access, Check, Observed, Plan
from kubejoin.options import NodeOptions
from kubejoin.run import DOCTOR_TIMEOUT, Listener, Run, file_finding, start_run

if TYPE_CHECKING:
    from kubejoin.systems.k3s.installation import Installation


class NodeDiagnosis(StatusResult, total=False):
    checks: list[CheckResult]


def diagnose_node(options: NodeOptions, *, progress: Listener | None = None) -> Report:
    """What `status` reports, step by step, with what each step saw or why it was skipped."""
    run = start_run(options, progress, default=DOCTOR_TIMEOUT)
    return merged(for_each(_of_one_agent, options, run, Scope.OURS))


def _of_one_agent(options: NodeOptions, run: Run) -> Report:
    try:
        installation = supervised_node(options)
    except Failure:
        installation = None  # It is about --root or the record, so the lifecycle meets it too.
    except OSError as problem:
        return Report({"checks": []}, (file_finding(problem),), 1)
    if installation:
        return _of_a_supervised_node(installation, run)
    checks = Checklist(run, [check.value for check in Check if check is not Check.CONTROL_PLANE])
    result = NodeDiagnosis(checks=checks.rows)

    def everything() -> None:
        lifecycle = examine(options, run, result)
        observed = lifecycle.observed
        if observed.control_plane:
            checks.add(Check.CONTROL_PLANE.value)
        for fault in lifecycle.plan.faults:
            checks.found(fault.check, fault.finding)
        checks.found(Check.FILES, strictness(observed.installed.ca))
        for check, seen in _seen(observed, lifecycle.plan).items():
            if seen:
                checks.passed(check, seen)
            elif not observed.host.live and check in (Check.ADDRESSES, Check.AGENT, Check.PORT):
                checks.skipped(check, "under --root, no process is examined")

    return run.report(everything, result)


def _of_a_supervised_node(installation: "Installation", run: Run) -> Report:
    from kubejoin.systems.k3s import status  # Few nodes need it.

    checks = Checklist(run, status.STEPS)
    result: dict[str, object] = {"checks": checks.rows}

    def everything() -> None:
        examination = status.examine(installation, run)
        result.update(examination.result)
        for step, finding in examination.faults:
            checks.found(step, finding)
        for step, why in examination.not_seen.items():
            checks.skipped(step, why)
        for step, detail in examination.seen.items():
            checks.passed(step, detail)

    return run.report(everything, result)


def _seen(observed: Observed, plan: Plan) -> dict[Check, str | None]:
    """What each step observed, if it got that far."""
    installed, cluster, process = observed.installed, observed.cluster, observed.process
    node, accepted = cluster.node, cluster.access is Access.ACCEPTED
    examined = process if process and node and plan.agent_works else None
    client, serving = (
        f"from {pair.leaf.issuer}, until {pair.leaf.not_after:%Y-%m-%d}" if pair else None
        for pair in (installed.client, installed.serving)
    )
    return {
        **({Check.CONTROL_PLANE: _of_the_control_plane(plane)} if (plane := observed.control_plane) else {}),
        Check.LAYOUT: f"{observed.profile}, with {installed.kubeconfig}",
        Check.FILES: None
        if installed.broken
        else "every file is readable, and every key matches its certificate",
        Check.CLIENT: client,
        Check.CLUSTER: f"{cluster.server.endpoint.url} accepts the node's credential"
        if accepted and cluster.server
        else None,
        Check.NAME: plan.identity.name,
        Check.ADDRESSES: str(node.addresses) if examined and node else None,
        Check.SERVING: serving,
        Check.AGENT: f"{observed.advice.unit} is running and sends heartbeats" if examined else None,
        Check.PORT: f"{examined.endpoint} serves {examined.served[0].names}"
        if examined and examined.served
        else None,
    }


def _of_the_control_plane(plane: ControlPlane) -> str:
    count = len(plane.files.authorities) + len(plane.files.leaves)
    return f"{count} certificates are valid" + f", and {len(plane.states)} components are healthy" * bool(
        plane.states
    )
