"""The catalogue of causes. Its entries are in catalogue.toml, the most common first."""

import tomllib
from collections.abc import Mapping
from dataclasses import field
from functools import cache
from importlib.resources import files

from kubejoin.findings.causes import Cause
from kubejoin.frozen import frozen

DISTRIBUTIONS = {
    "kubeadm": "kubeadm",
    "microk8s": "MicroK8s",
    "k3s": "k3s",
    "rke2": "RKE2",
    "k0s": "k0s",
    "talos": "Talos",
    "rancher": "Rancher",
    "kubeedge": "KubeEdge",
    "eks": "EKS",
    "aks": "AKS",
    "openshift": "OpenShift",
    "karmada": "Karmada",
    "krustlet": "Krustlet",
    "puppet": "puppet-k8s",
    "windows": "Windows",
    "other": "another distribution",  # One whose nodes kubejoin does not join, and that has no fix of its own.
}


@frozen
class CatalogueEntry:
    """`fix` holds anywhere, and `fixes` are by distribution. `logs_only` marks one that the lab cannot make."""

    slug: Cause
    title: str
    what: str
    fix: str
    shows: str = ""
    fixes: Mapping[str, str] = field(default_factory=dict)
    logs_only: bool = False


@cache
def causes() -> dict[str, CatalogueEntry]:
    entries = tomllib.loads((files(__package__) / "catalogue.toml").read_text("utf-8"))
    return {slug: CatalogueEntry(Cause(slug), **entry) for slug, entry in entries.items()}


def cause(slug: str) -> CatalogueEntry:
    return causes()[slug]
