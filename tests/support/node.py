"""Reads what a join left on a node, without kubejoin's own code."""

import re

import yaml
from cryptography import x509

from support.cli import files_under

KUBECONFIG = "etc/kubernetes/kubelet.conf"
CA = "etc/kubernetes/pki/ca.crt"
CONFIG = "var/lib/kubelet/config.yaml"
FLAGS = "var/lib/kubelet/kubeadm-flags.env"
CLIENT = "var/lib/kubelet/pki/kubelet-client-current.pem"
SERVING = "var/lib/kubelet/pki/kubelet-server-current.pem"


def certificate(path):
    return x509.load_pem_x509_certificate(path.read_bytes())


def names_in(certificate_or_request):
    names = certificate_or_request.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return {str(name.value) for name in names}


def sans(path):
    return names_in(certificate(path))


def load(path):
    return yaml.safe_load(path.read_text())


def csr_to_approve(text):
    """The CSR in the approve command that `text` suggests."""
    return re.search(r"kubectl certificate approve (\S+)", text)[1]


def user_of(cluster, root):
    """Who the API server takes real kubectl for. Every release names the user in a refusal."""
    reply = cluster.kubectl("get", "--raw=/api/v1/namespaces", kubeconfig=root / KUBECONFIG, check=False)
    found = re.search(r'User "([^"]+)"', reply.stderr)
    assert found, reply.stderr
    return found[1]


def kubelet_runs(worker):
    return worker.run("systemctl", "is-active", "--quiet", "kubelet").returncode == 0


def node_ca(root):
    return (root / CA).read_bytes()


def written_cluster(root):
    return load(root / KUBECONFIG)["clusters"][0]["cluster"]


def leftovers(root):
    return list(files_under(root))
