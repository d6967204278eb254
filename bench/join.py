"""Compares kubejoin join with kubeadm join on fresh lab workers. Needs root."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from bench.measure import conditions, installed, peak_mib
from bench.results import Figure, Result, Row, Target
from kubejoin.lab import ControlPlane, LabError, wait_for
from kubejoin.lab.conda import programs

PAIRS = 31
HELP_PAIRS = 101
MEASURES = [("Client certificate on disk", "s", 0.35), ("Node Ready", "s", 0.6), ("Peak RSS", "MiB", 0.7)]
CERTIFICATE = "/var/lib/kubelet/pki/kubelet-client-current.pem"


class Sample(NamedTuple):
    certificate: float
    ready: float
    memory: float


def is_ready(cluster: ControlPlane, name: str) -> bool:
    node = cluster.api("GET", f"/api/v1/nodes/{name}", check=False)
    found = node["status"].get("conditions", []) if node["kind"] == "Node" else []
    return any((each["type"], each["status"]) == ("Ready", "True") for each in found)


def measure(cluster: ControlPlane, tool: str | Path, name: str, token: str) -> Sample:
    line = ["join", cluster.node_endpoint, "--token", token, "--discovery-token-ca-cert-hash", cluster.pin]
    with cluster.worker(name, resolvable=True) as worker, tempfile.TemporaryFile("w+") as log:
        # The kubelet that starts at boot would otherwise take CPU from the join.
        wait_for(lambda: "Failed with result" in worker.kubelet_log(), "the unjoined kubelet to exit")
        certificate = ready = memory = asked = 0.0
        started = time.monotonic()
        process = worker.popen(tool, *line, stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None or not ready or process.returncode:
            now = time.monotonic() - started
            if process.returncode or now > 120:
                log.seek(0)
                raise LabError(f"{tool} did not bring {name} to Ready:\n{log.read()}")
            memory = max(memory, peak_mib(process.pid))
            if not certificate and worker.path(CERTIFICATE).exists():
                certificate = now
            if certificate and not ready and now - asked > 0.05:
                asked, ready = now, now if is_ready(cluster, name) else 0.0
            time.sleep(0.01)
    cluster.api("DELETE", f"/api/v1/nodes/{name}")
    return Sample(certificate, ready, memory)


def help_row(kubejoin: Path) -> Row:
    lines = [(programs().kubeadm, "version"), (kubejoin, "--help")]
    times: dict[tuple[Path, str], list[float]] = {line: [] for line in lines}
    for pair in range(HELP_PAIRS + 1):
        for line in reversed(lines) if pair % 2 else lines:
            started = time.perf_counter()
            subprocess.run(line, stdout=subprocess.DEVNULL, check=True)
            times[line].append((time.perf_counter() - started) * 1000)
    theirs, ours = (Figure.median(times[line][1:], "ms") for line in lines)
    return Row("`--help`, beside `kubeadm version`", theirs, ours, Target(1.5, of_ratio=True))


def run() -> Result:
    with installed() as kubejoin:
        rows = [*join_rows({"kubeadm": "kubeadm", "kubejoin": kubejoin}, PAIRS), help_row(kubejoin)]
    return Result("kubeadm", rows, f"Kubernetes {programs().version}, {PAIRS} pairs, {conditions()}")


def join_rows(tools: dict[str, str | Path], pairs: int) -> list[Row]:
    samples: dict[str, list[Sample]] = {tool: [] for tool in tools}
    # The cluster does not ask for serving certificates, so both tools do the same work.
    with ControlPlane(network=True, advertise_kubelet_ca=False) as cluster:
        token = cluster.token()
        for pair in range(pairs + 1):
            for tool in sorted(tools, reverse=bool(pair % 2)):
                sample = measure(cluster, tools[tool], f"{tool}-{pair}", token)
                print(pair or "warm-up", tool, *(f"{value:.2f}" for value in sample), file=sys.stderr)
                if pair:
                    samples[tool].append(sample)
    rows = []
    for column, (label, unit, limit) in enumerate(MEASURES):
        theirs, ours = (Figure.median([sample[column] for sample in samples[tool]], unit) for tool in tools)
        rows.append(Row(label, theirs, ours, Target(limit, of_ratio=True)))
    return rows
