"""Runs the kubeadm that is installed on this host."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from kubejoin.findings import Failure
from kubejoin.formats.version import Release
from kubejoin.host import processes
from kubejoin.host.kubelet_binary import KUBELET_FOLDERS
from kubejoin.host.programs import execute
from kubejoin.run import Run
from kubejoin.systems.kubeadm.join_failure import why_it_failed

_VERSION_SECONDS = 30.0


def installed_kubeadm(run: Run) -> Release | None:
    answer = execute([_program(), "version", "-o", "short"], min(run.left(), _VERSION_SECONDS))
    return Release.find(answer.output) if answer.ok else None


def join(configuration: Path, ignore: Sequence[str], run: Run) -> None:
    """The whole join, since the names and the order of its phases differ between releases."""
    checks = ["all"] if "all" in map(str.lower, ignore) else ignore
    flags = [f"--ignore-preflight-errors={','.join(checks)}"] if checks else []
    _must(["join", "--config", str(configuration), *flags], run)


def mark_the_node(configuration: Path, run: Run) -> None:
    """The one phase that follows etcd's in every release."""
    _must(["join", "phase", "control-plane-join", "mark-control-plane", "--config", str(configuration)], run)


def end_earlier(configuration: Path, run: Run) -> None:
    """A kubejoin that was killed leaves its kubeadm running."""
    for process in processes.run_by_root("kubeadm"):
        if str(configuration) in process.arguments:
            processes.end(process, gently=False)
            while processes.is_running(process) and run.left():
                run.sleep(0.05)


def _program() -> str:
    return (
        shutil.which("kubeadm") or shutil.which("kubeadm", path=os.pathsep.join(KUBELET_FOLDERS)) or "kubeadm"
    )


def _must(arguments: Sequence[str], run: Run) -> None:
    outcome = execute([_program(), *arguments], run.left())
    for line in outcome.output.splitlines():
        run.detail("kubeadm", line)
    if not outcome.ok:
        raise Failure(why_it_failed(outcome))
