"""What each pattern finds, or that it is refused, is as in Go 1.26."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.findings import Malformed
from kubejoin.formats.go_regexp import GoRegexp

READ = [
    (r"^node-", "node-1.example.com", "a.node-1"),
    (r"example", "node-1.example.com", "node-1.EXAMPLE.com"),
    (r"^node-[[:digit:]]+\.example\.com$", "node-12.example.com", "node-d.example.com"),
    (r"^[^[:^alpha:]x]+\z", "aB", "ax"),
    (r"^[:digit:]$", "g", "1"),
    (r"^a|b$", "xb", "ba"),
    (r"\Aa(?i)b|c", "C", "Ab"),
    (r"^(?i:a(?-i)b)c", "Abc", "ABc"),
    (r"(?i)^[^a]$", "b", "A"),
    (r"(?i)^[[:^lower:]]$", "1", "A"),
    (r"^\Qa.b\E+$", "a.bb", "axb"),
    (r"^a{,2}$|^b{02}$|^c{2,3}?$", "ccc", "aa"),
    (r"^[]a-]+$", "a-", "b"),
    (r"^[\w-.]+$", "a-b.c", "a/b"),
    (r"^[a&&b]$", "a", "c"),
    (r"^(?P<a>\x61)(?<b>\x{62})(?sU)\b.\B", "ab--", "ab-c"),
    (r"^(|a)*(b*)+$", "aab", "aba"),
    (r"^([a-z0-9]+-?)+\.example\.com$", "a-b.example.com", "a" * 63 + ".example.org"),
]
NOT_GO = [
    *(r"(?=a)", r"(?<!a)b", r"(?#a)", r"(?x)a", r"(?i-)a", r"(a)\1", r"a\Z", r"\u0061", r"[\b]", "a\\"),
    *("a++", "a{2}{3}", "*a", "a|?", "a{1001}", "(a{40}){40}", "a{2,1}", "a{" + "9" * 5000 + "}"),
    *("(a", "a)", "[a", "[]", "[b-a]", "[[:number:]]", r"[a-\d]"),
]
ONLY_GO = [r"\pL", r"[\p{Greek}]", r"\141", "(?i)\u212a", r"(?i)\x{212a}", "(" * 60 + ")" * 60]


@pytest.mark.parametrize(("pattern", "found", "not_found"), READ)
def test_a_pattern_means_what_it_means_in_go(pattern, found, not_found):
    assert [GoRegexp.parse(pattern).found_in(text) for text in (found, not_found)] == [True, False]


@pytest.mark.parametrize("pattern", [*NOT_GO, *ONLY_GO], ids=lambda pattern: pattern[:20])
def test_any_other_is_refused(pattern):
    with pytest.raises(Malformed):
        GoRegexp.parse(pattern)


SHARED_SYNTAX = st.recursive(
    st.sampled_from(["a", "b", r"\.", ".", "[^a]", "[a-b]", r"\w", "^", "$", r"\b", ""]),
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("({}|{})".format, inner, inner)
        | st.builds("({}){}".format, inner, st.sampled_from(["*", "+", "?", "{2}", "{1,2}", "{2,}"]))
    ),
    max_leaves=6,
)


@given(SHARED_SYNTAX, st.text("ab.", min_size=1, max_size=6))
def test_it_agrees_with_python_where_their_syntax_is_the_same(pattern, text):
    for each in (pattern, f"^(?:{pattern})$"):
        assert GoRegexp.parse(each).found_in(text) == bool(re.search(each, text))
