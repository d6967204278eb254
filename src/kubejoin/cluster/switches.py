"""The switches of `cluster prepare` that a cluster remembers, as annotations of kubejoin's namespace."""

from collections.abc import Mapping
from enum import StrEnum

from kubejoin.admin_options import PrepareOptions
from kubejoin.cluster import binding
from kubejoin.findings import Json
from kubejoin.formats.fields import text_at
from kubejoin.kube.api import Api, path_of


class Switch(StrEnum):
    """A switch. Its name in lower case is its field in `PrepareOptions`."""

    BOUND_ONLY = "bound-only"
    SERVING_CERTS = "serving-certs"
    RECOVERY = "recovery"

    @property
    def flag(self) -> str:
        return f"--{self}"

    @property
    def annotation(self) -> str:
        return f"kubejoin/{self}"


def namespace_path() -> str:
    return path_of("/api/v1/namespaces/{}", binding.NAMESPACE)


def read_switches(api: Api) -> frozenset[Switch]:
    """The switches that are on, by the operator's last choice."""
    return switches_of(api.get_or_none(namespace_path()))


def switches_of(namespace: Json | None) -> frozenset[Switch]:
    return frozenset(
        each for each in Switch if text_at(namespace, "metadata", "annotations", each.annotation) == "true"
    )


def given_in(options: PrepareOptions) -> dict[Switch, bool]:
    """The switches that this run turns on or off."""
    return {each: value for each in Switch if (value := getattr(options, each.name.lower())) is not None}


def annotations_for(choices: Mapping[Switch, bool]) -> Json:
    """For a merge patch, in which None removes an annotation."""
    return {each.annotation: "true" if is_on else None for each, is_on in choices.items()}
