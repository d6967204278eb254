"""Kubernetes, etcd and Helm, installed from conda-forge."""

import asyncio
import re
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .cache import cache_dir, cached
from .errors import LabError
from .threads import in_new_thread

DEFAULT_VERSION = "1.34"
TESTED_VERSIONS = {"1.34": "1.34.3", "1.33": "1.33.4", "1.25": "1.25.3", "1.18": "1.18.8"}
ETCD_VERSION = "3.4.16"
HELM_VERSIONS = {4: "4.2.0", 3: "3.19.0"}


@dataclass(frozen=True)
class Programs:
    """One Kubernetes release. kubectl is always the default release's: old ones have no package of it."""

    version: str
    etcd: Path
    apiserver: Path
    controller_manager: Path
    scheduler: Path
    kubeadm: Path
    kubelet: Path
    kubectl: Path

    @property
    def minor(self) -> int:
        return int(self.version.split(".")[1])


def programs(version: str = DEFAULT_VERSION) -> Programs:
    """The programs of a release such as "1.34" or "1.32.3", installed on first use."""
    if not re.fullmatch(r"1\.\d+(\.\d+)?", version):
        raise LabError(f"{version!r} is not a Kubernetes version such as 1.34 or 1.34.3")
    server = _package("kubernetes-server", TESTED_VERSIONS.get(version, version))
    (record,) = (server / "conda-meta").glob("kubernetes-server-*.json")
    return Programs(
        version=record.name.split("-")[2],
        etcd=_package("etcd", ETCD_VERSION) / "bin/etcd",
        apiserver=server / "bin/kube-apiserver",
        controller_manager=server / "bin/kube-controller-manager",
        scheduler=server / "bin/kube-scheduler",
        kubeadm=server / "bin/kubeadm",
        kubelet=server / "bin/kubelet",
        kubectl=_package("kubernetes-client", TESTED_VERSIONS[DEFAULT_VERSION]) / "bin/kubectl",
    )


def helm_program(major: int = 4) -> Path:
    """The pinned release of Helm 4 or Helm 3, installed on first use."""
    return _package("kubernetes-helm", HELM_VERSIONS[major]) / "bin/helm"


def _package(name: str, version: str) -> Path:
    return cached(f"{name}-{version}", partial(_install, f"{name}={version}"))


def _install(spec: str, target: Path, scratch: Path) -> None:
    try:
        import rattler
    except ImportError as error:
        raise LabError(
            "the lab needs py-rattler; in kubejoin's checkout, run: pip install '.[lab]'"
        ) from error

    async def solve_and_install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=cache_dir() / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, target, cache_dir=scratch / "packages", show_progress=sys.stderr.isatty()
        )

    try:
        # A thread of its own, because the caller's may already run an event loop.
        in_new_thread(lambda: asyncio.run(solve_and_install()))
    except Exception as error:  # rattler's exceptions share no base class
        raise LabError(f"could not install {spec} from conda-forge: {error}") from error
