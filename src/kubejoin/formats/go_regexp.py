"""Regular expressions as Go reads them, for text of printable ASCII.

`re` reads some of Go's syntax another way, and backtracks: with a pattern that is harmless in Go, a name
that a node chose could keep it busy for years. google-re2 has no wheel for the bundle's glibc.
"""

import re
import string

from kubejoin.findings import Malformed
from kubejoin.frozen import frozen

_MOST_REPEATS = 1000  # Go's limit, which holds for the product of nested counts too.
_DEEPEST = 50

_ASCII = frozenset(map(chr, range(128)))
_WORD = frozenset(string.ascii_letters + string.digits + "_")
_PERL = {"d": string.digits, "s": "\t\n\f\r ", "w": "".join(_WORD)}
_POSIX = {
    "alnum": string.ascii_letters + string.digits,
    "alpha": string.ascii_letters,
    "ascii": "".join(_ASCII),
    "blank": "\t ",
    "cntrl": "".join(map(chr, [*range(32), 127])),
    "digit": string.digits,
    "graph": "".join(map(chr, range(33, 127))),
    "lower": string.ascii_lowercase,
    "print": "".join(map(chr, range(32, 127))),
    "punct": string.punctuation,
    "space": string.whitespace,
    "upper": string.ascii_uppercase,
    "word": "".join(_WORD),
    "xdigit": string.hexdigits,
}
_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))
_ANCHORS = {"^": "^", r"\A": "^", "$": "$", r"\z": "$", r"\b": "b", r"\B": "B"}
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


@frozen
class _Anchor:
    kind: str


@frozen
class _Repeat:
    part: "_Part"
    least: int
    most: int | None


@frozen
class _Choice:
    branches: tuple[tuple["_Part", ...], ...]


_Part = frozenset[str] | _Anchor | _Repeat | _Choice


@frozen
class GoRegexp:
    """A pattern of Go's `regexp` package."""

    _root: _Choice

    @classmethod
    def parse(cls, pattern: str, *, ignore_case: bool = False) -> "GoRegexp":
        """Raises `Malformed` for what Go refuses, and for Unicode classes, octal escapes and non-ASCII."""
        if not pattern.isascii():
            raise Malformed("it is not ASCII, as DNS names are")
        root = _Parser(pattern).choice(fold=ignore_case, depth=0)
        if _copies(root) > _MOST_REPEATS:
            raise Malformed(f"it repeats something more than {_MOST_REPEATS} times")
        return cls(root)

    def found_in(self, text: str) -> bool:
        """As Go's `MatchString`: a match may start and end anywhere."""
        return bool(_ends(self._root, text, set(range(len(text) + 1))))

    def matches(self, text: str) -> bool:
        """Whether the whole of `text` is a match."""
        return len(text) in _ends(self._root, text, {0})

    def most_steps(self, length: int) -> int:
        """A bound on the work for a text of `length`. A step moves every start on by one character."""
        return _steps(self._root, length)


def _ends(part: _Part, text: str, starts: set[int]) -> set[int]:
    """Where a match of `part` can end. All starts advance together, with no backtracking."""
    if not starts:
        return starts
    if isinstance(part, frozenset):
        return {at + 1 for at in starts if text[at : at + 1] in part}
    if isinstance(part, _Anchor):
        return {at for at in starts if _holds(part.kind, text, at)}
    found: set[int] = set()
    if isinstance(part, _Choice):
        for branch in part.branches:
            reached = starts
            for each in branch:
                reached = _ends(each, text, reached)
            found |= reached
        return found
    for _ in range(part.least):
        starts = _ends(part.part, text, starts)
    count = part.least
    while starts:
        found |= starts
        starts = set() if count == part.most else _ends(part.part, text, starts) - found
        count += 1
    return found


def _holds(anchor: str, text: str, at: int) -> bool:
    if anchor in "^$":
        return at == (0 if anchor == "^" else len(text))
    return ((text[at - 1 : at] in _WORD) != (text[at : at + 1] in _WORD)) == (anchor == "b")


def _copies(part: _Part) -> int:
    if isinstance(part, _Repeat):
        return max(part.most or part.least, 1) * _copies(part.part)
    if isinstance(part, _Choice):
        return max((_copies(each) for branch in part.branches for each in branch), default=1)
    return 1


def _steps(part: _Part, length: int) -> int:
    if isinstance(part, _Repeat):
        rounds = part.least + length + 1
        return min(rounds, rounds if part.most is None else part.most) * _steps(part.part, length) + 1
    if isinstance(part, _Choice):
        return 1 + sum(_steps(each, length) for branch in part.branches for each in branch)
    return 1


