"""Learns from a cluster which names and addresses are its own."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from ipaddress import ip_network

from kubejoin.findings import Json, Malformed
from kubejoin.formats.fields import objects_at, text_at, texts_at
from kubejoin.kube import cluster_info
from kubejoin.kube.api import Api, config_map_path, path_of
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.nodes import CONTROL_PLANE_ROLES
from kubejoin.kube.settings import read_settings
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.reserved import Network, Reserved, truly_shared

_SERVICE = "/api/v1/namespaces/default/services/kubernetes"
_SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"


def load_reserved(api: Api, *others: Api, strict: bool = False) -> Reserved:
    """Each source is read by the first credential that may.

    One of them must be able to read the `kubernetes` Service. With `strict`, no source may be refused.
    """

    def read(path: str) -> Json:
        return (
            api.get_or_none(path) or {}
            if strict
            else next(filter(None, (a.get_or_empty(path) for a in (api, *others))), {})
        )

    service = read(_SERVICE) or api.request_or_fail("GET", _SERVICE)
    settings = read_settings([api, *others], None)
    if settings.kubeadm is None and strict:
        read(config_map_path("kube-system", "kubeadm-config"))  # Fails if it is hidden and not absent.

    ranges = [text_at(service, "spec", "clusterIP"), *texts_at(service, "spec", "clusterIPs")]
    ranges += text_at(settings.kubeadm, "networking", "serviceSubnet").split(",")
    for item in objects_at(read("/apis/networking.k8s.io/v1/servicecidrs"), "items"):
        ranges += texts_at(item, "spec", "cidrs")

    hosts = SubjectAltNames.of(_api_addresses(read))
    info = cluster_info.ClusterInfo.of(read(config_map_path(cluster_info.NAMESPACE, cluster_info.NAME)))
    # With one control plane, cluster-info names that host's own address.
    endpoints = SubjectAltNames.of(endpoint.host for endpoint in [info.advertised()] if endpoint) - hosts
    with suppress(Malformed):
        endpoints |= SubjectAltNames.of(
            [Endpoint.parse(text_at(settings.kubeadm, "controlPlaneEndpoint"), default_port=443).host]
        )
    named = [api.server.endpoint.host, *texts_at(settings.kubeadm, "apiServer", "certSANs")]
    served = api.peer.chain[0].names if api.peer and api.peer.chain else SubjectAltNames()

    domains = [
        text_at(settings.kubeadm, "networking", "dnsDomain"),
        text_at(settings.kubelet, "clusterDomain"),
    ]
    control_planes = frozenset(_control_planes(read) if endpoints else ())
    return Reserved(
        api_servers=served
        | hosts
        | endpoints
        | SubjectAltNames.of(name.lower().removesuffix(".") for name in named),
        service_networks=_networks(ranges),
        domains=tuple(domain.lower().strip(".") for domain in domains if domain),
        hosts=hosts,
        shared=truly_shared(endpoints, hosts, control_planes),
        endpoints=endpoints,
        control_planes=control_planes,
    )


def service_names(service: Json) -> tuple[list[str], list[str]]:
    """The names and addresses by which pods reach a Service, and those that may also be a machine's."""
    name, namespace = (text_at(service, "metadata", key) for key in ("name", "namespace"))
    inner = [
        f"{name}.{namespace}",
        text_at(service, "spec", "clusterIP"),
        *texts_at(service, "spec", "clusterIPs"),
    ]
    ingresses = objects_at(service, "status", "loadBalancer", "ingress")
    outer = [name, *texts_at(service, "spec", "externalIPs")]
    outer += [text_at(each, key) for each in ingresses for key in ("ip", "hostname")]
    return _spelled(inner), _spelled(outer)


def _spelled(names: Iterable[str]) -> list[str]:
    return SubjectAltNames.of(name.lower() for name in names if name not in ("", "None")).texts()


def _control_planes(read: Callable[[str], Json]) -> set[str]:
    """The names of their Nodes. Version 0 lets the API server answer from its cache."""
    lists = (
        read(path_of("/api/v1/nodes", labelSelector=role, resourceVersion=0)) for role in CONTROL_PLANE_ROLES
    )
    return {text_at(node, "metadata", "name") for each in lists for node in objects_at(each, "items")}


def _api_addresses(read: Callable[[str], Json]) -> list[str]:
    slices = read(path_of(_SLICES, labelSelector="kubernetes.io/service-name=kubernetes"))
    endpoints = [
        endpoint for item in objects_at(slices, "items") for endpoint in objects_at(item, "endpoints")
    ]
    if endpoints:
        return [address for endpoint in endpoints for address in texts_at(endpoint, "addresses")]
    subsets = objects_at(read("/api/v1/namespaces/default/endpoints/kubernetes"), "subsets")
    return [text_at(entry, "ip") for subset in subsets for entry in objects_at(subset, "addresses")]


def _networks(ranges: Iterable[str]) -> tuple[Network, ...]:
    networks = []
    for text in ranges:
        with suppress(ValueError):
            networks.append(ip_network(text.strip(), strict=False))
    return tuple(dict.fromkeys(networks))
