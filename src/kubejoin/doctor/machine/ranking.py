"""Makes one ranked answer of what the probes and the logs found. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import IntEnum, auto
from functools import partial

from kubejoin.findings import Cause, Finding, Severity
from kubejoin.frozen import frozen

_SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
# What follows from another fault, in the order in which it is listed. Every other cause comes before these.
_SYMPTOMS = (
    Cause.BOOTSTRAP_SCRIPT_FAILED,  # A failed join fails the script that ran it.
    Cause.AGENT_NOT_STARTED,
    Cause.NODE_NOT_JOINED,
    Cause.NODE_NOT_REGISTERED,
    Cause.NODE_NOT_READY,
    Cause.CNI_NOT_READY,
    Cause.FAILURE_UNRECOGNISED,
)
# These count as the cause when no deeper one is found.
_SELF_EXPLAINING = (Cause.BOOTSTRAP_SCRIPT_FAILED, Cause.CNI_NOT_READY)
# What a log shows of a node that lacks only a network plug-in.
_OF_A_MISSING_NETWORK = (Cause.NODE_NOT_READY, Cause.CNI_NOT_READY, Cause.FAILURE_UNRECOGNISED)
# A Node can be Ready in spite of these, so being Ready does not rule them out.
_COMPATIBLE_WITH_READY = (
    Cause.CONTROL_PLANE_TUNNEL_DOWN,
    Cause.KUBELET_API_ACCESS_DENIED,
    Cause.KUBELET_PORT_BLOCKED,
    Cause.NODE_DISK_UNUSABLE,
    Cause.NODE_NAME_UNRESOLVABLE,
)
# These stop logs and exec, and so never explain a node that does not work at all.
KUBELET_API_CAUSES = (
    Cause.CONTROL_PLANE_TUNNEL_DOWN,
    Cause.KUBELET_API_ACCESS_DENIED,
    Cause.KUBELET_API_OPEN,
    Cause.KUBELET_PORT_BLOCKED,
    Cause.SERVING_CERT_EXPIRED,
    Cause.SERVING_CERT_SELF_SIGNED,
    Cause.SERVING_CSR_UNAPPROVED,
)


class Origin(IntEnum):
    """Where findings come from, the most trusted first."""

    MACHINE = auto()
    CLUSTER = auto()
    BOOT_STATUS = auto()
    AGENT_LOG = auto()
    BOOT_LOG = auto()

    @property
    def is_a_probe(self) -> bool:
        return self <= Origin.CLUSTER


@frozen
class SourceFindings:
    """The findings of one probe or log, in its own order. A log's warnings are alternative causes."""

    origin: Origin
    findings: tuple[Finding, ...]


@frozen
class Health:
    """The machine's state as the probes observed it."""

    works: bool | None
    """None where it could not be observed."""
    has_joined: bool = False
    has_registered: bool = False
    ruled_out: frozenset[Cause] = frozenset()
    """The causes that a probe has just tested for, and not found."""
    expected_before_a_join: frozenset[Cause] = frozenset()
    """What an agent logs only because no join has written its files."""
    is_stopped: bool = False
    """Whether a node's agent was stopped, and did not fail. Nothing in its log is then why it is down."""


_Entry = tuple[Origin, Finding]


def rank(sources: Sequence[SourceFindings], health: Health, unexplained: Finding) -> tuple[Finding, ...]:
    """One finding for each cause: errors first, a root cause before its symptoms, and live before logged.

    `unexplained` is added for a machine that does not work when nothing says why. So such a machine always has
    an error, unless it lacks only a network plug-in: that is a warning here, as it is in `status`.
    """
    live = [(each.origin, finding) for each in sources if each.origin.is_a_probe for finding in each.findings]
    proven = frozenset(f.cause for origin, f in live if origin is Origin.MACHINE and _is_a_root_error(f))
    logged = [
        (each.origin, finding)
        for each in sources
        if not each.origin.is_a_probe
        for finding in _regraded(each, health, proven)
    ]
    lacks_network = any(origin is Origin.MACHINE and f.cause is Cause.CNI_NOT_READY for origin, f in live)
    entries = list(_explained([*live, *(_beside_a_missing_network(logged) if lacks_network else logged)]))
    if health.works is False and not (lacks_network or _has_a_cause(entries, is_stopped=health.is_stopped)):
        entries.insert(0, (Origin.MACHINE, unexplained))
    by_cause: dict[Cause, list[_Entry]] = {}
    for entry in sorted(entries, key=partial(_sort_key, is_down=health.works is False)):
        by_cause.setdefault(entry[1].cause, []).append(entry)
    return tuple(map(_merged, by_cause.values()))


def explains(finding: Finding) -> bool:
    """Whether a finding is an error that says why, and not only that, a machine fails."""
    return _is_a_root_error(finding) or (finding.severity == "error" and finding.cause in _SELF_EXPLAINING)


def _is_a_root_error(finding: Finding) -> bool:
    return finding.severity == "error" and finding.cause not in (*_SYMPTOMS, *KUBELET_API_CAUSES)


