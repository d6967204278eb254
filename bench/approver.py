"""Measures the approver's rate beside Kubernetes' built-in approver, its idle latency and its memory."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ipaddress import ip_address

from bench.measure import conditions, peak_mib
from bench.results import Figure, Result, Row, Target
from kubejoin.admin_options import AdminOptions
from kubejoin.kube.admin import connect_admin
from kubejoin.kube.api import Api
from kubejoin.kube.csr import CLIENT_SIGNER, SERVING_SIGNER, Csr, Csrs
from kubejoin.lab import ControlPlane, LabError
from kubejoin.lab.tokens import KUBEADM_GROUP
from kubejoin.pki.keys import PrivateKey
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.request import Subject, signing_request
from kubejoin.run import Run

SMALL, LARGE, BUILT_IN, IDLE = 500, 5000, 200, 30
KEY = PrivateKey.generate()


class Load:
    """Files requests as nodes and tokens do, over connections that stay open."""

    def __init__(self, cluster: ControlPlane, admin: Api) -> None:
        self.cluster, self.admin = cluster, admin
        self._idle: list[tuple[Api, dict[str, str | tuple[str, ...]]]] = []

    def node(self, number: int) -> None:
        addresses = [{"type": "InternalIP", "address": address_of(number)}]
        body = {"metadata": {"name": f"n{number}"}, "status": {"addresses": addresses}}
        self.admin.request_or_fail("POST", "/api/v1/nodes", body)

    def serving(self, number: int) -> Csr:
        subject = Subject.node(f"n{number}", SubjectAltNames.of([f"n{number}", address_of(number)]))
        return self._file(f"serving-{number}", subject, SERVING_SIGNER, subject.user, "system:nodes")

    def client(self, number: int) -> Csr:
        subject = Subject.node(f"c{number}")
        return self._file(
            f"client-{number}", subject, CLIENT_SIGNER, "system:bootstrap:abcdef", KUBEADM_GROUP
        )

    def _file(self, name: str, subject: Subject, signer: str, user: str, group: str) -> Csr:
        try:
            api, headers = self._idle.pop()
        except IndexError:
            headers = {"Impersonate-User": user}
            api = Api(self.admin.server, self.admin.credential, self.admin.run, impersonation=headers)
        headers.update({"Impersonate-User": user, "Impersonate-Group": group})
        csr = Csr(api.expect(Csrs(api).create(name, signing_request(subject, KEY), signer)))
        self._idle.append((api, headers))
        return csr

    def approvals(self, version: str, count: int) -> list[float]:
        """When each of the next approvals after `version` was seen."""
        seen: dict[str, float] = {}
        for event in self.admin.watch(self.cluster.csr_path, version, 300):
            if (csr := Csr(event["object"])).condition("Approved"):
                seen.setdefault(csr.name, time.monotonic())
            if len(seen) == count:
                return list(seen.values())
        raise LabError(f"only {len(seen)} of {count} requests were approved")

    def version(self) -> str:
        return str(
            self.admin.request_or_fail("GET", f"{self.cluster.csr_path}?limit=1")["metadata"][
                "resourceVersion"
            ]
        )


def address_of(number: int) -> str:
    return str(ip_address("10.1.0.1") + number)


def each(action: Callable[[int], object], numbers: range) -> None:
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(action, numbers))


@contextmanager
def loaded() -> Iterator[Load]:
    with ControlPlane() as cluster:
        cluster.stop_controller_manager()  # Signing is no part of either approver's work.
        options = AdminOptions(kubeconfig=str(cluster.admin_kubeconfig))
        with connect_admin(options, Run(None)) as admin:
            yield Load(cluster, admin)


@contextmanager
def approver(cluster: ControlPlane) -> Iterator[int]:
    argv = [sys.executable, "-m", "kubejoin", "approver", "run", "--allow-cidr=10.1.0.0/16"]
    argv += [f"--kubeconfig={cluster.admin_kubeconfig}"]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process.pid
        finally:
            process.kill()


def rate(times: list[float]) -> float:
    return (len(times) - 1) / (times[-1] - times[0])


def built_in_rate(load: Load) -> float:
    each(load.client, range(BUILT_IN))
    version = load.version()
    load.cluster.start_controller_manager("--controllers=csrapproving")
    times = load.approvals(version, BUILT_IN)
    load.cluster.stop_controller_manager()
    return rate(times)


def backlog(load: Load, count: int) -> tuple[float, float, float, list[float]]:
    """Approvals a second, seconds from the process's start, peak MiB, and then idle latencies in ms."""
    each(load.node, range(count))
    each(load.serving, range(count))
    version, started = load.version(), time.monotonic()
    with approver(load.cluster) as pid:
        times = load.approvals(version, count)
        latencies = []
        for number in range(count, count + IDLE):
            time.sleep(0.1)
            filing = time.monotonic()
            latencies.append(1000 * (load.approvals(load.serving(number).version, 1)[0] - filing))
        return rate(times), times[-1] - started, peak_mib(pid), latencies


def run() -> Result:
    with loaded() as load:
        _, small_seconds, _, _ = backlog(load, SMALL)
        theirs = built_in_rate(load)
    with loaded() as load:
        ours, seconds, memory, latencies = backlog(load, LARGE)
    growth = Figure(seconds / small_seconds, "times", f"{seconds:.1f} s and {small_seconds:.1f} s")
    faster = Target(5, of_ratio=True, at_least=True)
    rows = [
        Row("Approvals", Figure(theirs, "a second"), Figure(ours, "a second"), faster),
        Row("Idle latency", None, Figure.median(latencies, "ms"), Target(100)),
        Row(f"Peak RSS with {LARGE:,} Nodes and CSRs", None, Figure(memory, "MiB"), Target(150)),
        Row(f"Time for {LARGE:,} against {SMALL}", None, growth, Target(12)),
    ]
    return Result("Built-in approver", rows, f"Kubernetes {load.cluster.version}, one run, {conditions()}")
