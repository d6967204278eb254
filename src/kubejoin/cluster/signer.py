"""Recognises a CSR signer whose certificate file has become a bundle.

kube-controller-manager signs with a file of exactly one certificate. Given more, a running one stops signing
and a starting one exits, and only its log says why.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePosixPath

from kubejoin.cluster.client_cas import ClientCas
from kubejoin.findings import Cause, Finding, Json, command, error
from kubejoin.findings.advice import ControlPlaneAdvice
from kubejoin.formats.fields import objects_at, text_at, texts_at
from kubejoin.kube.api import Api, path_of

_MANAGER, _SERVER = "kube-controller-manager", "kube-apiserver"
_MIRROR_PODS = path_of(
    "/api/v1/namespaces/kube-system/pods", labelSelector=f"component in ({_MANAGER},{_SERVER})"
)
_SIGNING_FLAG = "--cluster-signing-(kubelet-client-|kubelet-serving-)?cert-file"


def stopped_by_a_bundle(api: Api, clients: ClientCas, *, is_stuck: bool) -> Finding | None:
    """`is_stuck` says that an approved CSR has stayed unsigned."""
    if not clients.is_bundle:
        return None
    pods = objects_at(api.get_or_empty(_MIRROR_PODS), "items")
    return bundle_finding(pods, api.run.advice.control_plane, is_stuck=is_stuck)


def bundle_finding(pods: Sequence[Json], advice: ControlPlaneAdvice, *, is_stuck: bool) -> Finding | None:
    """The finding for a cluster whose --client-ca-file is a bundle. Pure.

    The flags in its mirror `pods` decide. Without them, only a CSR that is stuck shows anything.
    """
    signing = _flags(pods, _MANAGER, _SIGNING_FLAG)
    bundles = {path for _, _, path in _flags(pods, _SERVER, "--client-ca-file")}
    if shared := [(pod, flag, path) for pod, flag, path in signing if path in bundles]:
        _, flag, path = shared[0]
        return error(
            Cause.CSR_SIGNER_MISSING,
            "The signer's certificate file holds several CAs, so it signs nothing and cannot start again.",
            *(f"pod {pod} has {flag}={path}" for pod, flag, path in shared),
            "that file is the API server's --client-ca-file, which is a bundle",
            "a mirror pod can show the earlier flags for a while after a restart",
            fix=_own_file(advice, flag, path, str(PurePosixPath(path).parent / "signer.crt")),
        )
    if not is_stuck or (signing and bundles):
        return None
    return error(
        Cause.CSR_SIGNER_MISSING,
        "Nothing signs approved CSRs, most likely because the signer's certificate file holds several CAs.",
        "the API server's --client-ca-file is a bundle, and the signer usually reads the same file",
        f"if so, the log of {_MANAGER} says: expected 1 certificate",
        fix=_own_file(advice, "--cluster-signing-cert-file", "BUNDLE", "FILE"),
    )


def _own_file(advice: ControlPlaneAdvice, flag: str, bundle: str, file: str) -> str:
    copy = command("openssl", "x509", "-in", bundle, "-out", file)
    return (
        "Give the signer a file that holds only the certificate of its key. If that is the bundle's first, "
        f"`{copy}` makes one. {advice.setting(_MANAGER, command(f'{flag}={file}'))}"
    )


def _flags(pods: Sequence[Json], component: str, pattern: str) -> list[tuple[str, str, str]]:
    """The pod, the name and the value of each flag of `component` that matches."""
    found = []
    for pod in pods:
        if text_at(pod, "metadata", "labels", "component") != component:
            continue
        words = [
            word
            for container in objects_at(pod, "spec", "containers")
            for word in (*texts_at(container, "command"), *texts_at(container, "args"))
        ]
        # The last value of a repeated flag counts.
        given = {
            word.partition("=")[0]: word.partition("=")[2] if "=" in word else after
            for word, after in pairwise([*words, ""])
        }
        name = text_at(pod, "metadata", "name")
        found += [
            (name, flag, value) for flag, value in given.items() if value and re.fullmatch(pattern, flag)
        ]
    return found
