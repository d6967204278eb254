import pytest
from support.approver import Site

from kubejoin.lab import ControlPlane


@pytest.fixture(scope="package")
def site():
    """A kubeadm cluster on loopback that is ready for the approver."""
    with ControlPlane() as cluster:
        prepared = Site(cluster)
        prepared.admin("cluster", "prepare")
        yield prepared
