"""Nodes' CSRs that have not become certificates, and what they show of the signer."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property

from kubejoin.approver.request import parse_csr
from kubejoin.cluster.binding import Binding
from kubejoin.cluster.binding_import import read_candidates
from kubejoin.cluster.claims import read_bindings
from kubejoin.cluster.import_plan import Candidate
from kubejoin.cluster.rights import BE_ANY_NODE, ROTATE, openings, review
from kubejoin.cluster.signer import stopped_by_a_bundle
from kubejoin.cluster.switches import read_switches
from kubejoin.doctor.cluster.authorities import root_behind
from kubejoin.doctor.cluster.facts import LEASE, Cluster
from kubejoin.doctor.cluster.grouping import some
from kubejoin.doctor.cluster.held import fix_for_held
from kubejoin.doctor.csrs import STUCK_SECONDS, explain, newest_first, subject_of, waited
from kubejoin.doctor.ends import ca_ends
from kubejoin.enroll.csr_enrollment import held_by_policy
from kubejoin.findings import Cause, Failure, Finding, Json, Malformed, error, printable
from kubejoin.kube.api import path_of
from kubejoin.kube.csr import CLIENT_SIGNER, SERVING_SIGNER, Csr
from kubejoin.kube.identities import load_reserved
from kubejoin.kube.leases import is_held
from kubejoin.pki.certificate import chains_to
from kubejoin.pki.names import SubjectAltNames, node_name_of
from kubejoin.pki.reserved import Reserved

_MOST_SHOWN = 10  # For each cause. `result["csrs"]` has them all.
_AGENTS = ("system:node:", "system:karmada:agent:")


def outstanding(csrs: Sequence[Csr]) -> list[Csr]:
    """Agents' requests without a certificate, newest first, less those that a later one has made moot."""
    served: set[tuple[str, str]] = set()
    found = []
    for csr in newest_first(csrs):
        key = csr.signer, (subject := subject_of(csr))
        if csr.certificate:
            served.add(key)
        elif key not in served and (
            csr.signer in (CLIENT_SIGNER, SERVING_SIGNER) or subject.startswith(_AGENTS)
        ):
            found.append(csr)
    return found


def check_signer(cluster: Cluster) -> str:
    """Check the CA, and that approved CSRs are being signed."""
    run, advice, root = cluster.run, cluster.distribution.advice, cluster.survey.root
    # Behind a gateway, and with no recent CSR, nothing shows which CA is in use.
    in_use = [chain for chain in cluster.signed if chains_to(chain, cluster.ca)]
    ca = cluster.ca if in_use else (max(cluster.ca, key=lambda member: member.not_after),)
    run.note(*ca_ends(in_use or [ca], ca, cluster.now, fix=f"{advice.renew_ca}."))
    run.note(_signer_fault(cluster), root_behind(root, cluster.authorities, advice) if root else None)
    issued = len(cluster.issued)
    signed = (
        f"{issued} recent CSRs were signed"
        if issued
        else "the CA is valid; there is no recent CSR to show that signing works"
    )
    return "; ".join(filter(None, [signed, cluster.authorities.phase]))


def _signer_fault(cluster: Cluster) -> Finding | None:
    now = cluster.now
    unsigned = [
        csr.name
        for csr in outstanding(cluster.csrs)
        if csr.condition("Approved") and not csr.condition("Failed") and waited(csr, now) >= STUCK_SECONDS
    ]
    stuck = f"approved and without a certificate: {some(unsigned)}" if unsigned else ""
    if bundled := stopped_by_a_bundle(cluster.api, cluster.client_cas, is_stuck=bool(unsigned)):
        return replace(bundled, evidence=(stuck, *bundled.evidence))
    if not unsigned:
        return None
    finding = cluster.remedies.no_csr_signer(stuck)
    # A Lease stays behind when leader election is turned off, so it counts only beside a request that waits.
    lease = cluster.api.get_or_empty(path_of(LEASE, "kube-system", "kube-controller-manager"))
    if lease and not is_held(lease, now):
        evidence = (*finding.evidence, "nothing holds Lease kube-system/kube-controller-manager")
        return replace(finding, evidence=evidence, fix="On the control plane, start kube-controller-manager.")
    return finding


class _HeldFixes:
    """Reads what `fix_for_held` needs, once, and only if a CSR has a reserved name."""

    def __init__(self, cluster: Cluster) -> None:
        self._api, self._remedies = cluster.api, cluster.remedies

    def for_csr(self, csr: Csr) -> str:
        if csr.signer != SERVING_SIGNER or not (name := node_name_of(csr.requester)):
            return ""
        with suppress(Malformed, Failure):  # The general fix applies where these may not be read.
            requested = parse_csr(csr.request)
            asked = SubjectAltNames.of([*requested.dns, *requested.ips])
            if self._reserved.objections(asked):
                node = self._nodes.get(name) or Candidate(name, asked)
                return fix_for_held(
                    csr.name, node, asked, self._bound.get(name), self._reserved, self._closing
                )
        return ""

    @cached_property
    def _reserved(self) -> Reserved:
        return load_reserved(self._api)

    @cached_property
    def _nodes(self) -> dict[str, Candidate]:
        return {node.name: node for node in read_candidates(self._api)}

    @cached_property
    def _bound(self) -> dict[str, Binding]:
        return read_bindings(self._api).readable

    @cached_property
    def _closing(self) -> str:
        found = openings(self._api)
        return self._remedies.ending_approval(found, read_switches(self._api)) if found else ""


def check_requests(cluster: Cluster) -> Iterator[Json]:
    """Explain each CSR that is stuck or was denied, and yield its row for the result."""
    api, run, now = cluster.api, cluster.run, cluster.now
    # The step before this one knows more about the signer than one CSR shows.
    signer = next((each for each in run.findings if each.cause is Cause.CSR_SIGNER_MISSING), None)

    fixes = _HeldFixes(cluster)

    @cache
    def automatic(user: str, groups: tuple[str, ...], renewal: bool) -> bool:
        return review(api, ROTATE if renewal else BE_ANY_NODE, user, groups).allowed

    def explained(csr: Csr) -> Finding | None:
        if not csr.undecided:
            finding = explain(csr, now, automatic=None)
            return (
                replace(finding, fix=signer.fix)
                if finding and signer and finding.cause is signer.cause
                else finding
            )
        renewal = csr.requester == subject_of(csr)
        may = csr.signer == CLIENT_SIGNER and automatic(csr.requester, tuple(csr.groups), renewal)
        if held := held_by_policy(csr, [api]):
            held = replace(held, fix=fixes.for_csr(csr) or held.fix)
        return explain(csr, now, automatic=may, held=held)

    counts: Counter[Cause] = Counter()
    for csr in outstanding(cluster.csrs):
        if finding := explained(csr):
            yield {"name": printable(csr.name), **finding.to_dict()}
            counts[finding.cause] += 1
            if counts[finding.cause] <= _MOST_SHOWN:
                run.note(finding)
    for cause, count in counts.items():
        if count > _MOST_SHOWN:
            summary = f"{count - _MOST_SHOWN} more CSRs have the same cause."
            run.note(error(cause, summary, fix="See each one: kubejoin doctor cluster -o json"))
