"""These tests take what is in dist/. `make test-dist` builds it first."""

import os
import subprocess
from unittest.mock import patch

import pytest

from release.architectures import AMD64, ARM64

# pytest reads this file before the session starts, which is when the proxy variables are removed.
_PROXIES = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}


@pytest.fixture
def download_settings():
    """A `with` block in which packages can be fetched."""
    return lambda: patch.dict(os.environ, _PROXIES)


def _unpacked(architecture, directory):
    subprocess.run(["tar", "-xf", architecture.bundle, "-C", directory], check=True)
    return directory / "kubejoin/kubejoin"


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """The program of the unpacked amd64 bundle."""
    return _unpacked(AMD64, tmp_path_factory.mktemp("amd64"))


@pytest.fixture(scope="session")
def arm_bundle(tmp_path_factory):
    return _unpacked(ARM64, tmp_path_factory.mktemp("arm64"))
