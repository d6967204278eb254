"""`--timeout` is one deadline for the whole run, on every command."""

import os
import re

import pytest
from support.admin import admin
from support.cli import Outcome, kubejoin, running
from support.manual import commands

import kubejoin as library
from kubejoin.run import Clock, Run, start_run

PIN = ["--discovery-token-ca-cert-hash", "sha256:" + "0" * 64]
TIMED = {" ".join(path): each for path, each in commands() if any(p.name == "timeout" for p in each.params)}
OPERANDS = {
    "cluster remove-node": ["w1"],
    "approver check": ["a"],
    "binding delete": ["a"],
    "binding set": ["a", "--ip", "192.0.2.1"],
    "ca": ["127.0.0.1:1", *PIN],
    "token delete": ["abcdef"],
}


@pytest.mark.parametrize("name", TIMED)
def test_zero_is_refused_before_anything_is_done(name, tmp_path):
    flags = {param.name for param in TIMED[name].params}
    where = ["--root", tmp_path] if "root" in flags else ["--kubeconfig", tmp_path / "none"]
    words = [*name.split(), *OPERANDS.get(name, ()), *(where if name != "ca" else ()), "--timeout=0"]
    assert "timeout is not above zero" in kubejoin(*words).failed("join-input-malformed", 2)["summary"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("seconds", [-1, float("nan")])
def test_the_library_refuses_what_the_command_line_cannot_spell(seconds, tmp_path):
    report = library.list_tokens(library.AdminOptions(kubeconfig=tmp_path / "none", timeout=seconds))
    assert (report.exit_code, report.findings[0].summary) == (2, "--timeout is not above zero.")


@pytest.mark.parametrize("name", TIMED)
def test_the_help_gives_the_commands_own_default(name):
    own = {"status": "15s", "doctor join": "20s", "doctor node": "20s"}
    own["approver run"] = "5m with --once, else never"
    [text] = [param.help for param in TIMED[name].params if param.name == "timeout"]
    assert re.fullmatch(rf"The time limit for the whole command\. +\[default: {own.get(name, '5m')}\]", text)


def test_the_default_applies_only_without_a_timeout():
    assert start_run(library.AdminOptions(timeout=900), None, default=1).left() > 1
    assert start_run(library.AdminOptions(), None, default=1).left() <= 1
    assert start_run(library.AdminOptions(), None, default=None).left() == float("inf")


def test_a_timeout_from_a_file_counts_from_the_start_of_the_run():
    class Stepped(Clock):
        seconds = 0

        def monotonic(self):
            return self.seconds

    run = Run(300, clock=Stepped())
    run.clock.seconds = 100
    assert run.with_timeout(600).left() == 500


def test_standard_input_that_never_ends_does_not_outlast_the_deadline(tmp_path):
    words = ["127.0.0.1:1", "--token-file=-", *PIN, "--kubeconfig", tmp_path / "none", "--timeout=1s"]
    with running("register", *words) as process:
        code = process.wait(60)  # Its standard input is still open.
        outcome = Outcome(code, process.stdout.read(), process.stderr.read())
    assert "--timeout ran out" in outcome.failed("join-input-malformed", 2)["summary"]


def test_a_named_pipe_that_nobody_writes_to_does_not_outlast_the_deadline(tmp_path):
    os.mkfifo(pipe := tmp_path / "config")
    outcome = kubejoin("token", "list", "--kubeconfig", pipe, "--timeout=1s")
    assert "--timeout ran out" in outcome.failed("join-input-malformed", 2)["summary"]


def test_an_approver_stops_at_its_deadline(cluster):
    outcome = admin(cluster, "approver", "run", "--dry-run", "--timeout=8s").succeeded()
    assert set(outcome.result) == {"approved", "denied", "waiting"}


def test_a_slow_link_stretches_the_limits_that_kubejoin_chose_and_never_a_given_one():
    class Stopped(Clock):
        def monotonic(self):
            return 0

    default, given = (Run(15, is_default=each, clock=Stopped()) for each in (True, False))
    share, part = default.share(2), default.within(3)
    for run in (default, given):
        run.network.note_round_trip("near", 0.001)
        for seconds in (9, 2, 3):
            run.network.note_round_trip("far", seconds)
    assert [run.left() for run in (default, share, part, given, given.within(10))] == [95, 47.5, 15, 15, 15]
    assert default.allow(10) == 14
    default.network.note_round_trip("dawdling", 3600)
    assert default.network.round_trip == 5
