"""A Windows worker's drive as Calico's manual install leaves it."""

import base64

import yaml
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from kubejoin.lab import CA
from support.node import certificate

CONFIG = "k/config"
SCRIPT = "CalicoWindows/kubernetes/kubelet-service.ps1"
CRT, KEY = "var/lib/kubelet/pki/kubelet.crt", "var/lib/kubelet/pki/kubelet.key"
ADDRESS = "192.0.2.21"  # Dialled only under Wine, in a network namespace that has it.
CALICO_FLAGS = (
    "--enable-debugging-handlers",
    "--cluster-dns=10.152.183.10",
    "--cluster-domain=cluster.local",
    "--hairpin-mode=promiscuous-bridge",
    "--cgroups-per-qos=false",
    "--enforce-node-allocatable=",
    "--resolv-conf=",
)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def script(*more):
    flags = ["--hostname-override=$env:NODENAME", "--kubeconfig=c:\\k\\config", *CALICO_FLAGS, *more]
    return "$argList = @(`\r\n" + ", `\r\n".join(f'    "{flag}"' for flag in flags) + "\r\n)\r\n"


def user(credential):
    parts = {"client-certificate-data": credential.cert_pem, "client-key-data": credential.key_pem}
    return {key: base64.b64encode(value).decode() for key, value in parts.items()}


def admin(cp):
    return user(cp.ca.issue("admin", ["system:masters"]))


def install_calico(drive, cp, identity, *, url=None, encoding="utf-16", ca=None):
    """UTF-16 is what `microk8s config > config` gives in Windows PowerShell."""
    cluster = ca or {"certificate-authority-data": base64.b64encode(cp.ca_pem).decode()}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "microk8s-cluster", "cluster": {"server": url or cp.url, **cluster}}],
        "users": [{"name": "admin", "user": identity}],
        "contexts": [{"name": "microk8s", "context": {"cluster": "microk8s-cluster", "user": "admin"}}],
        "current-context": "microk8s",
    }
    put(drive / CONFIG, yaml.safe_dump(config).replace("\n", "\r\n").encode(encoding))
    put(drive / SCRIPT, script().encode())


def as_if_the_kubelet_ran(drive, cp, name):
    """Its Node, and the pair that it makes for itself."""
    own = CA.create()
    pair = own.issue(f"{name}@1700000000", dns=[name])
    put(drive / CRT, pair.cert_pem + own.cert_pem)
    put(drive / KEY, pair.key_pem)
    addresses = [{"type": "InternalIP", "address": ADDRESS}, {"type": "Hostname", "address": name}]
    cp.api("POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": {"addresses": addresses}})


def signed_names(drive, cp):
    """The names in kubelet.crt, once it is shown to be the cluster's and to go with kubelet.key."""
    leaf = certificate(drive / CRT)
    leaf.verify_directly_issued_by(cp.ca.cert)
    assert load_pem_private_key((drive / KEY).read_bytes(), None).public_key() == leaf.public_key()
    names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return {str(name.value) for name in names}
