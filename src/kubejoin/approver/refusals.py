"""The finding for a CSR that the policy does not approve, with advice that fits the rules that stopped it."""

from collections.abc import Set

from kubejoin.findings import Cause, Finding, Severity, command
from kubejoin.kube.admission import Kind, kind_of
from kubejoin.kube.csr import SERVING_SIGNER, Csr

# Approving a client request by hand would bypass a token's single use, a pool's limits or a recovery key.
_FOR_A_CLIENT = {
    Kind.BOUND: "See which node the token is bound to with `kubejoin binding list`. To admit this machine, "
    "make it a new token with `kubejoin token create --node NAME --ip IP`; add --replace if its Node exists.",
    Kind.POOL: "See the pool's rules with `kubejoin token list`, and its members with `kubejoin binding list`. "
    "Deleting the Node of a machine that is gone frees its name, addresses and place.",
    Kind.RECOVERY: "A node can recover a minute after its kubelet has stopped. If it still cannot, make it a "
    "new token with `kubejoin token create --node NAME --ip IP --replace`.",
    Kind.REGISTRATION: "See what the node's recovery key lacks by running `kubejoin status` on the node.",
}


def refusal(csr: Csr, rules: Set[str], message: str, severity: Severity) -> Finding:
    """`rules` are all that stopped the CSR, and `message` is the verdict's."""
    return Finding(
        Cause.SERVING_CSR_UNAPPROVED if csr.signer == SERVING_SIGNER else Cause.CLIENT_CSR_UNAPPROVED,
        severity,
        f"The policy does not approve CSR {csr.name} from {csr.requester}.",
        (message,),
        _fix(csr, rules),
    )


def _fix(csr: Csr, rules: Set[str]) -> str:
    if (kind := kind_of(csr)) is None or "scope" in rules:
        return "kubejoin's approver leaves this CSR to Kubernetes, to another approver or to you."
    if rules & {"identity", "shape", "names"}:
        return (
            "Correct the request on the machine that made it. No binding allows it, and no policy flag "
            "except a longer --max-lifetime."
        )
    if kind in _FOR_A_CLIENT:
        return _FOR_A_CLIENT[kind]
    if "reserved" in rules:
        return (
            "Do not approve it by hand: the certificate could impersonate the API server or a Service. If "
            "the name or address really is this node's, list it with `kubejoin binding set`. Otherwise the "
            "node must stop requesting it."
        )
    if "control-plane" in rules:
        return (
            "Stop Kubernetes from approving bootstrap tokens as any node. "
            "`kubejoin doctor cluster` says what allows that, and how to remove it."
        )
    allow = (
        "If the request is right, list its names with `kubejoin binding set`, or widen the approver's flags."
    )
    if not csr.undecided:
        return f"{allow} This CSR has already been decided, so that applies to the node's next one."
    return f"{allow} To overrule the policy, run: {command('kubectl', 'certificate', 'approve', csr.name)}"
