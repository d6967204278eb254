"""Filling the cache ahead of the tests, which use no network."""

import os
import shutil

from .bootstrap import system_root
from .conda import TESTED_VERSIONS, programs
from .debian import packages
from .images import control_plane_archive


def preinstall() -> None:
    """Install every tested release, libfaketime and, for root, the images and the systems of the machines."""
    for version in TESTED_VERSIONS:
        programs(version)
    if shutil.which("apt-get"):
        packages("libfaketime")
    if os.geteuid() == 0:
        control_plane_archive(programs())
        system_root()
        system_root(["puppet-agent"])
