"""Finds what is wrong with a node's files, its client certificate and its way to the cluster. Pure."""

import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from kubejoin.findings import Cause, Finding, error, info, warning
from kubejoin.lifecycle.advice import PIN_FLAG, Advice
from kubejoin.lifecycle.certificates import CA_NOTICE, CLIENT, Validity, date_finding, end_finding, validity
from kubejoin.lifecycle.installed import is_denied
from kubejoin.lifecycle.membership import Membership, unfinished
from kubejoin.lifecycle.model import Access, Check, Desired, Fault, Observed, Step, Waiver
from kubejoin.lifecycle.proxy_faults import behind_loopback
from kubejoin.lifecycle.recovery.plan import can_recover
from kubejoin.pki.certificate import chains_to
from kubejoin.pki.pin import pins_of
from kubejoin.pki.succession import with_successors


def file_faults(observed: Observed, member: Membership) -> Iterator[Fault]:
    installed, advice, record = observed.installed, observed.advice, observed.record
    if record and record.phase in ("installing", "leaving"):
        yield Fault(Check.FILES, unfinished(record, advice.flags), blocking=True)
    for path, problem in installed.broken.items():
        summary = f"{path} cannot be used: {problem}."
        if is_denied(problem):
            denied = error(
                Cause.FILE_ACCESS_FAILED, summary, fix=f"Run this as {advice.system.platform.administrator}."
            )
            yield Fault(Check.FILES, denied, blocking=True)
        elif member.credential or installed.plugin:
            finding = error(Cause.CREDENTIAL_FILE_BROKEN, summary, fix=_rewrite(observed))
            yield Fault(Check.FILES, finding, Step.REWRITE, path, breaks_restart=True)
        else:
            yield _needs_secret(observed, Check.FILES, Cause.CREDENTIAL_FILE_BROKEN, summary)
    if not installed.broken and not installed.plugin:
        if not member.credential:
            summary = f"The node has no client certificate in or beside {installed.kubeconfig}."
            yield _needs_secret(observed, Check.FILES, Cause.CREDENTIAL_FILE_BROKEN, summary)
        elif installed.server is None:
            finding = error(
                Cause.CREDENTIAL_FILE_BROKEN, f"{installed.kubeconfig} is missing.", fix=_rewrite(observed)
            )
            yield Fault(Check.FILES, finding, Step.REWRITE, installed.kubeconfig)
    for path, why in installed.untidy.items():
        finding = warning(
            Cause.CREDENTIAL_FILE_BROKEN, f"{path} will fail later: {why}.", fix=_rewrite(observed)
        )
        yield Fault(Check.FILES, finding, Step.REWRITE, path)
    for path in observed.stale_files:
        summary = f"{path} is missing, or does not match the node's other credential files."
        finding = error(Cause.CREDENTIAL_FILE_BROKEN, summary, fix=_rewrite(observed))
        yield Fault(Check.FILES, finding, Step.REWRITE, path)
    yield from _ca_faults(observed)


def _rewrite(observed: Observed) -> str:
    knows_server = observed.installed.server or (observed.record and observed.record.server)
    return observed.advice.run("repair", *([] if knows_server else ["HOST:PORT"]))


def _ca_faults(observed: Observed) -> Iterator[Fault]:
    installed = observed.installed
    trusted = set(pins_of(installed.ca))
    for path in sorted(installed.ca_files):
        if trusted.isdisjoint(pins_of(installed.cas[path])):
            repair = observed.advice.kubejoin("repair", PIN_FLAG, "PIN")
            finding = warning(
                Cause.NODE_CA_WRONG,
                f"{path} holds a different CA from the one in {installed.kubeconfig}.",
                "unless that is intended, the kubelet will reject the API server's requests for logs and exec",
                fix=f"Get the CA pin on the control plane, and run: {repair}",
            )
            yield Fault(Check.FILES, finding, Step.REPLACE_CA)


def ca_date_faults(observed: Observed, now: datetime | None) -> Iterator[Fault]:
    """Of a bundle, the member that ends last counts."""
    installed, advice = observed.installed, observed.advice
    if now is None or not installed.ca:
        return
    later = observed.cluster.later_cas
    behind = {path: ca for path, ca in installed.cas.items() if with_successors(ca, later, now) != ca}
    path, held = next(iter((behind or installed.cas).items()))
    last, what = max(held, key=lambda each: each.not_after), f"The CA certificate in {path}"
    if behind:
        fix, summary = (
            advice.run("renew"),
            f"The cluster has renewed its CA, and {path} holds the earlier one.",
        )
        dated = end_finding(last, now, CA_NOTICE, Cause.CA_EXPIRED, what, fix=fix)
        finding = replace(dated or info(Cause.CA_EXPIRED, summary, fix=fix), summary=summary)
        yield Fault(Check.FILES, finding, Step.TAKE_UP_CA)
    elif not observed.control_plane:  # There the CA's own file has the finding.
        given = advice.kubejoin("repair", "--ca-file", "FILE")
        fix = f"{advice.system.control_plane.renew_ca}. If that was done, copy the CA's file here, and run: {given}"
        if dated := end_finding(last, now, CA_NOTICE, Cause.CA_EXPIRED, what, fix=fix):
            yield Fault(Check.FILES, dated)


