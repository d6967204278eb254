"""Reads a kubeadm JoinConfiguration, v1beta2 to v1beta4."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import field
from functools import partial
from pathlib import Path

from kubejoin.findings import Malformed, unsupported
from kubejoin.formats.documents import load_all
from kubejoin.formats.duration import parse_duration
from kubejoin.formats.fields import Fields
from kubejoin.frozen import frozen
from kubejoin.host.reading import read_file
from kubejoin.kubelet.flags import Taint, extra_arg, parse_cri_socket
from kubejoin.run import StepLimits

_KIND = "JoinConfiguration"
_V1BETA2 = "kubeadm.k8s.io/v1beta2"
_V1BETA3 = "kubeadm.k8s.io/v1beta3"
_V1BETA4 = "kubeadm.k8s.io/v1beta4"

_WORKER_WAITS = ("discovery", "tlsBootstrap", "kubeletHealthCheck")
_DEFAULT_LIMITS = StepLimits(300, 300, 240)  # cmd/kubeadm/app/constants/constants.go
_OTHER_WAITS = ("kubernetesAPICall", "controlPlaneComponentHealthCheck", "etcdAPICall", "upgradeManifests")
_PULL_POLICIES = ("Always", "IfNotPresent", "Never")


@frozen
class JoinConfiguration:
    """The endpoint, tokens and pins are as written: they get the same checks as the flags, later."""

    endpoint: str | None = None
    discovery_token: str | None = field(default=None, repr=False)
    tls_bootstrap_token: str | None = field(default=None, repr=False)
    pins: tuple[str, ...] = ()
    unsafe_skip_ca_verification: bool = False
    discovery_file: str | None = None
    node_name: str | None = None
    cri_socket: str | None = None
    taints: tuple[Taint, ...] = ()
    extra_args: tuple[tuple[str, str], ...] = ()
    patches: Path | None = None
    ignore_preflight_errors: tuple[str, ...] = ()
    ca_cert_path: str | None = None
    skip_phases: tuple[str, ...] = ()
    dry_run: bool = False
    limits: StepLimits | None = None
    other_kinds: tuple[str, ...] = ()
    control_plane: bool = False
    certificate_key: str | None = field(default=None, repr=False)
    advertise_address: str | None = None
    bind_port: int | None = None
    has_taints: bool = False
    """An empty list takes the place of a control plane's usual taint."""
    pull_policy: str = ""


def read_join_configuration(path: Path) -> JoinConfiguration:
    """The JoinConfiguration in a file."""
    return parse_join_configuration(read_file(path), partial(_found, path.absolute().parent))


def _found(beside: Path, named: str) -> Path:
    """A relative path starts at the working directory, as in kubeadm, or else at the file's directory."""
    here = Path(named).absolute()
    return beside / named if not os.path.lexists(here) and os.path.lexists(beside / named) else here


def parse_join_configuration(data: bytes, locate: Callable[[str], Path]) -> JoinConfiguration:
    """The JoinConfiguration in `data`. `locate` finds a file or a directory that it names."""
    top, other_kinds = _choose_document(data)
    version = top.text("apiVersion")
    if not version:
        raise Malformed("it has no apiVersion")
    if version not in (_V1BETA2, _V1BETA3, _V1BETA4):
        raise unsupported(
            f"The JoinConfiguration's apiVersion {version[:60]}",
            fix=f"Convert the file to {_V1BETA4}: kubeadm config migrate --old-config FILE",
        )
    _refuse_unsupported(top, version)

    discovery, node = top.child("discovery"), top.child("nodeRegistration")
    by_token = discovery.child("bootstrapToken")
    if discovery.has("bootstrapToken") and discovery.has("file"):
        raise Malformed("discovery.bootstrapToken and discovery.file exclude each other")
    _check_image_settings(node)
    patches, local = (
        top.child("patches").text("directory"),
        top.child("controlPlane").child("localAPIEndpoint"),
    )
    return JoinConfiguration(
        endpoint=by_token.text("apiServerEndpoint") or None,
        discovery_token=by_token.text("token") or None,
        tls_bootstrap_token=discovery.text("tlsBootstrapToken") or by_token.text("token") or None,
        pins=tuple(by_token.texts("caCertHashes")),
        unsafe_skip_ca_verification=by_token.flag("unsafeSkipCAVerification"),
        discovery_file=_discovery_file(discovery, locate),
        node_name=node.text("name") or None,
        cri_socket=_cri_socket(node),
        taints=tuple(_taint(taint) for taint in node.children("taints")),
        extra_args=_extra_args(node, version),
        patches=locate(patches) if patches else None,
        ignore_preflight_errors=tuple(node.texts("ignorePreflightErrors")),
        ca_cert_path=_ca_cert_path(top),
        skip_phases=tuple(top.texts("skipPhases")),
        dry_run=top.flag("dryRun"),
        limits=_limits(top),
        other_kinds=other_kinds,
        control_plane=top.has("controlPlane"),
        certificate_key=top.child("controlPlane").text("certificateKey") or None,
        advertise_address=local.text("advertiseAddress") or None,
        bind_port=_port(local),
        has_taints=node.has("taints"),
        pull_policy=node.text("imagePullPolicy"),
    )


