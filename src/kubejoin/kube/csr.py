"""The CertificateSigningRequest API, in v1 and v1beta1."""

import base64
import binascii
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import field
from datetime import datetime

from kubejoin.findings import Json, Malformed
from kubejoin.formats.fields import objects_at, text_at, texts_at
from kubejoin.formats.rfc3339 import parse_time
from kubejoin.frozen import frozen
from kubejoin.kube.api import Api, path_of
from kubejoin.kube.transport import Reply

GROUP = "certificates.k8s.io"
RESOURCE = "certificatesigningrequests"
EVENTS = "/api/v1/namespaces/default/events"  # Where those about objects without a namespace go.
CLIENT_SIGNER = "kubernetes.io/kube-apiserver-client-kubelet"
SERVING_SIGNER = "kubernetes.io/kubelet-serving"


@frozen
class Csr:
    """A CSR object as the server returned it."""

    body: Json = field(repr=False)

    @property
    def name(self) -> str:
        return text_at(self.body, "metadata", "name")

    @property
    def version(self) -> str:
        return text_at(self.body, "metadata", "resourceVersion")

    @property
    def uid(self) -> str:
        return text_at(self.body, "metadata", "uid")

    @property
    def created(self) -> datetime | None:
        with suppress(Malformed):
            return parse_time(text_at(self.body, "metadata", "creationTimestamp"))
        return None

    def annotation(self, key: str) -> str:
        return text_at(self.body, "metadata", "annotations", key)

    @property
    def signer(self) -> str:
        return text_at(self.body, "spec", "signerName")

    @property
    def requester(self) -> str:
        return text_at(self.body, "spec", "username")

    @property
    def groups(self) -> list[str]:
        return texts_at(self.body, "spec", "groups")

    @property
    def request(self) -> bytes:
        return _decoded(text_at(self.body, "spec", "request"))

    @property
    def certificate(self) -> bytes:
        return _decoded(text_at(self.body, "status", "certificate"))

    @property
    def event_path(self) -> str:
        """Where kubejoin's approver says why this request waits. A fixed name needs no right to list."""
        return path_of(EVENTS + "/kubejoin.{}", self.uid)

    def condition(self, kind: str) -> Json | None:
        conditions = objects_at(self.body, "status", "conditions")
        return next((c for c in conditions if c.get("type") == kind and c.get("status") != "False"), None)

    @property
    def refusal(self) -> Json | None:
        """The condition by which an approver denied it, or its signer gave up."""
        return self.condition("Denied") or self.condition("Failed")

    @property
    def undecided(self) -> bool:
        return not any(map(self.condition, ("Approved", "Denied", "Failed")))


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except (binascii.Error, ValueError):
        return b""


class Csrs:
    """The CSRs of one cluster. It starts with v1 and moves to v1beta1 if the server is older than 1.19."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self._version = "v1"

    @property
    def path(self) -> str:
        return f"/apis/{GROUP}/{self._version}/{RESOURCE}"

    def create(
        self,
        name: str,
        request: str,
        signer: str,
        lifetime: int | None = None,
        annotations: Mapping[str, str] | None = None,
    ) -> Reply:
        # Releases before 1.25 leave a request without key encipherment pending, whatever the key.
        purpose = "server auth" if signer == SERVING_SIGNER else "client auth"
        spec: Json = {
            "request": base64.b64encode(request.encode()).decode(),
            "signerName": signer,
            "usages": ["digital signature", "key encipherment", purpose],
        }
        if lifetime:
            spec["expirationSeconds"] = lifetime
        metadata = {"name": name, **({"annotations": dict(annotations)} if annotations else {})}
        return self._on_collection("POST", {"metadata": metadata, "spec": spec})

    def list(self, **query: str | int) -> Reply:
        return self._on_collection("GET", None, **query)

    def get(self, name: str) -> Reply:
        return self.api.call("GET", path_of(self.path + "/{}", name))

    def decide(self, csr: Csr, verdict: str, reason: str, message: str) -> Reply:
        """One try to approve or deny exactly the version that was judged; a newer one gives 409."""
        condition = {"type": verdict, "status": "True", "reason": reason, "message": message}
        conditions = [*objects_at(csr.body, "status", "conditions"), condition]
        body = csr.body | {"status": {"conditions": conditions}}
        version = "v1beta1" if text_at(body, "apiVersion").endswith("v1beta1") else self._version
        return self.api.attempt(
            "PUT", path_of(f"/apis/{GROUP}/{version}/{RESOURCE}/{{}}/approval", csr.name), body
        )

    def _on_collection(self, method: str, body: Json | None, **query: str | int) -> Reply:
        reply = self.api.call(method, path_of(self.path, **query), body)
        if reply.status == 404 and self._version == "v1":
            self._version = "v1beta1"
            reply = self.api.call(method, path_of(self.path, **query), body)
        return reply
