"""The findings of discovery: why a server, a CA or a token was not trusted."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from kubejoin.enroll.cluster_info_limit import no_room_in
from kubejoin.findings import Cause, Failure, Finding, Malformed, TransientFailure, error, warning
from kubejoin.findings.advice import ControlPlaneAdvice
from kubejoin.kube import faults
from kubejoin.kube.cluster_info import ClusterInfo, Signature
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.faults import Rejected
from kubejoin.kube.rejection import UNTRUSTED
from kubejoin.kube.transport import Reply
from kubejoin.pki.certificate import Bundle, chains_to
from kubejoin.pki.pin import Pin
from kubejoin.pki.token import BootstrapToken

# A token made a moment ago may not have reached the signer or the authenticator yet.
NEW_TOKEN_SECONDS = 0.8


def pin_mismatch(what: str, bundle: Bundle, pins: Sequence[Pin], new_token: str) -> Finding:
    """The finding for a CA bundle that none of the pins vouches for."""
    # The real pin is not shown in full: copied from here, it would vouch for whoever answered.
    return error(
        Cause.CA_PIN_MISMATCH,
        f"No pin matches {what}.",
        *(f"given: {pin}{_mistake(pin, bundle)}" for pin in pins),
        *(f"found: {str(Pin.of(member))[:19]}... for {member.subject}" for member in bundle[:5]),
        fix=f"On the control plane, print a new join command with {new_token}. If its pin is the one that you gave, "
        "another server is answering at this address.",
    )


def _mistake(pin: Pin, bundle: Bundle) -> str:
    if pin.digest == hashlib.sha256().hexdigest():
        return " (the hash of empty input: `openssl rsa` gives that for an ECDSA CA)"
    whole = {
        hashlib.sha256(data).hexdigest() for member in bundle for data in (member.pem.encode(), member.der)
    }
    return " (the hash of the whole certificate, not of its public key)" if pin.digest in whole else ""


def published_ca_rejects(
    endpoint: Endpoint, rejected: Rejected, published: Bundle, anchors: Bundle, advice: ControlPlaneAdvice
) -> Finding:
    """Why a server's certificate does not verify against the CA that the server itself publishes."""
    finding, chain = rejected.finding, rejected.chain
    if finding.cause == Cause.CA_EXPIRED:
        publish = f"If the CA has been renewed already, publish it from the control plane: {advice.prepare}"
        return replace(finding, fix=f"{advice.renew_ca}. {publish}")
    if finding.cause != UNTRUSTED:
        return finding
    if chains_to(chain, tuple(member for member in published if member not in anchors)):
        return error(
            Cause.CA_PIN_MISMATCH,
            f"{endpoint} publishes the pinned CA, but its own certificate comes from one that is not pinned.",
            *finding.evidence,
            fix=f"If the cluster is changing its CA, print a join command with all its pins on the control plane, with "
            f"{advice.new_token}. Otherwise another server is answering at this address.",
        )
    if any(member.issuer == anchor.subject for member in chain for anchor in anchors):
        return error(
            Cause.CLUSTER_INFO_CA_STALE,
            f"The CA that {endpoint} publishes did not sign its certificate, though the issuer's name matches.",
            *finding.evidence,
            fix="Unless the cluster's CA was replaced, another server is answering at this address. If it was, "
            f"use the new CA's pin, and publish that CA from the control plane: {advice.prepare}",
        )
    return error(
        Cause.TLS_TERMINATED_IN_PATH,
        f"Something other than the API server terminates TLS at {endpoint}.",
        *finding.evidence,
        fix=f"Make the load balancer or proxy in front of {endpoint} pass TCP through, or join through a "
        "control-plane host's address.",
    )


def replies_differ(endpoint: Endpoint) -> Finding:
    """The finding for a cluster-info that changed between the unverified read and the verified one."""
    return error(
        Cause.TLS_TERMINATED_IN_PATH,
        f"{endpoint} gave one cluster-info before it was verified and another after.",
        "something on the way answered the first connection itself, or cluster-info changed in that instant",
        fix=f"Run the command again. If this repeats, find out what intercepts connections to {endpoint}.",
    )


def no_cluster_info(
    endpoint: Endpoint, reply: Reply, advice: ControlPlaneAdvice, *, takes_a_ca: bool
) -> Failure:
    """The failure for a server that answered with something other than cluster-info."""
    copy = f"copy {advice.ca_file} here" + (" and pass --ca-file FILE" if takes_a_ca else " yourself")
    if reply.json().get("kind") != "Status" or reply.status not in (401, 403, 404):
        return faults.not_the_api(
            endpoint, f"The service at {endpoint} is not a Kubernetes API server.", str(reply)
        )
    if reply.status == 401:
        return Failure(
            error(
                Cause.ANONYMOUS_ACCESS_DENIED,
                f"{endpoint} refuses anonymous requests, so its CA cannot be discovered with a pin.",
                str(reply),
                fix=f"Either {copy}, or "
                + ("use --discovery-file." if takes_a_ca else "turn anonymous access on."),
            )
        )
    return Failure(
        error(
            Cause.CLUSTER_INFO_MISSING,
            f"{endpoint} has no public cluster-info, so its CA cannot be discovered with a pin.",
            str(reply),
            fix=f"Either {copy}, or run on the control plane: {advice.prepare}",
        )
    )


