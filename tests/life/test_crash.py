"""Kills each writing command between every two file operations, and at random times."""

import base64
import http.client
import itertools
import json
import random
import shutil
import signal
import ssl
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from support.cli import files_under, into, trusting
from support.forks import run_forked
from support.node import CA, CLIENT, CONFIG, FLAGS, KUBECONFIG, SERVING, certificate, load

from kubejoin.lab import CAKind, ControlPlane

pytestmark = pytest.mark.lab

NAME = "crash"
RECORD = "var/lib/kubejoin/record.json"
PENDING = "var/lib/kubejoin/private/pending"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
KILLED = -signal.SIGKILL


@contextmanager
def self_approving_cluster():
    with ControlPlane(ca=CAKind.ECDSA, controller_args=["--kube-api-qps=500"]) as cluster:
        rule = {
            "apiGroups": ["certificates.k8s.io"],
            "resources": ["certificatesigningrequests/approval", "signers"],
            "verbs": ["update", "approve"],
        }
        named = {"metadata": {"name": "approver"}}
        cluster.api("POST", f"{RBAC}/clusterroles", named | {"rules": [rule]})
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": "approver"},
            "subjects": [{"kind": "Group", "name": "system:nodes"}],
        }
        cluster.api("POST", f"{RBAC}/clusterrolebindings", named | binding)
        yield cluster


@pytest.fixture(scope="module")
def clusters():
    with self_approving_cluster() as home, self_approving_cluster() as other:
        yield home, other


def accepted_by(root):
    """The URL of the cluster that accepts the node's files, or None when it has no kubeconfig."""
    if not (root / KUBECONFIG).exists():
        return None
    config = load(root / KUBECONFIG)
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    if "client-certificate" in user:
        pair = Path(user["client-certificate"])
    else:
        pair = root.with_name("inline.pem")
        pair.write_bytes(b"".join(base64.b64decode(user[f"client-{k}-data"]) for k in ("certificate", "key")))
    # kubectl reads the kubeconfig's pair, and a kubelet prefers its store's.
    for each in {pair, *([root / CLIENT] if (root / CLIENT).is_symlink() else [])}:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        context.load_cert_chain(each)
        with closing(http.client.HTTPSConnection(urlsplit(cluster["server"]).netloc, context=context)) as api:
            api.request("GET", f"/api/v1/nodes/{NAME}")
            assert api.getresponse().status == 404  # Anybody but this node gets 401 or 403.
    assert all((root / path).stat().st_size for path in (CA, CONFIG, FLAGS))
    assert (root / SERVING).exists() or not (root / SERVING).is_symlink()
    return cluster["server"]


def private_key(path):
    return load_pem_private_key(path.read_bytes(), None).public_key().public_numbers()


def requested_key(csr):
    return x509.load_pem_x509_csr(base64.b64decode(csr["spec"]["request"])).public_key().public_numbers()


@dataclass
class Scenario:
    """`words` take a node that `old` accepts to `new`. For a leave, `restored` is the files it must end with."""

    root: Path
    words: list
    old: ControlPlane | None
    new: ControlPlane | None
    restored: dict | None = None

    def reset(self):
        start = self.root.with_name("start")
        if not start.exists():
            self.root.rename(start)
        shutil.rmtree(self.root, ignore_errors=True)
        shutil.copytree(start, self.root, symlinks=True)
        if self.restored is None:
            self.new.api("DELETE", self.new.csr_path)

    def check_and_finish(self):
        root, states = self.root, {cluster and cluster.url for cluster in (self.old, self.new)}
        if self.restored is not None:
            assert accepted_by(root) in {*states, None}
            # After a leave that got to its end, another would undo the membership that it brought back.
            if not self.new or files_under(root) != self.restored:
                succeed(self.words)
            assert files_under(root) == self.restored
            return
        assert accepted_by(root) in states
        kept = {private_key(path) for path in (root / PENDING).glob("*.key")}
        # Likewise, `renew --force` after one that got to its end is a new renewal.
        if self.words[0] != "renew" or kept or not self.new.csrs():
            succeed(self.words)
            assert not [name for name in files_under(root) if "draft" in name or PENDING in name]
        assert accepted_by(root) == self.new.url
        assert json.loads((root / RECORD).read_text())["phase"] == "joined"
        assert certificate(root / CA) == certificate(self.new.ca_file)
        certificate(root / SERVING).verify_directly_issued_by(certificate(root / CA))
        keys, requests = {private_key(root / CLIENT), private_key(root / SERVING)}, self.new.csrs()
        assert kept <= keys
        assert len(requests) == 2 and set(map(requested_key, requests)) == keys


def succeed(words):
    ending = run_forked(words)
    assert ending.code == 0, ending
    return ending.seconds


@pytest.fixture(params=["join", "forced-join", "renew", "repair", "leave", "leave-forced"])
def scenario(request, clusters, tmp_path):
    (home, other), root = clusters, tmp_path.resolve() / "node"
    root.mkdir()
    here = ["--root", root, "--timeout=30s"]

    def join(cluster):
        serving = ["--serving-cert=always", "--approve"]
        return ["join", cluster.endpoint, *trusting(cluster), *into(root, NAME), *serving]

    if request.param == "join":
        return Scenario(root, join(home), None, home)
    succeed(join(home))
    match request.param:
        case "forced-join":
            return Scenario(root, [*join(other), "--force"], home, other)
        case "renew":
            return Scenario(root, ["renew", "--force", *here], home, home)
        case "repair":
            return Scenario(root, ["repair", other.endpoint, *trusting(other), *here], home, other)
        case "leave":
            return Scenario(root, ["leave", *here], home, None, {})
    before = files_under(root)
    succeed([*join(other), "--force"])
    return Scenario(root, ["leave", *here], other, home, before)


@pytest.mark.timeout(900)
def test_killed_between_every_two_file_operations(scenario, record_property):
    for point in itertools.count(1):
        scenario.reset()
        ending = run_forked(scenario.words, kill_before=point)
        assert ending.code in (0, KILLED), ending
        try:
            scenario.check_and_finish()
        except Exception as problem:
            problem.add_note(f"killed before file operation {point}, having said:\n{ending.err}")
            raise
        if ending.code == 0:
            break
    record_property("points", point - 1)
    assert point > 20


def test_killed_at_random_times(scenario):
    scenario.reset()
    whole, chance = succeed(scenario.words), random.Random(scenario.words[0])
    for _ in range(8):
        scenario.reset()
        ending = run_forked(scenario.words, kill_after=whole * chance.random())
        assert ending.code in (0, KILLED), ending
        scenario.check_and_finish()
