"""Text as people save and paste it."""

import json
from functools import cache
from typing import TYPE_CHECKING

from kubejoin.findings import Malformed

if TYPE_CHECKING:
    from bs4.dammit import UnicodeDammit

# Quotes, a shell's line continuation, and the invisible characters that chat programs add.
_PADDING = " \t\r\n\"'`\\\u2018\u2019\u201c\u201d\u00a0\u200b\ufeff"


def decode(data: bytes) -> str:
    """The text of a file, with LF line ends.

    It may be UTF-8, UTF-16 or UTF-32, with or without a byte order mark, or in a Windows code page.
    """
    return _tidied(_decoder()(data, user_encodings=[json.detect_encoding(data), "cp1252"]).unicode_markup)


def decode_unicode(data: bytes) -> str:
    """Like `decode`, for formats in which a code page's letters have no meaning: PEM, and systemd's files.

    Those letters become U+FFFD. A join reads only such files before it has its certificate.
    """
    return _tidied(data.decode(json.detect_encoding(data), "replace"))


@cache
def _decoder() -> "type[UnicodeDammit]":
    """It is slow to import, and so is `logging`."""
    import logging

    from bs4.dammit import UnicodeDammit

    # The library never prints, and Beautiful Soup would, about a byte that no encoding has.
    logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())
    return UnicodeDammit


def _tidied(text: str | None) -> str:
    if text is None or "\0" in text:
        raise Malformed("it is binary data, not text")
    # Ctrl-Z is the end mark that `copy` on Windows appends.
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def unpadded(pasted: str) -> str:
    """A pasted value without the spaces, quotes and line ends that came along."""
    return pasted.strip(_PADDING)
