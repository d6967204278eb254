"""Reads the tables of `kubectl get csr` and `kubectl get nodes`."""

import re

from kubejoin.doctor.log.phrases import Message
from kubejoin.doctor.log.signs import FAULT, PROOF, Recovery, Sighting, Sign
from kubejoin.findings import Cause

_CSR_ROW = re.compile(r"csr-\S{1,64}\s{1,80}\d.{0,300}?\s(Pending|Denied|Approved(?![,\w]))", re.DOTALL)
_CSRS = {
    "Denied": Sign(
        "A CSR is listed as denied.", (Cause.CSR_DENIED,), PROOF, explains=(Cause.SERVING_CSR_UNAPPROVED,)
    ),
    "Approved": Sign(
        "A CSR was approved, but no certificate was issued.",
        (Cause.CSR_SIGNER_MISSING,),
        PROOF - 5,
        explains=(Cause.SERVING_CSR_UNAPPROVED, Cause.CLIENT_CSR_UNAPPROVED),
    ),
    "serving": Sign("A serving CSR is pending.", (Cause.SERVING_CSR_UNAPPROVED,), FAULT + 10),
    "either": Sign(
        "A node's CSR is pending.",
        (Cause.SERVING_CSR_UNAPPROVED, Cause.CLIENT_CSR_UNAPPROVED),
        FAULT + 9,
        "kubectl describe csr",
    ),
    "client": Sign("A client CSR is pending.", (Cause.CLIENT_CSR_UNAPPROVED,), FAULT + 11),
}
# A name, a status, the roles (since 1.8), and an age or a version.
_NODE_ROW = re.compile(
    r"(?<!\S)(\S{1,253}+)\s{1,80}+((?:Not)?Ready)\S{0,24}+\s{1,80}+(?:[a-z<]\S{0,80}+\s{1,80}+)?"
    r"(?:v1\.|\d{1,4}[smhdy])"
)
_NOT_READY = Sign(
    "A Node is listed as NotReady.",
    (Cause.NODE_NOT_READY,),
    10,
    explains=(Cause.FAILURE_UNRECOGNISED,),
    fix="Give the output of `kubectl describe node NODE`, or the node's own log, to `kubejoin doctor log`.",
    stands=True,
)
_ALL_READY = Recovery(frozenset({Cause.NODE_NOT_READY, Cause.CNI_NOT_READY}))


def read_csr_row(said: Message) -> Sighting | None:
    row = _CSR_ROW.search(said.text)
    return Sighting(_CSRS.get(row[1]) or _CSRS[_kind_of_csr(said)], row[1]) if row else None


def _kind_of_csr(row: Message) -> str:
    if row.has(b"kubelet-serving"):
        return "serving"
    # Before 1.18 the table has no signer.
    return "either" if row.has(b"system:node:") and not row.has(b"apiserver-client") else "client"


def read_node_rows(said: Message) -> Sighting | Recovery | None:
    """Each Node counts by its last row, since `--watch` prints one for each change."""
    statuses = dict(_NODE_ROW.findall(said.text))
    if "NotReady" in statuses.values():
        return Sighting(_NOT_READY, "NotReady")
    return _ALL_READY if statuses else None
