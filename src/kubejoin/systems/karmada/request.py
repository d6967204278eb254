"""Checks all the input of a registration, before anything is contacted."""

from typing import Literal

from kubejoin.enroll.base import Issuer
from kubejoin.enroll.inputs import read_server
from kubejoin.findings import bad_input, unsupported
from kubejoin.frozen import frozen
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.inputs import listed
from kubejoin.options import RegisterOptions
from kubejoin.systems.karmada.bootstrap import read_issuer
from kubejoin.systems.karmada.enrolment import SHORTEST_LIFETIME
from kubejoin.systems.karmada.generation import GENERATOR
from kubejoin.systems.karmada.member import read_label
from kubejoin.systems.karmada.objects import (
    CLUSTER_NAMESPACE,
    LEASE_NAMESPACE_FLAG,
    NAMESPACE,
    SECRET_NAMESPACE_FLAG,
)
from kubejoin.systems.karmada.release import ROTATION_SINCE, AgentRelease

YEAR = 365 * 24 * 3600
_INT32 = 2**31 - 1


@frozen
class RegistrationRequest:
    """The checked flags of `register`."""

    issuer: Issuer
    name: str | None
    cluster_namespace: str
    server: Endpoint | Literal["advertised"] | None
    lifetime: int
    replicas: int


def read_registration(options: RegisterOptions) -> RegistrationRequest:
    """Check the flags of `register`."""
    if options.karmada_agent_image is not None and len(options.karmada_agent_image.split()) != 1:
        raise bad_input(
            "--karmada-agent-image is empty or contains spaces.", fix="Give one image, as NAME:TAG."
        )
    refuse_what_it_lacks(options, options.karmada_agent_image or "")
    server = read_server(options.server)
    namespace = CLUSTER_NAMESPACE if options.cluster_namespace is None else options.cluster_namespace
    return RegistrationRequest(
        read_issuer(options.targets, options),
        None if options.cluster_name is None else read_cluster_name(options.cluster_name, "--cluster-name"),
        read_label(namespace, "--cluster-namespace"),
        server,
        _number(options.cert_expiration_seconds, "--cert-expiration-seconds", YEAR, SHORTEST_LIFETIME),
        _number(options.karmada_agent_replicas, "--karmada-agent-replicas", 1, 1),
    )


def refuse_what_it_lacks(options: RegisterOptions, image: str) -> None:
    """Fail if a flag asks for something that the image's release cannot do."""
    if (release := AgentRelease.of(image)) is None:
        return
    lacks = {
        "--cluster-zones": listed(options.cluster_zones) and not release.has_flag("cluster-zones"),
        "--enable-cert-rotation": options.enable_cert_rotation and release.minor < ROTATION_SINCE,
    }
    if flag := next((flag for flag, is_lacking in lacks.items() if is_lacking), None):
        fix = "Leave it out, or name a later release with --karmada-agent-image."
        raise unsupported(f"{flag} with karmada-agent {release}", fix=fix)


def read_cluster_name(text: str, what: str) -> str:
    """Check that a name may be a member's."""
    if text == GENERATOR:
        raise bad_input(
            f"An agent named {GENERATOR} could do anything on the control plane.",
            fix="Choose another name with --cluster-name.",
        )
    return read_label(text, what, longest=48, flag="--cluster-name")


def _number(given: int | None, flag: str, default: int, least: int) -> int:
    if given is not None and not least <= given <= _INT32:
        raise bad_input(
            f"{flag} must be between {least} and {_INT32}.", fix=f"Leave it out to get {default}."
        )
    return default if given is None else given


def agent_flags(
    options: RegisterOptions, name: str, member: Endpoint, cluster_namespace: str
) -> dict[str, str]:
    """The flags of karmada-agent's Deployment. One without a value is left out, for an old agent may lack it."""
    flags = {
        "cluster-name": name,
        "cluster-api-endpoint": member.url,
        "cluster-provider": options.cluster_provider or "",
        "cluster-region": options.cluster_region or "",
        "cluster-zones": ",".join(listed(options.cluster_zones)),
        "controllers": "*,certRotation" if options.enable_cert_rotation else "*",
        "proxy-server-address": options.proxy_server_address or "",
        "cluster-namespace": cluster_namespace,
        # The Lease is on the control plane, which is sure to have only this namespace.
        LEASE_NAMESPACE_FLAG: cluster_namespace,
    }
    if options.enable_cert_rotation and options.namespace not in (None, NAMESPACE):
        # Otherwise rotation looks for the Secret in the default namespace.
        flags[SECRET_NAMESPACE_FLAG] = str(options.namespace)
    return {name: value for name, value in flags.items() if value}
