"""Decides whether a node needs a serving certificate, and for which names. Pure."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from kubejoin.enroll.base import Identity
from kubejoin.findings import Cause, Finding
from kubejoin.kube.settings import ClusterSettings
from kubejoin.lifecycle.address import route_ips
from kubejoin.lifecycle.certificates import SERVING, Validity, serving_flaw, validity
from kubejoin.lifecycle.membership import Membership, continues
from kubejoin.lifecycle.model import Action, CertificateSpec, Check, Fault, Need, Observed, Step, waived
from kubejoin.lifecycle.serving_faults import ASK_AGAIN, awaited_finding, self_signed_finding
from kubejoin.pki.certificate import chains_to
from kubejoin.pki.names import Address, SubjectAltNames


def is_wanted_by_a_new_node(observed: Observed, member: Membership, spec: CertificateSpec) -> bool:
    """Whether a join sets the agent up to serve a signed certificate."""
    cluster, settings, record = observed.cluster, observed.installed.settings, observed.record
    had_one = (
        record and record.serving_names and continues(record, observed.profile, member.name, cluster.server)
    )
    by_cluster = cluster.settings.expects_serving_certificate or (
        cluster.facts and cluster.facts.signs_serving
    )
    expected = (
        settings.needs_serving or settings.expects_serving or by_cluster or cluster.bound_token or had_one
    )
    return spec.need is Need.ALWAYS or (spec.need is Need.IF_EXPECTED and bool(expected))


def for_a_new_node(
    observed: Observed, member: Membership, spec: CertificateSpec, identity: Identity, now: datetime
) -> Action | None:
    """The request of a node that wants one. An unfinished join may have left one that fits."""
    held = observed.installed.signed_serving if member.credential else None
    usable = held and validity(held.leaf, now) is not Validity.EXPIRED
    if held and usable and not serving_flaw(held.chain, observed.installed.ca, identity.names):
        return None
    return _request(observed, spec, identity.names, Cause.SERVING_CSR_UNAPPROVED, "The node has none.")


def for_a_joined_node(
    observed: Observed,
    spec: CertificateSpec,
    identity: Identity,
    faults: Sequence[Fault],
    asked: SubjectAltNames,
    *,
    has_other_work: bool,
    has_urgent_restart: bool,
) -> Action | None:
    """`asked` are the names and addresses that the operator gave."""
    installed, cluster = observed.installed, observed.cluster
    if spec.need not in (Need.IF_EXPECTED, Need.FIT, Need.ALWAYS):
        return None
    held, stored = installed.signed_serving, installed.signed_serving or installed.unused_serving
    curable = [fault for fault in faults if fault.check is Check.SERVING and fault.remedy]
    if spec.need is Need.IF_EXPECTED:  # A join leaves alone what works, whatever could be better.
        curable = [
            fault
            for fault in curable
            if fault.finding.severity == "error" or fault.finding.cause is Cause.SERVING_CSR_UNAPPROVED
        ]
    reasons = [
        (fault.finding.cause, fault.finding.summary) for fault in curable if fault.remedy is Step.REQUEST
    ]
    if stored and spec.need is not Need.IF_EXPECTED and (missing := asked - stored.leaf.names):
        reasons.append((Cause.NODE_IP_WRONG, f"It is not valid for {missing}."))
    # After a run that changed the CA and left its CSR waiting, only that CSR shows what is owed.
    was_ours = held and (chains_to(held.chain, installed.ca or ()) or observed.has_pending_serving)
    if held and was_ours and cluster.server and not chains_to(held.chain, cluster.server.ca or ()):
        reasons.append((Cause.NODE_CA_WRONG, "It comes from the CA that is being replaced."))
    if not reasons and curable:
        summary = curable[0].finding.summary
        return Action(
            Step.SERVE_STORED, "kubelet's serving settings", summary, curable[0].finding.cause, SERVING
        )

    if held is None:
        owed = installed.settings.needs_serving or observed.has_pending_serving
        had_one = observed.record and observed.record.serving_names
        if spec.need is Need.IF_EXPECTED and not owed:
            return None
        if spec.need is Need.IF_EXPECTED or spec.need is Need.ALWAYS or spec.extra_names or had_one or owed:
            reasons.append((Cause.SERVING_CERT_SELF_SIGNED, "The node has none."))
        # A self-signed one does no harm meanwhile, so urgent work does not wait for an approval.
        # A restart alone does not put off one that is owed, or a rerun would drop an interrupted repair.
        is_urgent = has_other_work or (has_urgent_restart and not owed)
        expected = cluster.settings.expects_serving_certificate
        if spec.need is Need.FIT and installed.serving and is_urgent and not expected:
            return None
    return _request(observed, spec, identity.names, *reasons[0]) if reasons else None


def _request(
    observed: Observed, spec: CertificateSpec, names: SubjectAltNames, cause: Cause, why: str
) -> Action:
    optional = spec.need is Need.IF_EXPECTED and not observed.installed.settings.needs_serving
    why = f"{why} The new one is for {names}."
    return Action(Step.REQUEST, "serving certificate", why, cause, SERVING, names, optional=optional)


def identity_of_a_joined_node(
    observed: Observed, name: str, spec: CertificateSpec, given: tuple[Address, ...], pin: tuple[Address, ...]
) -> Identity:
    """The names that its Node reports or is about to, the DNS names that it had, and those that were given."""
    node, held, record = observed.cluster.node, observed.installed.signed_serving, observed.record
    reported = node.addresses if node else SubjectAltNames()
    before = held.leaf.names if held else SubjectAltNames.of(record.serving_names if record else ())
    ips = tuple(dict.fromkeys([*(pin or reported.ips), *given]))
    ips = ips or before.ips or route_ips(observed.cluster.route, observed.host.addresses)
    return Identity(name, ips, SubjectAltNames(reported.dns) | SubjectAltNames(before.dns) | spec.extra_names)


def blocked(request: Action, obstacle: Finding) -> Finding:
    """The finding for a request that is not made, because the agent would not serve the result."""
    finding = replace(obstacle, evidence=(*obstacle.evidence, request.why))
    return finding.as_warning() if request.optional else finding


def no_serving_cert_notice(identity: Identity, settings: ClusterSettings) -> Finding:
    """What a new node that asks for no serving certificate will have. It never fails the join."""
    if settings.kubelet_asks:
        return awaited_finding()
    finding = self_signed_finding(
        settings.verification,
        "The kubelet will use a self-signed serving certificate.",
        f"--san {identity.extra} has no effect without a CA-signed one" if identity.extra else "",
        remedy=ASK_AGAIN,
    )
    return waived(finding)
