"""A Windows worker's drive as Calico's manual install leaves it."""

import base64

import yaml
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from kubejoin.lab import CA
from support.node import CLIENT, certificate

CONFIG = "k/config"
SCRIPT = "CalicoWindows/kubernetes/kubelet-service.ps1"
SETTINGS, START_KUBELET = "CalicoWindows/config.ps1", "k/StartKubelet.ps1"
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


def script(*more, calico="3.25"):
    """kubelet-service.ps1. From 3.29 the kubelet rotates its client certificate."""
    flags = ["--hostname-override=$env:NODENAME", "--node-ip=$NodeIp", *CALICO_FLAGS]
    if calico == "3.25":
        flags += ["--kubeconfig=c:\\k\\config", "--container-runtime=remote"]
    else:
        flags += ["--rotate-certificates=true"]
    flags += ['--kubeconfig=""c:\\k\\config""', *more]
    return "$argList = @(`\r\n" + ", `\r\n".join(f'    "{flag}"' for flag in flags) + "\r\n)\r\n"


def settings(name="$(hostname).ToLower()", calico="3.25"):
    """The line of Calico's config.ps1 that names the node."""
    if calico == "3.25":
        return f"# The Node's name.\r\n$env:NODENAME = {name}\r\n$env:CALICO_K8S_NODE_REF = $env:NODENAME\r\n"
    return f'Set-EnvVarIfNotSet -var "NODENAME" -defaultValue {name}\r\n'


def start_kubelet(name):
    """The StartKubelet.ps1 that PrepareNode.ps1 writes. Its own flags follow kubeadm's."""
    flags = [
        "--cert-dir=$env:SYSTEMDRIVE\\var\\lib\\kubelet\\pki",
        "--config=/var/lib/kubelet/config.yaml",
        "--kubeconfig=/etc/kubernetes/kubelet.conf",
        f"--hostname-override={name}",
        '--resolv-conf=`"`"',
    ]
    return (
        "$global:KubeletArgs = (Get-Content /var/lib/kubelet/kubeadm-flags.env).Split('\"')[1]\r\n"
        f'$cmd = "C:\\k\\kubelet.exe  $global:KubeletArgs  {"  ".join(flags)} "\r\nInvoke-Expression $cmd\r\n'
    )


def rotate(drive, pair):
    """As the kubelet does: a stamped file, and a link whose target reads as it does on Windows."""
    link = drive / CLIENT
    name = f"kubelet-client-2020-01-01-00-00-{len(list(link.parent.glob('kubelet-client-2*'))):02}.pem"
    put(link.with_name(name), pair.pem)
    link.unlink(missing_ok=True)
    link.symlink_to(rf"\\?\C:\var\lib\kubelet\pki\{name}")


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
