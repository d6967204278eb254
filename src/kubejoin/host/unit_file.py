"""What a service's unit file and drop-ins say about its command, from their text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from kubejoin.frozen import frozen
from kubejoin.host import words
from kubejoin.host.env_file import NAME

_PREFIXES = "-@:+!|"
_BRACED = re.compile(r"\$\$|\$\{([^}:]*)\}")


@frozen
class Command:
    """One `ExecStart=`. With the prefix `:`, it `expands` no variables."""

    program: str
    arguments: tuple[str, ...]
    expands: bool
    file: Path


@frozen
class Service:
    """`environment` has each value of `Environment=` with its file. `environment_files` may be patterns."""

    commands: tuple[Command, ...]
    environment: Mapping[str, tuple[str, Path]]
    environment_files: tuple[str, ...]
    folder: str


def parse_service(files: Iterable[tuple[Path, str]], specifiers: Mapping[str, str]) -> Service:
    """The service that these texts add up to. An empty setting resets its list (src/core/load-fragment.c)."""

    def resolved(text: str) -> str:
        return re.sub("%(.)", lambda found: {"%": "%", **specifiers}.get(found[1], found[0]), text)

    commands: list[Command] = []
    environment: dict[str, tuple[str, Path]] = {}
    environment_files: list[str] = []
    folder = "/"
    for file, text in files:
        for key, value in _settings(text):
            listed = [resolved(word.text) for word in words.split(value, c_escapes=True)]
            if key == "ExecStart":
                commands = [*commands, _command(listed, file)] if listed else []
            elif key == "Environment":
                pairs = (word.partition("=") for word in listed)
                given = {
                    name: (rest, file) for name, equals, rest in pairs if equals and NAME.fullmatch(name)
                }
                environment = environment | given if value else {}
            elif key == "EnvironmentFile":
                if not value:
                    environment_files = []
                elif (path := resolved(value).removeprefix("-")).startswith("/"):
                    environment_files.append(path)
            elif key == "WorkingDirectory":
                path = resolved(value).removeprefix("-") or "/"
                folder = "/root" if path == "~" else path if path.startswith("/") else folder
    return Service(tuple(commands), environment, tuple(environment_files), folder)


def expand(command: Command, environment: Mapping[str, str]) -> Iterator[tuple[str, str | None]]:
    """Each argument, with the name of the variable that it is a word of (src/basic/env-util.c).

    `$NAME` counts only as a whole word, and is split. `${NAME}` counts anywhere, and is not.
    """
    for argument in command.arguments:
        if not command.expands:
            yield argument, None
        elif (name := _split_variable(argument)) is not None:
            yield from ((word.text, name) for word in words.split(environment.get(name, "")))
        else:
            yield _BRACED.sub(lambda at: "$" if at[1] is None else environment.get(at[1], ""), argument), None


def split_variables(command: Command) -> list[str]:
    """The variables that the command expands into words, in order."""
    names = map(_split_variable, command.arguments) if command.expands else ()
    return [name for name in names if name and NAME.fullmatch(name)]


def _split_variable(argument: str) -> str | None:
    return argument[1:] if argument.startswith("$") and not argument.startswith(("${", "$$")) else None


def _command(listed: list[str], file: Path) -> Command:
    program = listed[0].lstrip(_PREFIXES)
    prefixes = listed[0].removesuffix(program)
    if "|" in prefixes:  # The user's shell runs the line.
        return Command("sh", ("-c", " ".join([program, *listed[1:]])), False, file)
    return Command(program, tuple(listed[2 if "@" in prefixes else 1 :]), ":" not in prefixes, file)


def _settings(text: str) -> Iterator[tuple[str, str]]:
    section = ""
    for line in _logical_lines(text):
        key, equals, value = line.partition("=")
        if line.startswith("["):
            section = line
        elif equals and section == "[Service]":
            yield key.strip(" \t"), value.strip(" \t")


def _logical_lines(text: str) -> Iterator[str]:
    """A comment is skipped even between the parts of a continued line (src/shared/conf-parser.c)."""
    parts: list[str] = []
    for line in [*text.split("\n"), ""]:
        if line.lstrip(" \t").startswith(("#", ";")):
            continue
        if (len(line) - len(line.rstrip("\\"))) % 2:
            parts.append(line[:-1])
        else:
            yield " ".join([*parts, line]).strip(" \t")
            parts = []
