"""Finds what is wrong with the kubelet's root directory: its disk, and the checkpoints in it. Pure."""

from collections.abc import Iterator
from dataclasses import replace

from kubejoin.findings import Cause, error, warning
from kubejoin.host.checks import disk_finding
from kubejoin.kubelet.checkpoints import Checkpoint
from kubejoin.lifecycle.model import Check, Desired, Fault, Observed, Step, Waiver


def disk_faults(observed: Observed, desired: Desired) -> Iterator[Fault]:
    if finding := disk_finding(observed.disk, desired.join.ignore if desired.join else None):
        yield Fault(Check.FILES, finding)


def with_checkpoints(observed: Observed, agent: list[Fault]) -> list[Fault]:
    """The agent's faults, and any checkpoint that ends its next start. That is an error once it is down."""
    stale = [each for each in observed.checkpoints if each.written != each.configured]
    if not stale:
        return agent
    process, advice = observed.process, observed.advice
    evidence, files = [_mismatch(each) for each in stale], " and ".join(str(each.path) for each in stale)
    fix = f"Drain the node if it has pods, and remove {files}. {advice.restart}"
    if process and process.death and process.death.cause is Cause.KUBELET_CHECKPOINT_STALE:
        finding = replace(process.death, evidence=(*evidence, *process.death.evidence))
        # Its log names only the first file that it refuses.
        return [Fault(Check.AGENT, replace(finding, fix=fix) if len(stale) > 1 else finding)]
    if process and process.state == "stopped":
        summary = (
            f"{advice.unit} is stopped, and would exit if started: a checkpoint does not match its settings."
        )
        finding = error(Cause.KUBELET_CHECKPOINT_STALE, summary, *evidence, fix=fix)
        return [Fault(Check.AGENT, finding, waiver=Waiver.STOPPED)]
    summary = f"{advice.unit} will exit at its next start, because a checkpoint does not match its settings."
    finding = warning(Cause.KUBELET_CHECKPOINT_STALE, summary, *evidence, fix=fix)
    # A restart alone would end the kubelet, so no other finding may advise one.
    others = [
        replace(each, finding=replace(each.finding, fix=fix)) if each.remedy is Step.RESTART else each
        for each in agent
    ]
    return [*others, Fault(Check.AGENT, finding, breaks_restart=True)]


def _mismatch(checkpoint: Checkpoint) -> str:
    if checkpoint.written is None:
        return f"{checkpoint.path} is empty or damaged"
    return (
        f'{checkpoint.path} was written under the policy "{checkpoint.written}", '
        f'and {checkpoint.setting} is now "{checkpoint.configured}"'
    )
