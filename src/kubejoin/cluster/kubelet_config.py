"""Turns serverTLSBootstrap on or off in the kubelet configuration that kubeadm gives every node."""

import re
from contextlib import suppress

from kubejoin.cluster.control_plane import read_configuration
from kubejoin.cluster.grants import Change
from kubejoin.cluster.session import name_of, write
from kubejoin.findings import Json, Malformed
from kubejoin.formats import documents
from kubejoin.formats.fields import text_at
from kubejoin.kube.api import Api, config_map_path
from kubejoin.kube.settings import kubelet_config_names, parse_settings

_NAMESPACE, _KEY, _FIELD = "kube-system", "kubelet", "serverTLSBootstrap"
_LINE = re.compile(rf"^{_FIELD}:.*\n?", re.MULTILINE)


def read_kubelet_configs(api: Api) -> list[Json]:
    """The ConfigMaps that a joining node may read. Around 1.24 a cluster can have two."""
    names = kubelet_config_names(read_configuration(api), api.release())
    return [found for name in names if (found := api.get_or_none(config_map_path(_NAMESPACE, name)))]


def with_serving_certs(text: str, is_on: bool) -> str:
    """A KubeletConfiguration with the setting on, or without it. Comments stay where one line does the job."""
    wanted = documents.load(text, typed=True)
    if (wanted.pop(_FIELD, None) is True) == is_on:
        return text
    wanted |= {_FIELD: True} if is_on else {}
    rest = _LINE.sub("", text)
    edited = f"{rest.removesuffix(chr(10))}\n{_FIELD}: true\n" if is_on else rest
    with suppress(Malformed):
        if documents.load(edited, typed=True) == wanted:
            return edited
    return documents.dump(wanted)


def set_serving_certs(api: Api, is_on: bool, *, dry_run: bool, made: list[Change]) -> None:
    """Each write names the version that it read, so what another writer changed meanwhile is kept.

    kubeadm's annotation component-config.hash is left to go stale. That is how kubeadm knows a configuration
    as the operator's, which it never replaces with defaults (cmd/kubeadm/app/componentconfigs/configset.go).
    """
    purpose = f"kubelets {'' if is_on else 'no longer '}ask for serving certificates ({_FIELD})"

    def attempt() -> None:
        for found in read_kubelet_configs(api):
            name, text = name_of(found), text_at(found, "data", _KEY)
            parse_settings(name, _KEY, found)  # It names the ConfigMap if that cannot be read.
            if (edited := with_serving_certs(text, is_on)) == text:
                continue
            if not dry_run:
                version = {"resourceVersion": text_at(found, "metadata", "resourceVersion")}
                patch = {"metadata": version, "data": {_KEY: edited}}
                write(api, "PATCH", config_map_path(_NAMESPACE, name), patch)
            made.append(Change("update", "ConfigMap", _NAMESPACE, name, purpose))

    api.run.retry(attempt)
