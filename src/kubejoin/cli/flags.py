"""Flags and parsing that commands share."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from kubejoin.cli.console import Console
from kubejoin.findings import Malformed, Report, unsupported
from kubejoin.formats.duration import format_duration, parse_duration
from kubejoin.formats.pasted import without_continuation
from kubejoin.run import DEFAULT_TIMEOUT

F = TypeVar("F", bound=Callable[..., Any])


class Command(click.Command):
    """A command that also takes what pasted lines have.

    That is Go's `--force=true` and `--v=5`, and a backslash between flags.
    `default_timeout` is the default that the help gives for `--timeout`. `topics` groups the flags in the help:
    it maps a heading to their names, separated by spaces.
    """

    def __init__(
        self,
        *args: Any,
        default_timeout: float = DEFAULT_TIMEOUT,
        topics: Mapping[str, str] | None = None,
        **attributes: Any,
    ) -> None:
        super().__init__(*args, **attributes)
        self.topics = {heading: names.split() for heading, names in (topics or {}).items()}
        # click would cut a long first sentence short in a list of commands.
        self.short_help = " ".join((self.help or "").partition("\n\n")[0].split())
        for param in self.params:
            if isinstance(param, click.Option) and param.name == "timeout" and not param.help:
                param.help = (
                    f"The time limit for the whole command.  [default: {format_duration(default_timeout)}]"
                )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if not self.topics:
            super().format_options(ctx, formatter)
            return
        options = (param for param in self.get_params(ctx) if isinstance(param, click.Option))
        rows = {option.opts[-1]: row for option in options if (row := option.get_help_record(ctx))}
        sections = {heading: [rows.pop(name) for name in names] for heading, names in self.topics.items()}
        for heading, section in (*sections.items(), ("General options", list(rows.values()))):
            with formatter.section(heading):
                formatter.write_dl(section)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        switches = {name: p.name for p in self.params if getattr(p, "is_flag", False) for name in p.opts}
        chosen: dict[str | None, bool] = {}
        words: list[str] = []
        valued = {name for p in self.params if isinstance(p, click.Option) for name in p.opts} - set(switches)
        for given in args:
            word = given if words and words[-1] in valued else without_continuation(given)
            if given and not word:
                continue
            name, equals, value = word.strip().partition("=")
            if words[-1:] == ["-v"] and word.isdigit():
                words = words if int(word) else words[:-1]
            elif re.fullmatch(r"--?v(=?[0-9]+)?", word):
                words += [] if word.endswith(("v0", "=0")) else ["-v"]
            elif name in switches and (not equals or value.lower() in ("true", "false")):
                chosen[switches[name]] = value.lower() != "false"
                words += [name] if chosen[switches[name]] else []
            else:
                words.append(word)
        rest = super().parse_args(ctx, words)
        # `--force=false` must win over KUBEJOIN_FORCE, and over an earlier `--force`.
        ctx.params.update({key: on for key, on in chosen.items() if key in ctx.params})
        return rest


class CommandWithSubcommands(Command, click.Group):
    """A command of its own that has subcommands too. Its flags, and their variables, play no part in theirs."""

    def __init__(self, *args: Any, **attributes: Any) -> None:
        super().__init__(*args, invoke_without_command=True, **attributes)

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        if args and args[0] in self.commands:
            return click.Group(self.name, self.commands).make_context(info_name, args, parent, **extra)
        return super().make_context(info_name, args, parent, **extra)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in self.commands and not ctx.resilient_parsing:
            ctx.fail(f"Put the flags after `{args[0]}`.")
        return super().resolve_command(ctx, args)


class Duration(click.ParamType):  # type: ignore[type-arg]
    """A flag's value in Go's duration syntax, as seconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_duration(value) if isinstance(value, str) else float(value)
        except Malformed as problem:
            self.fail(f"{problem}.", param, ctx)


