"""What a cluster records of its control plane: its hosts, its configuration and its CA."""

from datetime import datetime

from kubejoin.cluster import publication
from kubejoin.cluster.session import list_all, name_of, write
from kubejoin.findings import Json
from kubejoin.formats import documents
from kubejoin.formats.fields import dig, text_at, texts_at
from kubejoin.kube import kubeconfig
from kubejoin.kube.api import Api, config_map_path
from kubejoin.kube.cluster_info import ClusterInfo
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.etcd import endpoints_in
from kubejoin.kube.nodes import CONTROL_PLANE_ROLES, Node
from kubejoin.kube.settings import parse_settings
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.succession import with_successors

_NAME, _KEY = "kubeadm-config", "ClusterConfiguration"
_PATH = config_map_path("kube-system", _NAME)


def read_configuration(api: Api) -> Json | None:
    """The ClusterConfiguration, where the cluster has one."""
    found = api.get_or_none(_PATH)
    return None if found is None else parse_settings(_NAME, _KEY, found)


def read_hosts(api: Api) -> dict[str, Json]:
    """The control plane's Nodes, by name."""
    return {
        name_of(node): node
        for role in CONTROL_PLANE_ROLES
        for node in list_all(api, "/api/v1/nodes", labelSelector=role)
    }


def etcd_endpoints(api: Api) -> tuple[Endpoint, ...]:
    """Where the static pods say that their members are. Each must still prove itself against etcd's CA."""
    pods = list_all(
        api, "/api/v1/namespaces/kube-system/pods", labelSelector="component=etcd,tier=control-plane"
    )
    urls = (
        text_at(pod, "metadata", "annotations", "kubeadm.kubernetes.io/etcd.advertise-client-urls")
        for pod in pods
    )
    named = endpoints_in([url for each in urls for url in each.split(",")])
    # A new host's pod may not be listed yet.
    hosts = (
        Endpoint(str(ip), 2379) for node in read_hosts(api).values() for ip in Node.of(node).addresses.ips[:1]
    )
    return tuple(dict.fromkeys([*named, *hosts]))


def is_a_host(node: Json | None) -> bool:
    return any(dig(node, "metadata", "labels", role) is not None for role in CONTROL_PLANE_ROLES)


def record_api_names(api: Api, names: SubjectAltNames) -> None:
    """Add to apiServer.certSANs, from which a later host's certificate gets its names."""

    def attempt() -> None:
        found = api.request_or_fail("GET", _PATH)
        configuration = parse_settings(_NAME, _KEY, found)
        listed = texts_at(configuration, "apiServer", "certSANs")
        if missing := names - SubjectAltNames.of(name.lower() for name in listed):
            section = (dig(configuration, "apiServer") or {}) | {"certSANs": [*listed, *missing.texts()]}
            text = documents.dump(configuration | {"apiServer": section})
            write(api, "PUT", _PATH, found | {"data": found["data"] | {_KEY: text}})

    api.run.retry(attempt)


def publish_renewed_ca(api: Api, ca: Bundle, now: datetime) -> None:
    """Put later certificates of its own keys in cluster-info, and sign it again. No key is added to it."""
    found = api.request_or_fail("GET", publication.PATH)
    renewed = with_successors(ClusterInfo.of(found).ca(), ca, now)
    content = kubeconfig.edited(text_at(found, "data", "kubeconfig"), ca=renewed)
    api.run.note(publication.publish(api, content))
