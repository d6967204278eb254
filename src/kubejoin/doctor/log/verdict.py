"""Ranks causes over their consequences, and words the answer."""

from collections.abc import Iterator, Sequence

from kubejoin.doctor.log.meaning import recoveries
from kubejoin.doctor.log.quoting import place_of, quote
from kubejoin.doctor.log.reading import Source
from kubejoin.doctor.log.signs import FAULT, HINT, Sign
from kubejoin.doctor.log.tally import Seen, Tally
from kubejoin.findings import Cause, Finding, error, warning
from kubejoin.findings.advice import SystemAdvice
from kubejoin.findings.catalogue import cause
from kubejoin.systems.advice import advice_of

_MOST_FAULTS = 4
_MOST_QUOTES = 3
_ON_THE_KUBELET_PORT = ("serving-", "kubelet-port", "kubelet-api", "node-ip")
_FROM_A_KUBELET = ("kubelet[", "kubelet_node_status.go", "kube-node-lease", "no serving certificate")
# kubejoin does not speak these distributions' join protocols, so its probes cannot decide for them.
_PROBES = {"k3s": "curl -v https://SERVER:6443/ping", "rke2": "curl -v https://SERVER:9345/ping"}


def findings_of(tally: Tally) -> list[Finding]:
    """The root cause, its look-alikes as warnings, then any faults that are independent of it."""
    ranked = _ranked(tally)
    findings: list[Finding] = []
    covered: set[str] = set()
    for seen in ranked:
        sign = seen.sighting.sign
        # A missing serving certificate may be long past, and has no failed request as its consequence.
        outage = (
            sign.causes[0] == Cause.API_SERVER_DOWN and findings and findings[0].cause.startswith("serving-")
        )
        independent = sign.weight >= (HINT if outage else FAULT) and covered.isdisjoint(sign.causes)
        if findings and not independent:
            continue
        findings += _findings(seen, ranked, tally)
        covered.update(sign.causes, sign.explains)
        if sum(finding.severity == "error" for finding in findings) == _MOST_FAULTS:
            break
    return findings


def verdict_of(findings: Sequence[Finding], source: Source, tally: Tally) -> str:
    if source.binary:
        return "This is binary data, not a log; unpack it, or export it as text with journalctl."
    if source.blank:
        return "The log is empty; many programs write to standard error, which 2>&1 passes on."
    if not findings and tally.joined:
        return "Found no join failure: the log shows that the node joined."
    if not findings:
        return "Found no join failure in this log."
    first = findings[0].cause
    if findings[1:] and findings[1].severity == "warning":
        return f"The log does not decide the cause; the likeliest is {first}."
    return f"The cause is {first}."


def _ranked(tally: Tally) -> list[Seen]:
    """By weight, and of equals the later, since a log may hold several attempts."""
    joining = tally.about_joining or any(not (vague or sign.generic) for sign, vague in tally.seen)
    seen = [
        one
        for one in tally.seen.values()
        if (tally.about_joining or not one.sighting.vague) and (joining or not one.sighting.sign.generic)
        # Requests that a kubelet sent before it had its certificate are logged after it has registered, too.
        if not (tally.registered and one.sighting.sign.weight < HINT)
    ]

    def rank(one: Seen) -> tuple[int, int]:
        return one.sighting.sign.weight - (15 if one.sighting.vague else 0), one.number

    return sorted((one for one in seen if _counts(one, seen)), key=rank, reverse=True)


def _counts(one: Seen, seen: Sequence[Seen]) -> bool:
    """A sign that needs company counts only beside one of its consequences."""
    sign = one.sighting.sign
    if not sign.needs_company or 0 < sign.or_repeats <= one.count:
        return True
    others = (other.sighting.sign for other in seen if other.sighting.sign.means != sign.means)
    return any(other.causes[0] in (*sign.causes, *sign.explains) for other in others)


def _findings(seen: Seen, ranked: Sequence[Seen], tally: Tally) -> Iterator[Finding]:
    sign, distribution = seen.sighting.sign, tally.distribution
    first, *others = sign.causes
    alike = [one for one in ranked if one.sighting.sign.causes[0] in (first, *sign.explains)]
    evidence = [_evidence(one) for one in [seen, *(one for one in alike if one is not seen)][:_MOST_QUOTES]]
    if first == Cause.ADVERTISED_ADDRESS_UNREACHABLE and tally.verified:
        _, number, text = tally.verified
        evidence.append(f"line {number}: {quote(text, 'will use')}")
    entry, advice = cause(first), advice_of(distribution)
    own = sign.exit.fix(advice, "then restart the kubelet.") if sign.exit else _filled(sign.fix, advice)
    fix = own or entry.fix_for(distribution)
    doubt = _doubt(seen, tally)
    if not others:
        yield error(first, sign.means + doubt, *evidence, fix=fix)
        return
    decide = f"To decide, run {_deciding_command(sign, distribution)}."
    summary = f"{sign.means} Likeliest: {entry.title}.{doubt}"
    yield error(first, summary, *evidence, fix=f"{decide} If it is this cause: {fix}")
    for other in map(cause, others):
        yield warning(other.slug, f"Also possible: {other.title}.", fix=other.fix_for(distribution))


def _doubt(seen: Seen, tally: Tally) -> str:
    """At its default verbosity a kubelet logs a fault, and not its end."""
    if tally.registered or any(mark in seen.text for mark in _FROM_A_KUBELET):
        for recovery in recoveries():
            if recovery.shown_by and recovery.ends(seen.sighting.sign, seen.text):
                return f" The log cannot show whether this still holds; `{recovery.shown_by}` does."
    return ""


def _filled(template: str, advice: SystemAdvice) -> str:
    return template.format(platform=advice.platform, agent=advice.agent)


def _deciding_command(sign: Sign, distribution: str | None) -> str:
    decide = _filled(sign.decide, advice_of(distribution))
    if sign.decide == "{platform.show_time}":
        return f"`{decide}` on the node, and compare it with the control plane's time"
    if sign.causes[0].startswith(_ON_THE_KUBELET_PORT):
        return f"`{decide or 'kubejoin doctor cluster'}`"
    if distribution in _PROBES and not decide:
        return f"`{_PROBES[distribution]}` on the node, and see how far it gets"
    if decide and not (distribution == "microk8s" and "token" in decide):
        return f"`{decide}`"
    return "`kubejoin doctor join` on the node, with the join's own arguments"


def _evidence(seen: Seen) -> str:
    times = f" (last of {seen.count:,})" if seen.count > 1 else ""
    number = seen.number + seen.text[: place_of(seen.sighting.phrase, seen.text)].count("\n")
    return f"line {number}{times}: {quote(seen.text, seen.sighting.phrase)}"
