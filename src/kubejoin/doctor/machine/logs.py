"""Reads the agents' and cloud-init's logs, and has `doctor log` judge each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import BytesIO

from kubejoin.doctor.log import diagnose_log
from kubejoin.doctor.log.reading import Source
from kubejoin.doctor.machine.cloud_init import boot_status
from kubejoin.doctor.machine.ranking import Origin, SourceFindings
from kubejoin.doctor.machine.survey import Agent
from kubejoin.findings import Finding
from kubejoin.frozen import frozen
from kubejoin.host.logs import Excerpt, Reading, read_end, read_journal
from kubejoin.host.root import Root
from kubejoin.host.services import invocation_of
from kubejoin.lifecycle.agent_faults import SETTLED_SECONDS
from kubejoin.run import Run
from kubejoin.systems.footprints import CLOUD_INIT_LOG

_JOURNAL_SECONDS = 10.0
_SAMPLE = 4096


@frozen
class Log:
    """A source that was read or tried, and what it shows."""

    excerpt: Excerpt
    found: SourceFindings

    @property
    def is_cloud_inits(self) -> bool:
        return self.found.origin is not Origin.AGENT_LOG

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.found.findings if finding.severity == "error"]


def read_logs(agents: Sequence[Agent], root: Root, run: Run) -> list[Log]:
    """The agents' logs, cloud-init's output and its status, within `run`'s time."""
    logs = [_diagnosed(each, Origin.AGENT_LOG) for agent in agents for each in _of_an_agent(agent, root, run)]
    status, findings = boot_status(root)
    logs += [
        _diagnosed(read_end(root, CLOUD_INIT_LOG), Origin.BOOT_LOG),
        Log(status, SourceFindings(Origin.BOOT_STATUS, findings)),
    ]
    for log in logs:
        run.detail("log", f"{log.excerpt.name}: {log.excerpt.detail}")
    return logs


def _of_an_agent(agent: Agent, root: Root, run: Run) -> Iterator[Excerpt]:
    """The agent's journal and log files. A missing file is listed only if the agent has no other log."""
    files = [read_end(root, logical) for logical in agent.footprint.log_files]
    present = [each for each in files if each.status is not Reading.ABSENT]
    if agent.units:
        yield _journal(agent, root, run)
    yield from present if present or agent.units else files[:1]


def _journal(agent: Agent, root: Root, run: Run) -> Excerpt:
    """The journal of the agent's unit. Without a service manager to ask, it is the first unit's with entries.

    Of an agent that runs and is not in a restart loop, only the entries since its last start are read.
    """
    state, tried = agent.state, []
    is_steady = state and state.running and (not state.restarts or (state.uptime or 0) >= SETTLED_SECONDS)
    invocation = invocation_of(agent.units[0], run) if is_steady else None
    for unit in agent.units[:1] if state else agent.units:
        tried.append(read_journal(root, unit, min(run.left(), _JOURNAL_SECONDS), invocation))
        if tried[-1].status is not Reading.EMPTY:
            return tried[-1]
    return tried[0]


def _diagnosed(excerpt: Excerpt, origin: Origin) -> Log:
    if excerpt.status is not Reading.READ:
        return Log(excerpt, SourceFindings(origin, ()))
    if not list(start := Source(BytesIO(excerpt.data[:_SAMPLE]))) and start.binary:
        return Log(
            Excerpt(excerpt.name, Reading.FAILED, "it is binary data, not text"), SourceFindings(origin, ())
        )
    findings = diagnose_log(BytesIO(excerpt.data)).findings
    return Log(excerpt, SourceFindings(origin, tuple(_attributed(each, excerpt.name) for each in findings)))


def _attributed(finding: Finding, log: str) -> Finding:
    evidence = tuple(f"{log}, {line}" for line in finding.evidence)
    return replace(finding, evidence=evidence or (f"{log} is also consistent with this cause",))
