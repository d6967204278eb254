"""What to say of kubeadm's own automatic approval, which each of its upgrades brings back. Pure."""

from collections.abc import Collection
from dataclasses import replace

from kubejoin.cluster.grants import KUBEADM_APPROVAL, withdrawn_by
from kubejoin.cluster.switches import Switch
from kubejoin.findings import Cause, Finding, info

_RETURNS = f"every `kubeadm upgrade apply` restores ClusterRoleBinding {KUBEADM_APPROVAL.name}"


def is_present(finding: Finding, switches: Collection[Switch]) -> Finding:
    """`finding`, which is about that grant, with where the grant comes from."""
    if KUBEADM_APPROVAL not in withdrawn_by(switches):
        return replace(finding, evidence=(*finding.evidence, _RETURNS))
    return replace(
        finding, summary=f"`kubeadm upgrade apply` has restored automatic approval. {finding.summary}"
    )


def was_withdrawn(before: Collection[Switch], prepare: str, *, dry_run: bool) -> Finding:
    """`before` are the switches that an earlier run left on."""
    verb = "would be" if dry_run else "is"
    if KUBEADM_APPROVAL in withdrawn_by(before):
        summary = f"`kubeadm upgrade apply` had restored automatic approval, which {verb} withdrawn again."
    else:
        summary = f"kubeadm's automatic approval {verb} withdrawn, so a join with a plain token needs manual approval."
    return info(Cause.PLAIN_TOKENS_APPROVED, summary, _RETURNS, fix=f"After each upgrade, run: {prepare}")