def not_published_yet(endpoint: Endpoint, reply: Reply) -> Finding:
    """The finding for a cluster that lets anyone read kube-system/cluster-info, and has none.

    puppet-k8s grants that right in its first run. It writes the ConfigMap only once the CA was there when a run
    began (manifests/server/resources/bootstrap.pp).
    """
    return error(
        Cause.CLUSTER_INFO_MISSING,
        f"{endpoint} has not published its CA yet: puppet-k8s does that in its second run on the server.",
        "anyone may read kube-system/cluster-info, as that module arranges, and it does not exist",
        str(reply),
        fix="Run Puppet on the server again (puppet agent --test), then run the same command again.",
    )


def unsigned_source(endpoint: Endpoint) -> Finding:
    """The finding for a join without a pin to a cluster that publishes its CA where nothing signs it."""
    return error(
        Cause.CLUSTER_INFO_MISSING,
        f"{endpoint} publishes its CA only in kube-system/cluster-info, which no token signs.",
        "without a pin, nothing would vouch for the server that gets the token",
        fix="On the control plane, run `kubejoin pin /etc/kubernetes/certs/ca.pem`, and give that pin with "
        "--discovery-token-ca-cert-hash in place of the unsafe flag.",
    )


def cluster_info_unusable(endpoint: Endpoint, problem: Malformed, advice: ControlPlaneAdvice) -> Finding:
    """The finding for a cluster-info that holds no usable kubeconfig."""
    return error(
        Cause.CLUSTER_INFO_MISSING,
        f"The kubeconfig in the cluster-info of {endpoint} cannot be used: {problem}.",
        fix=f"On the control plane, write it again: {advice.prepare}",
    )


def token_wrong(token: BootstrapToken, new_token: str) -> Finding:
    """The finding for a token whose id the cluster knows and whose secret differs."""
    return error(
        Cause.TOKEN_WRONG,
        f"The cluster knows token {token.id}, but with another secret.",
        f"cluster-info's signature for {token.id} does not verify with the secret that was given",
        fix=f"Copy the whole token again, or make a new one on the control plane with {new_token}.",
    )


def signature_needed(
    token: BootstrapToken | None, new_token: str, info: ClusterInfo | None
) -> TransientFailure:
    """The failure of a join without a pin, when `info` is not signed for its token."""
    if token and (full := no_room_in(info)):
        missing = (
            f"it has no signature for token {token.id}, and without a pin nothing vouches for this server"
        )
        fix = f"Join with a pin, which needs no signature; {new_token} prints one. Or make room. {full.fix}"
        finding = replace(full, severity="error", evidence=(missing, *full.evidence), fix=fix)
        return TransientFailure(finding, retry_for=NEW_TOKEN_SECONDS)
    return TransientFailure(
        error(
            Cause.TOKEN_EXPIRED_OR_UNKNOWN,
            f"cluster-info has no signature for token {token and token.id}, and without a pin nothing else "
            "vouches for this server.",
            "the token has expired or is another cluster's, or the cluster's bootstrap signer is not running",
            fix=f"Join with a pin, which needs no signature. On the control plane, print one with {new_token}.",
        ),
        retry_for=NEW_TOKEN_SECONDS,
    )


def token_not_signed(token: BootstrapToken, advice: ControlPlaneAdvice, info: ClusterInfo | None) -> Finding:
    """The warning for a working token that has no signature in `info`."""
    return no_room_in(info) or warning(
        Cause.TOKEN_NOT_SIGNED,
        f"Token {token.id} works, but cluster-info has no signature for it. The pin was enough; "
        "a tool that waits for the signature would hang.",
        fix="On the control plane, check that kube-controller-manager runs with "
        f"{advice.token_controllers} and that the token has the signing usage.",
    )


def token_refused(
    token: BootstrapToken, signature: Signature | None, reply: Reply, advice: ControlPlaneAdvice
) -> Finding:
    """Why the API server refused a token.

    A 401 looks the same for every fault of a token. Its signature in cluster-info tells them apart.
    """
    if signature == "wrong":
        return token_wrong(token, advice.new_token)
    if signature == "valid":
        return error(
            Cause.BOOTSTRAP_AUTH_DISABLED,
            f"cluster-info is signed for token {token.id}, but the API server does not accept the token.",
            str(reply),
            "a token that expired while the controller manager was down looks the same",
            fix=f"{advice.setting('kube-apiserver', '--enable-bootstrap-token-auth=true')} Also "
            f"check that Secret kube-system/bootstrap-token-{token.id} has usage-bootstrap-authentication: true, "
            "and no group outside system:bootstrappers:.",
        )
    return error(
        Cause.TOKEN_EXPIRED_OR_UNKNOWN,
        f"The cluster does not know token {token.id}: it has expired, was deleted or is another cluster's.",
        str(reply),
        f"cluster-info has no signature for {token.id}"
        if signature
        else "a wrong secret, or bootstrap tokens being off, looks the same while cluster-info is not public",
        fix=f"On the control plane, make a new one with {advice.new_token}.",
    )
