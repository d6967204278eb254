"""Nodes' CSRs that have not become certificates, and what they show of the signer."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from kubejoin.cluster.rights import BE_ANY_NODE, ROTATE, review
from kubejoin.cluster.signer import stopped_by_a_bundle
from kubejoin.doctor.cluster.authorities import root_behind
from kubejoin.doctor.cluster.facts import LEASE, Cluster
from kubejoin.doctor.cluster.grouping import some
from kubejoin.doctor.csrs import STUCK_SECONDS, explain, newest_first, subject_of, waited
from kubejoin.doctor.ends import ca_ends
from kubejoin.enroll.csr_enrollment import held_by_policy
from kubejoin.findings import Cause, Finding, Json, error, printable
from kubejoin.kube.api import path_of
from kubejoin.kube.csr import CLIENT_SIGNER, SERVING_SIGNER, Csr
from kubejoin.kube.leases import is_held
from kubejoin.pki.certificate import chains_to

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
    signed = f"{issued} recent CSRs were signed" if issued else "its CA is valid; no recent CSR has tried it"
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


def check_requests(cluster: Cluster) -> Iterator[Json]:
    """Explain each CSR that is stuck or was denied, and yield its row for the result."""
    api, run, now = cluster.api, cluster.run, cluster.now
    # The step before this one knows more about the signer than one CSR shows.
    signer = next((each for each in run.findings if each.cause is Cause.CSR_SIGNER_MISSING), None)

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
        return explain(csr, now, automatic=may, held=held_by_policy(csr, [api]))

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
