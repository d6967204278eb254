"""A cluster made by a real `kubeadm init`, whose control plane is static pods on a lab machine."""

import json
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self, Unpack

import yaml

from .admin import Admin
from .client import Client, kubeconfig
from .conda import DEFAULT_VERSION, ETCD_VERSION, Programs, programs
from .errors import LabError, wait_for
from .images import PAUSE_IMAGE, REPOSITORY, control_plane_archive
from .kubeadm import KUBELET_SETTINGS
from .namespaces import Namespaces
from .network import Network
from .pki import CA
from .ports import reserved_port
from .relay import Relay
from .sandbox import Sandbox
from .site import LAB_USER, MASTERS
from .worker import Worker, WorkerOptions

_PORT = 6443
_CONFIG = "/etc/kubeadm/init.yaml"
_PKI = "/etc/kubernetes/pki"

# kubeadm probes /livez and /readyz, which this etcd lacks.
_ETCD_PATCH = {
    "spec": {
        "containers": [
            {
                "name": "etcd",
                **{f"{kind}Probe": {"httpGet": {"path": "/health"}} for kind in ("liveness", "startup")},
                "readinessProbe": None,
            }
        ]
    }
}


class KubeadmCluster(Admin):
    """One control-plane machine, `host`, with stacked etcd. It needs root, and Kubernetes 1.31 or later.

    With `verify_kubelets` the API server verifies kubelets' serving certificates, which kubeadm's default
    does not. `kubelet_config` and `cluster_configuration` replace top-level fields of kubeadm's input.
    `packages` are further Debian packages for `host`.
    """

    PATCHES = "/etc/kubeadm/patches"
    """What `--patches` must name whenever kubeadm writes etcd's manifest on a control-plane machine."""

    def __init__(
        self,
        version: str = DEFAULT_VERSION,
        *,
        name: str = "control-plane",
        verify_kubelets: bool = True,
        kubelet_config: Mapping[str, object] | None = None,
        cluster_configuration: Mapping[str, object] | None = None,
        packages: Sequence[str] = (),
    ) -> None:
        if os.geteuid() != 0:
            raise LabError("a cluster made by kubeadm init needs root")
        self.programs = programs(version)
        if self.programs.minor < 31:
            raise LabError("a cluster made by kubeadm init needs Kubernetes 1.31 or later")
        self.version = self.programs.version
        self._name = name
        self._verify_kubelets = verify_kubelets
        self._kubelet_config = kubelet_config or {}
        self._cluster_configuration = cluster_configuration or {}
        self._packages = packages
        self._signer_runs = True

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._sandbox = stack.enter_context(Sandbox())
            self.dir = self._sandbox.dir
            bridge = stack.enter_context(closing(Namespaces.new_network()))
            self._bridge, self._network = bridge, Network(bridge)
            host = self.worker(self._name, resolvable=True, default_route=True, packages=self._packages)
            self.host = stack.enter_context(host)
            self.node_endpoint = f"{self.host.ip}:{_PORT}"
            self.host.write(_CONFIG, yaml.safe_dump_all(self._configuration()))
            self.equip(self.host)
            self.host.run("kubeadm", "init", "--config", _CONFIG, check=True, timeout=280)
            port = stack.enter_context(reserved_port())
            stack.enter_context(closing(Relay(port, bridge, (self.host.ip, _PORT))))
            self._connect(port)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def worker(self, name: str, *, version: str | None = None, **options: Unpack[WorkerOptions]) -> Worker:
        """A machine on this cluster's network, to use in a `with` block. It has not joined."""
        return Worker(name, self._network, programs(version) if version else self.programs, **options)

    def equip(self, machine: Worker, release: Programs | None = None) -> None:
        """Give a machine the images and the patches that it needs in order to be a control-plane host.

        The images are those of the machine's own release, or of `release` before an upgrade.
        """
        release = release or machine.programs
        machine.write(f"{self.PATCHES}/etcd.json", json.dumps(_ETCD_PATCH))
        machine.import_images(control_plane_archive(release))
        # kubeadm also asks for a pause image, by a tag of its own.
        flags = [f"--image-repository={REPOSITORY}", f"--kubernetes-version={release.version}"]
        images = machine.run("kubeadm", "config", "images", "list", *flags, check=True).stdout.split()
        machine.ctr("images", "tag", "--force", PAUSE_IMAGE, *(each for each in images if "/pause:" in each))

    @contextmanager
    def client_of(self, machine: Worker) -> Iterator[Client]:
        """The lab's own client for the API server on one control-plane machine."""
        with reserved_port() as port, closing(Relay(port, self._bridge, (machine.ip, _PORT))):
            yield Client(port, self._identity, self.ca_file)

    def kubeadm(self, *args: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run kubeadm on `host`."""
        return self.host.run("kubeadm", *args, check=check)

    def wait_for_api(self, timeout: float = 120) -> None:
        """Wait until the API server is ready, as after a reboot of `host`."""
        wait_for(self._client.ready, "the API server to be ready", timeout)

    def _connect(self, port: int) -> None:
        """The lab issues its own credential, so that a test may replace or age those on the host."""
        self.ca = CA.load(*(self.host.path(f"{_PKI}/ca.{kind}").read_bytes() for kind in ("crt", "key")))
        self.ca_pem, self.pin = self.ca.cert_pem, self.ca.pin
        self.endpoint = f"127.0.0.1:{port}"
        self.url = f"https://{self.endpoint}"
        admin, write = self.ca.issue(LAB_USER, MASTERS), self._sandbox.write
        self.ca_file = write("ca.crt", self.ca_pem)
        self.admin_kubeconfig = write("admin.conf", kubeconfig(self.url, self.ca_pem, admin))
        self._identity = write("lab.pem", admin.pem)
        self._client = Client(port, self._identity, self.ca_file)
        self.wait_for_api()

    def _configuration(self) -> list[dict[str, object]]:
        verifying = [{"name": "kubelet-certificate-authority", "value": f"{_PKI}/ca.crt"}]
        init = {
            "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": self.host.ip, "bindPort": _PORT},
            "nodeRegistration": {"imagePullPolicy": "Never"},
            "patches": {"directory": self.PATCHES},
        }
        cluster = {
            "kind": "ClusterConfiguration",
            "kubernetesVersion": f"v{self.version}",
            "controlPlaneEndpoint": self.node_endpoint,
            "imageRepository": REPOSITORY,
            "apiServer": {"certSANs": ["127.0.0.1"], "extraArgs": verifying if self._verify_kubelets else []},
            "etcd": {"local": {"imageTag": ETCD_VERSION}},
            "dns": {"disabled": True},
            "proxy": {"disabled": True},
            **self._cluster_configuration,
        }
        kubelet = {"kind": "KubeletConfiguration", **KUBELET_SETTINGS, **self._kubelet_config}
        return [
            {"apiVersion": "kubeadm.k8s.io/v1beta4", **init},
            {"apiVersion": "kubeadm.k8s.io/v1beta4", **cluster},
            {"apiVersion": "kubelet.config.k8s.io/v1beta1", **kubelet},
        ]
