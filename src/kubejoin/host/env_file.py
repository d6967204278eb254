"""Reads and edits the text of an EnvironmentFile as systemd reads it (src/basic/env-file.c)."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kubejoin.frozen import frozen

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

_KEY = re.compile(r"[ \t\n]*+(?:[#;][^\n]*+|([^=\n]*+)(=?))")
# A quote counts only where the value begins, or after another quoted part.
_PART = re.compile(r"""[ \t]*+(?:"((?:[^"\\]|\\.?)*+)"?|'([^']*+)'?|((?:[^\\\n]|\\.?)++))""", re.DOTALL)
_SPECIAL = re.compile(r'["$`\\]')
_QUOTES = {1: '"', 2: "'", 3: ""}
_CHARACTER = {
    '"': re.compile(r'\\\n|\\(["$`\\])|(.)', re.DOTALL),
    "'": re.compile(r"(.)", re.DOTALL),
    "": re.compile(r"\\\n|\\\Z|\\(.)|(.)", re.DOTALL),
}


class _Character(NamedTuple):
    text: str
    start: int
    end: int
    quote: str


@frozen
class _Assignment:
    name: str
    characters: list[_Character]
    start: int
    end: int

    @property
    def value(self) -> str:
        return "".join(character.text for character in self.characters)


def parse(text: str) -> dict[str, str]:
    """The variables that `text` sets. As in systemd, a line that begins with `export` sets none."""
    return {assignment.name: assignment.value for assignment in _assignments(text)}


def assignment(name: str, value: str) -> str:
    """A line that systemd and sh read as the same inert text."""
    return f'{name}="{_escaped(value)}"\n'


def spliced(text: str, name: str, start: int, end: int, new: str) -> str | None:
    """`text` with `new` for the part of a variable's value from `start` to `end`, and no other change.

    None if a quote that is never closed leaves no way to do that.
    """
    before = parse(text)
    old = before.get(name, "")
    value = old[:start] + new + old[end:]
    found = [each for each in _assignments(text) if each.name == name]
    if not found:
        drafts = [text + gap + assignment(name, value) for gap in ("", "\n", "\n\n")]
        drafts = drafts[1:] if text and not text.endswith("\n") else drafts
    else:
        last = found[-1]
        drafts = [f'{text[: last.start]}"{_escaped(value)}"{text[last.end :]}']
        if end:
            final = last.characters[end - 1]
            at = last.characters[start].start if start < end else final.end
            spelt = _escaped(new) if final.quote != "'" else new
            drafts.insert(0, text[:at] + spelt + text[final.end :])
    return next((draft for draft in drafts if parse(draft) == before | {name: value}), None)


def _escaped(value: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", value)


def _assignments(text: str) -> Iterator[_Assignment]:
    position = 0
    while position < len(text) and (key := _KEY.match(text, position)):
        start = position = key.end()
        if not key[2]:
            continue
        characters: list[_Character] = []
        while part := _PART.match(text, position):
            position, group = part.end(), part.lastindex or 3
            quote = _QUOTES[group]
            for each in _CHARACTER[quote].finditer(text, *part.span(group)):
                if each.lastindex:
                    characters.append(_Character(each[each.lastindex], *each.span(), quote))
        while characters and _is_bare_space(characters[-1]):
            characters.pop()
        if NAME.fullmatch(name := key[1].rstrip(" \t")):
            yield _Assignment(name, characters, start, position)


def _is_bare_space(character: _Character) -> bool:
    return character.text in " \t" and not character.quote and character.end - character.start == 1
