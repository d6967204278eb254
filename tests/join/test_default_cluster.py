"""A plain join to a cluster as `kubeadm init` leaves it: self-signed kubelets, and no approver."""

import pytest
from support.cli import kubejoin, trusting

from kubejoin.lab import ControlPlane

pytestmark = pytest.mark.root


def test_no_join_mentions_repair_and_status_agrees():
    unverified = {"advertise_kubelet_ca": False, "apiserver_args": ["--kubelet-certificate-authority="]}
    with ControlPlane(network=True, **unverified) as cluster, cluster.worker("plain") as worker:
        line = ["join", cluster.node_endpoint, *trusting(cluster)]
        first, status, again = (kubejoin(*words, on=worker).succeeded() for words in (line, ["status"], line))
    for outcome in (first, status, again):
        assert [(f["severity"], f["cause"]) for f in outcome.findings] == [
            ("info", "serving-cert-self-signed")
        ]
    assert "repair" not in first.out + first.err + again.out + again.err
