"""Splits text into words as systemd does (src/basic/extract-word.c)."""

import re

from kubejoin.frozen import frozen

_WORD = re.compile(r"""(?:"(?:[^"\\]|\\.?)*+"?|'(?:[^'\\]|\\.?)*+'?|\\.?|[^ \t\r\n"'\\]++)++""", re.DOTALL)
_QUOTED = re.compile(r""""((?:[^"\\]|\\.?)*+)"?|'((?:[^'\\]|\\.?)*+)'?|((?:[^"'\\]|\\.?)++)""", re.DOTALL)
_ESCAPE = re.compile(r"\\(.?)", re.DOTALL)
_C_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[0-3][0-7]{2}|.?)", re.DOTALL)
_LETTERS = dict(zip("abfnrtvs\\\"'", "\a\b\f\n\r\t\v \\\"'", strict=True))


@frozen
class Word:
    """A word without its quotes, and where it stands with them."""

    text: str
    start: int
    end: int


def split(text: str, *, c_escapes: bool = False) -> list[Word]:
    """The words of `text`. A unit file's lines have C escapes, and the value of a `$VARIABLE` has none."""
    words = []
    for word in _WORD.finditer(text):
        parts = (part[1] or part[2] or part[3] or "" for part in _QUOTED.finditer(word[0]))
        plain = (_C_ESCAPE.sub(_unescaped, p) if c_escapes else _ESCAPE.sub(r"\1", p) for p in parts)
        words.append(Word("".join(plain), *word.span()))
    return words


def quote(word: str) -> str:
    """What `split` reads as this one word."""
    if not re.search(r"""[\s"'\\]""", word):
        return word or "''"
    return "'" + re.sub(r"['\\]", r"\\\g<0>", word) + "'"


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    if len(code) < 2:
        return _LETTERS.get(code, escape[0])
    return chr(int(code[1:], 16) if code[0] in "xu" else int(code, 8))
