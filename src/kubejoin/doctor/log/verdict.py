"""Builds the answer: a cause, a failure that is not recognised, or nothing wrong."""

from collections.abc import Iterator, Sequence

from kubejoin.doctor.log.context import Context
from kubejoin.doctor.log.fixes import Fixes
from kubejoin.doctor.log.quoting import place_of, quote
from kubejoin.doctor.log.reading import Source
from kubejoin.doctor.log.signs import FAULT, HINT, SYMPTOMS, Sighting, recoveries
from kubejoin.doctor.log.tally import Seen, Tally
from kubejoin.findings import Cause, Finding, error, warning
from kubejoin.findings.catalogue import cause

_MOST_FAULTS = 4
_MOST_QUOTES = 3
_FROM_A_KUBELET = ("kubelet[", "kubelet_node_status.go", "kube-node-lease", "no serving certificate")


def findings_of(everything: Sequence[Seen[Sighting]], tally: Tally, context: Context) -> list[Finding]:
    """The root cause, its look-alikes as warnings, then any faults that are independent of it."""
    findings: list[Finding] = []
    covered: set[str] = set()
    for seen in everything:
        sign = seen.what.sign
        # A missing serving certificate may be long past, and has no failed request as its consequence.
        outage = (
            sign.causes[0] == Cause.API_SERVER_DOWN and findings and findings[0].cause.startswith("serving-")
        )
        independent = sign.weight >= (HINT if outage else FAULT) and covered.isdisjoint(sign.causes)
        if findings and not independent:
            continue
        findings += _findings(seen, everything, tally, context)
        covered.update(sign.causes, sign.explains)
        if sum(finding.severity == "error" for finding in findings) == _MOST_FAULTS:
            break
    return findings


def is_decided(everything: Sequence[Seen[Sighting]], findings: Sequence[Finding]) -> bool:
    """A sign that other faults can have as their consequence decides nothing, even if it names one cause."""
    alone = all(one.severity == "error" and one.cause not in SYMPTOMS for one in findings)
    return bool(everything) and everything[0].what.sign.weight >= FAULT and alone


def verdict_of(findings: Sequence[Finding], source: Source, tally: Tally, *, decided: bool) -> str:
    if source.binary:
        return "This is binary data, not a log; unpack it, or export it as text with journalctl."
    if source.blank:
        return "The log is empty; many programs write to standard error, so add 2>&1 before the pipe."
    if not findings and tally.joined:
        return "Found no join failure: the log shows that the node joined."
    if not findings:
        return "Found no join failure in this log. It does not show that a node joined, either."
    first = findings[0].cause
    if first is Cause.FAILURE_UNRECOGNISED:
        return "The log shows a failure whose cause kubejoin does not recognise."
    if first in SYMPTOMS:
        return f"The log shows a failure, {first}, and not its cause."
    if not decided:
        return f"The log does not prove the cause; the likeliest is {first}."
    return f"The cause is {first}."


def _findings(
    seen: Seen[Sighting], everything: Sequence[Seen[Sighting]], tally: Tally, context: Context
) -> Iterator[Finding]:
    sign, fixes = seen.what.sign, Fixes(seen.what, seen.text, context)
    first, *others = sign.causes
    alike = [one for one in everything if one.what.sign.causes[0] in (first, *sign.explains)]
    records = {one.place: one for one in reversed([seen, *alike])}
    quoted = [records.pop(seen.place), *reversed(records.values())][:_MOST_QUOTES]
    evidence = [_evidence(one) for one in quoted]
    if first == Cause.ADVERTISED_ADDRESS_UNREACHABLE and tally.verified:
        _, number, text = tally.verified
        evidence.append(f"line {number}: {quote(text, 'will use')}")
    fix, doubt = fixes.for_the_likeliest(), fixes.named(_doubt(seen, tally))
    decide = f"To decide, run {fixes.deciding_command()}."
    if not others:
        yield error(first, sign.means + doubt, *evidence, fix=fix)
    elif sign.is_a_symptom:
        yield error(first, sign.means + doubt, *evidence, fix=f"{decide} {fix}" if sign.fix else decide)
    else:
        summary = f"{sign.means} Likeliest: {cause(first).title}.{doubt}"
        yield error(first, summary, *evidence, fix=f"{decide} If it is this cause: {fix}")
    for other in others:
        yield warning(other, f"Also possible: {cause(other).title}.", fix=fixes.for_cause(other))


def _doubt(seen: Seen[Sighting], tally: Tally) -> str:
    """At its default verbosity a kubelet logs a fault, and not its end."""
    if tally.registered or any(mark in seen.text for mark in _FROM_A_KUBELET):
        for recovery in recoveries():
            if recovery.shown_by and recovery.ends(seen.what.sign, seen.text):
                return f" The log cannot show whether this is still so; to check, run `{recovery.shown_by}`."
    return ""


def _evidence(seen: Seen[Sighting]) -> str:
    times = f" (last of {seen.count:,})" if seen.count > 1 else ""
    number = seen.number + seen.text[: place_of(seen.what.phrase, seen.text)].count("\n")
    return f"line {number}{times}: {quote(seen.text, seen.what.phrase)}"
