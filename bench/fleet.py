"""Joins 1,000 nodes at once with bound tokens, beside the time that the signer's rate limit allows."""

import gc
import multiprocessing
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import kubejoin
from bench.approver import address_of, approver, each
from bench.measure import conditions
from bench.results import Figure, Result, Row, Target
from kubejoin.cluster.binding import COLLECTION, Binding
from kubejoin.cluster.token_secret import SECRETS, StoredToken
from kubejoin.kube.admin import connect_admin
from kubejoin.kube.admission import BOUND_GROUP
from kubejoin.lab import CLUSTER_INFO, ControlPlane, LabError, wait_for
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.token import BootstrapToken
from kubejoin.run import Run

NODES, PROCESSES, TIMEOUT = 1000, 2, 600
QPS, BURST = 20, 30  # kube-controller-manager's --kube-api-qps and --kube-api-burst. Its signers share them.


class Batch(NamedTuple):
    started: float
    ended: float
    cpu: float
    faults: list[str]


def bound_tokens(cluster: ControlPlane, count: int) -> list[BootstrapToken]:
    """Stored directly: `create_token` would read every earlier binding for each new one."""
    admin = kubejoin.PrepareOptions(kubeconfig=cluster.admin_kubeconfig, bound_only=True)
    if not (report := kubejoin.prepare_cluster(admin)).ok:
        raise LabError(f"the cluster was not prepared: {report.findings}")
    tokens = [BootstrapToken.parse(f"{n:06}.{BootstrapToken.generate().secret}") for n in range(count)]

    def store(number: int) -> None:
        token = tokens[number]
        api.request_or_fail(
            "POST", SECRETS, StoredToken(token.id, token, None, groups=[BOUND_GROUP]).secret()
        )
        api.request_or_fail(
            "POST",
            COLLECTION,
            Binding(f"n{number}", SubjectAltNames.of([address_of(number)]), token.id).config_map(),
        )

    cluster.stop_controller_manager()  # It then signs cluster-info once, and not for each token.
    with connect_admin(admin, Run(None)) as api:
        each(store, range(count))
    cluster.start_controller_manager()
    last = f"jws-kubeconfig-{tokens[-1].id}"
    wait_for(lambda: last in cluster.api("GET", CLUSTER_INFO)["data"], "cluster-info to be signed")
    return tokens


def join_all(batch: Sequence[kubejoin.JoinOptions]) -> Batch:
    """A thread for each, all released at one moment."""
    sys.setswitchinterval(1)  # Otherwise each thread that waits for the interpreter's lock wakes every 5 ms.
    gc.disable()  # A real join has a small heap of its own, and would not scan those of 500 others.
    starts: list[float] = []
    gate = threading.Barrier(len(batch), lambda: starts.append(time.monotonic()))
    join = kubejoin.join

    def one(options: kubejoin.JoinOptions) -> kubejoin.Report:
        gate.wait()
        return join(options)

    with ThreadPoolExecutor(len(batch)) as pool:
        reports = list(pool.map(one, batch))
    faults = [str(report.findings[-1]) for report in reports if not report.ok]
    return Batch(starts[0], time.monotonic(), time.process_time(), faults)


def timed_joins(cluster: ControlPlane, tokens: Sequence[str], measure: str) -> Row:
    """Join a node with each of `tokens`, all at once. An approver must be running."""
    nodes = len(tokens)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as roots:
        common = kubejoin.JoinOptions(
            targets=[cluster.endpoint], pins=[cluster.pin], serving_cert="always", timeout=TIMEOUT
        )
        joins = [
            replace(
                common, token=token, node_name=f"n{n}", node_ips=[address_of(n)], root=Path(roots, f"n{n}")
            )
            for n, token in enumerate(tokens)
        ]
        with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn")) as pool:
            batches = list(pool.map(join_all, [joins[n::PROCESSES] for n in range(PROCESSES)]))
        stored = Counter(
            path.parts[-6] for path in Path(roots).glob("*/var/lib/kubelet/pki/kubelet-*-current.pem")
        )
    issued = sum("certificate" in csr["status"] for csr in cluster.csrs())
    faults = [fault for batch in batches for fault in batch.faults]
    if faults or issued != 2 * nodes or list(stored.values()) != [2] * nodes:
        raise LabError(
            f"{len(faults)} joins failed; {issued} certificates issued, {stored.total()} stored: {faults[:3]}"
        )
    seconds = max(batch.ended for batch in batches) - min(batch.started for batch in batches)
    cpu = f"none lost, {1000 * sum(batch.cpu for batch in batches) / nodes:.0f} ms of CPU each"
    floor = Figure((issued - BURST) / QPS, "s", f"{issued:,} certificates")
    return Row(measure, floor, Figure(seconds, "s", cpu), Target(1.2, of_ratio=True))


def run(nodes: int = NODES) -> Result:
    with ControlPlane() as cluster:
        tokens = [token.reveal() for token in bound_tokens(cluster, nodes)]
        with approver(cluster):
            row = timed_joins(cluster, tokens, f"{nodes:,} concurrent joins")
        return Result("The signer's limit", [row], f"Kubernetes {cluster.version}, one run, {conditions()}")
