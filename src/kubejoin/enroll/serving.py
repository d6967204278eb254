"""Serving certificates, which Kubernetes signs and never approves by itself."""

from functools import partial

from kubejoin.enroll.csr_enrollment import CSREnrollment, approve_command, held_by_policy
from kubejoin.findings import Cause, Finding, error, warning
from kubejoin.formats.fields import dig
from kubejoin.host.pending import PendingStore, label_for
from kubejoin.kube import csr as csr_api
from kubejoin.kube.api import Api
from kubejoin.kube.csr import Csr, Csrs
from kubejoin.kube.identities import load_reserved
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.pin import pins_of
from kubejoin.pki.request import Subject

LABEL = "serving"


class ServingRequest:
    """Files the CSR as `api`, which is normally the node itself. `others` are the run's other credentials."""

    def __init__(
        self, api: Api, pending: PendingStore, node_name: str, names: SubjectAltNames, *others: Api
    ) -> None:
        self._api = api
        self._readers = (api, *others)
        self._names = names
        pins = sorted(pins_of(api.server.ca))
        self._enrollment = CSREnrollment(
            api,
            pending,
            label_for(LABEL, node_name, *sorted(names.texts()), *pins),
            Subject.node(node_name, names),
            csr_api.SERVING_SIGNER,
            requester=api.credential.pair.leaf.common_name if api.credential.pair else "",
        )
        api.run.say("serving", f"Asked for a serving certificate for {names} in CSR {self.csr.name}")

    @property
    def csr(self) -> Csr:
        return self._enrollment.csr

    def approve(self) -> None:
        """Approve this one request with the first credential that may, unless it names a reserved identity."""
        if not self.csr.undecided:
            return
        run, name = self._api.run, self.csr.name
        for api in self._readers:
            if not api.can_i("update", csr_api.GROUP, csr_api.RESOURCE, subresource="approval"):
                continue
            if objections := load_reserved(*self._readers).objections(self._names):
                summary = f"--approve does not approve CSR {name}: a node may not have these names."
                fix = (
                    "Choose another --node-name, --node-ip or --san, in `kubejoin join` or `kubejoin repair`. "
                    f"If this is a control plane and they are its own, run there: {approve_command(name)}"
                )
                run.warn(warning(Cause.IDENTITY_RESERVED, summary, *objections, fix=fix))
                return
            message = "Approved by kubejoin --approve"
            reply = run.retry(partial(Csrs(api).decide, self.csr, "Approved", "KubejoinApprove", message))
            if reply.ok:
                run.say("serving", f"Approved CSR {name}")
            if reply.ok or reply.status == 409:  # With 409, someone else decided first.
                return
        summary = f"--approve cannot approve CSR {name}: no credential of this run has the right."
        run.announce(
            warning(Cause.PERMISSION_DENIED, summary, fix=f"On the control plane: {approve_command(name)}")
        )

    def wait(self, seconds: float | None = None) -> KeyPair:
        return self._enrollment.wait(self.why_pending, seconds)

    def why_pending(self, csr: Csr) -> Finding:
        if held := held_by_policy(csr, self._readers):
            return held
        return error(
            Cause.SERVING_CSR_UNAPPROVED,
            f"The serving certificate's CSR {csr.name} awaits approval, which Kubernetes never gives by itself.",
            f"{csr.requester} asks for {self._names}",
            "kubectl logs, exec and port-forward cannot work for a node that has no valid one",
            fix="Where kubejoin's approver runs, `kubejoin doctor cluster` says which rule it fails. "
            f"Otherwise, on the control plane, check those names and run: {approve_command(csr.name)}",
        )

    def successor(self, seconds: float) -> Csr | None:
        """The request that the kubelet files for itself when it starts without a certificate."""
        csrs, selector = self._enrollment.csrs, f"spec.signerName={csr_api.SERVING_SIGNER}"
        for event in self._api.watch(csrs.path, self.csr.version, seconds, fieldSelector=selector):
            csr = Csr(dig(event, "object") or {})
            if event.get("type") == "ADDED" and csr.requester == self.csr.requester:
                return csr
        return None
