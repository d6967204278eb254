"""Finds the installed kubelet, and asks it for its version."""

import os
import shutil
import sys

from kubejoin.background import Background
from kubejoin.host.programs import ProgramResult, execute

KUBELET_FOLDERS: tuple[str, ...] = (
    "/usr/bin",
    "/usr/local/bin",
    "/opt/bin",
    "/usr/sbin",
    "/usr/local/sbin",
    "/bin",
)
if sys.platform == "win32":
    KUBELET_FOLDERS = ("C:\\k",)
_LONGEST_SECONDS = 30.0

_asked_early: dict[str, Background[ProgramResult]] = {}


def find_kubelet() -> str | None:
    return shutil.which("kubelet") or shutil.which("kubelet", path=os.pathsep.join(KUBELET_FOLDERS))


def ask_version_early() -> None:
    """Starts `kubelet --version`, which is slow, so that it runs while the command line imports a join's modules.

    The next `version` takes the answer. The library does not call this: there the answer could grow stale.
    """
    if kubelet := find_kubelet():
        _asked_early[kubelet] = Background(lambda: execute([kubelet, "--version"], _LONGEST_SECONDS))


def version(kubelet: str, seconds: float) -> ProgramResult:
    if (early := _asked_early.pop(kubelet, None)) is None:
        return execute([kubelet, "--version"], min(seconds, _LONGEST_SECONDS))
    try:
        return early.result(seconds)
    except TimeoutError:
        return ProgramResult(None, "", f"it did not end within {seconds:.1f} s")
