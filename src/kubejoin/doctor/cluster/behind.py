"""Judges whether one node has kept up with a change of the cluster's CA key. Pure.

No summary or fix names the node, so that all the nodes that are equally behind share a finding.
"""

from collections.abc import Sequence

from kubejoin.cluster.ca_keys import described, signers_of
from kubejoin.doctor.certificates import FROM_A_FORMER_CA
from kubejoin.doctor.cluster.authorities import Authorities
from kubejoin.doctor.cluster.verdict import Answers, via_api_server
from kubejoin.findings import Cause, Finding, error, info, warning
from kubejoin.findings.advice import ControlPlaneAdvice
from kubejoin.frozen import frozen
from kubejoin.kube.ca_names import CaNames, names_of
from kubejoin.pki.certificate import Bundle, chains_to
from kubejoin.pki.names import node_name_of

_RENEW = "On the node, run this, and approve the serving CSR if it makes one: kubejoin renew --force"
# What the port's own verdict makes of the same answers.
_SYMPTOMS = (Cause.KUBELET_API_ACCESS_DENIED, Cause.NODE_CA_WRONG)


@frozen
class NodeEvidence:
    """What is known of one node. `serving` and `client` are its certificates, and empty where unknown."""

    answers: Answers
    serving: Bundle = ()
    client: Bundle = ()
    ready: bool = True

    @property
    def words(self) -> str:
        return self.answers.relayed if isinstance(self.answers.relayed, str) else ""

    @property
    def evidence(self) -> str:
        return self.words and via_api_server(self.words)

    @property
    def refuses(self) -> bool:
        return self.words.startswith("401 ")

    @property
    def is_refused(self) -> bool:
        return "x509:" in self.words and "unknown authority" in self.words


def reviewed(
    found: Sequence[Finding], seen: NodeEvidence, cas: Authorities, advice: ControlPlaneAdvice
) -> list[Finding]:
    """`found` is the verdict on the node's port. What a change of key explains is replaced by that cause."""
    cause = (
        _on_a_retired_ca(found, seen, cas, advice)
        or _lacks_a_ca(seen, cas, advice)
        or _api_server_behind(seen, cas, advice)
        or _still_trusts(seen, cas, advice)
    )
    if cause is None:
        return [*found, *filter(None, [_on_a_retiring_ca(seen, cas), _unseen(seen, cas)])]
    others = [each for each in found if each.cause not in _SYMPTOMS]
    if cause.severity == "error":
        others = [each for each in others if seen.evidence not in each.evidence]
    return [cause, *others]


def _repair(advice: ControlPlaneAdvice, *, locked_out: bool = False) -> str:
    copy = f"Copy {advice.ca_file} to the node as FILE"
    if locked_out:
        return (
            f"{copy}, and make a token with {advice.new_token}. Then run this on the node, and approve the "
            "serving CSR if it makes one: kubejoin repair --ca-file FILE --token TOKEN"
        )
    return f"{copy}, and run there: kubejoin repair --ca-file FILE"


def _surplus(seen: NodeEvidence, cas: Authorities) -> CaNames:
    return (seen.answers.client_cas - names_of(cas.trusted)) & names_of(cas.retired)


def _on_a_retired_ca(
    found: Sequence[Finding], seen: NodeEvidence, cas: Authorities, advice: ControlPlaneAdvice
) -> Finding | None:
    if chains_to(seen.serving, cas.anchors):
        return None
    named = [each for each in found if each.cause is Cause.NODE_CA_WRONG]
    issuers = signers_of(seen.serving, cas.retired)
    names, trusted = seen.answers.client_cas, names_of(cas.trusted)
    # Go points out only a CA of the same name. During a change, it is the API server that lacks one.
    is_suspect = named or names_of(cas.retired).keys() - trusted.keys()
    is_inferred = not seen.serving and seen.is_refused and is_suspect and not cas.is_changing
    if not (issuers or is_inferred or (named and seen.serving)):
        return None
    # `repair` takes a CA of another name for a kubelet's own, unless the node still trusts it.
    is_left_over = bool(issuers) and not names_of(issuers) & (names + trusted) and bool(names)
    return error(
        Cause.NODE_CA_WRONG,
        FROM_A_FORMER_CA,
        *(f"its issuer is {described(member)}" for member in issuers),
        seen.evidence,
        fix=_RENEW if is_left_over else _repair(advice, locked_out=True),
    )


