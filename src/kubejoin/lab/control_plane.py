"""A real Kubernetes control plane that lasts for a `with` block."""

import base64
import ipaddress
import os
import secrets
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self, Unpack

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from . import controllers, kubeadm
from .admin import Admin
from .apiserver import APIServer
from .client import Json, kubeconfig
from .conda import DEFAULT_VERSION, programs
from .errors import LabError
from .namespaces import Namespaces
from .network import CONTROL_PLANE, Network
from .pki import CA, CAKind, Credential, key_pem, new_key
from .ports import reserved_port
from .sandbox import Daemon, Sandbox, finish
from .site import LAB_USER, MASTERS, Site, merge_args
from .worker import Worker, WorkerOptions

_SERVICE_NAMES = ["kubernetes", "kubernetes.default", "kubernetes.default.svc"]
_SERVICE_NAMES += ["kubernetes.default.svc.cluster.local", "10.96.0.1"]


class ControlPlane(Admin):
    """etcd, kube-apiserver and kube-controller-manager on free loopback ports.

    With `network` (root only) they run, with kube-scheduler, in a network namespace that workers can join,
    and the API server verifies kubelets; `advertise_kubelet_ca` says so in kubeadm-config. Extra arguments
    have the form `--flag=value` and replace the lab's own. `kubelet_config` and `cluster_configuration`
    replace top-level fields of what kubeadm uploads.
    """

    def __init__(
        self,
        version: str = DEFAULT_VERSION,
        *,
        kubeadm_objects: bool = True,
        network: bool = False,
        ca: CAKind | CA = CAKind.RSA,
        bootstrap_signer: bool = True,
        apiserver_args: Sequence[str] = (),
        controller_args: Sequence[str] = (),
        extra_sans: Sequence[str] = (),
        kubelet_config: Mapping[str, object] | None = None,
        cluster_configuration: Mapping[str, object] | None = None,
        advertise_kubelet_ca: bool = True,
    ) -> None:
        if network and os.geteuid() != 0:
            raise LabError("a lab with a network, for real kubelets, needs root")
        self.programs = programs(version)
        self.version = self.programs.version
        self.ca = ca if isinstance(ca, CA) else CA.create(ca)
        self.ca_pem = self.ca.cert_pem
        self.pin = self.ca.pin
        self._kubeadm_objects = kubeadm_objects
        self._networked = network
        self._bootstrap_signer = bootstrap_signer
        self._apiserver_args = tuple(apiserver_args)
        self._controller_args = tuple(controller_args)
        self._sans = ["localhost", "127.0.0.1", *_SERVICE_NAMES, *extra_sans]
        self._sans += [CONTROL_PLANE.ip, CONTROL_PLANE.ip6] if network else []
        self._kubelet_config = kubelet_config or {}
        self._cluster_configuration = cluster_configuration or {}
        self._advertise_kubelet_ca = network and advertise_kubelet_ca
        self._network: Network | None = None
        self._manager: Daemon | None = None
        self._scheduler: Daemon | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._prepare(stack)
            self._start(stack)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _prepare(self, stack: ExitStack) -> None:
        self._sandbox = sandbox = stack.enter_context(Sandbox())
        namespace = stack.enter_context(
            closing(Namespaces.new_network() if self._networked else Namespaces())
        )
        self._network = Network(namespace) if self._networked else None
        self._site = Site(self.programs, sandbox, namespace, self._networked, self.ca)
        self.dir = sandbox.dir
        self.ca_file = sandbox.write("pki/ca.crt", self.ca_pem)
        sandbox.write("pki/ca.key", self.ca.key_pem)
        sandbox.write("pki/sa.key", key_pem(new_key()))
        sandbox.write("pki/lab.pem", self.ca.issue(LAB_USER, MASTERS).pem)

    def _start(self, stack: ExitStack) -> None:
        etcd_port, peer_port = (stack.enter_context(reserved_port()) for _ in range(2))
        self._etcd_url = f"http://127.0.0.1:{etcd_port}"
        controllers.start_etcd(self._site, self._etcd_url, f"http://127.0.0.1:{peer_port}")
        self._server = stack.enter_context(self.extra_apiserver())
        self._client = self._server.client
        self.endpoint, self.url = self._server.endpoint, self._server.url
        self.node_endpoint, self.node_endpoint6 = self._server.node_endpoint, self._server.node_endpoint6
        self._write_admin_kubeconfigs()
        manager = self._spawn_controller_manager(())
        if self._networked:
            self._scheduler = controllers.start_scheduler(self._site, self.url)
        if self._kubeadm_objects:
            verifying = {"kubelet-certificate-authority": "/etc/kubernetes/pki/ca.crt"}
            kubeadm.upload_objects(
                self._site,
                self.api,
                self.node_endpoint,
                apiserver_args=verifying if self._advertise_kubelet_ca else {},
                cluster_configuration=self._cluster_configuration,
                kubelet_config=self._kubelet_config,
            )
        self._wait_for_controllers(manager)

    def _write_admin_kubeconfigs(self) -> None:
        admin, write = self.ca.issue("kubernetes-admin", MASTERS), self._site.sandbox.write
        self.admin_kubeconfig = write("admin.conf", kubeconfig(self.url, self.ca_pem, admin))
        write("kubeadm-admin.conf", kubeconfig(f"https://{self.node_endpoint}", self.ca_pem, admin))

    def _usual_serving(self) -> Credential:
        ips = [name for name in self._sans if _is_ip(name)]
        return self.ca.issue("kube-apiserver", dns=[name for name in self._sans if name not in ips], ips=ips)

    def change_ca(self, ca: CA, *controller_args: str) -> None:
        """Put `ca`'s key in place, issue the control plane's certificates from it, and restart its programs.

        `ca_file` must already hold `ca`. Neither that file nor cluster-info is changed.
        """
        self.stop_controller_manager()
        self.ca, self.ca_pem, self.pin = ca, ca.cert_pem, ca.pin
        self._site = replace(self._site, ca=ca)
        self._sandbox.write("pki/ca.key", ca.key_pem)
        self._sandbox.write("pki/lab.pem", ca.issue(LAB_USER, MASTERS).pem)
        self._write_admin_kubeconfigs()
        self._server.reissue(self._usual_serving())
        self._client = self._server.client
        if self._scheduler:
            self._scheduler.stop()
            self._scheduler = controllers.start_scheduler(self._site, self.url)
        self.start_controller_manager(*controller_args)

    @contextmanager
    def extra_apiserver(self, *args: str, serving: Credential | None = None) -> Iterator[APIServer]:
        """Another API server on the same etcd, with more arguments or another serving certificate."""
        with reserved_port() as port:
            server = APIServer(
                self._site,
                port,
                self._etcd_url,
                self._apiserver_args,
                serving or self._usual_serving(),
                verifiable=not serving,
            )
            try:
                server.start(*args)
                yield server
            finally:
                server.stop()

    def kubeadm(self, *args: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run kubeadm as on the control plane's host, so a join command names `node_endpoint`."""
        kubeconfig = self._site.file("kubeadm-admin.conf")
        process = self._site.popen(self._site.programs.kubeadm, *args, f"--kubeconfig={kubeconfig}")
        return finish(process, check=check)

    def audit(self) -> list[Json]:
        """Metadata of every request but those of the control plane and of `api`."""
        return self._server.audit()

    def _accepts_tokens(self) -> bool:
        return "--enable-bootstrap-token-auth=false" not in self._server.args

    def stop_apiserver(self) -> None:
        self._server.stop()

    def start_apiserver(self, *args: str) -> None:
        """Start or restart the API server on its port. `args` hold until the next start."""
        self._server.start(*args)

    def stop_controller_manager(self) -> None:
        if self._manager:
            self._manager.stop()
        self._manager, self._signer_runs = None, False

    def start_controller_manager(self, *args: str) -> None:
        """Start or restart the controller manager. `args` hold until the next start."""
        self._wait_for_controllers(self._spawn_controller_manager(args))

    def _spawn_controller_manager(self, args: Sequence[str]) -> Daemon:
        self.stop_controller_manager()
        self._manager = controllers.start_controller_manager(
            self._site,
            self.url,
            merge_args(self._controller_args, args),
            bootstrap_signer=self._bootstrap_signer,
        )
        return self._manager

    def _wait_for_controllers(self, manager: Daemon) -> None:
        """The manager has no health port here, so it counts as up once it has signed a certificate."""
        self._signer_runs = controllers.runs(manager, "bootstrapsigner")
        if not controllers.runs(manager, "csrsigning"):
            manager.check()
            return
        name = f"lab-probe-{secrets.token_hex(4)}"
        subject = x509.Name.from_rfc4514_string(f"CN={name}")
        request = x509.CertificateSigningRequestBuilder(subject).sign(new_key(), hashes.SHA256())
        spec = {
            "request": base64.b64encode(request.public_bytes(Encoding.PEM)).decode(),
            "signerName": "kubernetes.io/kube-apiserver-client",
            "usages": ["client auth"],
        }
        self.api("POST", self.csr_path, {"metadata": {"name": name}, "spec": spec})
        self.approve(name)
        path = f"{self.csr_path}/{name}"
        manager.wait_for(
            lambda: self.api("GET", path)["status"].get("certificate"), "the CSR signer to start"
        )
        self.api("DELETE", path)

    def run_beside(self, name: str, argv: Sequence[str], env: Mapping[str, str]) -> Daemon:
        """Start a program on this machine that ends with the control plane, however that ends."""
        return self._site.sandbox.spawn(name, argv, env)

    def worker(self, name: str, *, version: str | None = None, **options: Unpack[WorkerOptions]) -> Worker:
        """A machine on this control plane's network, to use in a `with` block. It has not joined."""
        if self._network is None:
            raise LabError("a worker needs a running ControlPlane(network=True)")
        return Worker(name, self._network, programs(version) if version else self.programs, **options)


def _is_ip(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
