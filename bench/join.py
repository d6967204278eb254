"""Compares kubejoin join with kubeadm join on fresh lab workers. Needs root."""

import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

from bench.measure import conditions, peak_mib
from bench.results import Figure, Result, Row, Target
from kubejoin.lab import ControlPlane, LabError, wait_for

TOOLS = {"kubeadm": ["kubeadm"], "kubejoin": [sys.executable, "-m", "kubejoin"]}
MEASURES = [("Client certificate on disk", "s", 0.5), ("Node Ready", "s", 0.75), ("Peak RSS", "MiB", 1.0)]
CERTIFICATE = "/var/lib/kubelet/pki/kubelet-client-current.pem"


class Sample(NamedTuple):
    certificate: float
    ready: float
    memory: float


def is_ready(cluster: ControlPlane, name: str) -> bool:
    node = cluster.api("GET", f"/api/v1/nodes/{name}", check=False)
    found = node["status"].get("conditions", []) if node["kind"] == "Node" else []
    return any((each["type"], each["status"]) == ("Ready", "True") for each in found)


def measure(cluster: ControlPlane, tool: str, name: str, token: str) -> Sample:
    line = ["join", cluster.node_endpoint, "--token", token, "--discovery-token-ca-cert-hash", cluster.pin]
    with cluster.worker(name, resolvable=True) as worker, tempfile.TemporaryFile("w+") as log:
        # The kubelet that starts at boot would otherwise take CPU from the join.
        wait_for(lambda: "Failed with result" in worker.kubelet_log(), "the unjoined kubelet to exit")
        certificate = ready = memory = asked = 0.0
        started = time.monotonic()
        process = worker.popen(*TOOLS[tool], *line, stdout=log, stderr=subprocess.STDOUT)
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


def run(pairs: int = 21) -> Result:
    samples: dict[str, list[Sample]] = {tool: [] for tool in TOOLS}
    # The cluster does not ask for serving certificates, so both tools do the same work.
    with ControlPlane(network=True, advertise_kubelet_ca=False) as cluster:
        token = cluster.token()
        for pair in range(pairs + 1):
            for tool in sorted(TOOLS, reverse=bool(pair % 2)):
                sample = measure(cluster, tool, f"{tool}-{pair}", token)
                print(pair or "warm-up", tool, *(f"{value:.2f}" for value in sample), file=sys.stderr)
                if pair:
                    samples[tool].append(sample)
    rows = []
    for column, (label, unit, limit) in enumerate(MEASURES):
        theirs, ours = (Figure.median([sample[column] for sample in samples[tool]], unit) for tool in TOOLS)
        rows.append(Row(label, theirs, ours, Target(limit, of_ratio=True)))
    return Result("kubeadm", rows, f"Kubernetes {cluster.version}, {pairs} pairs, {conditions()}")
