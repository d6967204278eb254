"""Asks for a certificate through the CSR API, as the node itself."""

from collections.abc import Sequence

from kubejoin.enroll.csr_enrollment import CSREnrollment, approve_command
from kubejoin.enroll.serving import ServingRequest
from kubejoin.findings import Cause, Finding, error
from kubejoin.host.pending import PendingStore, label_for
from kubejoin.kube.api import Api
from kubejoin.kube.csr import Csr
from kubejoin.lifecycle.certificates import CLIENT, SERVING
from kubejoin.lifecycle.model import Action
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.pin import pins_of
from kubejoin.pki.request import Subject

_SELF_ROLE = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient"


class ClientRenewal:
    """A node's request for its next client certificate."""

    def __init__(self, api: Api, pending: PendingStore, name: str) -> None:
        subject = Subject.node(name)
        label = label_for("client", "renewal", subject.user, *pins_of(api.server.ca))
        self._enrollment = CSREnrollment(api, pending, label, subject, CLIENT.signer, requester=subject.user)
        api.run.say("client", f"Asked for a client certificate in CSR {self._enrollment.csr.name}")

    def wait(self, seconds: float | None = None) -> KeyPair:
        return self._enrollment.wait(_why_pending, seconds)


Request = ClientRenewal | ServingRequest


def file_request(
    action: Action, name: str, api: Api, pending: PendingStore, others: Sequence[Api], *, approve: bool
) -> Request:
    """File the CSR that `action` needs, or take up the one that an earlier run filed."""
    if action.role != SERVING:
        return ClientRenewal(api, pending, name)
    request = ServingRequest(api, pending, name, action.names, *others)
    if approve:
        request.approve()
    return request


def _why_pending(csr: Csr) -> Finding:
    return error(
        Cause.CLIENT_CSR_UNAPPROVED,
        f"CSR {csr.name}, which renews the node's client certificate, awaits approval.",
        f"that is automatic when group system:nodes has ClusterRole {_SELF_ROLE} and the controller manager runs",
        fix=f"On the control plane, `kubejoin cluster prepare` grants that. For this one: {approve_command(csr.name)}",
    )