def flag(*names: str, **attributes: Any) -> Callable[[F], F]:
    """An option that can also be set by KUBEJOIN_ and its name in capitals."""
    long = next(name for name in names if name.startswith("--"))
    return click.option(*names, envvar="KUBEJOIN_" + long[2:].upper().replace("-", "_"), **attributes)


def several(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    return lambda function: functools.reduce(
        lambda inner, outer: outer(inner), reversed(decorators), function
    )


def refusal(given: dict[str, Any], fixes: Mapping[str, str]) -> Report | None:
    """Takes the unsupported flags that `fixes` names out of `given`, and refuses those that were used."""
    refused = tuple(
        unsupported(name, fix=fix).finding
        for name, fix in fixes.items()
        if given.pop(name[2:].replace("-", "_")) not in (None, False)
    )
    return Report({}, refused, 2) if refused else None


def with_console(function: Callable[..., None], *more_forms: str) -> Callable[..., None]:
    """Adds -o and -v, and passes the command a `Console` as its first argument."""

    @flag(
        "-o",
        "--output",
        type=click.Choice(["text", "json", *more_forms]),
        default="text",
        help="The output format.",
    )
    @flag(
        "-v", "--verbose", is_flag=True, help="Show each request, and a traceback if kubejoin itself fails."
    )
    @functools.wraps(function)
    def command(output: str, verbose: bool, **others: Any) -> None:
        function(Console(output, verbose), **others)

    return command


def with_diagnosis(function: Callable[..., None]) -> Callable[..., None]:
    return with_console(function, "markdown")


timeout = flag("--timeout", type=Duration())
join_timeout = flag("--timeout", "--discovery-timeout", type=Duration())
probe_timeout = flag(
    "--probe-timeout",
    type=Duration(),
    default="3s",
    help="How long each probe waits for an answer.  [default: 3s]",
)
root = flag(
    "--root",
    metavar="DIR",
    help="Use the files under DIR instead of /. This skips host checks, starts no service and needs no root.",
)
admin = several(
    flag("--kubeconfig", metavar="FILE", help="The kubeconfig to use.  [default: kubectl's]"),
    flag("--context", metavar="NAME", help="The kubeconfig's context to use.  [default: the current one]"),
)
trust = several(
    flag("--token", metavar="TOKEN", help="The bootstrap token."),
    flag("--token-file", metavar="FILE", help="Read the token from FILE, or from standard input with -."),
    flag("--discovery-token", metavar="TOKEN", help="The token that signs cluster-info.  [default: --token]"),
    flag(
        "--tls-bootstrap-token",
        metavar="TOKEN",
        help="The token that authenticates the CSR.  [default: --token]",
    ),
    flag(
        "--discovery-token-ca-cert-hash",
        "pins",
        metavar="PIN",
        multiple=True,
        help="Trust the CA whose public key has this sha256: hash. May be repeated.",
    ),
    flag("--ca-file", metavar="FILE", help="Trust the CA in FILE."),
    flag("--discovery-file", metavar="FILE|URL", help="Trust the server and CA in this kubeconfig."),
    flag(
        "--discovery-token-unsafe-skip-ca-verification",
        "unsafe_skip_ca_verification",
        is_flag=True,
        default=None,  # So that =false wins over a JoinConfiguration.
        help="Trust whichever CA the token signed. Anyone who has the token can then pose as the cluster.",
    ),
    flag(
        "--agent-port",
        type=int,
        metavar="PORT",
        help="The port of MicroK8s's cluster agent.  [default: this machine's, or 25000]",
    ),
)
TRUST_TOPICS = {
    "The token": "--token --token-file --discovery-token --tls-bootstrap-token",
    "Verifying the cluster": "--discovery-token-ca-cert-hash --ca-file --discovery-file "
    "--discovery-token-unsafe-skip-ca-verification",
}
node = several(
    root,
    flag("--profile", metavar="NAME", help="The kind of node, as for `join`.  [default: detected]"),
    timeout,
)
