"""The order of the examination: the machine's files, its logs, the doctors that suit it, and one answer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

from kubejoin.background import Background
from kubejoin.commands.local import read_root
from kubejoin.doctor.machine import answer
from kubejoin.doctor.machine.health import health_of
from kubejoin.doctor.machine.kind import Kind, Traces, kind_of
from kubejoin.doctor.machine.logs import Log, read_logs
from kubejoin.doctor.machine.probes import Outcome, Probes
from kubejoin.doctor.machine.ranking import Origin, SourceFindings, rank
from kubejoin.doctor.machine.survey import Agent, Survey, survey
from kubejoin.findings import BadInput, Cause, Report, printable, unsupported
from kubejoin.host.logs import Reading
from kubejoin.host.services import log_command, restart_command
from kubejoin.options import NodeOptions
from kubejoin.run import Listener, Run, start_run

_LOGS_SHARE = 3  # The logs may take a third of the time.


class SourceResult(TypedDict):
    name: str
    status: str
    detail: str


class MachineDiagnosis(TypedDict, total=False):
    """The result of `kubejoin doctor`."""

    kind: str
    reasons: list[str]
    profile: str | None
    works: bool | None
    verdict: str
    sources: list[SourceResult]
    unchecked: list[str]
    node: Mapping[str, Any] | None
    join: Mapping[str, Any] | None
    cluster: Mapping[str, Any] | None


def diagnose_machine(options: NodeOptions, *, progress: Listener | None = None) -> Report:
    """Work out what this machine is, examine it and its logs, and rank what is wrong. It changes nothing.

    `options.kubeconfig` adds that cluster to the examination. A machine that does not work fails, unless it
    lacks only a network plug-in, which is a warning as in `status`.
    """
    run = start_run(options, progress, retries=False)
    result = MachineDiagnosis()
    return run.report(lambda: _examine(options, run, progress, result), result)


def _examine(options: NodeOptions, run: Run, progress: Listener | None, result: MachineDiagnosis) -> None:
    if options.namespace is not None:
        raise unsupported("The option `namespace` for `doctor`", fix="Leave it out.")
    root = read_root(options.root)
    found = survey(options, root, run)
    logs = read_logs(found.agents, root, run.share(_LOGS_SHARE))
    probes = Probes(options, root, found, run, progress)
    kind, reasons = kind_of(_traces(found, logs, probes.certified_node()))
    logs = [] if kind is Kind.WORKSTATION else logs
    agent, has_agent = found.agents[0], kind not in (Kind.WORKSTATION, Kind.NONE)
    result["kind"], result["reasons"] = kind.value, list(map(printable, reasons))
    result["profile"] = agent.footprint.profile if has_agent else None
    run.detail("machine", f"{kind}: {'; '.join(reasons)}")

    started = {name: Background(probe) for name, probe in probes.of(kind).items()}
    outcomes = {name: each.result() for name, each in started.items()}
    results = {name: each.report.result for name, each in outcomes.items() if each.report}
    logged = {f.cause for log in logs if not log.is_cloud_inits for f in log.errors}
    health = health_of(kind, found, results, logged, is_own_cluster=options.kubeconfig is None)
    show = log_command(agent.units[0]) if agent.state else ""
    fallback = (
        answer.nothing_here()
        if kind is Kind.NONE
        else answer.unexplained(kind, list(_symptoms(agent, results.get("node", {}))), logs, show, run.advice)
    )
    sources = [*_live(kind, reasons, found, outcomes), *(log.found for log in logs)]
    findings = rank(sources, health, fallback)

    unchecked = list(dict.fromkeys(_unchecked(outcomes, logs)))
    result["works"] = health.works if has_agent else None
    result["verdict"] = answer.verdict(kind, health.works, findings, unchecked)
    result["sources"], result["unchecked"] = list(_sources(outcomes, logs)), unchecked
    result["node"], result["join"], result["cluster"] = map(results.get, ("node", "join", "cluster"))
    cluster = outcomes.get("cluster", Outcome()).report
    if kind is Kind.WORKSTATION and cluster and cluster.exit_code == BadInput.exit_code:
        raise BadInput(*findings)
    run.note(*findings)


def _traces(found: Survey, logs: Sequence[Log], certified: str) -> Traces:
    failed = [log.excerpt.name for log in logs if log.is_cloud_inits and log.errors]
    traces = replace(found.traces, boot_failure=f"{failed[-1]} shows a failed boot" if failed else "")
    return (
        replace(traces, credential=f"its agent has a client certificate for node {certified}")
        if certified
        else traces
    )


def _live(
    kind: Kind, reasons: Sequence[str], found: Survey, outcomes: Mapping[str, Outcome]
) -> Iterator[SourceFindings]:
    for name, outcome in outcomes.items():
        yield SourceFindings(Origin.CLUSTER if name == "cluster" else Origin.MACHINE, outcome.findings)
    own = outcomes.get("node", Outcome()).findings
    if kind is Kind.NONE:
        yield SourceFindings(Origin.MACHINE, (answer.nothing_here(),))
    elif kind is Kind.HALF_JOINED and not any(each.cause is Cause.NODE_NOT_JOINED for each in own):
        tried, agent = outcomes["join"], found.agents[0]
        passed = not any(each.severity == "error" for each in tried.findings) if tried.report else None
        joins_by_itself = agent.state and (found.bootstrap_kubeconfig or agent.footprint.has_own_protocol)
        restart = restart_command(agent.units[0]) if joins_by_itself else ""
        finding = answer.not_finished(reasons, passed, restart)
        if found.traces.kubeconfig and "cluster" not in outcomes:
            finding = replace(finding, fix=f"{answer.IF_A_WORKSTATION} Otherwise: {finding.fix}")
        yield SourceFindings(Origin.MACHINE, (finding,))


def _symptoms(agent: Agent, node: Mapping[str, Any]) -> Iterator[str]:
    if agent.state and not agent.state.running:
        yield f"the unit {agent.units[0]} is not running"
    if node.get("registered") is False:
        yield f"the cluster has no Node {node['node_name']}"
    elif node.get("ready") is False:
        yield f"Node {node['node_name']} is not Ready"


def _unchecked(outcomes: Mapping[str, Outcome], logs: Sequence[Log]) -> Iterator[str]:
    """The logs count as unchecked if one that exists could not be read, or if the agent has none."""
    for name, outcome in outcomes.items():
        yield from [name] if outcome.unchecked else []
        yield from outcome.report.result.get("unchecked", ()) if outcome.report else ()
    of_agents = [log.excerpt.status for log in logs if not log.is_cloud_inits]
    is_withheld = any(log.excerpt.status in (Reading.DENIED, Reading.FAILED) for log in logs)
    if is_withheld or set(of_agents) == {Reading.ABSENT}:
        yield "logs"


def _sources(outcomes: Mapping[str, Outcome], logs: Sequence[Log]) -> Iterator[SourceResult]:
    for name, outcome in outcomes.items():
        status = "skipped" if outcome.unchecked else Reading.READ.value
        yield {"name": f"doctor {name}", "status": status, "detail": printable(outcome.unchecked)}
    for excerpt in (log.excerpt for log in logs):
        yield {
            "name": printable(excerpt.name),
            "status": excerpt.status.value,
            "detail": printable(excerpt.detail),
        }
