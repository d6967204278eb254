"""Which of a machine's agents a command is about. A kubelet may have another agent beside it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import TypeVar

from kubejoin.commands.local import Agent, agents_of, read_root
from kubejoin.findings import BadInput, Cause, Finding, Report, command, error, warning
from kubejoin.host.root import Root
from kubejoin.options import NodeOptions
from kubejoin.run import Run

Options = TypeVar("Options", bound=NodeOptions)


class Scope(Enum):
    """What a command without --profile is about."""

    OURS = auto()
    """The agents that have joined and that kubejoin looks after. If there are none, the first that has joined."""
    ONE = auto()
    """The same, and there may be only one."""
    UNDO = auto()
    """The one that has something for `leave` to undo, even after a reset."""


def chosen(agents: Sequence[Agent], scope: Scope) -> list[Agent]:
    """The agents in `scope`. The first is the one that a report's `result` describes.

    An agent that was forced over the other comes first, and is the one where there may be only one.
    """
    ranked = sorted(agents, key=lambda agent: not agent.is_ours)
    joined = ranked if scope is Scope.UNDO else [agent for agent in ranked if agent.has_joined]
    ours = [agent for agent in joined if agent.is_ours]
    forced = [
        agent
        for agent in ours
        if agent.forced_over and any(other.node_name == agent.forced_over for other in ours if other != agent)
    ]
    if len(forced) != 1:
        return ours or joined[:1] or ranked[:1]
    # One whose Node was taken over must not be renewed, and so restarted.
    beneath = [agent for agent in ours if agent.node_name != forced[0].node_name]
    return [*forced, *beneath] if scope is Scope.OURS else forced


def for_each(
    one: Callable[[Options, Run], Report], options: Options, run: Run, scope: Scope
) -> list[tuple[str, Report]]:
    """Do `one` for each agent in `scope`, with its own findings and its share of the time that is left."""
    agents = [] if options.profile else agents_of(options)
    if not (taken := chosen(agents, scope)):
        return [("", one(options, run))]
    if len(taken) > 1 and scope in (Scope.ONE, Scope.UNDO):
        return [("", Report({}, (_which(taken),), BadInput.exit_code))]
    root = read_root(options.root)
    run.note(
        *(passed_over(agent.profile, root) for agent in agents if agent.has_joined and agent not in taken)
    )
    reports = []
    for number, agent in enumerate(taken):
        part = (afresh(run) if number else run).share(len(taken) - number)
        reports.append((agent.profile, one(replace(options, profile=agent.profile), part)))
    return reports


def afresh(run: Run) -> Run:
    """A part of `run` that makes a report of its own."""
    part = run.share()
    part.findings = []
    return part


def merged(reports: Sequence[tuple[str, Report]]) -> Report:
    """One report, which fails if any does. The results after the first are in `others`."""
    (_, first), *others = reports
    if not others:
        return first
    findings = [
        replace(finding, evidence=(*finding.evidence, f"this is about the agent with --profile {profile}"))
        for profile, report in reports
        for finding in report.findings
    ]
    results = [{**report.result, "profile": profile, "ok": report.ok} for profile, report in others]
    return Report(
        {**first.result, "others": results},
        tuple(sorted(findings, key=lambda finding: finding.severity != "error")),
        # A CSR that waits (3) must not hide a failure (1).
        min((report.exit_code for _, report in reports if not report.ok), default=0),
    )


def _which(agents: Sequence[Agent]) -> Finding:
    return error(
        Cause.SECOND_AGENT,
        "This machine has more than one agent, and the command does not say which it is for.",
        *(f"{agent.profile} is Node {agent.node_name}" for agent in agents if agent.node_name),
        fix="Add " + " or ".join(f"--profile {agent.profile}" for agent in agents) + ".",
    )


def passed_over(profile: str, root: Root) -> Finding:
    return warning(
        Cause.SECOND_AGENT,
        f"This machine has another agent ({profile}), which this command did not check.",
        fix=f"To examine it, run: {command('kubejoin', 'status', *root.flags(), '--profile', profile)}",
    )
