"""The files of a standalone MicroK8s host, and a stand-in for `snap` and its services on a lab worker."""

import json
import sys
from base64 import b64encode
from pathlib import Path

import yaml

from kubejoin.lab import CA, CAKind
from kubejoin.lab.kubeadm import KUBELET_SETTINGS
from support.microk8s import KUBELET_ARGS
from support.servers import kubeconfig_text

DATA = "var/snap/microk8s/current"
CALLS = "/run/snap.calls"
LAB_ARGS = "\n--config=/etc/kubelet-in-the-lab.yaml"

_KNOWN_TOKENS = """\
YWRtaW4K,admin,admin,"system:masters"
cHJveHkK,system:kube-proxy,kube-proxy
a3ViZWxldAo=,system:node:standalone,kubelet-0,"system:nodes"
"""
_SNAP = f"""\
#!/bin/sh
echo "$*" >> {CALLS}
case "$1 ${{2#microk8s.daemon-}}" in
"services microk8s")
    echo "Service Startup Current Notes"
    echo "microk8s.daemon-kubelite enabled $(systemctl is-active kubelet) -" ;;
"restart kubelite") [ ! -e /{DATA}/var/lock/clustered.lock ] || systemctl restart kubelet ;;
"restart apiserver-proxy") [ ! -e /{DATA}/var/lock/clustered.lock ] || systemctl restart apiserver-proxy ;;
"stop kubelite") systemctl stop kubelet ;;
"stop apiserver-proxy") systemctl stop apiserver-proxy ;;
"restart etcd") echo 'error: snap "microk8s" has no service "daemon-etcd"' >&2; exit 1 ;;
logs*) journalctl -u kubelet ;;
esac
"""
_KUBELITE = f"""\
#!/bin/sh
SNAP_DATA=/{DATA}
eval exec /usr/bin/kubelet $(cat $SNAP_DATA/args/kubelet) '"$@"'
"""
_PROXY = f"""\
import sys, threading, yaml
sys.path.insert(0, "/opt")
from servers import listening, relay
provider = yaml.safe_load(open("/{DATA}/args/traefik/provider.yaml"))
servers = provider["tcp"]["services"]["kube-apiserver"]["loadBalancer"]["servers"]
# As upstream's: it cannot dial an IPv6 address, and with no other it closes each connection.
usable = [relay(server["address"]) for server in servers if "[" not in server["address"]]
with listening(usable[0] if usable else lambda *_: None, port=16443):
    threading.Event().wait()
"""


def is_old(release):
    """Up to 1.27 a standalone host's components use static tokens, and a worker's kubeconfigs name files."""
    return release < "1.28"


def proxy_lock(release):
    return "var/lock/no-traefik" if release == "1.24" else "var/lock/no-apiserver-proxy"


def inline(credential):
    return {
        "client-certificate-data": b64encode(credential.cert_pem).decode(),
        "client-key-data": b64encode(credential.key_pem).decode(),
    }


def local_kubeconfig(ca_pem, user):
    context = {"name": "microk8s", "context": {"cluster": "c", "user": "joiner"}}
    selected = yaml.safe_dump({"contexts": [context], "current-context": "microk8s"})
    return kubeconfig_text("https://127.0.0.1:16443", ca_pem, user).replace("name: ''", "name: c") + selected


def install_files(root, release="1.34"):
    """As the snap leaves them: a cluster of one, with a CA of its own."""
    ca = CA.create(CAKind.ECDSA, "10.152.183.1")
    kubelet = ca.issue("system:node:standalone", ["system:nodes"], dns=["standalone"])
    proxy = ca.issue("system:kube-proxy")
    users = {"kubelet": inline(kubelet), "proxy": inline(proxy)}
    by_release = {"certs/proxy.crt": proxy.cert_pem.decode(), "certs/proxy.key": proxy.key_pem.decode()}
    if is_old(release):
        users = {"kubelet": {"token": "a3ViZWxldAo="}, "proxy": {"token": "cHJveHkK"}}
        by_release = {"credentials/known_tokens.csv": _KNOWN_TOKENS}
    files = {
        "args/kubelet": KUBELET_ARGS,
        "args/kube-proxy": "--master='http://127.0.0.1:8080'\n--cluster-cidr=10.9.0.0/16\n--profiling=false",
        "args/kube-apiserver": "--authorization-mode=RBAC,Node\n--secure-port=16443\n",
        "args/cluster-agent": "--bind 0.0.0.0:25000\n",
        "args/traefik/traefik-template.yaml": 'entryPoints:\n  apiserver:\n    address: ":16443"\n',
        "certs/ca.crt": ca.cert_pem.decode(),
        "certs/ca.key": ca.key_pem.decode(),
        "certs/serviceaccount.key": CA.create(CAKind.ECDSA).key_pem.decode(),
        "certs/kubelet.crt": kubelet.cert_pem.decode(),
        "certs/kubelet.key": kubelet.key_pem.decode(),
        **{f"credentials/{name}.config": local_kubeconfig(ca.cert_pem, users[name]) for name in users},
        **by_release,
        "var/kubernetes/backend/cluster.yaml": "- Address: 127.0.0.1:19001\n  ID: 1\n  Role: 0\n",
        "var/lock/ha-cluster": "",
        proxy_lock(release): "",
    }
    manifest = root / "snap/microk8s/current/meta/snap.yaml"
    manifest.parent.mkdir(parents=True)
    manifest.write_text(f"name: microk8s\nversion: v{release}.3\n")
    current = root / DATA
    for name, text in files.items():
        path = current.with_name("7000") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    current.symlink_to("7000")
    return current


def install_on(worker, release="1.34"):
    """kubelite is the real kubelet with the snap's arguments. The control plane must add `LAB_ARGS` to them."""
    current = install_files(worker.path("/"), release)
    worker.write("/usr/bin/snap", _SNAP).chmod(0o755)
    worker.write("/usr/bin/kubelite", _KUBELITE).chmod(0o755)
    worker.set_kubelet_command("/usr/bin/kubelite")
    worker.write("/opt/servers.py", Path(__file__).with_name("servers.py").read_text())
    worker.write("/opt/proxy.py", _PROXY)
    unit = f"[Service]\nExecStart={sys.executable} /opt/proxy.py\n"
    worker.write("/etc/systemd/system/apiserver-proxy.service", unit)
    kind = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
    worker.write(LAB_ARGS.partition("=")[2], json.dumps({**kind, **KUBELET_SETTINGS}))
    return current
