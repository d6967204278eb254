"""Asks every Node's kubelet, directly and through the API server, many at a time."""

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

from kubejoin.background import Background
from kubejoin.doctor.cluster import behind, time_left, tunnel, verdict
from kubejoin.doctor.cluster.facts import Cluster
from kubejoin.doctor.cluster.grouping import grouped
from kubejoin.doctor.cluster.kubelet_metrics import ReportedExpiry
from kubejoin.doctor.cluster.scrape import scrape
from kubejoin.doctor.cluster.sweep import sweep
from kubejoin.doctor.cluster.time_left import Issued, Lifetime, TimeLeft
from kubejoin.doctor.cluster.verdict import Answers, ExaminedNode
from kubejoin.doctor.csrs import chain_of, subject_of
from kubejoin.findings import Cause, Failure, Finding, Json, error, printable, warning
from kubejoin.formats.fields import dig
from kubejoin.kube.api import Api, node_path
from kubejoin.kube.ca_names import listen_for_names
from kubejoin.kube.csr import CLIENT_SIGNER, SERVING_SIGNER, Csr
from kubejoin.kube.listing import for_each
from kubejoin.kube.tls import unverified_context
from kubejoin.kubelet.port import served_at
from kubejoin.lifecycle import condition_faults
from kubejoin.lifecycle.certificates import CLIENT, SERVING, Role
from kubejoin.pki.names import node_name_of
from kubejoin.run import Run

_PROGRESS_SECONDS = 1.0
# It turns 3 s into 10 s. TCP, TLS, the request and the kubelet's access review each take a round trip.
_SLOW_LINK_FACTOR = 10 / 3
_CONNECT_SECONDS = 30.0  # For a new connection to the API server, which is not the kubelet's time.
_CONDITIONS = (condition_faults.disk_pressure, condition_faults.no_network)


def check(cluster: Cluster, *, direct: bool, probe_timeout: float) -> list[Json]:
    """Ask every kubelet, and judge its port, its certificates and its version.

    Returns a row for each Node, the one whose certificate expires soonest first.
    """
    api, run = cluster.api, cluster.run
    nodes: list[ExaminedNode] = []
    for_each(api, "/api/v1/nodes", lambda body: nodes.append(ExaminedNode.of(body)), nodes.clear)
    if not nodes:
        return []
    relay = api.can_i("get", "", "nodes", subresource="proxy") is not False
    if not relay:
        summary = "This credential may not use nodes/proxy, so no kubelet was checked through the API server."
        run.note(warning(Cause.PERMISSION_DENIED, summary, fix="Use a credential that may get nodes/proxy."))
    cas, verifies = cluster.authorities, cluster.settings.verifies_kubelets
    ca, clients = cas.anchors, _client_csrs(cluster)
    shared = verdict.sharing(nodes)
    by_node: dict[str, list[Finding]] = {}
    rows: list[Json] = []
    # A Node that is not Ready is the likeliest to be silent, so the wait for it runs beside all the rest.
    order = sorted(nodes, key=lambda examined: examined.node.ready)
    asked = {
        examined.node.name: verdict.without_strangers(examined, answers, ca, verifies=verifies)
        for examined, answers in zip(order, _ask(api, order, relay, direct, probe_timeout), strict=True)
    }
    now, usual, advice = cluster.now, _usual_lifetime(cluster), cluster.distribution.advice
    issued = _last_issued(
        cluster, {name for name, each in asked.items() if each.chain is None and not each.relayed}
    )
    none_answers = all(each.relayed != "" for each in asked.values())
    unexplained: dict[Role, dict[str, TimeLeft]] = {SERVING: {}, CLIENT: {}}
    for examined in nodes:
        name = examined.node.name
        answers, csr = asked[name], issued.get(name)
        client_chain = chain_of(clients[name]) if name in clients else ()
        client_csr = Issued(clients[name].name, client_chain[0]) if client_chain else None
        left = {
            SERVING: time_left.of_serving(
                next(iter(answers.chain or ()), None), answers.told.serving, csr, usual, now
            ),
            CLIENT: time_left.of_client(answers.told.client, client_csr, usual, now, advice),
        }
        seen = behind.NodeEvidence(
            answers, answers.chain or ((csr.leaf,) if csr else ()), client_chain, examined.node.ready
        )
        port = verdict.serving(examined, answers, ca, now, verifies=cluster.settings.verification)
        own = [*behind.reviewed(port, seen, cas, advice), *left[CLIENT].findings, *left[SERVING].findings]
        by_node[name] = [
            *([shared[name]] if name in shared else []),
            *(verdict.with_own_fix(each, cluster.version) for each in own),
            *verdict.skew(examined, cluster.release),
            *filter(None, (judge(examined.node, "NODE") for judge in _CONDITIONS)),
        ]
        by_node[name] += filter(None, [verdict.readiness(examined, by_node[name], now)])
        # A node that the API server cannot reach, or may mistake for another, has a finding of its own.
        if not answers.relayed and name not in shared:
            for role in left if answers.chain is None else [CLIENT]:
                unexplained[role][name] = left[role]
        by_node[name] = [_with_the_tunnel(cluster, each, none_answers) for each in by_node[name]]
        rows.append(_row(examined, answers, by_node[name], direct) | _times(left, now))
    # A plug-in's pod fails for almost any other fault.
    found = sorted(grouped(by_node), key=lambda finding: finding.cause is Cause.CNI_NOT_READY)
    run.note(*found, *(time_left.unknown_note(role, each) for role, each in unexplained.items()))
    return sorted(rows, key=_least_left)


def _with_the_tunnel(cluster: Cluster, finding: Finding, none_answers: bool) -> Finding:
    if finding.cause not in verdict.UNREACHED_CAUSES:
        return finding
    return tunnel.explained(finding, cluster.tunnel_pods, cluster.version, none_answers=none_answers)


