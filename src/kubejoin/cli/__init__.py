"""The command line: parse, call the library, render."""

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from kubejoin.cli.overview import overview


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words in (["--help"], ["-h"]) and _printed(overview() + "\n"):
        sys.exit(0)
    from kubejoin.cli.root import run  # Importing click takes longer than all the rest of --help.

    sys.exit(run(words))


def _printed(text: str) -> bool:
    """False where standard output takes nothing. The usual path then reports why."""
    data = text.encode()
    try:
        return os.write(1, data) == len(data)
    except OSError:
        return False
