"""Filling the cache ahead of the tests, which use no network."""

import os

from .bootstrap import system_root
from .conda import TESTED_VERSIONS, programs


def preinstall() -> None:
    """Install every tested release and, for root, the workers' system, with and without Puppet."""
    for version in TESTED_VERSIONS:
        programs(version)
    if os.geteuid() == 0:
        system_root()
        system_root(["puppet-agent"])
