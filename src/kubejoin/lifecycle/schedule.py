"""The loop of `renew --watch`."""

import threading
from collections.abc import Callable
from dataclasses import replace

from kubejoin.findings import Cause, Report
from kubejoin.formats.duration import format_duration
from kubejoin.options import RenewOptions
from kubejoin.run import Listener, Run, start_run

TIMER = "renewal timer"
"""The `what` of the entry in `actions` that `renew --install-timer` adds."""
_SHORTEST_WAIT, _LONGEST_WAIT = 10.0, 3600.0
_FINAL = (Cause.NODE_NOT_JOINED, Cause.CONTROL_PLANE_HOST, Cause.LAYOUT_UNSUPPORTED)


def in_rounds(
    one_round: Callable[[RenewOptions, Run], Report],
    options: RenewOptions,
    progress: Listener | None,
    stop: threading.Event | None,
) -> Report:
    stop, failures = stop or threading.Event(), 0
    while True:
        run = start_run(options, progress, stop=stop)
        report = one_round(options, run)
        if not options.watch or report.exit_code == 2 or _is_final(report):
            return report
        for finding in report.findings:
            run.announce(finding)
        failures = 0 if report.ok else failures + 1
        rest = _rest(report, failures)
        run.say("watch", f"Checking again in {format_duration(rest)}")
        if stop.wait(rest):
            return report
        options = replace(options, force=options.force and not report.result.get("renewed"))


def _is_final(report: Report) -> bool:
    return any(finding.cause in _FINAL for finding in report.findings)


def _rest(report: Report, failures: int) -> float:
    """Seconds until the next round. After a failure it backs off, but never past the client certificate's end."""
    if report.ok:
        rest = report.result.get("next_renewal_seconds")
    else:
        left = (report.result.get("client_certificate") or {}).get("seconds_left", 0)
        rest = min(_SHORTEST_WAIT * 2 ** min(failures, 6), left / 3 if left > 0 else _LONGEST_WAIT)
    return min(_LONGEST_WAIT, max(_SHORTEST_WAIT, _LONGEST_WAIT if rest is None else rest))
