"""Tries a join read-only, with the join's own steps."""

from contextlib import ExitStack
from typing import Protocol

from kubejoin.commands.piped_token import has_deciding_pipe, with_token_read
from kubejoin.commands.supervised import join_refusal, supervised_join
from kubejoin.dispatch import is_member, misplaced_options
from kubejoin.doctor.checklist import Checklist
from kubejoin.doctor.join.examination import STEPS, JoinDiagnosis
from kubejoin.doctor.join.member import MemberExamination
from kubejoin.doctor.join.node import NodeExamination
from kubejoin.findings import BadInput, Failure, Report
from kubejoin.options import JoinOptions
from kubejoin.run import DOCTOR_TIMEOUT, Listener, Run, start_run

_STEP_SECONDS = 3.2  # With the probes that follow, dropped packets are explained within 5 s.


class _Examination(Protocol):
    def perform(self) -> None: ...


def diagnose_join(options: JoinOptions, *, progress: Listener | None = None) -> Report:
    """Try a join without changing anything: it writes no file, creates no CSR, does not retry and uses up no token.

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
                examination = _examination(options, checks, run, resources, result)
            except BadInput as bad:
                checks.found("input", *bad.findings)
                raise
            examination.perform()

    return run.report(everything, result)


def _examination(
    options: JoinOptions, checks: Checklist, run: Run, resources: ExitStack, result: JoinDiagnosis
) -> _Examination:
    if is_member(options):
        return MemberExamination(options, checks, run, resources, result)
    options = with_token_read(options) if has_deciding_pipe(options) else options
    if installation := supervised_join(options):
        from kubejoin.doctor.join.supervisor import SupervisorExamination  # Other joins have no use for it.

        return SupervisorExamination(options, installation, checks, run, resources, result)
    if refusal := join_refusal(options):
        checks.found("host", refusal)
        raise Failure(refusal)
    return NodeExamination(options, checks, run, resources, result)
