"""Runs the host's programs within a time limit."""

import os
import re
from collections.abc import Sequence

from kubejoin.frozen import frozen

_SECRET = re.compile(r"KUBEJOIN_.*(TOKEN|TARGET|DISCOVERY_FILE|CERTIFICATE_KEY)")


@frozen
class ProgramResult:
    """`status` is None for a program that could not start or did not end; `errors` then says which."""

    status: int | None
    output: str
    errors: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    def words(self) -> list[str]:
        """What the program last said, as evidence."""
        return (self.errors.strip() or self.output.strip()).splitlines()[-5:] or [
            f"exit status {self.status}"
        ]


def inherited() -> dict[str, str]:
    """The environment for another program, which has no use for a token that came in a variable."""
    return {name: value for name, value in os.environ.items() if not _SECRET.match(name)}


def execute(argv: Sequence[str], timeout: float) -> ProgramResult:
    import subprocess

    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=min(timeout, 86400),
            env=inherited() | {"LC_ALL": "C", "SYSTEMD_COLORS": "0"},
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    except subprocess.TimeoutExpired:
        return ProgramResult(None, "", f"it did not end within {timeout:.1f} s")
    except OSError as problem:
        return ProgramResult(None, "", f"it cannot be run: {problem.strerror}")
    return ProgramResult(done.returncode, done.stdout, done.stderr)