def _last_issued(cluster: Cluster, names: Collection[str]) -> dict[str, Issued]:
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
                found[name] = Issued(csr.name, leaf)
    return found


def _client_csrs(cluster: Cluster) -> dict[str, Csr]:
    """The newest that gave each node a client certificate."""
    return {
        name: csr
        for csr in reversed(cluster.issued)
        if csr.signer == CLIENT_SIGNER and (name := node_name_of(subject_of(csr)))
    }


def _usual_lifetime(cluster: Cluster) -> Lifetime:
    at_the_signers_choice = (
        Issued(csr.name, leaf)
        for csr in cluster.issued
        if csr.signer == CLIENT_SIGNER and not dig(csr.body, "spec", "expirationSeconds")
        for leaf in chain_of(csr)[:1]
    )
    return time_left.signers_lifetime(next(at_the_signers_choice, None), cluster.settings.kubeadm)


def _progress(run: Run, what: str) -> Callable[[int], None]:
    """Says now and then how far a sweep has come. `what` has a place for the count."""
    said = time.monotonic()

    def tell(count: int) -> None:
        nonlocal said
        if time.monotonic() - said > _PROGRESS_SECONDS:
            said = time.monotonic()
            run.say("nodes", what.format(count))

    return tell


def _ask(
    api: Api, nodes: Sequence[ExaminedNode], relay: bool, direct: bool, probe_timeout: float
) -> list[Answers]:
    run = api.run
    run.say("nodes", f"Checking the kubelets ({len(nodes)})")
    patient = max(probe_timeout, min(probe_timeout * _SLOW_LINK_FACTOR, run.left() / 2))
    ask_all = partial(
        sweep, nodes, timeout=probe_timeout, patient=patient, is_likely=lambda examined: examined.node.ready
    )
    tell, all_asked, answering = _progress(run, f"{{}} of {len(nodes)}"), threading.Event(), set[str]()
    outages: list[Finding] = []

    def dial() -> list[Answers]:
        return ask_all(partial(_dialled, run), is_silent=lambda answers: answers.chain is None)

    def ask_one(seconds: float, examined: ExaminedNode) -> str | Finding | None:
        if (said := _relayed(api, probe_timeout, seconds, examined, outages)) == "":
            answering.add(examined.node.name)
        return said

    def count(asked: int) -> None:
        tell(asked)
        if asked == len(nodes):
            all_asked.set()

    def ask_the_api() -> list[str | Finding | None]:
        try:
            return ask_all(ask_one, is_silent=lambda said: isinstance(said, Finding), tell=count)
        finally:
            all_asked.set()

    api.close()  # The silence of a connection that a balancer has forgotten would pass for a kubelet's.
    dialled = Background(dial) if direct else None
    relayed: Sequence[str | Finding | None] = [None] * len(nodes)
    told: dict[str, ReportedExpiry] = {}
    if relay:
        # The metrics of those that have answered are read during the wait for the silent ones.
        probed, read = Background(ask_the_api), _progress(run, "Reading the kubelets' metrics ({} done)")
        while not all_asked.wait(_PROGRESS_SECONDS):  # On Windows, Ctrl-C does not end an endless wait.
            pass
        told = scrape(api, answering.copy(), patient, read)
        relayed = probed.result()
        run.note(*verdict.of_outages(outages, relayed))
        told |= scrape(api, answering - told.keys(), patient, lambda more: read(len(told) + more))
    shown = dialled.result() if dialled else [Answers(None, None)] * len(nodes)
    return [
        replace(answers, relayed=said, told=told.get(examined.node.name, answers.told))
        for examined, answers, said in zip(nodes, shown, relayed, strict=True)
    ]


def _relayed(
    api: Api, probe_timeout: float, seconds: float, examined: ExaminedNode, outages: list[Finding]
) -> str | Finding | None:
    """Ask one kubelet through the API server. A failure of the API server itself is added to `outages`."""
    if api.run.left() < probe_timeout:
        summary = "The command timed out before every node was examined."
        raise Failure(error(Cause.INTERRUPTED, summary, fix="Give the command a longer --timeout."))
    try:
        # `relay` goes on for as long as bytes keep coming, and it is the kubelet that sends them.
        asking = Background(partial(api.relay, node_path(examined.node.name) + "/proxy/healthz", seconds))
        reply = asking.result(api.run.stretched(seconds + _CONNECT_SECONDS))
    except TimeoutError:
        return verdict.unhealthy("its reply does not end")
    except Failure as failure:
        # The API server gives a kubelet 30 s, so silence on an open connection to it is the kubelet's.
        if failure.finding.cause == Cause.API_SERVER_DOWN and isinstance(failure.__cause__, TimeoutError):
            return verdict.no_answer(seconds)
        if failure.finding.cause == Cause.REPLY_TOO_LARGE:
            return verdict.unhealthy(failure.finding.summary)
        outages.append(failure.finding)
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


def _times(left: Mapping[Role, TimeLeft], now: datetime) -> Json:
    return {
        "expires": left[SERVING].expires(),
        "seconds_left": left[SERVING].seconds(now),
        "client_expires": left[CLIENT].expires(),
        "client_seconds_left": left[CLIENT].seconds(now),
        "overdue": [role.name for role in (CLIENT, SERVING) if left[role].is_overdue],
    }


def _least_left(row: Json) -> float:
    if CLIENT.name in row["overdue"] and row["client_seconds_left"] is None:
        return -math.inf  # The kubelet says that it has no valid one.
    known = (row[field] for field in ("seconds_left", "client_seconds_left") if row[field] is not None)
    return float(min(known, default=math.inf))
