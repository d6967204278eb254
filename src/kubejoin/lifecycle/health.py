"""Judges a node's files. `status` reports these findings, and `repair` acts on them."""

from collections.abc import Iterator
from datetime import datetime

from kubejoin.commands.local import LocalNode
from kubejoin.findings import Cause, Finding, error, warning
from kubejoin.formats.duration import format_duration
from kubejoin.host.accounts import is_another_users
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.nodes import Node
from kubejoin.kube.transport import Reply
from kubejoin.pki.certificate import Bundle, Certificate, chains_to, stamp
from kubejoin.pki.keys import KeyPair
from kubejoin.pki.pin import pins_of

DUE = 0.7
OVERDUE = 0.92  # A kubelet rotates between 70% and 90%.

_NEW_TOKEN = "make a token on the control plane (kubejoin token create), then run here"


def age(certificate: Certificate, now: datetime) -> float:
    """The share of its life that has passed."""
    life = (certificate.not_after - certificate.not_before).total_seconds()
    return (now - certificate.not_before).total_seconds() / life if life > 0 else 1.0


def file_faults(node: LocalNode) -> Iterator[Finding]:
    installed = node.installed
    for path, problem in installed.broken.items():
        denied = "Permission denied" in problem
        yield error(
            Cause.FILE_ACCESS_FAILED if denied else Cause.CREDENTIAL_FILE_BROKEN,
            f"{path} cannot be used: {problem}.",
            fix="Run this as root." if denied else _repair(node, token=not installed.credential),
        )
    if not installed.credential and not installed.broken:
        summary = f"The node has no client certificate in or beside {node.profile.kubeconfig}."
        yield error(Cause.CREDENTIAL_FILE_BROKEN, summary, fix=_repair(node, token=True))
    elif installed.server is None and not installed.broken:
        yield error(Cause.CREDENTIAL_FILE_BROKEN, f"{node.profile.kubeconfig} is missing.", fix=_repair(node))
    for path, problem in installed.untidy.items():
        yield warning(Cause.CREDENTIAL_FILE_BROKEN, f"{path} will fail later: {problem}.", fix=_repair(node))


def ca_faults(node: LocalNode) -> Iterator[Finding]:
    trusted = set(pins_of(node.installed.ca))
    for path in sorted(node.ca_files):
        if trusted.isdisjoint(pins_of(node.installed.cas[path])):
            repair = node.suggest("repair", "--discovery-token-ca-cert-hash", "PIN")
            yield warning(
                Cause.NODE_CA_WRONG,
                f"{path} holds another CA than {node.profile.kubeconfig} does.",
                "unless that is meant, the agent will refuse the API server's requests for logs and exec",
                fix=f"Take the CA's pin from the control plane, and run: {repair}",
            )


def client_faults(node: LocalNode, now: datetime) -> Iterator[Finding]:
    if node.installed.client:
        yield from _dates("client", node.installed.client.leaf, node, now)


def serving_faults(
    node: LocalNode, registered: Node | None, ca: Bundle | None, now: datetime
) -> Iterator[Finding]:
    installed = node.installed
    if installed.serving is None:
        if node.profile.needs_serving or node.profile.rotates("serving"):
            yield (error if node.profile.needs_serving else warning)(
                Cause.SERVING_CSR_UNAPPROVED,
                "The agent is set to serve a certificate that the cluster signed, and has none.",
                "kubectl logs and exec cannot work for this node",
                fix=f"Approve its CSR on the control plane (kubectl get csr), or run: {node.suggest('repair')}",
            )
        return
    leaf = installed.serving.leaf
    yield from _dates("serving", leaf, node, now)
    if installed.signed_serving is None:
        yield warning(
            Cause.SERVING_CERT_SELF_SIGNED,
            "The agent serves a certificate that it made itself, which whatever verifies kubelets refuses.",
            f"it is {leaf.subject}, for {leaf.names}",
            "" if leaf.names.ips else "it has no IP address",
            fix=_repair(node),
        )
    elif is_from_a_replaced_ca(installed.serving, ca):
        summary = "The serving certificate comes from a CA that the cluster no longer has."
        yield error(Cause.NODE_CA_WRONG, summary, fix=_repair(node))
    elif registered and (missing := registered.addresses - leaf.names):
        # kubeadm has the API server dial an address first; by default it dials the host name.
        yield (error if missing.ips else warning)(
            Cause.NODE_IP_WRONG,
            f"The serving certificate is not valid for the Node's address {missing}.",
            f"it is valid for {leaf.names}",
            fix=_repair(node),
        )