def _choose_document(data: bytes) -> tuple[Fields, tuple[str, ...]]:
    documents = [Fields(document) for document in load_all(data)]
    kinds = [document.text("kind") for document in documents]
    if not all(kinds):
        raise Malformed(f"document {kinds.index('') + 1} has no kind")
    if _KIND not in kinds:
        raise Malformed(f"it holds no {_KIND}" if kinds else "it is empty")
    if kinds.count(_KIND) > 1:
        raise Malformed(f"it holds more than one {_KIND}")
    return documents[kinds.index(_KIND)], tuple(dict.fromkeys(kind for kind in kinds if kind != _KIND))


def _refuse_unsupported(top: Fields, version: str) -> None:
    # The fields that v1beta3 added are taken in v1beta2 too.
    new = version == _V1BETA4
    discovery, node = top.child("discovery"), top.child("nodeRegistration")
    unknown = [
        *top.unknown(
            *("apiVersion", "kind", "caCertPath", "controlPlane", "discovery", "nodeRegistration"),
            *("patches", "skipPhases", *(("dryRun", "timeouts") if new else ())),
        ),
        *discovery.unknown("bootstrapToken", "file", "tlsBootstrapToken", *(() if new else ("timeout",))),
        *discovery.child("bootstrapToken").unknown(
            "apiServerEndpoint", "caCertHashes", "token", "unsafeSkipCAVerification"
        ),
        *discovery.child("file").unknown("kubeConfigPath"),
        *node.unknown(
            *("criSocket", "ignorePreflightErrors", "imagePullPolicy", "kubeletExtraArgs", "name", "taints"),
            *(("imagePullSerial",) if new else ()),
        ),
        *top.child("controlPlane").unknown("certificateKey", "localAPIEndpoint"),
        *top.child("controlPlane").child("localAPIEndpoint").unknown("advertiseAddress", "bindPort"),
        *top.child("patches").unknown("directory"),
        *top.child("timeouts").unknown(*_WORKER_WAITS, *_OTHER_WAITS),
    ]
    for taint in node.children("taints"):
        unknown += taint.unknown("key", "value", "effect", "timeAdded")
    for argument in node.children("kubeletExtraArgs") if new else ():
        unknown += argument.unknown("name", "value")
    if unknown:
        # A slip such as `token:VALUE`, with no space, turns a secret into a field's name.
        unknown = [re.sub(r"[a-z0-9]{16,}", "****", name) for name in unknown]
        raise unsupported(
            f"In a {version} JoinConfiguration, {' or '.join(unknown[:10])}",
            fix="Correct its spelling and indentation, or remove it. "
            "kubeadm config print join-defaults shows the fields.",
        )


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except Malformed as problem:
        raise Malformed(f"{name}: {problem}") from None


def _check_image_settings(node: Fields) -> None:
    """Only a control plane pulls images while it joins, so these have no effect on a worker."""
    node.flag("imagePullSerial")
    if node.text("imagePullPolicy") not in ("", *_PULL_POLICIES):
        raise Malformed(f"{node.name('imagePullPolicy')} must be one of {', '.join(_PULL_POLICIES)}")


def _discovery_file(discovery: Fields, locate: Callable[[str], Path]) -> str | None:
    if not discovery.has("file"):
        return None
    location = discovery.child("file").text("kubeConfigPath")
    if not location:
        raise Malformed("discovery.file has no kubeConfigPath")
    return location if "://" in location else str(locate(location))


def _port(endpoint: Fields) -> int | None:
    if not re.fullmatch("[0-9]{0,5}", text := endpoint.text("bindPort")):
        raise Malformed(f"{endpoint.name('bindPort')} must be a port's number")
    return int(text or 0) or None


def _cri_socket(node: Fields) -> str | None:
    text = node.text("criSocket")
    with _naming(node.name("criSocket")):
        return parse_cri_socket(text) if text else None


def _taint(taint: Fields) -> Taint:
    parts = taint.text("key"), taint.text("value"), taint.text("effect")
    with _naming(taint.path):
        return Taint(*parts)


def _extra_args(node: Fields, version: str) -> tuple[tuple[str, str], ...]:
    if version != _V1BETA4:
        mapping = node.child("kubeletExtraArgs")
        pairs = [(name, mapping.text(name)) for name in mapping.values]
    else:
        pairs = [(item.text("name"), item.text("value")) for item in node.children("kubeletExtraArgs")]
    with _naming(node.name("kubeletExtraArgs")):
        return tuple(extra_arg(name.strip(), value.strip()) for name, value in pairs)


def _ca_cert_path(top: Fields) -> str | None:
    path = top.text("caCertPath")
    absolute = path.startswith(("/", "\\")) or path[1:3] in (":\\", ":/")
    if path and not (absolute and path.endswith(".crt") and path.isprintable()):
        raise Malformed("caCertPath must be an absolute path that ends in .crt")
    return path or None


def _limits(top: Fields) -> StepLimits | None:
    """A timeout limits its own step alone. None if the file sets none that a worker has."""
    timeouts = top.child("timeouts")
    for key in _OTHER_WAITS:
        _seconds(timeouts, key)
    discovery, certificates, agent = (_seconds(timeouts, key) for key in _WORKER_WAITS)
    discovery = discovery or _seconds(top.child("discovery"), "timeout")
    if not (discovery or certificates or agent):
        return None
    usual = _DEFAULT_LIMITS
    return StepLimits(discovery or usual.discovery, certificates or usual.certificates, agent or usual.agent)


def _seconds(section: Fields, key: str) -> float:
    text = section.text(key)
    with _naming(section.name(key)):
        return parse_duration(text) if text else 0.0
