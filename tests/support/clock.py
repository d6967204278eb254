"""Gives one process a wrong clock, with Debian's libfaketime. The host's clock is never changed."""

from datetime import timedelta

from kubejoin.lab.debian import packages

TWO_YEARS = timedelta(days=730)


def skewed(offset: timedelta) -> dict[str, str]:
    """The environment of a process whose clock is `offset` ahead. Deadlines keep the true monotonic clock."""
    [library] = packages("libfaketime").rglob("libfaketimeMT.so.1")
    return {
        "LD_PRELOAD": str(library),
        "FAKETIME": f"{int(offset.total_seconds()):+d}",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_DISABLE_SHM": "1",
        "NO_FAKE_STAT": "1",
    }
