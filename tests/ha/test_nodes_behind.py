"""Follows docs/ca-key-change.md with two real kubelets: one keeps up, and one is left behind in each phase.

The lab does the control plane's part. The kubejoin commands are those of the page, or of a finding's fix.
"""

import re
import shlex
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from support.aging import approving, minted, put_in_store
from support.approver import Site
from support.cli import kubejoin, trusting
from support.doctor import printed
from support.manual import lines
from support.node import SERVING

from kubejoin.lab import CA, CAKind, ControlPlane, LabError, wait_for

pytestmark = pytest.mark.root

GATE, PUBLISH, TRUST, RENEW, UNPUBLISH, DISTRUST = lines("ca-key-change.md")
LAGS = "cluster-info is behind"


class Change:
    def __init__(self, plane, prompt, late):
        self.plane, self.prompt, self.late = plane, prompt, late
        self.old, self.new = plane.ca, CA.create(CAKind.ECDSA)
        self.signer = plane.dir / "pki/signer.crt"
        self.split = f"--cluster-signing-cert-file={self.signer}"

    def values(self):
        config = yaml.safe_load(self.plane.admin_kubeconfig.read_text())
        config["clusters"][0]["cluster"]["server"] = f"https://{self.plane.node_endpoint}"
        (path := self.plane.dir / "gate.conf").write_text(yaml.safe_dump(config))
        return {"/etc/kubernetes/admin.conf": path, "cluster-ca.crt": self.plane.ca_file}

    def run(self, words, *more, on=None):
        values = self.values()
        return kubejoin(*(values.get(word, word) for word in words), *more, on=on or self.prompt)

    def gate(self, *expected, flags=()):
        """Wait until the findings are those with these words in their summary and evidence, and return them."""
        found = []

        def matches():
            outcome = self.run(GATE, "--probe-timeout=20s", *flags)
            found[:] = [each for each in outcome.findings if each["severity"] != "info"]
            texts = [" ".join([each["severity"], each["summary"], *each["evidence"]]) for each in found]
            chosen = [
                each
                for words in expected
                for each, text in zip(found, texts, strict=True)
                if re.search(words, text)
            ]
            return [chosen] if len(chosen) == len(found) == len(expected) else None

        try:
            return wait_for(matches, "the gate's findings", 60)[0]
        except LabError:
            pytest.fail(f"expected {expected}, and found {found}")

    def cure(self, finding, node):
        _, *words = printed(finding, FILE=self.plane.ca_file, TOKEN=self.plane.token())
        asks = "serving CSR" in finding["fix"]
        (approving(self.plane, *words, on=node) if asks else kubejoin(*words, on=node)).succeeded()


@pytest.fixture
def change():
    old = CA.create(CAKind.ECDSA, not_before=datetime.now(UTC) - timedelta(days=100))
    with ControlPlane(network=True, ca=old) as plane, ExitStack() as stack:
        nodes = [stack.enter_context(plane.worker(name, resolvable=True)) for name in ("prompt", "late")]
        for node in nodes:
            approving(plane, "join", plane.node_endpoint, *trusting(plane), on=node).succeeded()
        yield Change(plane, *nodes)


def trust_both(change):
    plane = change.plane
    plane.ca_file.write_bytes(change.old.cert_pem + change.new.cert_pem)
    log, site = plane.dir / "kube-controller-manager.log", Site(plane)

    def has_stopped():
        """The signer notices the new file by itself, and complains of it only when it has work."""
        plane.approve(name := site.serving("other", "other"))
        path = f"{plane.csr_path}/{name}"
        wait_for(lambda: complains() or plane.api("GET", path)["status"].get("certificate"), "the signer")
        if not complains():
            plane.api("DELETE", path)
        return complains()

    def complains():
        return "expected 1 certificate" in log.read_text()

    wait_for(has_stopped, "the signer to read the bundle", 90)
    stuck, request, _, nodes = change.gate(
        "error .* holds several CAs",
        "error CSR",
        "kube-root-ca.crt.* lacks",
        "2 nodes: late, prompt.* 1 of .* 2",
    )
    assert request["fix"] == stuck["fix"]
    copy = shlex.split(re.search("`(openssl .*?)`", stuck["fix"])[1])
    subprocess.run([{"BUNDLE": plane.ca_file, "FILE": change.signer}.get(w, w) for w in copy], check=True)
    plane.start_controller_manager(change.split)

    stale, _ = change.gate(f"{LAGS}.* lacks", "warning .* 2 nodes")
    assert printed(stale)[1:] == PUBLISH[:2] and printed(nodes, FILE="cluster-ca.crt")[1:] == TRUST
    assert change.run(PUBLISH).succeeded().result["ca_cert_hashes"] == [change.old.pin, change.new.pin]
    change.run(TRUST).succeeded()
    change.gate("warning .* does not trust all .* node late ")


def sign_with_the_new_key(change):
    plane, prompt = change.plane, change.prompt
    put_in_store(prompt.path("/") / SERVING, minted(change.new, "prompt", 0, dns=["prompt"], ips=[prompt.ip]))
    prompt.run("systemctl", "restart", "kubelet", check=True)
    refused, _ = change.gate("error The API server refuses .* node prompt ", "node late ")
    assert refused["fix"].startswith("Restart kube-apiserver")

    plane.ca_file.write_bytes(change.new.cert_pem + change.old.cert_pem)
    change.signer.write_bytes(change.new.cert_pem)
    plane.change_ca(change.new, change.split)
    lacks = "error The kubelet lacks the cluster's new CA.* node late .* 401 "
    change.gate(lacks, "being retired.* node prompt ", "not checked.* node prompt ", flags=["--no-direct"])
    refuses, retiring = change.gate(lacks, "warning .* being retired.* node prompt .* client certificate")
    assert printed(retiring)[1:] == RENEW
    change.cure(retiring, prompt)
    change.cure(refuses, change.late)
    change.gate("warning .* being retired.* node late .* serving certificate")


def retire_the_old_ca(change):
    plane = change.plane
    plane.ca_file.write_bytes(change.new.cert_pem)
    behind = "no longer has.* node late ", "warning .* still trusts .* node prompt "
    change.gate("kube-root-ca.crt.* no longer accepts", *behind)
    plane.start_controller_manager()
    _, locked_out, trusts = change.gate(f"{LAGS}.* still holds the retired", *behind)
    assert printed(trusts, FILE="cluster-ca.crt")[1:] == DISTRUST
    assert change.run(UNPUBLISH).succeeded().result["ca_cert_hashes"] == [change.new.pin]
    change.run(DISTRUST).succeeded()
    change.cure(locked_out, change.late)
    change.gate()


def test_the_procedure(change):
    plane = change.plane
    nodes = [node["metadata"]["uid"] for node in plane.api("GET", "/api/v1/nodes")["items"]]
    old_admin = yaml.safe_load(plane.admin_kubeconfig.read_text())
    trust_both(change)
    sign_with_the_new_key(change)
    retire_the_old_ca(change)

    assert [node["metadata"]["uid"] for node in plane.api("GET", "/api/v1/nodes")["items"]] == nodes
    old_admin["clusters"] = yaml.safe_load(plane.admin_kubeconfig.read_text())["clusters"]
    (path := plane.dir / "old.conf").write_text(yaml.safe_dump(old_admin))
    assert "logged in" in plane.kubectl("get", "--raw=/api", kubeconfig=path, check=False).stderr
