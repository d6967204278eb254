"""The verdict of `kubejoin doctor`, and the findings that only it reports."""

from collections.abc import Sequence

from kubejoin.doctor.machine.kind import Kind
from kubejoin.doctor.machine.logs import Log
from kubejoin.doctor.machine.ranking import explains
from kubejoin.findings import Cause, Finding, error
from kubejoin.findings.advice import SystemAdvice
from kubejoin.host.logs import Reading

_TRY_A_JOIN = "To try a join without changing anything, run `kubejoin doctor join` with its arguments."
IF_A_WORKSTATION = (
    "If this machine is not meant to be a node, `kubejoin doctor cluster` examines your cluster."
)


def nothing_here() -> Finding:
    """The error for a machine with no agent and no kubeconfig, which is never called healthy."""
    return error(
        Cause.NODE_NOT_JOINED,
        "This machine is not a node or a control plane, and has no kubeconfig, so there is nothing to examine.",
        fix=f"Run `kubejoin doctor` on the node that fails. {_TRY_A_JOIN} To examine a cluster, add "
        "--kubeconfig FILE. To explain a saved error, run `kubejoin doctor log FILE`.",
    )


def not_finished(reasons: Sequence[str], probe: bool | None, restart: str) -> Finding:
    """The error for a half-joined machine.

    `probe` is whether `doctor join` passed, if it ran. `restart` restarts an agent that joins by itself.
    """
    again = f"have the agent try again: {restart}" if restart else "run the join again."
    fixes = {
        True: f"The server, CA and token work now. Fix any other cause listed here, and {again}",
        False: f"Fix the first cause listed here, and {again}",
        None: f"Fix any other cause listed here, and run the join. {_TRY_A_JOIN}",
    }
    summary = "This machine has not finished joining a cluster."
    return error(Cause.NODE_NOT_JOINED, summary, *reasons, fix=fixes[probe])


def unexplained(
    kind: Kind, seen: Sequence[str], logs: Sequence[Log], show: str, advice: SystemAdvice
) -> Finding:
    """The error for a failure with no known cause. `seen` are its symptoms, and `show` prints the agent's log."""
    read = [log.excerpt.name for log in logs if log.excerpt.status is Reading.READ]
    steps = [
        f"Run this as {advice.platform.administrator}, so that every log can be read."
        if any(log.excerpt.status is Reading.DENIED for log in logs)
        else "",
        "If a join printed an error, pipe it into `kubejoin doctor log`."
        if kind is Kind.HALF_JOINED
        else "On a machine with an admin kubeconfig, run `kubejoin doctor cluster`.",
        f"To read the agent's log, run: {show}" if show else "",
    ]
    what = "has not joined" if kind is Kind.HALF_JOINED else "does not work"
    return error(
        Cause.FAILURE_UNRECOGNISED,
        f"This machine {what}, and kubejoin could not find the cause.",
        *seen,
        f"kubejoin read {', '.join(read)}" if read else "kubejoin could not read any log",
        fix=" ".join(filter(None, steps)),
    )


def verdict(kind: Kind, works: bool | None, findings: Sequence[Finding], unchecked: Sequence[str]) -> str:
    """One sentence, which claims no more than was observed."""
    errors = [each.cause for each in findings if each.severity == "error"]
    if kind is Kind.NONE and errors == [Cause.NODE_NOT_JOINED]:
        return "There is nothing to examine on this machine."
    if Cause.FAILURE_UNRECOGNISED in errors and not any(map(explains, findings)):
        return "It does not work, and the cause was not found."
    if errors:
        return f"The likeliest cause is {errors[0]}."
    caveat = f" Not checked: {', '.join(unchecked)}." if unchecked else ""
    if works is False:  # `rank` leaves such a machine without an error for only this reason.
        return f"It has joined, and its Node is not Ready until it has a network plug-in (CNI).{caveat}"
    if kind is Kind.WORKSTATION:
        return f"No error was found in the cluster.{caveat}"
    if works and "process" not in unchecked:
        return f"It works, and no error was found.{caveat}"
    return f"No error was found, but kubejoin could not confirm that the node works.{caveat}"