def is_from_a_replaced_ca(pair: KeyPair, ca: Bundle | None) -> bool:
    """A cluster may sign for kubelets with a CA of their own, but that one has a name of its own too."""
    same_name = any(pair.chain[-1].issuer == member.subject for member in ca or ())
    return same_name and not chains_to(pair.chain, ca or ())


def refused(node: LocalNode, reply: Reply, now: datetime) -> Finding:
    """A 401 says nothing of why, so the certificate itself must."""
    client = node.installed.client
    if lapsed := next((finding for finding in client_faults(node, now) if finding.severity == "error"), None):
        return lapsed
    foreign = client and not chains_to(client.chain, node.installed.ca or ())
    return error(
        Cause.LEFTOVER_STATE if foreign else Cause.CREDENTIAL_REFUSED,
        "The cluster does not accept the node's credential.",
        str(reply),
        "its certificate was not issued by the CA that the node trusts" if foreign else "",
        fix=_repair(node, token=True),
    )


def is_anonymous(reply: Reply) -> bool:
    return reply.status == 403 and "system:anonymous" in reply.message


def arrives_anonymous(endpoint: Endpoint, reply: Reply) -> Finding:
    return error(
        Cause.TLS_TERMINATED_IN_PATH,
        f"The node's client certificate does not reach the API server: something at {endpoint} ends TLS.",
        str(reply),
        fix=f"Make the load balancer or proxy at {endpoint} pass TCP through.",
    )


def _dates(kind: str, leaf: Certificate, node: LocalNode, now: datetime) -> Iterator[Finding]:
    cause = Cause.CLIENT_CERT_EXPIRED if kind == "client" else Cause.SERVING_CERT_EXPIRED
    left = format_duration((leaf.not_after - now).total_seconds())
    period = f"it is valid from {stamp(leaf.not_before)} to {stamp(leaf.not_after)}"
    if leaf.not_after < now:
        summary = f"The node's {kind} certificate expired {left} ago."
        yield error(cause, summary, period, fix=_repair(node, token=kind == "client"))
    elif leaf.not_before > now:
        summary = f"By this machine's clock, the node's {kind} certificate is not valid yet."
        yield error(
            Cause.CLOCK_SKEW, summary, period, fix="Set this machine's time: timedatectl set-ntp true"
        )
    elif age(leaf, now) > OVERDUE:
        renewable = kind == "client" or node.installed.signed_serving
        obstacle = node.profile.client_obstacle() if kind == "client" else None
        fix = obstacle.fix if obstacle else f"Run: {node.suggest('renew' if renewable else 'repair')}"
        yield warning(cause, f"The node's {kind} certificate expires in {left}.", period, fix=fix)


def _repair(node: LocalNode, *, token: bool = False) -> str:
    if token and (obstacle := node.profile.client_obstacle()):
        return obstacle.fix
    if token and node.profile.target_from:
        source, target = node.profile.target_from
        repair = node.suggest("repair", target)
        return f"To keep the Node and its pods, run `{source}` on the control plane, then here: {repair}"
    if token:
        pin = ("--discovery-token-ca-cert-hash", "PIN") if is_another_users(node.profile.kubeconfig) else ()
        repair = node.suggest("repair", "--token", "TOKEN", *pin)
        return f"To keep the Node and its pods, {_NEW_TOKEN}: {repair}"
    return f"Run: {node.suggest('repair')}"


def with_repair_advice(finding: Finding, node: LocalNode) -> Finding:
    """For a node that has joined, a server that does not verify means its CA or its address has changed."""
    if finding.cause != Cause.NODE_CA_WRONG:
        return finding
    repair = node.suggest("repair", "--discovery-token-ca-cert-hash", "PIN", "--token", "TOKEN")
    fix = (
        f"If the cluster has moved, run `{node.suggest('repair', 'HOST:PORT')}`. "
        f"If its CA was replaced, take its pin and a token from the control plane and run: {repair}"
    )
    return error(finding.cause, finding.summary, *finding.evidence, fix=fix)
