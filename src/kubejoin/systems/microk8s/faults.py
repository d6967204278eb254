"""Names the cause when a MicroK8s cluster agent cannot be reached or trusted, or refuses."""

import re
from dataclasses import replace

from kubejoin.findings import Cause, Failure, Finding, TransientFailure, error, warning
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.faults import InDoubt
from kubejoin.kube.transport import Reply
from kubejoin.pki.certificate import Certificate
from kubejoin.systems.microk8s.target import AGENT_PORT, AgentTarget, fingerprint_of

NEW_TOKEN_COMMAND = (
    "run `microk8s add-node` on the control plane, and use the line with --worker that it prints"
)
REISSUE = "On the control plane: microk8s refresh-certs --cert server.crt"


def for_an_agent(fault: Failure, endpoint: Endpoint) -> Failure:
    """The transport's advice is about API servers."""
    finding = fault.finding
    if finding.cause == Cause.ENDPOINT_WRONG:
        return Failure(not_an_agent(endpoint, finding.summary, *finding.evidence))
    fixes = {
        Cause.API_SERVER_DOWN: f"Check that {endpoint.port} is the cluster agent's port (usually {AGENT_PORT}). "
        "On the control plane, check that it runs: snap services microk8s.daemon-cluster-agent",
        Cause.API_CERT_EXPIRED: f"{REISSUE}. Then {NEW_TOKEN_COMMAND}.",
        Cause.NODE_CA_WRONG: "Give the control plane's /var/snap/microk8s/current/certs/ca.crt as --ca-file.",
    }
    kind = next(each for each in (InDoubt, TransientFailure, Failure) if isinstance(fault, each))
    return kind(replace(finding, fix=fixes.get(finding.cause, finding.fix)))


def not_an_agent(endpoint: Endpoint, *evidence: str) -> Finding:
    return error(
        Cause.ENDPOINT_WRONG,
        f"The service at {endpoint} is not a MicroK8s cluster agent. The token was not sent.",
        *evidence,
        fix=f"Use the address and port that `microk8s add-node` prints, usually HOST:{AGENT_PORT}.",
    )


def wrong_fingerprint(target: AgentTarget, endpoint: Endpoint, leaf: Certificate) -> Finding:
    return error(
        Cause.MICROK8S_FINGERPRINT_MISMATCH,
        f"The certificate at {endpoint} does not have the target's fingerprint. The token was not sent.",
        f"it has {fingerprint_of(leaf)}, and the target says {target.fingerprint[:12]}",
        "each control-plane host has a different fingerprint, which changes when server.crt is reissued",
        fix=f"Check that {target.endpoint.host} is the host that created the token. Or {NEW_TOKEN_COMMAND}.",
    )


def unpinned(endpoint: Endpoint) -> Finding:
    return error(
        Cause.CA_PIN_MISMATCH,
        f"No pin matches a certificate that the cluster agent at {endpoint} presents. The token was not sent.",
        "a cluster agent does not present its CA, so a CA pin alone cannot verify it",
        fix="Keep the /FINGERPRINT at the end of the target. Or give the control plane's certs/ca.crt as "
        "--ca-file, or the pin of its certs/server.crt.",
    )


def same_machine(endpoint: Endpoint) -> Finding:
    return error(
        Cause.CONTROL_PLANE_HOST,
        f"The cluster agent at {endpoint} runs on this machine, and a host cannot join itself. The token was not sent.",
        fix="Run this command on the worker. For a second agent on this machine, use a bootstrap token: "
        "`kubejoin cluster prepare` says what the cluster needs for that.",
    )


def only_ipv6(endpoint: Endpoint) -> Finding:
    return error(
        Cause.IPV6_ADDRESS_MISHANDLED,
        f"{endpoint.host} has no IPv4 address, and a worker's apiserver-proxy does not support IPv6. "
        "The token was not sent.",
        fix="Run the same line with the control plane's IPv4 address, which `microk8s add-node` prints too.",
    )


def words_of(reply: Reply, token: str) -> str:
    return str(reply).replace(token, "****")


def is_unknown_token(reply: Reply) -> bool:
    return not reply.ok and "Invalid token" in reply.message


