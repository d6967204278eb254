"""The public interface. A line may be added to interface.txt; none may change or go."""

import dataclasses
import inspect
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from support.cli import kubejoin as run
from support.manual import DOCS, commands, result_fields

import kubejoin
from kubejoin.cli.overview import COMMANDS, overview
from kubejoin.findings.catalogue import causes

PINNED = Path(__file__).with_name("interface.txt")


def interface():
    for path, command in commands():
        name = " ".join(("kubejoin", *path))
        yield f"command {name}"
        for option in (param for param in command.params if isinstance(param, click.Option)):
            for spelling in (*option.opts, *option.secondary_opts):
                yield f"flag {name} {spelling}" + (f" {option.envvar}" if option.envvar else "")
    yield from (f"cause {slug}" for slug in causes())
    finding = kubejoin.Finding("interrupted", "error", "")
    yield from (f"report {key}" for key in kubejoin.Report({}).to_dict())
    yield from (f"report findings.{key}" for key in finding.to_dict())
    yield from (f"result {name} {field}" for name, fields in result_fields().items() for field in fields)
    for name in kubejoin.__all__:
        value = getattr(kubejoin, name)
        parts = (
            [f.name for f in dataclasses.fields(value)]
            if inspect.isclass(value)
            else inspect.signature(value).parameters
        )
        yield from (f"python {name} {part}" for part in parts)


def test_the_interface_is_the_pinned_one():
    pinned, present = set(PINNED.read_text().splitlines()), set(interface())
    assert sorted(pinned - present) == [], "this breaks a released interface"
    assert sorted(present - pinned) == [], f"if this is meant to be public, add it to {PINNED.name}"


def test_every_command_has_an_example_and_the_output_flags():
    for path, command in commands():
        if not isinstance(command, click.Group):
            assert f"kubejoin {' '.join(path)}" in (command.epilog or ""), path
            assert {"--output", "--verbose"} <= {name for param in command.params for name in param.opts}, (
                path
            )


def test_the_manual_lists_the_python_names():
    assert set(kubejoin.__all__) - set(re.findall(r"\w+", (DOCS / "library.md").read_text())) == set()


def test_each_summary_is_whole_and_the_overview_has_the_commands_own():
    summaries = {path: each.get_short_help_str(limit=60) for path, each in commands() if path}
    assert [path for path, text in summaries.items() if not re.search(r"[^.]\.$", text)] == []
    assert {path[0]: text for path, text in summaries.items() if len(path) == 1} == COMMANDS
    assert max(map(len, overview().splitlines())) < 80


def test_the_help_of_each_command_lists_each_of_its_flags_once():
    for path, command in list(commands())[1:]:
        listed = re.findall(r"^  (?:-\w, )?(--[\w-]+)", command.get_help(click.Context(command)), re.M)
        shown = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
        first_names = [next(name for name in each.opts if name.startswith("--")) for each in shown]
        assert sorted(listed) == sorted([*first_names, "--help"]), path


@pytest.mark.parametrize("words", [["-h"], ["--help", "join"], []])
def test_the_overview_is_the_same_however_it_is_asked_for(words):
    done = subprocess.run([sys.executable, "-m", "kubejoin", *words], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0 if words else 2, overview() + "\n")


@pytest.mark.parametrize(
    ("words", "unused"),
    [
        (["--help"], "click|dataclasses"),
        (["join", "--help"], "cryptography|urllib3"),
        (["doctor", "cluster", "--help"], "cryptography|urllib3"),
    ],
)
def test_help_loads_no_slow_library(words, unused):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "kubejoin", *words], capture_output=True, text=True
    )
    assert done.stdout.startswith("Usage: kubejoin") and "kubejoin.cli" in done.stderr
    assert not re.search(rf"\b({unused})\b", done.stderr)


def test_version():
    assert re.fullmatch(r"kubejoin \d+\.\d+\.\d+\n", run("--version", output=None).succeeded().out)


def test_real_bash_completes_commands_and_flags():
    script = run("completion", "bash", output=None).succeeded().out
    script += "COMP_WORDS=(kubejoin doctor join --node-n); COMP_CWORD=3\n"
    script += '_kubejoin_completion kubejoin; echo "$COMPREPLY"'
    environment = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    assert (
        subprocess.run(["bash", "-c", script], env=environment, capture_output=True).stdout
        == b"--node-name\n"
    )
