"""The top command: finds the one that was named, runs it, and turns what it raises into an exit code."""

import gc
import os
import re
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

import click

from kubejoin.cli import streams
from kubejoin.cli.console import Console
from kubejoin.cli.overview import COMMANDS, overview
from kubejoin.findings import Cause, Finding, Report, error
from kubejoin.formats.pasted import without_command

_INSTEAD = {
    **dict.fromkeys(("sudo", "kubeadm", "microk8s", "karmadactl"), "kubejoin join ..."),
    "prepare": "kubejoin cluster prepare",
    "reset": "kubejoin leave",
    "version": "kubejoin --version",
}


class _Commands(click.Group):
    """Each command is `command` in the module of its name, imported only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_help(self, ctx: click.Context) -> str:
        return overview()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _INSTEAD and not ctx.resilient_parsing:
            ctx.fail(f"No such command '{cmd_name}'. Did you mean `{_INSTEAD[cmd_name]}`?")
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"kubejoin.cli.{cmd_name}").command
        return command


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="kubejoin", message="%(prog)s %(version)s")
def kubejoin() -> None:
    """Its help is `overview`."""


def run(arguments: list[str]) -> int:
    _start_quickly()
    streams.guard()
    arguments = _as_own_line(arguments)
    try:
        exit_code = _perform(arguments)
    except streams.Unprinted as lost:
        _console_for(arguments).complain(lost.finding)
        return 1
    if fault := streams.output_fault():
        done = "" if exit_code else "Only the printing failed; whatever the command changed stays."
        _console_for(arguments).complain(streams.unprinted(fault, done))
    return exit_code or int(bool(fault))


def _perform(arguments: Sequence[str]) -> int:
    """Runs the command, and gives its exit code."""
    try:
        return kubejoin.main(arguments, prog_name="kubejoin", standalone_mode=False) or 0
    except SystemExit as ending:  # Completion ends this way.
        return int(ending.code or 0)
    except streams.Unprinted:
        raise
    except click.exceptions.NoArgsIsHelpError as asked:
        click.echo(asked.format_message(), err=True)
        return 2
    except click.UsageError as problem:
        path = problem.ctx.command_path if problem.ctx else "kubejoin"
        # A stray word may be a token's secret that a space has cut off.
        summary = re.sub(r"\b[a-z0-9]{16,}\b", "****", problem.format_message())
        return _fail(arguments, error(Cause.JOIN_INPUT_MALFORMED, summary, fix=f"See: {path} --help"), 2)
    except click.Abort:
        fix = "Run the same command again; it goes on from where this one stopped."
        return _fail(arguments, error(Cause.INTERRUPTED, "Interrupted.", fix=fix), 1)
    except Exception as problem:
        if _console_for(arguments).verbose:
            import traceback

            _console_for(arguments).raw_error(traceback.format_exc())
        # The message of an unexpected error could hold anything, so only -v shows it, with secrets masked.
        summary = f"kubejoin stopped on an internal error ({type(problem).__name__})."
        return _fail(
            arguments,
            error(Cause.INTERNAL_ERROR, summary, fix="Run it again with -v, and report the traceback."),
            1,
        )


def _start_quickly() -> None:
    """Imports are most of a command's time. These settings are the whole process's, so the library has none."""
    gc.set_threshold(150_000)  # Imports make many objects and next to no garbage.
    # Beautiful Soup only decodes text here. It works without its CSS engine, which is most of its import.
    sys.modules.setdefault("soupsieve", None)  # type: ignore[arg-type]
    warnings.filterwarnings("ignore", module="bs4.css")


def _as_own_line(arguments: list[str]) -> list[str]:
    """`kubejoin sudo kubeadm join ...` is `kubejoin join ...`, and likewise after `doctor`."""
    start = 1 if arguments[:1] == ["doctor"] else 0
    rest = without_command(arguments[start:])
    return arguments if rest == arguments[start:] else [*arguments[:start], "join", *rest]


def _console_for(arguments: Sequence[str]) -> Console:
    """The output flags, for when click never got as far as parsing them."""
    line = " ".join(arguments)
    chosen = re.findall(r"(?:^| )(?:-v*o|--output)[ =]?(\w+)", line) or [
        os.environ.get("KUBEJOIN_OUTPUT", "")
    ]
    verbose = bool(re.search(r"(^| )(-v|--v\b|--verbose)", line) or os.environ.get("KUBEJOIN_VERBOSE"))
    return Console("json" if chosen[-1] == "json" else "text", verbose)


def _fail(arguments: Sequence[str], finding: Finding, exit_code: int) -> int:
    _console_for(arguments).show(Report({}, (finding,), exit_code))
    return exit_code
