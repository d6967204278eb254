"""Gathers what the policy needs for one request, and carries out its verdict."""

import socket
import time
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from kubejoin.approver.model import ClusterSnapshot, Policy, Stale, Verdict
from kubejoin.approver.places import take_place
from kubejoin.approver.policy import judge, node_asked_for
from kubejoin.approver.surplus import delete_csr
from kubejoin.approver.view import View
from kubejoin.background import Background
from kubejoin.cluster.binder import unless_changed
from kubejoin.cluster.binding import Binding, binding_path
from kubejoin.findings import Json, printable
from kubejoin.formats.fields import text_at
from kubejoin.kube import csr as csr_api
from kubejoin.kube.admission import Kind, kind_of
from kubejoin.kube.api import Api
from kubejoin.kube.csr import Csr, Csrs
from kubejoin.kube.faults import InDoubt
from kubejoin.pki.certificate import stamp
from kubejoin.pki.names import Address, as_address

_DNS_SECONDS = 2.0
_MOST_LOOK_UPS = 16


def consider(
    csr: Csr, policy: Policy, view: View, *, live: bool = False, others_waiting: int = 0
) -> tuple[Verdict, ClusterSnapshot]:
    """Judge a CSR, with whatever look-ups the policy needs. Returns the verdict and what it rests on.

    With `live`, and for a bound token's request, the node's binding and Node come from the server. An approval
    never rests on a cached binding.
    """
    node, kind = node_asked_for(csr), kind_of(csr)
    snapshot = replace(view.snapshot(csr, node), others_waiting=others_waiting)

    def afresh(*, with_node: bool) -> ClusterSnapshot:
        fresh = view.afresh(snapshot, node, with_node=with_node)
        return view.with_pool_token(fresh, csr) if kind is Kind.POOL else fresh

    if is_fresh := live or kind is Kind.BOUND:
        snapshot = afresh(with_node=kind in (Kind.SERVING, Kind.BOUND))
    verdict = judge(csr, policy, snapshot)
    if verdict.needs_lease and node:
        snapshot = view.with_lease(snapshot, node)
        verdict = judge(csr, policy, snapshot)
    if verdict.look_up:
        snapshot = replace(snapshot, resolved=_resolve(verdict.look_up[:_MOST_LOOK_UPS]))
        verdict = judge(csr, policy, snapshot)
    reserved, binding = snapshot.reserved, snapshot.binding
    if (
        verdict.outcome == "approve"
        and reserved
        and binding
        and reserved.own_to(binding.node, binding.listed)
    ):
        # A control plane's identity is not approved on an answer that is some seconds old.
        snapshot, is_fresh = replace(snapshot, open_bootstrap=view.check_bootstrap()), False
        verdict = judge(csr, policy, snapshot)
    if verdict.outcome == "approve" and binding and not is_fresh:
        snapshot = afresh(with_node=False)
        verdict = judge(csr, policy, snapshot)
    return verdict, snapshot


def carry_out(
    csrs: Csrs, csr: Csr, verdict: Verdict, snapshot: ClusterSnapshot, policy: Policy, view: View
) -> None:
    """Approve or deny. Every write names the version that was judged, which makes replicas safe."""
    api, binding = csrs.api, verdict.binding
    # The binding is written first: of two requests that race, only one gets that far.
    if binding and not binding.version:
        take_place(api, view, csr, binding, partial(judge, csr, policy))
    elif binding and binding != snapshot.binding:
        _rewrite(api, binding)
    if (
        kind_of(csr) is Kind.REGISTRATION
    ):  # Nothing is to be signed, and the node reads the answer in its binding.
        delete_csr(csrs, csr.name, csr.uid)
        return
    kind = "Approved" if verdict.outcome == "approve" else "Denied"
    try:
        reply = csrs.decide(csr, kind, _reason(verdict), printable(verdict.message))
    except InDoubt:
        # It is not sent again without a new judgement. If it arrived, it must be in the log.
        if text_at(Csr(csrs.get(csr.name).json()).condition(kind), "reason") != _reason(verdict):
            raise
        return
    if reply.status in (404, 409):
        raise Stale
    api.expect(reply)


def _rewrite(api: Api, binding: Binding) -> None:
    if not unless_changed(api, "PATCH", binding_path(binding.node), binding.config_map()):
        raise Stale


def explain(csrs: Csrs, csr: Csr, verdict: Verdict) -> None:
    """Say in the request's Event why it waits."""
    now = stamp(datetime.now(UTC))
    news: Json = {"reason": _reason(verdict), "message": printable(verdict.message), "lastTimestamp": now}
    subject = {
        "apiVersion": csrs.path.split("/", 2)[2].rpartition("/")[0],
        "kind": "CertificateSigningRequest",
        "name": csr.name,
        "uid": csr.uid,
    }
    event = news | {
        "metadata": {"name": csr.event_path.rpartition("/")[2]},
        "involvedObject": subject,
        "type": "Warning",
        "source": {"component": "kubejoin-approver"},
        "firstTimestamp": now,
    }
    reply = csrs.api.attempt("POST", csr_api.EVENTS, event)
    if reply.status == 409:
        reply = csrs.api.attempt("PATCH", csr.event_path, news)
    csrs.api.expect(reply)


def _reason(verdict: Verdict) -> str:
    stop = verdict.stopped_by
    return "Kubejoin" + (stop.rule.title().replace("-", "") if stop else "Approved")


def _resolve(names: tuple[str, ...]) -> dict[str, tuple[Address, ...] | None]:
    until = time.monotonic() + _DNS_SECONDS
    look_ups = {name: Background(partial(socket.getaddrinfo, name, None)) for name in names}
    resolved: dict[str, tuple[Address, ...] | None] = {}
    for name, look_up in look_ups.items():
        try:
            answers = look_up.result(max(0.0, until - time.monotonic()))
            resolved[name] = tuple(filter(None, dict.fromkeys(as_address(str(a[4][0])) for a in answers)))
        except OSError as problem:
            resolved[name] = () if problem.errno == socket.EAI_NONAME else None
    return resolved
