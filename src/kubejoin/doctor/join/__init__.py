"""Tries a join read-only, with the join's own steps."""

from contextlib import ExitStack

from kubejoin.dispatch import is_member, misplaced_options
from kubejoin.doctor.checklist import Checklist
from kubejoin.doctor.join.examination import STEPS, JoinDiagnosis
from kubejoin.doctor.join.member import MemberExamination
from kubejoin.doctor.join.node import NodeExamination
from kubejoin.findings import BadInput, Report
from kubejoin.options import JoinOptions
from kubejoin.run import DOCTOR_TIMEOUT, Listener, start_run

_STEP_SECONDS = 3.2  # With the probes that follow, dropped packets are explained within 5 s.


def diagnose_join(options: JoinOptions, *, progress: Listener | None = None) -> Report:
    """It writes no file, creates no CSR, waits out no outage and spends no token.

    A server has about 3 s for each answer, unless `options.timeout` is set.
    """
    # A silent server must leave time for the probes that explain its silence.
    step = options.timeout * 2 / 3 if options.timeout else _STEP_SECONDS
    run = start_run(options, progress, default=DOCTOR_TIMEOUT, retries=False, step_seconds=step)

    checks = Checklist(run, STEPS)
    result = JoinDiagnosis(checks=checks.rows)

    def everything() -> None:
        with ExitStack() as resources:
            try:
                if misplaced := misplaced_options(options):
                    raise BadInput(*misplaced)
                kind = MemberExamination if is_member(options) else NodeExamination
                examination = kind(options, checks, run, resources, result)
            except BadInput as bad:
                checks.found("input", *bad.findings)
                raise
            examination.perform()

    return run.report(everything, result)
