"""What lets a certificate be issued past kubejoin's approver."""

from collections.abc import Sequence

from kubejoin.cluster.approver_check import absent_approver
from kubejoin.cluster.claims import Bindings, read_bindings
from kubejoin.cluster.kubelet_config import read_kubelet_configs
from kubejoin.cluster.rights import allows_everything, openings, restricts_nodes
from kubejoin.cluster.switches import Switch, read_switches
from kubejoin.doctor.cluster.facts import Cluster
from kubejoin.doctor.cluster.grouping import some
from kubejoin.doctor.cluster.recovery import recovery_findings
from kubejoin.findings import Cause, Finding, warning
from kubejoin.formats.fields import text_at
from kubejoin.kube.csr import CLIENT_SIGNER, SERVING_SIGNER, Csr

# kubejoin, a person with kubectl, and Kubernetes' own approver, whose grants are judged as openings.
_KNOWN_REASONS = ("Kubejoin", "KubectlApprove")
_BUILT_IN_REASON = "AutoApproved"


def check(cluster: Cluster) -> str:
    """Check the approver and the bindings that it uses."""
    api, run, remedies = cluster.api, cluster.run, cluster.remedies
    if everything := allows_everything(api):
        run.note(remedies.authorization_off())
    restricted = restricts_nodes(api)
    if restricted is False:
        run.note(remedies.node_restriction_off())
    told = "NodeRestriction is on" if restricted else "NodeRestriction could not be checked"
    switches = frozenset() if cluster.distribution.members else read_switches(api)
    if Switch.SERVING_CERTS in switches:
        run.note(_lost_serving_certs(cluster))
    if not (switches or cluster.has_bindings or cluster.approver_runs):
        return f"{told}; kubejoin's approver is not in use"
    if not everything and (found := openings(api)):
        run.note(remedies.plain_tokens_approved(found, switches))
    bindings = read_bindings(api) if cluster.has_bindings else Bindings.of([])
    run.note(*bindings.findings(), *bindings.copies(cluster.now))
    if Switch.RECOVERY in switches:
        run.note(*recovery_findings(cluster, bindings))
    run.note(second_approver(cluster.csrs))
    if not cluster.approver_runs and (cluster.has_bindings or Switch.SERVING_CERTS in switches):
        run.note(absent_approver(api, "joins with bound tokens and serving CSRs wait"))
    return f"{told}; no other approver was seen"


def _lost_serving_certs(cluster: Cluster) -> Finding | None:
    settings = cluster.settings
    if settings.kubelet_asks or settings.refusal:
        return None
    if not read_kubelet_configs(cluster.api):
        return cluster.remedies.no_kubelet_config(is_remembered=True).as_warning()
    return warning(
        Cause.SERVING_CERT_SELF_SIGNED,
        "The cluster was prepared with --serving-certs, and its kubelet-config has lost serverTLSBootstrap.",
        "a node that joins or is upgraded now serves a self-signed certificate",
        fix=cluster.remedies.prepare,
    )


def second_approver(csrs: Sequence[Csr]) -> Finding | None:
    """A finding if something besides kubejoin's approver approves kubelets' CSRs."""
    foreign = [
        f"{csr.name} ({reason or 'no reason given'})"
        for csr in csrs
        if csr.signer in (CLIENT_SIGNER, SERVING_SIGNER) and (approval := csr.condition("Approved"))
        if not (reason := text_at(approval, "reason")).startswith(_KNOWN_REASONS)
        if (csr.signer, reason) != (CLIENT_SIGNER, _BUILT_IN_REASON)
    ]
    if not foreign:
        return None
    return warning(
        Cause.SECOND_APPROVER,
        "Another approver also approves nodes' CSRs, so kubejoin's policy can be bypassed.",
        f"it approved {some(foreign)}",
        fix="Stop the other approver; `kubectl get csr NAME -o yaml --show-managed-fields` names it.",
    )