def _sort_key(entry: _Entry, *, is_down: bool) -> tuple[int, int, int]:
    origin, finding = entry
    last = (*_SYMPTOMS, *KUBELET_API_CAUSES) if is_down else _SYMPTOMS
    depth = last.index(finding.cause) if finding.cause in last else -1
    return _SEVERITIES.index(finding.severity), depth, origin


def _regraded(log: SourceFindings, health: Health, proven: frozenset[Cause]) -> Iterator[Finding]:
    """A log's findings, regraded by the live state. `proven` are the root causes that probes found."""
    errors = [each for each in log.findings if each.severity == "error"]
    alternatives = [each for each in log.findings if each.severity != "error"]
    decided = next((each.cause for each in alternatives if each.cause in proven), None)
    if decided and len(errors) == 1 and errors[0].cause not in proven:
        errors = [replace(errors[0], cause=decided)]  # The log left it open, and a probe has settled it.
    is_superseded = log.origin is not Origin.AGENT_LOG and health.has_joined
    is_superseded = is_superseded and (health.has_registered or bool(proven))
    for finding in errors:
        if health.works and finding.cause in _COMPATIBLE_WITH_READY:
            yield _lowered(
                finding, "warning", "The node works, but a log shows a fault that may still exist:"
            )
        elif health.works:
            yield from _past(finding, "The node works now. Earlier:")
        elif log.origin is Origin.AGENT_LOG and finding.cause in health.expected_before_a_join:
            yield replace(finding, cause=Cause.NODE_NOT_JOINED)
        elif is_superseded:
            yield from _past(finding, "The node has joined since. Earlier:")
        elif finding.cause in health.ruled_out - proven:
            yield from _past(finding, "A live check no longer finds this. The log showed:")
        elif health.is_stopped and log.origin is Origin.AGENT_LOG:
            if finding.cause not in _SYMPTOMS:
                yield _lowered(finding, "warning", "Before the agent was stopped:")
        else:
            yield finding
    if not (health.works or is_superseded or proven or health.is_stopped):
        yield from (each for each in alternatives if each.cause not in health.ruled_out)


def _past(finding: Finding, preface: str) -> Iterator[Finding]:
    """A past error as `info`. Past symptoms are dropped, since every node logs them while it joins."""
    if finding.cause not in _SYMPTOMS or finding.cause is Cause.BOOTSTRAP_SCRIPT_FAILED:
        lowered = _lowered(finding, "info", preface)
        yield replace(lowered, fix=f"Only if it happens again: {finding.fix}")


def _lowered(finding: Finding, severity: Severity, preface: str) -> Finding:
    return replace(finding, severity=severity, summary=f"{preface} {finding.summary}")


def _explained(entries: Sequence[_Entry]) -> Iterator[_Entry]:
    """Drops a log's unrecognised failure when another source names the cause.

    The lines of cloud-init's output that show it stay, as evidence of what its script failed at.
    """
    known = {
        finding.cause for origin, finding in entries if origin is not Origin.CLUSTER and explains(finding)
    }
    for origin, finding in entries:
        if origin.is_a_probe or finding.cause is not Cause.FAILURE_UNRECOGNISED or not known:
            yield origin, finding
        elif origin is Origin.BOOT_LOG and Cause.BOOTSTRAP_SCRIPT_FAILED in known:
            yield origin, replace(finding, cause=Cause.BOOTSTRAP_SCRIPT_FAILED)


def _beside_a_missing_network(logged: Sequence[_Entry]) -> Iterator[_Entry]:
    """A log's account of a missing network plug-in is evidence for the live warning, and no error of its own."""
    for origin, finding in logged:
        if finding.cause is Cause.CNI_NOT_READY:
            yield origin, finding.as_warning()
        elif finding.cause not in _OF_A_MISSING_NETWORK:
            yield origin, finding


def _has_a_cause(entries: Sequence[_Entry], *, is_stopped: bool) -> bool:
    """Whether an error says why this machine does not work. The cluster's may be about another node."""
    own = [finding for origin, finding in entries if origin is not Origin.CLUSTER]
    return any(explains(f) or (is_stopped and _says_it_is_stopped(f)) for f in own)


def _says_it_is_stopped(finding: Finding) -> bool:
    return finding.severity == "error" and finding.cause is Cause.NODE_NOT_REGISTERED


def _merged(entries: Sequence[_Entry]) -> Finding:
    """The first entry, with the others as evidence. Two live findings may be two faults, each with its fix."""
    (_, first), *others = entries
    evidence = list(first.evidence)
    for origin, other in others:
        is_apart = origin.is_a_probe and other.summary != first.summary
        evidence += [f"also: {other.summary}"] if is_apart else []
        evidence += other.evidence
        evidence += [f"its fix: {other.fix}"] if is_apart and other.fix != first.fix else []
    return replace(first, evidence=tuple(dict.fromkeys(evidence)))
