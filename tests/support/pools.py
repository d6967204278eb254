"""Pool tokens on a site, and the requests that machines file with them."""

import shlex

from kubejoin.cluster.binding import binding_path
from kubejoin.kube.admission import NAMES_ANNOTATION
from kubejoin.kube.api import Api
from kubejoin.kube.csr import CLIENT_SIGNER, Csrs
from kubejoin.kube.server import Credential
from kubejoin.pki.keys import PrivateKey
from kubejoin.pki.request import Subject, signing_request
from support.cli import kubejoin, new_name


class Pool:
    """Its machines are NAME-1, NAME-2 and so on."""

    def __init__(self, site, name, cidr, *flags):
        rules = ["--pool", name, "--allow-name", f"{name}-[0-9]+", "--allow-cidr", cidr]
        self.site, self.made = site, site.admin("token", "create", *rules, *flags).result
        self.token, self.line = self.made["token"], shlex.split(self.made["join_command"])[1:]

    def join_line(self, root, node, ip):
        return [*self.line, "--root", root, "--node-name", node, "--node-ip", ip]

    def join(self, root, node, ip, *flags):
        return kubejoin(*self.join_line(root, node, ip), "--timeout=40s", *flags)

    def ask(self, *machines, key=None, signer=CLIENT_SIGNER, prefix="pooled"):
        """File a CSR with the token itself for each node name and its addresses. Gives the CSRs' names."""
        names = [new_name(prefix) for _ in machines]
        with self.site.api() as admin, Api(admin.server, Credential(self.token), admin.run) as api:
            for name, (node, addresses) in zip(names, machines, strict=True):
                request = signing_request(Subject.node(node), key or PrivateKey.generate())
                api.expect(Csrs(api).create(name, request, signer, None, {NAMES_ANNOTATION: addresses}))
        return names

    def members(self):
        listed = self.site.admin("binding", "list").result["bindings"]
        return {each["node"]: each["ips"] for each in listed if each["pool"] == self.made["pool"]}


def has_binding(site, node):
    return site.cluster.api("GET", binding_path(node), check=False)["kind"] == "ConfigMap"


def register(site, node, ip):
    status = {"addresses": [{"type": "InternalIP", "address": ip}]}
    site.cluster.api("POST", "/api/v1/nodes", {"metadata": {"name": node}, "status": status})
