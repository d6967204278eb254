"""Filling the cache ahead of the tests, which use no network."""

import os
import shutil

from .bootstrap import system_root
from .conda import HELM_VERSIONS, TESTED_VERSIONS, helm_program, programs
from .debian import packages, promtool_program
from .images import control_plane_archive

SSH_PACKAGES = ("openssh-server", "sshpass", "sudo")
"""The `packages` of a machine that runs Ansible, or that Ansible manages."""


def preinstall(*, fleet: bool = False) -> None:
    """Install every tested release, Helm, libfaketime, promtool and, for root, the machines' images and systems.

    `fleet` adds what only the slow tests of fleets and guides need.
    """
    for version in TESTED_VERSIONS:
        programs(version)
    for major in HELM_VERSIONS:
        helm_program(major)
    if shutil.which("apt-get"):
        packages("libfaketime")
        promtool_program()
    if os.geteuid() == 0:
        control_plane_archive(programs())
        system_root()
        system_root(["puppet-agent"])
        system_root(SSH_PACKAGES)
        if fleet:
            system_root(["cloud-init"])
            system_root(["prometheus", "prometheus-node-exporter"])
