import errno

from hypothesis import given
from hypothesis import strategies as st

from kubejoin.findings import Failure, TransientFailure, error, printable, warning
from kubejoin.run import Run, backoff

DOWN = error("api-server-down", "Down.", fix="Start it.")


@given(st.integers(0, 10_000), st.integers(0, 32), st.floats(0, 1))
def test_a_pause_is_never_shorter_than_the_server_asked_and_stays_bounded(attempt, at_least, chance):
    assert at_least <= backoff(attempt, at_least, chance) <= at_least * 1.5 + 3


def test_pauses_are_spread_out():
    assert backoff(5, 0, 0) == backoff(5, 0, 1) / 2
    assert backoff(0, 4, 1) == 6


def test_a_passing_fault_is_said_once_and_retried():
    said, tries = [], iter([TransientFailure(DOWN), TransientFailure(DOWN), "up"])

    def attempt():
        if isinstance(outcome := next(tries), Exception):
            raise outcome
        return outcome

    assert Run(30, said.append).retry(attempt) == "up"
    assert [progress.finding for progress in said] == [DOWN]


def test_the_deadline_ends_retries_with_their_cause_first():
    def attempt():
        raise TransientFailure(DOWN)

    run = Run(0.05)
    run.note(warning("clock-skew", "Off.", fix="Set it."))
    report = run.report(lambda: run.retry(attempt), {})
    assert ([finding.cause for finding in report.findings], report.exit_code) == (
        ["api-server-down", "clock-skew"],
        1,
    )


def test_a_final_fault_is_not_retried():
    tries = []

    def attempt():
        tries.append(1)
        raise Failure(DOWN)

    run = Run(30)
    assert not run.report(lambda: run.retry(attempt), {}).ok
    assert tries == [1]


def test_a_full_disk_is_a_finding():
    def write():
        raise OSError(errno.ENOSPC, "No space left on device", "/var/lib/kubelet/config.yaml")

    [finding] = Run(1).report(write, {}).findings
    assert finding.cause == "file-access-failed"
    assert "Free some space" in finding.fix


@given(st.text())
def test_text_from_outside_cannot_drive_a_terminal(text):
    assert not any(ord(c) < 32 or 127 <= ord(c) < 160 for c in printable(f"\x1b[2J{text}\x9b"))


def test_findings_mask_secrets_and_spare_host_names():
    said = "abcdef.0123456789abcdef, http://me:pw@proxy:1 at worker.examplecorporate.com"
    assert printable(said) == "abcdef.****, http://****@proxy:1 at worker.examplecorporate.com"
