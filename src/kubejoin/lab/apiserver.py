"""One kube-apiserver, which can stop and start again on its port."""

import json
from collections.abc import Sequence
from pathlib import Path

from .client import Client, Json
from .network import CONTROL_PLANE
from .pki import Credential
from .relay import Relay
from .sandbox import Daemon
from .site import LAB_USER, SERVICE_CIDR, Flags, Site, merge_args

_UNAUDITED = [LAB_USER, "system:apiserver", "system:kube-controller-manager", "system:kube-scheduler"]
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "None", "users": _UNAUDITED}, {"level": "Metadata"}],
}


class APIServer:
    """`endpoint` is for the test process; `node_endpoint` and `node_endpoint6` are for workers."""

    def __init__(
        self,
        site: Site,
        port: int,
        etcd_url: str,
        args: Sequence[str],
        serving: Credential,
        *,
        verifiable: bool = True,
    ) -> None:
        self.port = port
        self.endpoint = f"127.0.0.1:{port}"
        self.url = f"https://{self.endpoint}"
        self.node_endpoint = f"{CONTROL_PLANE.ip}:{port}" if site.networked else self.endpoint
        self.node_endpoint6 = f"[{CONTROL_PLANE.ip6}]:{port}" if site.networked else None
        self.client = Client(port, site.file("pki/lab.pem"), site.file("pki/ca.crt") if verifiable else None)
        self.args = list(args)
        self._site = site
        self._name = f"kube-apiserver-{port}"
        self._audit_log = site.sandbox.write(f"{self._name}.audit", "")
        self._base_args = tuple(args)
        self._flags = self._default_flags(etcd_url, site.sandbox.write(f"pki/{self._name}.pem", serving.pem))
        self._daemon: Daemon | None = None
        self._relay: Relay | None = None

    def start(self, *args: str) -> None:
        """Start, or restart, with `args` on top of those it was made with, and wait until it is ready."""
        self.stop()
        self.args = merge_args(self._base_args, args)
        self._daemon = self._site.spawn(self._name, self._site.programs.apiserver, self._flags, self.args)
        if self._site.networked:
            self._relay = Relay(self.port, self._site.namespace, ("127.0.0.1", self.port))
        self._daemon.wait_for(self.client.ready, "the API server to be ready")

    def stop(self) -> None:
        if self._relay:
            self._relay.close()
        if self._daemon:
            self._daemon.stop()
        self._daemon = self._relay = None

    def reissue(self, serving: Credential) -> None:
        """Restart with another serving certificate, and with the lab's credential and CA as they are now."""
        self.stop()
        self._site.sandbox.write(f"pki/{self._name}.pem", serving.pem)
        self.client = Client(self.port, self._site.file("pki/lab.pem"), self._site.file("pki/ca.crt"))
        self.start()

    def audit(self) -> list[Json]:
        """One event for each request so far, oldest first, at the latest stage that it has reached."""
        complete_lines = self._audit_log.read_text().split("\n")[:-1]
        return list({event["auditID"]: event for event in map(json.loads, complete_lines)}.values())

    def _default_flags(self, etcd_url: str, serving: Path) -> Flags:
        site = self._site
        flags: dict[str, object] = {
            "etcd-servers": etcd_url,
            "bind-address": "0.0.0.0" if site.networked else "127.0.0.1",
            "advertise-address": CONTROL_PLANE.ip if site.networked else "127.0.0.1",
            "secure-port": self.port,
            # The reconciler refuses a loopback address, and would let several servers fight.
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": SERVICE_CIDR,
            "tls-cert-file": serving,
            "tls-private-key-file": serving,
            "client-ca-file": site.file("pki/ca.crt"),
            "authorization-mode": "Node,RBAC",
            "enable-admission-plugins": "NodeRestriction",
            "enable-bootstrap-token-auth": "true",
            "allow-privileged": "true",
            "service-account-key-file": site.file("pki/sa.key"),
            "service-account-signing-key-file": site.file("pki/sa.key"),
            "service-account-issuer": "https://kubernetes.default.svc.cluster.local",
            "kubelet-client-certificate": site.file("pki/lab.pem"),
            "kubelet-client-key": site.file("pki/lab.pem"),
            "kubelet-preferred-address-types": "InternalIP",
            "audit-policy-file": site.sandbox.write("audit-policy.json", json.dumps(_AUDIT_POLICY)),
            "audit-log-path": self._audit_log,
            "profiling": "false",
        }
        if site.networked:
            flags["kubelet-certificate-authority"] = site.file("pki/ca.crt")
        if site.programs.minor < 20:
            flags["insecure-port"] = 0
        return flags
