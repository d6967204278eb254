import ctypes
import shutil

import pytest
from support.windows import ADDRESS
from windows.wine import windows

from kubejoin.lab import netlink

CLONE_NEWNET = 0x40000000


@pytest.fixture(scope="session", autouse=True)
def own_network():
    """From here on, the tests and all that they start are in a network in which ADDRESS is the machine's."""
    if ctypes.CDLL(None).unshare(CLONE_NEWNET):
        pytest.fail("needs root, for a network namespace")
    netlink.set_up("lo")
    netlink.add_address("lo", f"{ADDRESS}/32")


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    with windows(tmp_path_factory.mktemp("wine")) as started:
        yield started


@pytest.fixture
def pc(machine):
    """The machine, with nothing of Kubernetes on drive C."""
    yield machine
    for name in ("k", "var", "etc", "CalicoWindows"):
        shutil.rmtree(machine.c / name, ignore_errors=True)
