"""A control plane's files as the real kubeadm writes them, in a folder. Its API server is the lab's."""

import shutil
from contextlib import contextmanager

import yaml
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from kubejoin.lab import CAKind, ControlPlane
from support.cli import files_under, kubejoin
from support.control_plane import CAS, LEAVES, HostFiles

PRIVATE = "var/lib/kubejoin/private"
CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
KUBEADM_CONFIG = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"


class Folder(HostFiles):
    def __init__(self, root):
        super().__init__(lambda logical: root / logical.lstrip("/"))
        self.root = root

    def run(self, *words):
        return kubejoin(*words, "--root", self.root)

    def point_at(self, url):
        for path in self.path("/etc/kubernetes").glob("*.conf"):
            config = yaml.safe_load(path.read_text())
            config["clusters"][0]["cluster"]["server"] = url
            path.write_text(yaml.safe_dump(config))

    def check_whole(self):
        """Every certificate has its key and its CA's signature, so each component could start."""
        for name in self.names():
            certificate = self.certificate(name)
            key = (
                self.key(name)
                if name in LEAVES
                else load_pem_private_key(self.inline(name, "client-key-data"), None)
            )
            assert certificate.public_key() == key.public_key()
            certificate.verify_directly_issued_by(
                self.certificate(LEAVES[name]) if name in LEAVES else self.ca_in(name)
            )
        assert all(
            self.certificate(name).public_key() == self.key(name).public_key() for name in CAS.values()
        )
        assert len(list(self.path("/etc/kubernetes/manifests").iterdir())) == 4
        self.check_private()

    def check_private(self):
        for name, content in files_under(self.root).items():
            if isinstance(content, bytes) and (b"PRIVATE KEY" in content or b"client-key-data" in content):
                assert (self.root / name).stat().st_mode & 0o077 == 0, name


def write_with_kubeadm(machine, root, version, api_version, **settings):
    """Run the phases that write a control plane's files on `machine`, and copy those to `root`."""
    settings |= {"apiVersion": f"kubeadm.k8s.io/{api_version}", "kind": "ClusterConfiguration"}
    machine.write("/etc/init.yaml", yaml.safe_dump(settings | {"kubernetesVersion": f"v{version}"}))
    for phase in ("certs all", "kubeconfig all", "control-plane all", "etcd local", "kubelet-start"):
        machine.run("kubeadm", "init", "phase", *phase.split(), "--config=/etc/init.yaml", check=True)
    shutil.copytree(machine.path("/etc/kubernetes"), root / "etc/kubernetes")
    (root / "var/lib/kubelet").mkdir(parents=True)
    for name in ("config.yaml", "kubeadm-flags.env"):
        shutil.copy(machine.path(f"/var/lib/kubelet/{name}"), root / "var/lib/kubelet")


@contextmanager
def made_by_kubeadm(root):
    """The cluster, and the tree that kubeadm's phases wrote with that cluster's CA."""
    with ControlPlane(ca=CAKind.ECDSA, network=True) as cluster:
        with cluster.worker("cp1", default_route=True) as machine:
            machine.write("/etc/kubernetes/pki/ca.crt", cluster.ca.cert_pem)
            machine.write("/etc/kubernetes/pki/ca.key", cluster.ca.key_pem)
            machine.path("/etc/kubernetes/pki/ca.key").chmod(0o600)
            write_with_kubeadm(
                machine, root, cluster.programs.version, "v1beta4", encryptionAlgorithm="ECDSA-P256"
            )
        Folder(root).point_at(cluster.url)
        cluster.api("POST", "/api/v1/nodes", {"metadata": {"name": "cp1"}})
        Folder(root).run("repair", "--serving-cert=never").succeeded()  # It moves the inline certificate.
        yield cluster, root


@contextmanager
def copy_of(made, tmp_path):
    """A host of its own for one test. What that changes in the cluster is put back."""
    cluster, root = made
    shutil.copytree(root, tmp_path / "host", symlinks=True)
    folder = Folder(tmp_path.resolve() / "host")
    link = folder.path("/var/lib/kubelet/pki/kubelet-client-current.pem")
    target = link.readlink().name
    link.unlink()
    link.symlink_to(target)
    config = folder.path("/etc/kubernetes/kubelet.conf")
    config.write_text(config.read_text().replace(str(root), str(folder.root)))
    stored = {path: cluster.api("GET", path)["data"] for path in (CLUSTER_INFO, KUBEADM_CONFIG)}
    yield folder
    for path, data in stored.items():
        cluster.api("PATCH", path, {"data": data})
