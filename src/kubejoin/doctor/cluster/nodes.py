"""Asks every Node's kubelet, directly and through the API server, many at a time."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from kubejoin.background import Background
from kubejoin.doctor.certificates import date_faults
from kubejoin.doctor.cluster import behind, verdict
from kubejoin.doctor.cluster.facts import Cluster
from kubejoin.doctor.cluster.grouping import grouped, some
from kubejoin.doctor.cluster.sweep import sweep
from kubejoin.doctor.cluster.verdict import Answers, ExaminedNode
from kubejoin.doctor.csrs import chain_of, subject_of
from kubejoin.findings import Cause, Failure, Finding, Json, error, info, printable, warning
from kubejoin.kube.api import Api, node_path
from kubejoin.kube.ca_names import listen_for_names
from kubejoin.kube.csr import CLIENT_SIGNER, SERVING_SIGNER, Csr
from kubejoin.kube.listing import for_each
from kubejoin.kube.tls import unverified_context
from kubejoin.kubelet.port import served_at
from kubejoin.pki.certificate import Bundle, Certificate, stamp
from kubejoin.pki.names import node_name_of
from kubejoin.run import Run

_PROGRESS_SECONDS = 1.0
# It turns 3 s into 10 s. TCP, TLS, the request and the kubelet's access review each take a round trip.
_PATIENCE = 10 / 3


def check(cluster: Cluster, *, direct: bool, probe_timeout: float) -> list[Json]:
    """Ask every kubelet, and judge its port, its certificate and its version. Returns a row for each Node."""
    api, run = cluster.api, cluster.run
    nodes: list[ExaminedNode] = []
    for_each(api, "/api/v1/nodes", lambda body: nodes.append(ExaminedNode.of(body)), nodes.clear)
    if not nodes:
        return []
    relay = api.can_i("get", "", "nodes", subresource="proxy") is not False
    if not relay:
        summary = "This credential may not use nodes/proxy, so no kubelet was tried through the API server."
        run.note(warning(Cause.PERMISSION_DENIED, summary, fix="Use a credential that may get nodes/proxy."))
    cas, verifies, now = cluster.authorities, cluster.settings.verifies_kubelets, cluster.now
    ca, clients = cas.anchors, _client_certificates(cluster) if cas.retiring else {}
    shared = verdict.sharing(nodes)
    by_node: dict[str, list[Finding]] = {}
    rows: list[Json] = []
    # A Node that is not Ready is the likeliest to be silent, so the wait for it runs beside all the rest.
    order = sorted(nodes, key=lambda examined: examined.node.ready)
    asked = {
        examined.node.name: verdict.without_strangers(examined, answers, ca, verifies=verifies)
        for examined, answers in zip(order, _ask(api, order, relay, direct, probe_timeout), strict=True)
    }
    # A node that the API server cannot reach either has a finding of its own.
    unseen = sorted(name for name, each in asked.items() if each.chain is None and not each.relayed)
    issued = _last_issued(cluster, set(unseen)) if unseen else {}
    for examined in nodes:
        name = examined.node.name
        answers = asked[name]
        serving = answers.chain or ((issued[name][1],) if name in issued else ())
        seen = behind.Seen(answers, serving, clients.get(name, ()), examined.node.ready)
        port = verdict.serving(examined, answers, ca, now, verifies=verifies)
        by_node[name] = [
            *([shared[name]] if name in shared else []),
            *behind.reviewed(port, seen, cas, cluster.distribution.advice),
            *verdict.skew(examined, cluster.release),
        ]
        leaf = answers.chain[0] if answers.chain else None
        if name in issued:
            csr, leaf = issued[name]
            source = f"that is the one issued in CSR {csr.name}; the one that it serves was not seen"
            by_node[name] += [
                replace(each, evidence=(*each.evidence, source))
                for each in date_faults(leaf, now, verified=False)
            ]
        row = _row(examined, answers, by_node[name], direct)
        row["expires"] = leaf and stamp(leaf.not_after)
        row["seconds_left"] = leaf and int((leaf.not_after - now).total_seconds())
        rows.append(row)
    run.note(*grouped(by_node), _time_left_unseen(unseen, issued))
    return rows


def _last_issued(cluster: Cluster, names: Collection[str]) -> dict[str, tuple[Csr, Certificate]]:
    """The newest serving certificate that each of these nodes obtained for itself, while it is valid."""
    newest: dict[str, Csr] = {}
    for csr in cluster.issued:
        name = node_name_of(csr.requester)
        if name and name in names and csr.signer == SERVING_SIGNER:
            newest.setdefault(name, csr)
    found, now = {}, cluster.now
    for name, csr in newest.items():
        for leaf in chain_of(csr)[:1]:
            if leaf.common_name == csr.requester and leaf.valid_at(now):
                found[name] = csr, leaf
    return found


def _client_certificates(cluster: Cluster) -> dict[str, Bundle]:
    """The newest that a CSR shows for each node."""
    return {
        name: chain_of(csr)
        for csr in reversed(cluster.issued)
        if csr.signer == CLIENT_SIGNER and (name := node_name_of(subject_of(csr)))
    }


def _time_left_unseen(unseen: Sequence[str], issued: Collection[str]) -> Finding | None:
    if not unseen:
        return None
    unknown = [name for name in unseen if name not in issued]
    inferred = [name for name in unseen if name in issued]
    count = len(unknown or inferred)
    nodes = f"{count} nodes" if count > 1 else "1 node"
    return info(
        Cause.SERVING_CERT_EXPIRED,
        f"The serving certificate's time left is {'unknown' if unknown else 'known only from a CSR'} for {nodes}.",
        "only a direct connection shows what a kubelet serves",
        f"unknown: {some(unknown)}" if unknown else "",
        f"taken from the newest issued CSR: {some(inferred)}" if inferred else "",
        fix="Run this without --no-direct on a machine that reaches the kubelets' ports, such as a control "
        "plane. Or, on the node, run: kubejoin status",
    )


def _ask(
    api: Api, nodes: Sequence[ExaminedNode], relay: bool, direct: bool, probe_timeout: float
) -> list[Answers]:
    run, said = api.run, time.monotonic()

    def tell(count: int) -> None:
        nonlocal said
        if time.monotonic() - said > _PROGRESS_SECONDS:
            said = time.monotonic()
            run.say("nodes", f"{count} of {len(nodes)}")

    run.say("nodes", f"Asking the kubelets, {len(nodes)} in all")
    patient = max(probe_timeout, min(probe_timeout * _PATIENCE, run.left() / 2))
    ask_all = partial(
        sweep, nodes, timeout=probe_timeout, patient=patient, is_likely=lambda examined: examined.node.ready
    )

    def dial() -> list[Answers]:
        return ask_all(partial(_dialled, run), is_silent=lambda answers: answers.chain is None)

    def ask_the_api() -> list[str | Finding | None]:
        return ask_all(
            partial(_relayed, api, probe_timeout), is_silent=lambda said: isinstance(said, Finding), tell=tell
        )

    api.close()  # The silence of a connection that a balancer has forgotten would pass for a kubelet's.
    dialled = Background(dial) if direct else None
    relayed = ask_the_api() if relay else [None] * len(nodes)
    shown = dialled.result() if dialled else [Answers(None, None)] * len(nodes)
    return [replace(answers, relayed=said) for answers, said in zip(shown, relayed, strict=True)]


def _relayed(api: Api, probe_timeout: float, seconds: float, examined: ExaminedNode) -> str | Finding | None:
    if api.run.left() < probe_timeout:
        summary = "The time ran out before every node was examined."
        raise Failure(error(Cause.INTERRUPTED, summary, fix="Give the command a longer --timeout."))
    try:
        reply = api.relay(node_path(examined.node.name) + "/proxy/healthz", seconds)
    except Failure as failure:
        # The API server gives a kubelet 30 s, so silence on an open connection to it is the kubelet's.
        if failure.finding.cause == Cause.API_SERVER_DOWN and isinstance(failure.__cause__, TimeoutError):
            return verdict.no_answer(seconds)
        if failure.finding.cause == Cause.REPLY_TOO_LARGE:
            return verdict.unhealthy(failure.finding.summary)
        api.run.note(failure.finding.as_warning())
        return None
    if reply.status == 404 and reply.json():  # The Node was deleted meanwhile.
        return None
    return "" if reply.ok else f"{reply.status} {reply.message}"


def _dialled(run: Run, seconds: float, examined: ExaminedNode) -> Answers:
    if not examined.endpoint:
        return Answers(None, None)
    context = unverified_context()
    client_cas = listen_for_names(context)
    return Answers(None, served_at(examined.endpoint, run.within(seconds), context), client_cas)


def _row(examined: ExaminedNode, answers: Answers, findings: Sequence[Finding], direct: bool) -> Json:
    reached = "unreachable" if answers.chain is None else "ok" if answers.chain else "no certificate"
    return {
        "name": printable(examined.node.name),
        "address": examined.endpoint and str(examined.endpoint),
        "ready": examined.node.ready,
        "through_api": "skipped" if answers.relayed is None else "failed" if answers.relayed else "ok",
        "direct": reached if direct and examined.endpoint else "skipped",
        "findings": [{"cause": each.cause, "severity": each.severity} for each in findings],
    }
