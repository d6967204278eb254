"""Servers before and after their CA is known, and the credentials that may be sent to the second kind."""

import os
from dataclasses import field

from kubejoin.frozen import frozen
from kubejoin.kube.dial import Route
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.proxy import Proxy, proxy_for
from kubejoin.pki.certificate import Bundle
from kubejoin.pki.keys import KeyPair


@frozen
class UnverifiedServer:
    """A server whose CA is not known yet. `Api` does not accept one, so it cannot be sent a credential."""

    endpoint: Endpoint
    tls_server_name: str | None = None
    proxy: Proxy | None = None

    def route(self) -> Route:
        proxy = self.proxy or proxy_for(self.endpoint, os.environ)
        return Route(self.endpoint, self.tls_server_name or self.endpoint.host, proxy)

    def trusting(self, ca: Bundle) -> "Server":
        """The same server, with the CA that it must prove itself against."""
        return Server(self.endpoint, ca, self.tls_server_name, self.proxy)


@frozen
class Server:
    """A server that may be sent a credential, because every connection to it verifies against `ca`.

    A `ca` of None stands for the system's roots, as in a kubeconfig that names no CA.
    """

    endpoint: Endpoint
    ca: Bundle | None
    tls_server_name: str | None = None
    proxy: Proxy | None = None

    def route(self) -> Route:
        return self.unverified().route()

    def unverified(self) -> UnverifiedServer:
        """The same server without its CA, as a candidate for discovery."""
        return UnverifiedServer(self.endpoint, self.tls_server_name, self.proxy)


@frozen
class Credential:
    """A bearer token, a client certificate, both, or neither."""

    token: str | None = field(default=None, repr=False)
    pair: KeyPair | None = None

    def __bool__(self) -> bool:
        return bool(self.token or self.pair)
