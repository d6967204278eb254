"""Joins 1,000 machines at once with one pool token, against two replicas of the approver."""

import kubejoin
from bench.approver import address_of, approver
from bench.fleet import NODES, timed_joins
from bench.measure import conditions, peak_mib
from bench.results import Figure, Result, Row, Target
from kubejoin.lab import ControlPlane, LabError


def run(nodes: int = NODES) -> Result:
    with ControlPlane() as cluster:
        admin = {"kubeconfig": cluster.admin_kubeconfig}
        rules = {"pool": "bench", "allow_name": "n[0-9]+", "allow_cidrs": ["10.1.0.0/16"], "max_nodes": nodes}
        if not (made := kubejoin.create_token(kubejoin.TokenOptions(**admin, **rules))).ok:
            raise LabError(f"the pool was not made: {made.findings}")
        with approver(cluster) as first, approver(cluster) as second:
            joins = timed_joins(cluster, [made.result["token"]] * nodes, f"{nodes:,} machines on one token")
            memory = max(peak_mib(first), peak_mib(second))
        bindings = kubejoin.list_bindings(kubejoin.AdminOptions(**admin)).result["bindings"]
        if {each["node"]: each["ips"] for each in bindings} != {
            f"n{n}": [address_of(n)] for n in range(nodes)
        }:
            raise LabError("the bindings are not one for each machine, with its own address")
        rows = [joins, Row("Peak RSS of the larger replica", None, Figure(memory, "MiB"), Target(150))]
        return Result("The signer's limit", rows, f"Kubernetes {cluster.version}, one run, {conditions()}")
