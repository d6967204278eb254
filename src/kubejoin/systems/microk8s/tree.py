"""The snap's files on one machine, and what its release means for them."""

from functools import cached_property
from pathlib import Path

from kubejoin.findings import Json
from kubejoin.formats.version import Release
from kubejoin.frozen import frozen
from kubejoin.host.files import PRIVATE, File, observe
from kubejoin.host.root import Root
from kubejoin.kube import kubeconfig
from kubejoin.kube.server import Server
from kubejoin.lifecycle.installed import FileReader, Installed
from kubejoin.pki.certificate import Bundle, bundle_pem
from kubejoin.pki.keys import KeyPair
from kubejoin.systems.microk8s import contents, snap

REMOTE_CA = "certs/ca.remote.crt"
WORKER_LOCK = "var/lock/clustered.lock"
DATASTORE_LOCK = "var/lock/no-k8s-dqlite"
HOLDERS = ("proxy", "kubelet")
"""Who has a kubeconfig and a certificate of its own on a worker. `proxy` is kube-proxy."""


@frozen
class SnapTree:
    """Names are relative to the snap's data directory."""

    root: Root

    def path(self, name: str) -> Path:
        return self.root.path(f"{snap.DATA}/{name}")

    def has(self, name: str) -> bool:
        return self.path(name).exists()

    def text(self, name: str) -> str:
        return snap.read_text(self.root, f"{snap.DATA}/{name}")

    @cached_property
    def release(self) -> Release | None:
        return snap.installed_release(self.root)

    def is_up_to(self, minor: int) -> bool:
        """A snap whose release cannot be read counts as the newest."""
        return self.release is not None and self.release <= (1, minor)

    @property
    def has_traefik(self) -> bool:
        """Unlike the proxy that replaced it, traefik dials IPv6 and never looks for more control planes."""
        return self.is_up_to(24)

    @property
    def proxy_service(self) -> str:
        return "traefik" if self.has_traefik else "apiserver-proxy"

    def kubeconfig(self, name: str) -> Installed:
        return FileReader(self.root).kubeconfig(self.path(name))

    def pair(self, holder: str, reader: FileReader | None = None) -> KeyPair | None:
        reader = reader or FileReader(self.root)
        return reader.pair(self.path(f"certs/{holder}.crt"), self.path(f"certs/{holder}.key"))

    def file(self, name: str, text: str, mode: int | None = None) -> File:
        """With the group that the snap gave its own files, which depends on its confinement."""
        model = observe(self.path("args/kubelet"))
        usual = PRIVATE if self.has("var/lock/cis-hardening") else 0o660
        return File(
            self.path(name), text.encode(), mode or usual, model.owner if isinstance(model, File) else None
        )

    def pair_files(self, holder: str, pair: KeyPair) -> list[File]:
        key = self.file(f"certs/{holder}.key", pair.key.pem(), PRIVATE)
        return [key, self.file(f"certs/{holder}.crt", bundle_pem(pair.chain))]

    def local_kubeconfig(self, ca: Bundle, name: str, user: Json) -> str:
        """One for the port where a worker has its proxy, and a standalone host its API server."""
        server = Server(contents.local_proxy(self.text("args/traefik/traefik-template.yaml")), ca)
        return kubeconfig.render(server, user, ("microk8s-cluster", name, "microk8s"))
