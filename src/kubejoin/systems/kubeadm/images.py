"""Checks, without pulling anything, whether a joining host can get the control plane's images."""

import os
import shutil
from collections.abc import Collection, Sequence

from kubejoin.findings import Cause, Failure, Finding, Json, Malformed, command, warning
from kubejoin.formats.fields import text_at
from kubejoin.host.programs import execute
from kubejoin.kube.dial import check_port
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.proxy import proxy_for
from kubejoin.run import Run
from kubejoin.systems.kubeadm.control_plane import API_SERVER, MANAGER, SCHEDULER

_SECONDS = 3.0
_DOCKER_HUB = "registry-1.docker.io"


def check_images(configuration: Json, cri_socket: str, run: Run) -> Finding | None:
    """Only a warning, because the runtime may have a mirror or a proxy of its own."""
    held = _held_by_the_runtime(cri_socket, run)
    if held is None or not (absent := lacking(configuration, held)):
        return None
    try:
        registry = registry_of(absent[0])
        if proxy_for(registry, os.environ) is None:
            check_port(registry, run.for_its_own(_SECONDS))
    except Malformed:
        return None
    except Failure as failure:
        return warning(
            Cause.JOIN_IMAGE_UNAVAILABLE,
            "This host lacks the control plane's images, and cannot reach their registry directly.",
            f"the container runtime lacks {', '.join(absent)}",
            failure.finding.summary,
            "this is harmless if the runtime has a mirror or a proxy",
            fix=how_to_get(absent[0]),
        )
    return None


def how_to_get(image: str) -> str:
    """The fix for an image that cannot be pulled."""
    return (
        "Let this host reach the registry, give the container runtime a mirror or a proxy, or load the images "
        f"into it. To try: {command('crictl', 'pull', image)}"
    )


def lacking(configuration: Json, held: Collection[str]) -> Sequence[str]:
    """Of the images whose names the ClusterConfiguration decides. kubeadm chooses the tags of pause and etcd."""
    repository, version = (text_at(configuration, key) for key in ("imageRepository", "kubernetesVersion"))
    programs = (API_SERVER, MANAGER, SCHEDULER) if repository and version.startswith("v") else ()
    wanted = (f"{repository}/{program}:{version.replace('+', '_')}" for program in programs)
    return [image for image in wanted if image not in held and f"docker.io/{image}" not in held]


def registry_of(image: str) -> Endpoint:
    first = image.partition("/")[0]
    is_a_host = first != "docker.io" and ("." in first or ":" in first or first == "localhost")
    return Endpoint.parse(first if is_a_host else _DOCKER_HUB, default_port=443)


def _held_by_the_runtime(cri_socket: str, run: Run) -> set[str] | None:
    """None where no client of the runtime is installed, or it does not answer."""
    seconds = min(run.left(), _SECONDS)
    if "containerd" in cri_socket and (ctr := shutil.which("ctr")):
        address = cri_socket.removeprefix("unix://")
        listed = execute(
            [ctr, "--address", address, "--namespace", "k8s.io", "images", "list", "-q"], seconds
        )
        return set(listed.output.split()) if listed.ok else None
    listed = execute(
        ["crictl", "--runtime-endpoint", cri_socket, "--image-endpoint", cri_socket, "images"], seconds
    )
    return {":".join(row.split()[:2]) for row in listed.output.splitlines()} if listed.ok else None