def client_faults(observed: Observed, member: Membership, now: datetime | None) -> Iterator[Fault]:
    """`now` is None where this machine's clock is wrong and the right time is not known."""
    cluster, client = observed.cluster, member.credential.pair
    obstacle = observed.installed.settings.obstacles.get(CLIENT)
    expired = bool(client and now and validity(client.leaf, now) is Validity.EXPIRED)
    needs_a_token = expired and not can_recover(observed)
    fix = observed.advice.new_client_certificate if needs_a_token else observed.advice.run("renew")
    fix = obstacle.fix if obstacle else fix
    dated = date_finding(client.leaf, now, CLIENT, "the node's", fix=fix) if client and now else None
    if dated:
        remedy = Step.ENROL if expired else Step.REQUEST if dated.cause is CLIENT.expired else None
        yield Fault(Check.CLIENT, dated, None if obstacle else remedy, blocking=dated.severity == "error")
    if dated and dated.severity == "error":
        return
    # A 401 says nothing of why, so the certificate itself must.
    if cluster.access is Access.REFUSED:
        foreign = client and not chains_to(client.chain, observed.installed.ca or ())
        yield _needs_secret(
            observed,
            Check.CLUSTER,
            Cause.LEFTOVER_STATE if foreign else Cause.CREDENTIAL_REFUSED,
            "The cluster does not accept the node's credential.",
            cluster.reply,
            "its certificate was not issued by the CA that the node trusts" if foreign else "",
        )
    elif member.credential and cluster.facts and cluster.server is None:
        yield _needs_secret(
            observed,
            Check.CLUSTER,
            Cause.NODE_CA_WRONG,
            "The CA that the node trusts did not sign the target's certificate.",
        )


def _needs_secret(observed: Observed, check: Check, cause: Cause, summary: str, *evidence: str) -> Fault:
    obstacle = observed.installed.settings.obstacles.get(CLIENT)
    fix = obstacle.fix if obstacle else observed.advice.new_client_certificate
    finding = error(cause, summary, *evidence, fix=fix)
    return Fault(check, finding, None if obstacle else Step.ENROL, blocking=True)


def cluster_faults(observed: Observed) -> Iterator[Fault]:
    cluster, failure = observed.cluster, observed.cluster.failure
    if failure and not cluster.own_endpoint_failure:
        failure = behind_loopback(observed, failure)
    if failure and cluster.failure_may_pass:
        yield Fault(Check.CLUSTER, failure, waiver=Waiver.OUTAGE, grace=math.inf)
    elif failure:
        yield Fault(Check.CLUSTER, for_a_joined_node(failure, observed.advice), blocking=True)
    elif cluster.access is Access.ANONYMOUS and cluster.server:
        endpoint = cluster.server.endpoint
        finding = error(
            Cause.TLS_TERMINATED_IN_PATH,
            f"The node's client certificate does not reach the API server: something at {endpoint} terminates TLS.",
            cluster.reply,
            fix=f"Make the load balancer or proxy at {endpoint} pass TCP through.",
        )
        yield Fault(Check.CLUSTER, finding, blocking=True)


def endpoint_faults(observed: Observed, desired: Desired) -> Iterator[Fault]:
    """The target works, and the server that the agent uses does not."""
    failure, own, target = (
        observed.cluster.own_endpoint_failure,
        observed.installed.server,
        observed.cluster.server,
    )
    # A join has warned of an endpoint that its own --server chose.
    if failure and own and target and not (desired.join and desired.join.server):
        move, finding = (
            observed.advice.kubejoin("repair", str(target.endpoint)),
            behind_loopback(observed, failure),
        )
        if finding.cause is not Cause.LOCAL_API_PROXY_DOWN:
            finding = replace(
                failure,
                evidence=(*failure.evidence, f"{observed.installed.kubeconfig} names {own.endpoint}"),
                fix=f"If the cluster has moved to {target.endpoint}, run: {move}",
            )
        yield Fault(Check.CLUSTER, finding, Step.MOVE_ENDPOINT)


def for_a_joined_node(finding: Finding, advice: Advice) -> Finding:
    """A connection's finding, with the fix for a node that trusted this server once."""
    if finding.cause is Cause.API_CERT_SAN_MISSING and not advice.target_from:
        move = advice.kubejoin("repair", "HOST:PORT")
        return replace(finding, fix=f"{finding.fix} To move the node to one that it lists, run: {move}")
    return (
        replace(finding, fix=advice.server_does_not_verify)
        if finding.cause is Cause.NODE_CA_WRONG
        else finding
    )
