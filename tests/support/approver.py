"""A cluster with the approver's own manifests applied, and requests to it from nodes and tokens."""

import base64
import json
import os
import shlex
import subprocess
import tempfile
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import yaml

from kubejoin.admin_options import AdminOptions
from kubejoin.cluster.grants import ensure_namespace
from kubejoin.kube.admin import connect_admin
from kubejoin.kube.admission import BOUND_GROUP
from kubejoin.kube.api import Api
from kubejoin.kube.csr import CLIENT_SIGNER, SERVING_SIGNER, Csr
from kubejoin.lab import wait_for
from kubejoin.pki.keys import PrivateKey
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.request import Subject, signing_request
from kubejoin.run import Run
from support.cli import KUBEJOIN, kubejoin, new_name

ACCOUNT = "/api/v1/namespaces/kubejoin-system/serviceaccounts/kubejoin-approver"


class Replica:
    def __init__(self, process, log):
        self.process, self._log = process, log

    def log(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]

    def said(self, **fields):
        return [entry for entry in self.log() if fields.items() <= entry.items()]

    def wait(self, **fields):
        def found():
            assert self.process.poll() is None, self._log.read_text()
            return self.said(**fields)

        return wait_for(found, f"the approver to log {fields}")[0]


class Site:
    """`kubeconfig` is the ServiceAccount's, so the approver has exactly the rights of its manifests.

    They are applied here, unless the approver `is_deployed` already.
    """

    def __init__(self, cluster, *apply_flags, is_deployed=False):
        self.cluster = cluster
        if not is_deployed:
            with self.api() as api:
                ensure_namespace(api, dry_run=False, made=[])
            manifests = kubejoin("approver", "manifests", "--image=kubejoin", output=None).succeeded().out
            cluster.kubectl("apply", "-f", "-", *apply_flags, input=manifests)
        token = cluster.api("POST", f"{ACCOUNT}/token", {"spec": {}})["status"]["token"]
        config = yaml.safe_load(cluster.admin_kubeconfig.read_text())
        config["users"][0]["user"] = {"token": token}
        self.kubeconfig = cluster.dir / "approver.conf"
        self.kubeconfig.write_text(yaml.safe_dump(config))

    def admin(self, *words):
        return kubejoin(*words, "--kubeconfig", self.cluster.admin_kubeconfig).succeeded()

    def approver(self, *words, **options):
        return kubejoin("approver", *words, "--kubeconfig", self.kubeconfig, **options)

    def once(self, *flags, **options):
        return self.approver("run", "--once", *flags, **options).succeeded()

    @contextmanager
    def running(self, *flags, env=None):
        argv = [*KUBEJOIN, "approver", "run", f"--kubeconfig={self.kubeconfig}", *flags]
        with tempfile.NamedTemporaryFile() as log:
            process = subprocess.Popen(
                argv, stdout=subprocess.DEVNULL, stderr=log, env=os.environ | (env or {})
            )
            try:
                replica = Replica(process, Path(log.name))
                replica.wait(event="start")
                yield replica
                assert not replica.said(cause="permission-denied")
            finally:
                process.terminate()  # It hands on the Lease, so the next need not wait it out.
                try:
                    process.wait(20)
                finally:
                    process.kill()

    def bound(self, node, ip, *flags):
        """The result of `token create`, with the printed command's arguments as `line`."""
        result = self.admin("token", "create", "--node", node, "--ip", ip, *flags).result
        return result | {"line": shlex.split(result["join_command"])[1:]}

    @contextmanager
    def api(self, user=None, *groups):
        with connect_admin(AdminOptions(kubeconfig=str(self.cluster.admin_kubeconfig)), Run(120)) as admin:
            headers = {"Impersonate-User": user, "Impersonate-Group": groups} if user else None
            with Api(admin.server, admin.credential, admin.run, impersonation=headers) as api:
                yield api

    def serving(self, node, *names, **more):
        return self.many(1, node, *names, **more)[0]

    def many(self, count, node, *names, **more):
        subject = Subject.node(node, SubjectAltNames.of(names))
        with self.api(subject.user, "system:nodes") as api:
            return [self._file(api, subject, SERVING_SIGNER, "server auth", **more) for _ in range(count)]

    def client(self, node, token):
        with self.api(f"system:bootstrap:{token[:6]}", BOUND_GROUP) as api:
            return self._file(api, Subject.node(node), CLIENT_SIGNER, "client auth")

    def _file(self, api, subject, signer, usage, padding="", metadata=None):
        name, request = new_name("csr"), signing_request(subject, PrivateKey.generate()) + padding
        spec = {"request": base64.b64encode(request.encode()).decode(), "signerName": signer}
        spec["usages"] = ["digital signature", "key encipherment", usage]
        api.request_or_fail(
            "POST", self.cluster.csr_path, {"metadata": {"name": name, **(metadata or {})}, "spec": spec}
        )
        return name

    def csr(self, name):
        return Csr(self.cluster.api("GET", f"{self.cluster.csr_path}/{name}"))

    def state(self, name):
        """Approved or Denied, else the reason in its Event, else None."""
        csr = self.csr(name)
        decided = next((kind for kind in ("Approved", "Denied") if csr.condition(kind)), None)
        event = self.cluster.api("GET", csr.event_path, check=False)
        return decided or (event["reason"] if event["kind"] == "Event" else None)

    def states(self, *names):
        return [self.state(name) for name in names]

    def wait(self, name, state="Approved"):
        wait_for(lambda: self.state(name) == state, f"{name} to be {state}")

    def approved(self):
        return {csr.name for csr in map(Csr, self.cluster.csrs()) if csr.condition("Approved")}


def page(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()