def is_spent(reply: Reply) -> bool:
    """Whether the reply to a request for a signature shows that its token was taken, or was not there."""
    return reply.ok or is_unknown_token(reply) or "failed to sign" in reply.message.lower()


def signing_tokens_left(*evidence: str) -> Finding:
    return warning(
        Cause.TOKEN_LEFT_BEHIND,
        "A join whose reply was lost may have left signing tokens on the control plane. They never expire, and "
        "whoever has that join's token can get any certificate with them.",
        *evidence,
        fix="On the control plane, while no node is joining, empty "
        "/var/snap/microk8s/current/credentials/certs-request-tokens.txt.",
    )


def join_refused(reply: Reply, target: AgentTarget, name: str) -> Finding:
    words, endpoint = words_of(reply, target.token), target.endpoint
    if is_unknown_token(reply):
        return error(
            Cause.TOKEN_EXPIRED_OR_UNKNOWN,
            f"The cluster agent at {endpoint} does not know the token: it was already used, has expired, or was "
            "created on another host.",
            words,
            "any earlier attempt uses up a one-time token, even an attempt that failed",
            fix=f"For a new one, {NEW_TOKEN_COMMAND}.",
        )
    port = re.search(r"has to be set to (\d{1,5})", words)
    steps = {
        "not an HA MicroK8s": "On the control plane, run `microk8s enable ha-cluster`, which resets it",
        "has to be set to": f"Add --agent-port {port[1] if port else 'PORT'}",
        "has the same IP": "Run this on the worker, not on the control plane",
        "does not resolve to": f"Add {name}, with that address, to the control plane's /etc/hosts",
        "already known to dqlite": "On the control plane, run `microk8s remove-node ADDRESS` for that address",
        "not found in any host interface": "Use one of the control plane's own addresses, not a forwarded one",
        "list of control plane nodes": "On the control plane, start the API server with `microk8s start`",
    }
    usual = "On the control plane, see why with `snap logs microk8s.daemon-cluster-agent`"
    step = next((step for sign, step in steps.items() if sign in words), usual)
    return error(
        Cause.MICROK8S_JOIN_REFUSED,
        f"The cluster agent at {endpoint} refused the join. A one-time token is now used up.",
        words,
        fix=f"{step}. Then {NEW_TOKEN_COMMAND}.",
    )


def reply_lost(endpoint: Endpoint, fault: Failure) -> Finding:
    return error(
        Cause.MICROK8S_REPLY_LOST,
        f"The cluster agent at {endpoint} did not answer the join, and may have used up the token.",
        fault.finding.summary,
        fix=f"Run the same command again. If the token is then refused, {NEW_TOKEN_COMMAND}.",
    )


def spent_by_a_lost_reply(endpoint: Endpoint, fault: Failure) -> Finding:
    return error(
        Cause.MICROK8S_REPLY_LOST,
        f"The cluster agent at {endpoint} did not answer the join, and now refuses the token.",
        fault.finding.summary,
        "the attempt whose reply was lost used up the one-time token, and the reply cannot be fetched again",
        fix=f"For a new token, {NEW_TOKEN_COMMAND}. On an unreliable network, add `--token-ttl 600` to that command: "
        "kubejoin can then try again by itself.",
    )


def unusable(endpoint: Endpoint, problem: str, *evidence: str) -> Finding:
    return error(
        Cause.CERTIFICATE_UNUSABLE,
        f"The reply of the cluster agent at {endpoint} cannot be used: {problem}.",
        *evidence,
        fix=f"On the control plane, check that certs/ca.crt signed certs/server.crt, and read "
        f"`snap logs microk8s.daemon-cluster-agent`. Then {NEW_TOKEN_COMMAND}.",
    )


def signing_tokens_spent(user: str, *evidence: str) -> Finding:
    return error(
        Cause.TOKEN_EXPIRED_OR_UNKNOWN,
        f"The two certificates that this token allows have been requested, and this machine has none for {user}.",
        *evidence,
        fix=f"For a new token, {NEW_TOKEN_COMMAND}.",
    )