def _characters(members: str, *, fold: bool, negated: bool = False) -> frozenset[str]:
    chosen = frozenset(members + members.swapcase() * fold)
    return _ASCII - chosen if negated else chosen


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._rest = pattern

    def _take(self, token: str) -> re.Match[str] | None:
        if found := re.match(token, self._rest, re.DOTALL):
            self._rest = self._rest[found.end() :]
        return found

    def choice(self, *, fold: bool, depth: int) -> _Choice:
        """The whole pattern at depth 0, else the rest of a group."""
        if depth > _DEEPEST:
            raise Malformed(f"its groups are more than {_DEEPEST} deep")
        branches: list[list[_Part]] = [[]]
        while self._rest and not self._rest.startswith(")"):
            parts = branches[-1]
            if counts := self._counts():
                if not parts or isinstance(parts[-1], _Repeat):
                    raise Malformed("a repetition follows nothing, or another repetition")
                parts.append(_Repeat(parts.pop(), *counts))
            elif self._take(r"\|"):
                branches.append([])
            elif flags := self._take(r"\(\?([imsU]*)(?:-([imsU]+))?([:)])"):
                # Without line ends in the text, and with no use for a match's extent, only i matters.
                folding = (fold or "i" in flags[1]) and "i" not in (flags[2] or "")
                if flags[3] == ":":
                    parts.append(self.choice(fold=folding, depth=depth + 1))
                else:
                    fold = folding
            elif self._take(r"\((\?P?<\w+>|(?!\?))"):
                parts.append(self.choice(fold=fold, depth=depth + 1))
            elif quoted := self._take(r"\\Q(.*?)(\\E|\Z)"):
                parts += [_characters(each, fold=fold) for each in quoted[1]]
            else:
                parts.append(self._atom(fold))
        if bool(self._take(r"\)")) != bool(depth):
            raise Malformed("its parentheses do not pair up")
        return _Choice(tuple(map(tuple, branches)))

    def _counts(self) -> tuple[int, int | None] | None:
        if sign := self._take(r"([*+?])\??"):
            return _COUNTS[sign[1]]
        # Any other brace, as in {,3} or {01}, stands for itself.
        if not (braces := self._take(r"\{(0|[1-9]\d*)(,(0|[1-9]\d*)?)?\}\??")):
            return None
        least = int(braces[1][:9])
        most = int(braces[3][:9]) if braces[3] else None if braces[2] else least
        if most is not None and most < least:
            raise Malformed(f"the counts in {braces[0]} are in the wrong order")
        return least, most

    def _atom(self, fold: bool) -> _Part:
        if self._rest.startswith("(?"):
            raise Malformed(f"Go has no group that starts with {self._rest[:4]}")
        if anchor := self._take(r"[$^]|\\[AzbB]"):
            return _Anchor(_ANCHORS[anchor[0]])
        if self._take(r"\."):
            return _ASCII
        if opening := self._take(r"\[(\^?)"):
            members = self._member(fold)  # The first may be a closing bracket.
            while not self._take(r"\]"):
                members |= self._member(fold)
            return _ASCII - members if opening[1] else members
        return self._perl_class(fold) or _characters(self._character(), fold=fold)

    def _member(self, fold: bool) -> frozenset[str]:
        if named := self._take(r"\[:(\^?)(.*?):\]"):
            if named[2] not in _POSIX:
                raise Malformed(f"Go has no class {named[0]}")
            return _characters(_POSIX[named[2]], fold=fold, negated=bool(named[1]))
        if members := self._perl_class(fold):
            return members
        low = self._character()
        high = self._character() if self._take(r"-(?=[^]])") else low
        if high < low:
            raise Malformed(f"the range {low}-{high} runs backwards")
        return _characters("".join(map(chr, range(ord(low), ord(high) + 1))), fold=fold)

    def _perl_class(self, fold: bool) -> frozenset[str] | None:
        found = self._take(r"\\([dswDSW])")
        return found and _characters(_PERL[found[1].lower()], fold=fold, negated=found[1].isupper())

    def _character(self) -> str:
        if plain := self._take(r"([^\\])|\\([^A-Za-z0-9])"):
            return plain[1] or plain[2]
        if control := self._take(r"\\([afnrtv])"):
            return _CONTROLS[control[1]]
        if code := self._take(r"\\x(?:([0-7][0-9A-Fa-f])|\{0*([0-7]?[0-9A-Fa-f])\})"):
            return chr(int(code[1] or code[2], 16))
        raise Malformed(
            f"kubejoin does not read the escape {self._rest[:2]}" if self._rest else "a [ is never closed"
        )