def _lacks_a_ca(seen: NodeEvidence, cas: Authorities, advice: ControlPlaneAdvice) -> Finding | None:
    names, trusted = seen.answers.client_cas, names_of(cas.trusted)
    held = (names & trusted).total()
    lacks = bool(names) and held < len(cas.trusted)
    counted = f"when it started, its clientCAFile had {held} of the cluster's {len(cas.trusted)} CAs" * lacks
    # After a change, a node that still reports has the new CA, and the fault may be the API server's.
    is_likely = not names if cas.is_changing else not seen.ready
    if seen.refuses and cas.has_changed and (lacks or is_likely):
        return error(
            Cause.NODE_CA_WRONG,
            "The kubelet lacks the cluster's new CA, so it refuses the API server and kubectl logs and exec fail.",
            counted or "the cluster's CA key has changed, which makes this the likeliest cause",
            seen.evidence,
            fix=_repair(advice, locked_out=not cas.is_changing),
        )
    if lacks and held:
        summary = "The kubelet does not trust all of the cluster's CAs yet."
        return warning(Cause.NODE_CA_WRONG, summary, counted, fix=_repair(advice))
    return None


def _api_server_behind(seen: NodeEvidence, cas: Authorities, advice: ControlPlaneAdvice) -> Finding | None:
    is_sound = chains_to(seen.serving, cas.anchors) or (not seen.serving and "candidate" in seen.words)
    if seen.is_refused and cas.has_changed and is_sound:
        return error(
            Cause.NODE_CA_WRONG,
            "The API server refuses the kubelet's certificate, because it lacks one of the cluster's own CAs.",
            seen.evidence,
            fix="Restart kube-apiserver on each control-plane host. It reads --kubelet-certificate-authority, which "
            "must hold every CA, only when it starts.",
        )
    if seen.refuses and cas.retired and not cas.is_changing:
        return error(
            Cause.KUBELET_API_ACCESS_DENIED,
            "The kubelet refuses the API server, and the cluster's CA key has changed.",
            seen.evidence,
            fix="If every kubelet refuses it, start kube-apiserver with a --kubelet-client-certificate from the "
            f"new CA. Otherwise this node still trusts only the old CA. {_repair(advice)}",
        )
    return None


def _still_trusts(seen: NodeEvidence, cas: Authorities, advice: ControlPlaneAdvice) -> Finding | None:
    if not _surplus(seen, cas):
        return None
    # A kubelet whose own certificate is refused cannot ask the cluster what its caller may do.
    is_locked_out = seen.words.startswith("500 Authorization error")
    return (error if is_locked_out else warning)(
        Cause.NODE_CA_WRONG,
        "The kubelet still trusts a CA that the cluster has retired.",
        "when it started, its clientCAFile had that CA, so it accepts that CA's client certificates",
        seen.evidence,
        fix=_repair(advice, locked_out=is_locked_out or not seen.ready),
    )


def _on_a_retiring_ca(seen: NodeEvidence, cas: Authorities) -> Finding | None:
    """Only a CSR shows a node's client certificate, and without a new one the node is soon locked out."""
    if not cas.retiring:
        return None
    current = tuple(member for member in cas.trusted if member not in cas.retiring)
    old = [
        f"its {role} certificate comes from {described(issuers[0])}"
        for role, chain in (("serving", seen.serving), ("client", seen.client))
        if (issuers := signers_of(chain, cas.retiring))
    ]
    fix = f"First make sure that kube-controller-manager signs with the new CA. {_RENEW}"
    if chains_to(seen.serving, cas.retiring) and not node_name_of(seen.serving[0].common_name):
        fix = f"That serving certificate did not come from a CSR, so reissue it with the tool that made it. {fix}"
    if old:
        summary = "The kubelet still has a certificate from a CA that is being retired."
        return warning(Cause.NODE_CA_WRONG, summary, *old, fix=fix)
    if chains_to(seen.client, current):
        return None
    return warning(
        Cause.NODE_CA_WRONG,
        "It could not be confirmed that the kubelet has a client certificate from the new CA.",
        "only a recent CSR shows that, and Kubernetes deletes a CSR an hour after it is issued",
        fix=fix,
    )


def _unseen(seen: NodeEvidence, cas: Authorities) -> Finding | None:
    if seen.answers.client_cas or seen.answers.relayed or not cas.has_changed:
        return None
    return (warning if cas.is_changing else info)(
        Cause.NODE_CA_WRONG,
        "The cluster's CA key has changed or is changing, and which CAs the kubelet trusts was not checked.",
        "only a direct connection shows that, and only if the kubelet has a clientCAFile",
        fix="Run this without --no-direct on a machine that reaches the kubelets' ports, such as a control plane.",
    )
