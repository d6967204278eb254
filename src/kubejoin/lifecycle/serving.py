"""Whether a join asks for a serving certificate, how long it waits, and what it says without one."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from kubejoin.enroll.base import Identity
from kubejoin.enroll.serving import ServingRequest
from kubejoin.findings import Cause, Failure, Finding, info
from kubejoin.host.pending import PendingStore
from kubejoin.kube.api import Api
from kubejoin.kube.settings import ClusterSettings
from kubejoin.lifecycle.profile import Profile
from kubejoin.lifecycle.record import Record
from kubejoin.pki.keys import KeyPair

_AUTO_SECONDS = 3.0
_SUCCESSOR_SECONDS = 3.0


@dataclass(frozen=True)
class Serving:
    """A certificate; or the request that still waits, and the warning that says so."""

    pair: KeyPair | None = None
    request: ServingRequest | None = None
    warning: Finding | None = None

    def for_a_started_kubelet(self) -> Finding | None:
        """A kubelet without a certificate files its own CSR, and that is then the one to approve."""
        unapproved = self.warning and self.warning.cause == Cause.SERVING_CSR_UNAPPROVED
        if self.request and unapproved and (successor := self.request.successor(_SUCCESSOR_SECONDS)):
            return self.request.why_pending(successor).as_warning()
        return self.warning


def is_expected(profile: Profile, settings: ClusterSettings, record: Record, *, bound: bool) -> bool:
    """Whether `--serving-cert auto` asks for one."""
    by_agent = profile.needs_serving or profile.expects_serving
    return by_agent or settings.expects_serving_certificate or bound or bool(record.serving_names)


def insists(mode: str, profile: Profile) -> bool:
    """Whether a join with this `--serving-cert` waits for one, instead of going on without."""
    return mode == "always" or (mode == "auto" and profile.needs_serving)


def fits(held: KeyPair | None, identity: Identity, now: datetime) -> bool:
    """Whether a join keeps the one that the node has."""
    return held is not None and held.leaf.valid_at(now) and not identity.names - held.leaf.names


def ask(
    api: Api, pending: PendingStore, identity: Identity, others: Sequence[Api], *, approve: bool, insist: bool
) -> Serving:
    """Unless `insist`, whatever goes wrong is a warning: the agent can start without the certificate."""
    request = None
    try:
        request = ServingRequest(api, pending, identity.name, identity.names, *others)
        if approve:
            request.approve()
        return Serving(request.wait(None if insist else min(_AUTO_SECONDS, api.run.left() / 2)))
    except Failure as failure:
        if insist or not api.run.left():
            raise
        return Serving(None, request, failure.finding.as_warning())


def going_without(identity: Identity, *, kubelet_will_ask: bool) -> Finding:
    if kubelet_will_ask:
        return info(
            Cause.SERVING_CSR_UNAPPROVED,
            "The cluster's configuration makes the kubelet ask for its own serving certificate. "
            "Until that is approved, kubectl logs and exec cannot work for this node.",
            fix="On the control plane, find its CSR with `kubectl get csr` and approve it.",
        )
    return info(
        Cause.SERVING_CERT_SELF_SIGNED,
        "The kubelet will serve a self-signed certificate without IP addresses.",
        "whatever verifies kubelets refuses that: metrics-server, and kubectl logs and exec if the API "
        "server has --kubelet-certificate-authority",
        f"--san {identity.extra} has no effect without a signed one" if identity.extra else "",
        fix="To get one that the cluster signed, run the same command with --serving-cert always.",
    )
