"""The Secret in which a control plane's shared keys travel to a new host, encrypted.

Each control-plane token has one of its own, with a Role and a RoleBinding that let it alone read that. The
token's Secret owns all three, so the cluster's garbage collector deletes them when the token expires.
"""

import base64
from collections.abc import Mapping
from dataclasses import field

from kubejoin.cluster import rbac
from kubejoin.cluster.binding import SERIAL_PREFIX, Binding
from kubejoin.cluster.rbac import Right
from kubejoin.cluster.session import remove
from kubejoin.cluster.shared_keys import NEW_TOKEN_COMMAND, SharedKeys
from kubejoin.cluster.token_secret import SECRETS, secret_name, secret_path
from kubejoin.findings import Cause, Failure, Json, Malformed, TransientFailure, error
from kubejoin.formats.fields import dig, text_at
from kubejoin.frozen import frozen
from kubejoin.kube.api import Api, path_of
from kubejoin.pki.certificate_key import CertificateKey

_KUBEADMS = "kubeadm-certs"
_NODE = "kubejoin/node"
_COLLECTIONS = (
    SECRETS,
    rbac.collection("Role", "kube-system"),
    rbac.collection("RoleBinding", "kube-system"),
)
_CACHE_SECONDS = 2.0  # The grant may be a moment old.
_FIX = f"On a control-plane host, print a new join command: {NEW_TOKEN_COMMAND}"


@frozen
class Download:
    """`node` is the host that the keys were uploaded for. kubeadm's own upload is for any."""

    contents: Mapping[str, bytes] = field(repr=False)
    node: str = ""


def name_for(token_id: str) -> str:
    return f"kubejoin-certs-{token_id}"


def upload(api: Api, keys: SharedKeys, key: CertificateKey, binding: Binding) -> None:
    """For the token of `binding`, which exists already. The grant is to a group that no other token can be in."""
    name, token = name_for(binding.token_id), api.request_or_fail("GET", secret_path(binding.token_id))
    owner = {
        "apiVersion": "v1",
        "kind": "Secret",
        "name": secret_name(binding.token_id),
        "uid": text_at(token, "metadata", "uid"),
    }
    metadata = {
        "name": name,
        "labels": {"app.kubernetes.io/managed-by": "kubejoin"},
        "annotations": {_NODE: binding.node},
        "ownerReferences": [owner],
    }
    data = {
        entry: base64.b64encode(key.encrypt(content)).decode() for entry, content in keys.contents.items()
    }
    bodies: tuple[Json, ...] = (
        {"data": data},
        {"rules": [Right("get", "", "secrets", name).rule()]},
        {
            "roleRef": {"apiGroup": rbac.GROUP, "kind": "Role", "name": name},
            "subjects": [{"kind": "Group", "name": SERIAL_PREFIX + binding.serial}],
        },
    )
    delete(api, binding.token_id)  # An earlier token with this id may have left them.
    for collection, body in zip(_COLLECTIONS, bodies, strict=True):
        api.request_or_fail("POST", collection, {"metadata": metadata, **body})


def holder(api: Api, token_id: str) -> str:
    """The host for which keys were uploaded with this token, or "" if none were."""
    secret = api.get_or_empty(path_of(SECRETS + "/{}", name_for(token_id)))
    return text_at(secret, "metadata", "annotations", _NODE)


def delete(api: Api, token_id: str) -> None:
    """Where no garbage collector does, or before it does. The Secret goes last, since it shows that they exist."""
    if holder(api, token_id):
        for collection in reversed(_COLLECTIONS):
            remove(api, path_of(collection + "/{}", name_for(token_id)))


def download(api: Api, token_id: str | None, key: CertificateKey) -> Download:
    """The token's own Secret, or else the one that kubeadm's upload-certs made."""
    names = [*([name_for(token_id)] if token_id else []), _KUBEADMS]

    def attempt() -> Json:
        replies = [api.call("GET", path_of(SECRETS + "/{}", name)) for name in names]
        if found := next((reply for reply in replies if reply.ok), None):
            return found.json()
        summary = "This token can read no Secret with the control plane's keys: it has expired, or was used."
        finding = error(Cause.CONTROL_PLANE_CERTS_MISSING, summary, *map(str, replies), fix=_FIX)
        raise TransientFailure(finding, retry_for=_CACHE_SECONDS)

    secret = api.run.retry(attempt)
    try:
        sealed = {name: base64.b64decode(text_at(secret, "data", name)) for name in dig(secret, "data") or ()}
        contents = {name: key.decrypt(content) for name, content in sealed.items() if content}
    except Malformed as problem:
        summary = (
            f"--certificate-key does not decrypt Secret {text_at(secret, 'metadata', 'name')}: {problem}."
        )
        raise Failure(
            error(
                Cause.CONTROL_PLANE_CERTS_MISSING,
                summary,
                "each upload by kubeadm invalidates the previous key",
                fix=_FIX,
            )
        ) from None
    return Download(contents, text_at(secret, "metadata", "annotations", _NODE))
