"""The only code that sends a request to a supervisor.

Some of a supervisor's paths write, even by GET: a request for a kubelet's certificate stores a node password
for the name in its headers, which locks the real agent out. Others return keys. So a request here is a GET of
a `SafePath`, no caller can add a header, and a path in the server's URL is dropped.
"""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import field, replace
from enum import Enum

from kubejoin.findings import Cause
from kubejoin.frozen import frozen
from kubejoin.kube.dial import Peer, Route, dial
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.faults import Rejected
from kubejoin.kube.proxy import proxy_for
from kubejoin.kube.server import Server
from kubejoin.kube.tls import unverified_context, verifying_context
from kubejoin.kube.transport import Reply, Transport
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.keys import KeyPair
from kubejoin.run import Run
from kubejoin.systems.k3s.distribution import Distribution
from kubejoin.systems.k3s.settings import is_true
from kubejoin.systems.k3s.token import JoinToken, User

# An agent verifies the address of its own balancer, which every kubelet's certificate has too. This name is
# in every server's certificate.
_NAME_OF_EVERY_SERVER = "kubernetes.default.svc"
PROXY_SWITCH = "AGENT_HTTP_PROXY_ALLOWED"


class SafePath(Enum):
    """The paths that only read, and return no secret (pkg/server/handlers/router.go)."""

    CA = "/cacerts"
    READY = "/v1-{}/readyz"
    API_SERVERS = "/v1-{}/apiservers"
    CLIENT_CA = "/v1-{}/client-ca.crt"


@frozen
class Routes:
    """The way to a server, as the agent's balancer takes it (pkg/agent/loadbalancer/httpproxy.go)."""

    distribution: Distribution
    environment: Mapping[str, str] = field(repr=False)

    @property
    def may_use_a_proxy(self) -> bool:
        return is_true(self.environment.get(self.distribution.variable(PROXY_SWITCH), ""))

    def to(self, endpoint: Endpoint) -> Route:
        proxy = proxy_for(endpoint, self.environment) if self.may_use_a_proxy else None
        return Route(Endpoint(endpoint.host, endpoint.port), endpoint.host, proxy)


@frozen
class RoutedServer(Server):
    """A verified server whose route is settled, so that kubejoin's own HTTPS_PROXY plays no part."""

    def route(self) -> Route:
        return Route(
            replace(self.endpoint, prefix=""), self.tls_server_name or self.endpoint.host, self.proxy
        )


def verify(route: Route, ca: Bundle, run: Run) -> tuple[RoutedServer, Peer, Rejected | None]:
    """A handshake, and no request. The last part says why the server's own name did not verify, if it did not."""

    def handshake(name: str) -> tuple[RoutedServer, Peer]:
        wire, peer = dial(replace(route, name=name), verifying_context(ca), run)
        wire.close()
        return RoutedServer(route.endpoint, ca, name, route.proxy), peer

    try:
        return *handshake(route.name), None
    except Rejected as rejected:
        names = rejected.chain[0].names.texts() if rejected.chain else []
        if rejected.finding.cause is not Cause.API_CERT_SAN_MISSING or _NAME_OF_EVERY_SERVER not in names:
            raise
        return *handshake(_NAME_OF_EVERY_SERVER), rejected


def claimed_ca(route: Route, run: Run) -> Reply:
    """`/cacerts` of a server that is not verified. It cannot carry a credential, and the reply is only a claim."""
    bare = replace(route, endpoint=replace(route.endpoint, prefix=""))
    with closing(Transport(bare, unverified_context(), run)) as transport:
        return _logged(transport.request("GET", SafePath.CA.value, {}), run)


class Supervisor:
    """A client for a verified supervisor, with the node's client certificate or without."""

    def __init__(
        self, server: RoutedServer, distribution: Distribution, run: Run, pair: KeyPair | None = None
    ) -> None:
        self._transport = Transport(server.route(), verifying_context(server.ca, pair), run)
        self._program, self._run = distribution.name, run

    def get(self, path: SafePath, token: JoinToken | None = None, user: User = "node") -> Reply:
        headers = {"Authorization": token.authorization(user)} if token else {}
        target = SafePath(path).value.format(self._program)
        return _logged(self._transport.request("GET", target, headers), self._run)

    def close(self) -> None:
        self._transport.close()


def _logged(reply: Reply, run: Run) -> Reply:
    run.detail("api", f"{reply.method} {reply.path}: {reply.status}")
    return reply
