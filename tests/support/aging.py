"""A node in a folder, and the things that time and people do to it."""

import base64
import re
from datetime import UTC, datetime, timedelta

import yaml

from support.cli import NODE_IP, files_under, finish, kubejoin, new_name, read_until, running, trusting
from support.node import CA, CLIENT, CONFIG, KUBECONFIG, SERVING, certificate, csr_to_approve, load

EXPIRED = 1.5


def minted(ca, name, age, **names):
    """A node's certificate, `age` of the way through a life of 100 days."""
    start = datetime.now(UTC) - timedelta(days=100 * age)
    end = start + timedelta(days=100)
    return ca.issue(f"system:node:{name}", ["system:nodes"], not_before=start, not_after=end, **names)


def put_in_store(link, pair):
    """As the kubelet does when it rotates."""
    file = link.with_name(link.name.replace("current", new_name("2020")))
    file.write_bytes(pair.pem)
    link.unlink(missing_ok=True)
    link.symlink_to(file.name)


def encoded(pem):
    return base64.b64encode(pem).decode()


def approving(cluster, *words, **options):
    """Run a command, and approve the serving CSR that it files."""
    with running(*words, **options) as process:
        seen = read_until(process, "in CSR kubejoin-serving-")
        cluster.approve(re.search(r"in CSR (kubejoin-serving-\w+)", seen)[1])
        return finish(process, seen=seen)


class FolderNode:
    def __init__(self, cluster, root, endpoint=None):
        self.cluster, self.root, self.name = cluster, root, new_name("life")
        self.token = cluster.token()
        identity = ["--node-name", self.name, "--node-ip", NODE_IP]
        self.join_line = ["join", endpoint or cluster.endpoint, *trusting(cluster, self.token), *identity]
        self.run(*self.join_line, "--serving-cert=never", "--timeout=30s").succeeded()

    def run(self, *words, **options):
        return kubejoin(*words, "--root", self.root, **options)

    def execute(self, program, *words):
        """Run a command that a fix printed. It must name the root itself."""
        assert program == "kubejoin" and str(self.root) in words
        return kubejoin(*words).succeeded()

    def approving(self, *words):
        return approving(self.cluster, *words, "--root", self.root)

    def left_waiting(self, *words):
        """The serving CSR at which a command's time runs out. A slow machine gets longer to reach it."""
        for seconds in (3, 10, 40):
            outcome = self.run(*words, f"--timeout={seconds}s")
            if outcome.causes[:1] == ["serving-csr-unapproved"]:
                break
        return csr_to_approve(outcome.failed("serving-csr-unapproved", 3)["fix"])

    def files(self):
        return files_under(self.root)

    def certificate(self, store):
        return certificate(self.root / store)

    def csrs(self):
        user = f"system:node:{self.name}"
        return [csr["metadata"]["name"] for csr in self.cluster.csrs() if csr["spec"]["username"] == user]

    def register(self, ip=NODE_IP):
        addresses = [{"type": "InternalIP", "address": ip}, {"type": "Hostname", "address": self.name}]
        body = {"metadata": {"name": self.name}, "status": {"addresses": addresses}}
        return self.cluster.api("POST", "/api/v1/nodes", body)

    def may_approve(self):
        binding = {
            "metadata": {"name": self.name},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": f"system:node:{self.name}"}],
        }
        self.cluster.api("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)

    def client(self, age, ca=None):
        put_in_store(self.root / CLIENT, minted(ca or self.cluster.ca, self.name, age))

    def serving(self, age, ca=None):
        pair = minted(ca or self.cluster.ca, self.name, age, dns=[self.name], ips=[NODE_IP])
        put_in_store(self.root / SERVING, pair)
        (self.root / CONFIG).write_text(
            yaml.safe_dump(load(self.root / CONFIG) | {"serverTLSBootstrap": True})
        )

    def edit_kubeconfig(self, cluster=None, user=None):
        config = load(self.root / KUBECONFIG)
        config["clusters"][0]["cluster"].update(cluster or {})
        config["users"][0]["user"] = user or config["users"][0]["user"]
        (self.root / KUBECONFIG).write_text(yaml.safe_dump(config))

    def trust(self, pem):
        self.edit_kubeconfig({"certificate-authority-data": encoded(pem)})
        (self.root / CA).write_bytes(pem)

    def belong_to(self, ca):
        """As if the cluster had had `ca` when the node joined, and has replaced it since."""
        self.trust(ca.cert_pem)
        self.client(0.8, ca)
        self.serving(0.1, ca)
