"""Many joins at once, with one token, against a real API server that throttles them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.admin import csr_names
from support.cli import NODE_IP
from support.node import CLIENT, certificate

from kubejoin import JoinOptions, join
from kubejoin.lab import CAKind, ControlPlane


@pytest.fixture(scope="module")
def cluster():
    with ControlPlane(ca=CAKind.ECDSA, controller_args=["--kube-api-qps=500"]) as own:
        yield own


def test_200_joins_share_a_token_under_throttling(cluster, tmp_path):
    token, nodes = cluster.token(), [f"many-{number}" for number in range(200)]
    cluster.api("DELETE", cluster.csr_path)
    limits = ["--max-requests-inflight=2", "--max-mutating-requests-inflight=2"]
    with cluster.extra_apiserver("--enable-priority-and-fairness=false", *limits) as server:

        def one(name):
            trust = {"targets": [server.endpoint], "token": token, "pins": [cluster.pin]}
            node = {"node_name": name, "node_ips": [NODE_IP], "root": tmp_path / name}
            return join(JoinOptions(**trust, **node, timeout=240))

        with ThreadPoolExecutor(len(nodes)) as pool:
            reports = list(pool.map(one, nodes))
        statuses = [event.get("responseStatus", {}).get("code") for event in server.audit()]
    assert [report.findings for report in reports if not report.ok] == []
    assert 429 in statuses
    assert len(csr_names(cluster)) == len(nodes)
    for name in nodes:
        assert f"CN=system:node:{name}" in certificate(tmp_path / name / CLIENT).subject.rfc4514_string()
