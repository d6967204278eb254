"""When a node or a member renews, and the loop of `renew --watch`."""

import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial

from kubejoin.findings import Cause, Report
from kubejoin.formats.duration import format_duration
from kubejoin.lifecycle import health
from kubejoin.options import DEFAULT_TIMEOUT, RenewOptions
from kubejoin.pki.certificate import Certificate
from kubejoin.run import Listener, Run

_SHORTEST_REST, _LONGEST_REST = 10.0, 3600.0


def in_rounds(
    one_round: Callable[[RenewOptions, Run], None],
    options: RenewOptions,
    progress: Listener | None,
    stop: threading.Event | None,
) -> Report:
    stop, failures = stop or threading.Event(), 0
    while True:
        run = Run(options.timeout or DEFAULT_TIMEOUT, progress)
        report = run.report(partial(one_round, options, run))
        if not options.watch or report.exit_code == 2 or _is_final(report):
            return report
        for finding in report.findings:
            run.announce(finding)
        failures = 0 if report.ok else failures + 1
        rest = report.result["next_renewal_seconds"] if report.ok else _SHORTEST_REST * 2 ** min(failures, 6)
        rest = min(_LONGEST_REST, max(_SHORTEST_REST, _LONGEST_REST if rest is None else rest))
        run.say("watch", f"Looking again in {format_duration(rest)}")
        if stop.wait(rest):
            return report
        options = replace(options, force=options.force and not report.ok)


def _is_final(report: Report) -> bool:
    return any(
        finding.cause in (Cause.NODE_NOT_JOINED, Cause.CONTROL_PLANE_HOST) for finding in report.findings
    )


def threshold(*, agent_rotates: bool) -> float:
    """The share of its life at which a certificate is ours to renew. An agent that rotates goes first."""
    return health.OVERDUE if agent_rotates else health.DUE


def seconds_until(share: float, certificate: Certificate, now: datetime) -> float:
    return (
        certificate.not_before + (certificate.not_after - certificate.not_before) * share - now
    ).total_seconds()
