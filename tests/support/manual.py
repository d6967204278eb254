"""What the manual and the command line say of themselves."""

import re
import shlex
from pathlib import Path

import click

from kubejoin.cli.root import kubejoin as top

DOCS = Path(__file__).parents[2] / "docs"


def commands(command=top, path=()):
    yield path, command
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from commands(command.get_command(None, name), (*path, name))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


def lines(page):
    """The arguments of each kubejoin command in a page's shell blocks, up to a pipe."""
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        words = shlex.split(re.split(r" [|>] ", line.removeprefix("sudo "))[0], comments=True)
        if words[:1] == ["kubejoin"]:
            yield words[1:]


def result_fields():
    """The names that the reference gives for each command's `result`."""
    table = (DOCS / "reference.md").read_text().partition("| Fields of `result` |")[2].partition("\n\n")[0]
    rows = [
        [re.findall(r"`([a-z_][a-z_ -]*)`", cell) for cell in row.split(" | ")]
        for row in table.splitlines()[2:]
    ]
    return {name: set(fields) for names, fields in rows for name in names}
