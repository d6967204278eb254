"""The files that all hosts of a control plane have in common, and the checks that make them fit to share."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field
from datetime import datetime

from cryptography.hazmat.primitives.serialization import load_der_public_key

from kubejoin.findings import Cause, Failure, Json, Malformed, error
from kubejoin.formats.fields import dig, text_at
from kubejoin.formats.text import decode
from kubejoin.frozen import frozen
from kubejoin.host.reading import read_file
from kubejoin.host.root import Root
from kubejoin.kube.endpoint import Endpoint
from kubejoin.pki.certificate import UNREADABLE, Bundle, load_bundle, pem_blocks, public_key_der, stamp
from kubejoin.pki.keys import KeyPair, PrivateKey
from kubejoin.pki.pin import pins_of

NEW_TOKEN_COMMAND = "kubejoin token create --node NAME --ip IP --control-plane"


@frozen
class SharedKeys:
    """By the names of cmd/kubeadm/app/phases/copycerts/copycerts.go. Make one with `checked`."""

    contents: Mapping[str, bytes] = field(repr=False)
    ca: KeyPair
    etcd_ca: KeyPair | None
    """None where etcd is external."""


def stable_endpoint(configuration: Json | None) -> Endpoint:
    """The cluster's controlPlaneEndpoint. Raises `Failure` if it has none, for then it cannot have a second host."""
    if configuration is None:
        summary = (
            "This cluster has no kubeadm-config, and kubejoin adds hosts only to a kubeadm control plane."
        )
        raise Failure(error(Cause.LAYOUT_UNSUPPORTED, summary, fix="Use the tool that made the cluster."))
    try:
        return Endpoint.parse(text_at(configuration, "controlPlaneEndpoint"), default_port=6443)
    except Malformed:
        raise Failure(
            error(
                Cause.CONTROL_PLANE_ENDPOINT_UNSTABLE,
                "The cluster has no controlPlaneEndpoint, so its nodes know only its first host.",
                fix="Point a DNS name or a load balancer at the API server. On the first host, run `kubejoin "
                "repair --control-plane --api-san NAME` and `kubejoin cluster prepare --endpoint NAME:6443`. Then "
                "set controlPlaneEndpoint: kubectl -n kube-system edit configmap kubeadm-config",
            )
        ) from None


def has_stacked_etcd(configuration: Json | None) -> bool:
    return configuration is not None and dig(configuration, "etcd", "external") is None


def named_path(configuration: Json, *keys: str, default: str = "") -> str:
    """A path in the ClusterConfiguration. It is empty if there is none, and always absolute."""
    named = text_at(configuration, *keys) or default
    return named and posixpath.normpath(posixpath.join("/", named))


def pki_folder(configuration: Json) -> str:
    return named_path(configuration, "certificatesDir", default="/etc/kubernetes/pki")


def places(configuration: Json) -> dict[str, str]:
    """Where each shared file belongs, by its name."""
    folder = pki_folder(configuration)
    names = ("ca.crt", "ca.key", "front-proxy-ca.crt", "front-proxy-ca.key", "sa.key", "sa.pub")
    if has_stacked_etcd(configuration):
        etcd = {f"etcd-ca.{kind}": f"{folder}/etcd/ca.{kind}" for kind in ("crt", "key")}
    else:
        fields = {
            "external-etcd-ca.crt": "caFile",
            "external-etcd.crt": "certFile",
            "external-etcd.key": "keyFile",
        }
        etcd = {name: named_path(configuration, "etcd", "external", key) for name, key in fields.items()}
    return {name: f"{folder}/{name}" for name in names} | {name: path for name, path in etcd.items() if path}


def on_this_host(root: Root, configuration: Json) -> dict[str, bytes]:
    """Those of the shared files that this host has."""
    paths = {name: root.path(logical) for name, logical in places(configuration).items()}
    contents: dict[str, bytes] = {}
    for name, path in paths.items():
        with _about(str(path), "Run this as root, on a control-plane host."):
            contents |= {name: read_file(path)} if path.exists() else {}
    return contents


def checked(
    contents: Mapping[str, bytes], configuration: Json, trusted: Bundle, now: datetime, *, fix: str
) -> SharedKeys:
    """Raises `Failure` unless all are there, each key is its certificate's, and the CA is among `trusted`.

    kubeadm would invent a file that is missing, and the new host would then be another cluster's.
    """
    wanted = places(configuration)
    _check_present(contents, wanted, fix)
    cas = {
        name: _ca(contents, name, now, fix)
        for name in ("front-proxy-ca", "etcd-ca")
        if f"{name}.key" in wanted
    }
    with _about("sa.pub", fix):
        _check_public(contents["sa.pub"], PrivateKey.load(contents["sa.key"]))
    ca = cluster_ca(contents, trusted, now, fix=fix)
    return SharedKeys({name: contents[name] for name in wanted}, ca, cas.get("etcd-ca"))


def cluster_ca(contents: Mapping[str, bytes], trusted: Bundle, now: datetime, *, fix: str) -> KeyPair:
    """The part of `checked` that needs no configuration, which a bound token may not read."""
    _check_present(contents, ("ca.crt", "ca.key"), fix)
    ca = _ca(contents, "ca", now, fix)
    if pins_of(ca.chain)[0] not in pins_of(trusted):
        summary = "The shared file ca.crt is not the CA of the cluster that was verified."
        raise Failure(error(Cause.CA_PIN_MISMATCH, summary, fix=fix))
    return ca


def _check_present(contents: Mapping[str, bytes], names: Iterable[str], fix: str) -> None:
    if not (missing := [name for name in names if not contents.get(name)]):
        return
    summary = f"The control plane's shared files lack {', '.join(missing)}."
    if "sa.key" in contents and all(name.endswith("ca.key") for name in missing):
        external = (
            "With an external CA, have it sign the new host's certificates, and join with kubeadm itself."
        )
        raise Failure(error(Cause.CA_KEY_UNUSABLE, summary, fix=external))
    raise Failure(error(Cause.CONTROL_PLANE_CERTS_MISSING, summary, fix=fix))


def _ca(contents: Mapping[str, bytes], name: str, now: datetime, fix: str) -> KeyPair:
    with _about(f"{name}.key with {name}.crt", fix):
        # kubeadm signs with the first certificate.
        pair = KeyPair(load_bundle(contents[f"{name}.crt"])[:1], PrivateKey.load(contents[f"{name}.key"]))
    if pair.leaf.not_after < now:
        summary = f"The shared CA certificate {name}.crt expired at {stamp(pair.leaf.not_after)}."
        renew = (
            "On each control-plane host, run `kubejoin renew --control-plane --ca`. Then create a new token."
        )
        raise Failure(error(Cause.CA_EXPIRED, summary, fix=renew))
    return pair


def _check_public(public: bytes, key: PrivateKey) -> None:
    try:
        blocks = pem_blocks(decode(public))
        held = [
            public_key_der(load_der_public_key(der)) for label, der in blocks if label.endswith("PUBLIC KEY")
        ]
    except UNREADABLE:
        raise Malformed("it holds a damaged key") from None
    if key.public_key not in held:
        raise Malformed("it is not the public half of sa.key")


@contextmanager
def _about(path: str, fix: str) -> Iterator[None]:
    try:
        yield
    except Malformed as problem:
        raise Failure(error(Cause.CA_KEY_UNUSABLE, f"{path} cannot be used: {problem}.", fix=fix)) from None
