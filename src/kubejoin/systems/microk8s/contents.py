"""The contents of a MicroK8s worker's argument and proxy files. Pure."""

import re
from collections.abc import Sequence
from contextlib import suppress

from kubejoin.findings import Json, Malformed
from kubejoin.formats import documents
from kubejoin.formats.fields import objects_at, text_at
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kubelet.settings import KubeletSettings
from kubejoin.lifecycle.profile import Enrolment
from kubejoin.pki.names import as_address
from kubejoin.systems.microk8s.credentials import WorkerCredentials
from kubejoin.systems.microk8s.snap import argument, with_arguments

_LABELS = "microk8s.io/cluster=true,node.kubernetes.io/microk8s-worker=microk8s-worker"
_REMOTE_CA = "${SNAP_DATA}/certs/ca.remote.crt"
_PROXY_PORT = 16443


def kubelet_arguments(
    extras: WorkerCredentials, enrolment: Enrolment, hostname: str, settings: KubeletSettings
) -> str:
    """The control plane's kubelet arguments, adapted for a worker."""
    identity, given = enrolment.identity, settings.extra_args
    labels = [value for name, value in given if name == "node-labels" and value]
    extra = [(name, value) for name, value in given if name != "node-labels"]
    chosen = {
        "register-with-taints": ",".join(map(str, settings.taints)),
        "cluster-dns": ",".join(settings.cluster_dns),
        "cluster-domain": settings.cluster_domain,
    }
    text = with_arguments(
        extras.kubelet_args,
        {
            "client-ca-file": _REMOTE_CA,
            "hostname-override": None if identity.name == hostname else identity.name,
            "node-ip": ",".join(map(str, enrolment.pinned_ips)) or None,
            **{name: value for name, value in chosen.items() if value},
            **dict.fromkeys(name for name, _ in extra),
            "node-labels": ",".join([_LABELS, *labels]),
        },
    )
    # The operator's flags replace any of the same name, and a repeated one keeps every value.
    return text + "".join(f"--{name}={value}\n" for name, value in extra)


def proxy_arguments(text: str, extras: WorkerCredentials, name: str | None) -> str:
    """kube-proxy finds the node's own pods by `name`. Up to 1.26 upstream gives an address, and it finds none."""
    changes = {"master": None, "hostname-override": name}
    return with_arguments(text, changes | _if_one_word("cluster-cidr", extras.cluster_cidr))


def standalone_kubelet_arguments(text: str) -> str:
    """Without what `microk8s join` changes last. It keeps no copy of the rest, which suits any node."""
    if argument(text, "client-ca-file") != _REMOTE_CA:
        return text
    labels = _LABELS.replace("-worker", "-controlplane")
    return with_arguments(text, {"client-ca-file": "${SNAP_DATA}/certs/ca.crt", "node-labels": labels})


def standalone_proxy_arguments(text: str) -> str:
    is_upstreams = as_address(argument(text, "hostname-override") or "")
    return with_arguments(text, {"hostname-override": None}) if is_upstreams else text


def apiserver_arguments(text: str, extras: WorkerCredentials, port: int | None) -> str:
    """A worker runs no API server, but the snap's tools read these two from its file."""
    changes = _if_one_word("authorization-mode", extras.authorization_mode)
    if changes and port and argument(text, "secure-port") != str(port):
        changes["secure-port"] = str(port)
    return with_arguments(text, changes) if changes else text


def _if_one_word(name: str, value: str) -> dict[str, str]:
    return {name: value} if re.fullmatch(r"[\w.:/,-]+", value) else {}


def provider(endpoints: Sequence[Endpoint]) -> str:
    router = {"rule": "HostSNI(`*`)", "service": "kube-apiserver", "tls": {"passthrough": True}}
    service = {"loadBalancer": {"servers": [{"address": each.authority} for each in endpoints]}}
    return documents.dump({"tcp": {"routers": {"Router-1": router}, "services": {"kube-apiserver": service}}})


def control_planes(provider_text: str) -> list[Endpoint]:
    servers = objects_at(
        documents.load(provider_text), "tcp", "services", "kube-apiserver", "loadBalancer", "servers"
    )
    if not servers:
        raise Malformed("it names no control plane")
    return [Endpoint.parse(text_at(server, "address")) for server in servers]


def local_proxy(template_text: str) -> Endpoint:
    template: Json = {}
    with suppress(Malformed):
        template = documents.load(template_text)
    port = re.search(":([0-9]{1,5})$", text_at(template, "entryPoints", "apiserver", "address"))
    return Endpoint("127.0.0.1", int(port[1]) if port else _PROXY_PORT)


def has_been_joined(cluster_text: str) -> bool:
    """By dqlite's list of members. A lone one is on loopback until the first node joins it."""
    addresses = re.findall(r"Address: *['\"]?(\S+)", cluster_text)
    return any(not address.startswith(("127.0.0.1:", "[::1]:", "localhost:")) for address in addresses)
