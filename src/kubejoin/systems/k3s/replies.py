"""Turns a supervisor's replies and failed handshakes into findings. Pure."""

import json
from contextlib import suppress
from datetime import datetime

from kubejoin.findings import Cause, Failure, Finding, Malformed, error
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.faults import Rejected
from kubejoin.kube.rejection import UNTRUSTED, why_rejected
from kubejoin.kube.transport import Reply
from kubejoin.pki.certificate import Bundle, chains_to
from kubejoin.systems.k3s.advice import advice_for, copy_token, server_log
from kubejoin.systems.k3s.distribution import DISTRIBUTIONS, Distribution
from kubejoin.systems.k3s.installation import Installation
from kubejoin.systems.k3s.token import JoinToken, PublishedCA

MOST_SERVERS = 32


def published_ca(reply: Reply, endpoint: Endpoint, distribution: Distribution) -> PublishedCA:
    """The CA in a reply to `/cacerts`. Any other reply is a `Failure`."""
    if reply.status == 200:
        with suppress(Malformed):
            return PublishedCA.parse(reply.body)
    if busy := not_ready(reply, endpoint, distribution):
        raise Failure(busy)
    is_an_api_server = reply.json().get("kind") == "Status"
    what = "a plain Kubernetes API server, not a" if is_an_api_server else "not a"
    raise Failure(
        error(
            Cause.ENDPOINT_WRONG,
            f"The service at {endpoint} is {what} supervisor for {distribution.title}.",
            str(reply) if reply.status != 200 else "its reply to /cacerts holds no certificate",
            fix=f"Give the address of a {distribution.title} server, with port {distribution.supervisor_port}.",
        )
    )


def not_ready(reply: Reply, endpoint: Endpoint, distribution: Distribution) -> Finding | None:
    """A body is not quoted here, because the reply to a request with a token might repeat that."""
    evidence = f"GET {reply.path}: {reply.status}"
    if reply.status == 429:
        summary = f"The server at {endpoint} is throttling agents."
        return error(Cause.API_SERVER_THROTTLING, summary, evidence, fix="Start fewer agents at once.")
    if reply.status < 500:
        return None
    fix = f"An agent keeps trying by itself. If this persists, read {server_log(distribution)} on the server."
    if reply.status in (502, 504):
        summary = f"A gateway at {endpoint} cannot reach a server."
        return error(Cause.API_SERVER_DOWN, summary, evidence, fix=fix)
    summary = f"The server at {endpoint} is still starting, or cannot finish starting."
    return error(Cause.CONTROL_PLANE_NOT_UP_YET, summary, evidence, fix=fix)


def maker_of(published: PublishedCA) -> Distribution | None:
    """The distribution that made the CA, unless it is one of the operator's own."""
    name = published.bundle[0].common_name
    return next((each for each in DISTRIBUTIONS.values() if name.startswith(f"{each.name}-server-ca")), None)


def other_distribution(reply: Reply, endpoint: Endpoint, own: Distribution, other: Distribution) -> Finding:
    return error(
        Cause.ENDPOINT_WRONG,
        f"The server at {endpoint} appears to run {other.title}, which {own.title} nodes cannot join.",
        f"its CA is named {other.name}-server-ca",
        f"GET {reply.path}: {reply.status}",
        fix=f"Install {other.title} on this machine, or give the address of a server of {own.title}.",
    )


def hash_mismatch(
    token: JoinToken, published: PublishedCA, endpoint: Endpoint, installation: Installation, origin: str
) -> Finding | None:
    if not (evidence := published.mismatch(token)):
        return None
    return error(
        Cause.CA_PIN_MISMATCH,
        f"The token from {origin} is for a different CA from the one that {endpoint} publishes.",
        evidence,
        "the token is another cluster's, or this cluster was installed again or has replaced its CA",
        fix=f"Check that {endpoint} is the right cluster. {copy_token(installation)}.",
    )


def why_untrusted(
    rejected: Rejected,
    endpoint: Endpoint,
    anchors: Bundle,
    published: PublishedCA | None,
    distribution: Distribution,
    *,
    now: datetime,
    server_time: datetime | None,
    wrong_anchors: Finding | None,
) -> Finding:
    """`wrong_anchors` is the finding for anchors from a file, if the server is true to its own `/cacerts`."""
    chain, advice = rejected.chain, advice_for(distribution)
    finding = why_rejected(
        endpoint,
        endpoint.host,
        chain,
        rejected.reason,
        advice,
        now=now,
        server_time=server_time,
        anchors=anchors,
    )
    if finding.cause is not UNTRUSTED or published is None:
        return finding
    if wrong_anchors and chains_to(chain, published.bundle):
        return wrong_anchors
    return error(
        Cause.TLS_TERMINATED_IN_PATH,
        f"The certificate at {endpoint} is not from the cluster's CA, so a proxy or load balancer is terminating TLS.",
        f"it is {chain[0].subject}, issued by {chain[0].issuer}" if chain else rejected.reason,
        f"/cacerts there gives {published.bundle[0].subject}",
        fix="Make the load balancer pass TCP through, or exempt the servers from TLS inspection.",
    )


def token_refused(token: JoinToken, installation: Installation, *, is_the_servers: bool) -> Finding:
    """`is_the_servers` says that the supervisor knows the token as that of the user `server`."""
    own = installation.distribution
    if token.is_bootstrap and installation.is_server:
        summary = "A bootstrap token can join an agent, and not a server."
        return error(Cause.TOKEN_WRONG, summary, fix=f"{copy_token(installation)}.")
    if token.is_bootstrap:
        return error(
            Cause.TOKEN_EXPIRED_OR_UNKNOWN,
            "The server does not accept the bootstrap token: it has expired, was deleted, or is mistyped.",
            fix=f"On a server, run `{own.name} token list`, and for a new one `{own.name} token create`.",
        )
    if is_the_servers:
        return error(
            Cause.TOKEN_WRONG,
            "This is the token for servers, and the cluster has a separate one for agents.",
            fix=f"Copy the whole of {own.data_dir}/server/agent-token from a server.",
        )
    return error(
        Cause.TOKEN_WRONG,
        f"The server does not accept the token's password for a joining {installation.role}.",
        "its CA hash is right" if token.ca_hash else "",
        fix=f"{copy_token(installation)}. If the servers have an `agent-token`, an agent needs that one.",
    )


def addresses(listed: object) -> tuple[Endpoint, ...]:
    """The servers in a JSON list of HOST:PORT. Go writes an empty list as null."""
    if listed is None:
        return ()
    if not isinstance(listed, list) or not all(isinstance(each, str) for each in listed):
        raise Malformed("its addresses are not a list of HOST:PORT")
    if len(listed) > MOST_SERVERS:
        raise Malformed(f"it lists more than {MOST_SERVERS} servers")
    return tuple(dict.fromkeys(Endpoint.parse(each) for each in listed if each))


def advertised(reply: Reply) -> tuple[Endpoint, ...]:
    """The API servers in a reply to `apiservers`. It may list none, or only some."""
    with suppress(ValueError, RecursionError):
        return addresses(json.loads(reply.body)) if reply.ok else ()
    return ()
