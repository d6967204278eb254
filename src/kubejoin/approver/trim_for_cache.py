"""Bounds the memory that a waiting request takes: whoever files one can make it a megabyte large."""

import json

from kubejoin.formats.fields import text_at
from kubejoin.kube.csr import Csr, Csrs

_LARGEST_KEPT = 4096


def trim_for_cache(csr: Csr) -> Csr:
    """Cut a large CSR down to what the work queue needs."""
    metadata = {key: value for key, value in csr.body["metadata"].items() if key != "managedFields"}
    body = {"metadata": metadata, "spec": csr.body["spec"], "status": csr.body.get("status") or {}}
    if len(json.dumps(body)) <= _LARGEST_KEPT:
        return Csr(body)
    identity = {key: text_at(metadata, key) for key in ("name", "uid", "resourceVersion")}
    return Csr({"metadata": identity, "spec": {"username": csr.requester, "signerName": csr.signer}})


def in_full(csrs: Csrs, csr: Csr) -> Csr | None:
    """None if it had to be read again, and has changed or gone since."""
    if "request" in csr.body["spec"]:
        return csr
    reply = csrs.get(csr.name)
    if reply.status == 404:
        return None
    stored = Csr(csrs.api.expect(reply))
    return stored if stored.version == csr.version else None
