"""Turning bytes into text. Whatever release 0.1.0 opened still opens, with the same result."""

import codecs
import gzip
import io
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from kubejoin.doctor.log.reading import Source
from kubejoin.findings import Malformed
from kubejoin.formats import documents
from kubejoin.formats.text import decode, decode_unicode

UNICODE = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
ASCII = st.text(st.sampled_from([*map(chr, range(32, 127)), "\t"]), max_size=30)
ANY = st.text(st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufeff\ufffe"), max_size=20)
WESTERN = st.text(bytes(range(128, 256)).decode("cp1252", "ignore"), max_size=8)


def released_encoding(data):
    for mark, name in (
        (codecs.BOM_UTF32_LE, "utf-32"),
        (codecs.BOM_UTF32_BE, "utf-32"),
        (codecs.BOM_UTF16_LE, "utf-16"),
        (codecs.BOM_UTF16_BE, "utf-16"),
    ):
        if data.startswith(mark):
            return name
    return ("utf-16-be" if data[0] == 0 else "utf-16-le") if data[:2].count(0) == 1 else None


def released_decode(data):
    """What release 0.1.0 made of a file, or None if it refused it."""
    encoding = released_encoding(data)
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        text = "\0" if encoding else data.decode("cp1252", "replace")
    return None if "\0" in text else re.sub("\r\n?", "\n", text.lstrip("\ufeff").rstrip("\x1a"))


@st.composite
def texts(draw, words):
    lines = draw(st.lists(st.tuples(ASCII, words).map("".join), max_size=6))
    return draw(st.sampled_from(["\n", "\r\n", "\r"])).join(lines) + draw(st.sampled_from(["", "\n", "\x1a"]))


@settings(max_examples=500)
@given(texts(ANY), st.sampled_from(UNICODE), st.sampled_from(["", "\ufeff"]))
def test_a_unicode_file_reads_as_it_did(text, encoding, mark):
    assume(mark or text[:2].isascii())  # Without a mark, only ASCII at the start shows the encoding.
    data = (mark + text).encode(encoding)
    assert decode(data) == released_decode(text.encode())
    assert released_decode(data) in (None, decode(data))  # It refused UTF-32 without a mark.


@settings(max_examples=400)
@given(texts(WESTERN))
def test_a_file_in_the_western_code_page_reads_as_it_did(text):
    assume((before := released_decode(data := text.encode("cp1252"))) is not None)
    assert decode(data) == before


@pytest.mark.parametrize(
    ("encoding", "comment"),
    [
        ("cp932", "\u8a2d\u5b9a\u3001\u3067\u3059"),
        ("cp1251", "\u040c\u0443\u0431 \u0452"),
        ("gbk", "\u914d\u7f6e"),
    ],
)
def test_a_comment_in_another_code_page_is_still_a_comment(encoding, comment):
    assert documents.load(f"# {comment}\na: 1\n".encode(encoding)) == {"a": "1"}


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(b"a: 1\n", mtime=0),
        b"\x7fELF\x02\x01\x01" + bytes(9),
        b"\x89PNG\r\n\x1a\n\0\0\0\r",
        bytes(64),
    ],
    ids=["gzip", "elf", "png", "zeros"],
)
def test_binary_data_is_refused_by_name(data):
    with pytest.raises(Malformed, match="binary data"):
        decode(data)


@settings(max_examples=200)
@given(texts(ANY), st.sampled_from(UNICODE), st.sampled_from(["", "\ufeff"]))
def test_a_log_reads_the_same_in_every_encoding(text, encoding, mark):
    text = "Started. " + text
    assert list(Source(io.BytesIO((mark + text).encode(encoding)))) == list(Source(io.BytesIO(text.encode())))


@pytest.mark.parametrize("hole", [2, 3, 4, 5, 6, 7, 5000])
def test_a_log_that_starts_with_the_hole_of_a_rotation(hole):
    assert "".join(Source(io.BytesIO(bytes(hole) + "Started, caf\xe9.\n".encode()))) == "Started, caf\xe9.\n"


@given(texts(ANY), st.sampled_from(UNICODE))
def test_both_decoders_agree_on_unicode(text, encoding):
    data = ("\ufeff" + text).encode(encoding)
    assert decode_unicode(data) == decode(data)
