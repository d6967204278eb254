"""Recognises a control plane's distribution from objects that its installer makes, each read by its exact path."""

from kubejoin.cluster import rbac
from kubejoin.cluster.distribution import Distribution
from kubejoin.formats.fields import objects_at
from kubejoin.kube.api import Api, config_map_path, path_of
from kubejoin.systems import puppet_advice
from kubejoin.systems.karmada import advice as karmada
from kubejoin.systems.karmada.admission import read_admission
from kubejoin.systems.kubeadm import advice as kubeadm
from kubejoin.systems.microk8s import advice as microk8s

_MICROK8S_NODE = path_of("/api/v1/nodes", labelSelector="microk8s.io/cluster", limit=1)
_PUPPET_ROLE = f"{rbac.collection('Role', 'kube-system')}/puppet:cluster-info:reader"


def recognise(api: Api) -> Distribution:
    """What the credential may not read counts as absent."""
    if members := read_admission(api):
        return Distribution(karmada.CONTROL_PLANE, members)
    on_its_port = api.server.endpoint.port in microk8s.CONTROL_PLANE.usual_ports
    if on_its_port or objects_at(api.get_or_empty(_MICROK8S_NODE), "items"):
        return Distribution(microk8s.CONTROL_PLANE)
    if api.get_or_empty(config_map_path("kube-system", "kubeadm-config")):
        return Distribution(kubeadm.CONTROL_PLANE)
    return Distribution(puppet_advice.CONTROL_PLANE) if api.get_or_empty(_PUPPET_ROLE) else Distribution()
