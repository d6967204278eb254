"""Reads and changes the text files that other programs and people keep under a root."""

import errno
import os
from collections.abc import Callable
from pathlib import Path

from kubejoin.findings import Malformed
from kubejoin.formats.text import decode
from kubejoin.host.files import PUBLIC, File, observe
from kubejoin.host.reading import read_file
from kubejoin.host.root import Root


def followed(root: Root, path: Path) -> Path:
    """The file that `path` leads to. It is an `OSError` if that is outside the root."""
    if root.holds_plainly(path):
        return path
    path = root.locate(str(path), root.top)
    if root.is_host and not path.is_symlink():
        return path
    real = Path(os.path.realpath(path))
    if root.folder and not real.is_relative_to(root.folder.resolve()):
        raise OSError(errno.EXDEV, f"a link on the way to it leads out of {root.folder}", str(path))
    return real if path.is_symlink() else path


def read_text(root: Root, path: Path, decoder: Callable[[bytes], str] = decode) -> str | None:
    """The text of a file, or None if there is no such file. One that cannot be read is `Malformed`."""
    try:
        path = followed(root, path)
        if not path.exists() or str(path) == os.devnull:
            return None
        if not path.is_file():  # Opening a pipe would wait for ever.
            raise Malformed("it is not a regular file")
    except OSError as problem:
        raise Malformed(f"it cannot be read ({problem.strerror})") from None
    except Malformed:
        raise
    except ValueError:
        raise Malformed("its name is not a valid path") from None
    return decoder(read_file(path))


def with_text(root: Root, path: Path, text: str) -> File:
    """The file that `path` leads to, with new text. Its mode, its owner and its unchanged lines stay."""
    old = observe(followed(root, path))
    if not isinstance(old, File):
        return File(old.path, text.encode(), PUBLIC)
    return File(old.path, _with_original_formatting(old.content, text), old.mode, old.owner)


def _with_original_formatting(old: bytes, text: str) -> bytes:
    """Keeps line ends, and comments in a code page. UTF-16 and UTF-32 become UTF-8."""
    from difflib import SequenceMatcher

    kept, before, after = old.splitlines(keepends=True), _lines(decode(old)), _lines(text)
    if b"\0" in old or len(kept) != len(before):
        return text.encode()
    line_end = "\r\n" if b"\r\n" in old else "\n"
    return b"".join(
        b"".join(kept[start:end] if kind == "equal" else [])
        or b"".join(after[first:last]).replace(b"\n", line_end.encode())
        for kind, start, end, first, last in SequenceMatcher(None, before, after).get_opcodes()
    )


def _lines(text: str) -> list[bytes]:
    return text.encode().splitlines(keepends=True)
