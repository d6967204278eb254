"""The shared clusters, and an environment that is the same on every machine."""

import itertools
import os
from collections.abc import Iterator

import pytest
from hypothesis import HealthCheck, settings

from kubejoin.lab import ControlPlane, LabError, Worker, cache, preinstall

settings.register_profile(
    "kubejoin", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("kubejoin")

_worker_numbers = itertools.count(1)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--no-lab", action="store_true", help="leave out the tests that need the lab's programs")
    parser.addoption("--chaos-seeds", default="0:4", metavar="FIRST:END", help="the seeds of the chaos test")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("--no-lab"):
        config.hook.pytest_deselected(items=[item for item in items if _needs_lab(item)])
        items[:] = [item for item in items if not _needs_lab(item)]
    # Each process takes a file at a time. With the slow files first, they all end together.
    slow = {item.path for item in items if _is_slow(item)}
    items.sort(key=lambda item: item.path not in slow)


def _is_slow(item: pytest.Item) -> bool:
    return bool(item.get_closest_marker("root") or item.get_closest_marker("lab"))


def _needs_lab(item: pytest.Item) -> bool:
    return _is_slow(item) or not {"cluster", "net_cluster"}.isdisjoint(item.fixturenames)


def pytest_sessionstart(session: pytest.Session) -> None:
    if session.config.getoption("--no-lab"):
        # A test that starts a cluster of its own shows it by looking for the programs.
        cache.cache_dir = lambda: pytest.skip("needs the lab's programs")
    else:
        try:
            preinstall()  # Downloads may need the proxy variables, so they come first.
        except LabError as error:
            pytest.exit(str(error), returncode=1)
    for name in list(os.environ):
        ours = name.startswith("KUBEJOIN_") and name != "KUBEJOIN_LAB_CACHE"
        if ours or name == "KUBECONFIG" or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ["KUBERC"] = "off"  # A developer's own policy on plug-ins.
    # Many clusters run at once. With one thread each, their programs do the same work on far less CPU.
    os.environ["GOMAXPROCS"] = "1"


def _require_root() -> None:
    if os.geteuid() != 0:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("needs root, to run a real kubelet in its own namespaces")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("root"):
        _require_root()


@pytest.fixture(scope="session")
def cluster() -> Iterator[ControlPlane]:
    """A kubeadm cluster on loopback. It is shared: restore what you change."""
    with ControlPlane() as control_plane:
        yield control_plane


@pytest.fixture(scope="session")
def net_cluster() -> Iterator[ControlPlane]:
    """A kubeadm cluster that workers can join, and that verifies kubelets. It is shared too."""
    _require_root()
    with ControlPlane(network=True) as control_plane:
        yield control_plane


@pytest.fixture
def worker(net_cluster: ControlPlane) -> Iterator[Worker]:
    """A new machine on `net_cluster`'s network. Its Node and pods are deleted afterwards."""
    with net_cluster.worker(f"worker-{next(_worker_numbers)}") as machine:
        yield machine
    pods = f"/api/v1/namespaces/default/pods?fieldSelector=spec.nodeName={machine.name}"
    net_cluster.api("DELETE", pods, {"gracePeriodSeconds": 0})
    net_cluster.api("DELETE", f"/api/v1/nodes/{machine.name}", check=False)
