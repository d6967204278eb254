"""Text as people save and paste it."""

import json
import logging

from kubejoin.findings import Malformed

# Quotes, a shell's line continuation, and the invisible characters that chat programs add.
_PADDING = " \t\r\n\"'`\\\u2018\u2019\u201c\u201d\u00a0\u200b\ufeff"


# The library never prints, and Beautiful Soup would, about a byte that no encoding has.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def decode(data: bytes) -> str:
    """The text of a file, with LF line ends.

    It may be UTF-8, UTF-16 or UTF-32, with or without a byte order mark, or in a Windows code page.
    """
    from bs4.dammit import UnicodeDammit  # It is slow to import, and --help does not need it.

    text = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise Malformed("it is binary data, not text")
    # Ctrl-Z is the end mark that `copy` on Windows appends.
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def unpadded(pasted: str) -> str:
    """A pasted value without the spaces, quotes and line ends that came along."""
    return pasted.strip(_PADDING)
