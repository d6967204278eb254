"""Which proxy a connection takes, by the rules of Go's `httpproxy`, as the kubelet will apply them."""

from collections.abc import Mapping
from dataclasses import field
from ipaddress import ip_network
from urllib.parse import unquote

from kubejoin.findings import Cause, Failure, Malformed, error
from kubejoin.frozen import frozen
from kubejoin.kube.endpoint import Endpoint, split_authority
from kubejoin.pki.names import as_address

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


@frozen
class Proxy:
    """`origin` names the setting that chose it."""

    scheme: str
    endpoint: Endpoint
    origin: str = field(compare=False)
    url: str = field(repr=False)
    login: tuple[str, str] | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str, origin: str) -> "Proxy":
        scheme, separator, rest = url.strip().partition("://")
        scheme, rest = (scheme.lower(), rest) if separator else ("http", scheme)
        if scheme not in _DEFAULT_PORTS:
            raise Malformed("its scheme is not http, https or socks5")
        login, at, authority = rest.rpartition("@")
        user, _, password = login.partition(":")
        endpoint = Endpoint(*split_authority(authority.partition("/")[0], _DEFAULT_PORTS[scheme]))
        return cls(scheme, endpoint, origin, url.strip(), (unquote(user), unquote(password)) if at else None)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.endpoint}"


def proxy_for(endpoint: Endpoint, environment: Mapping[str, str]) -> Proxy | None:
    """HTTP_PROXY and ALL_PROXY play no part: every connection is HTTPS."""
    variable = next((name for name in ("HTTPS_PROXY", "https_proxy") if environment.get(name)), None)
    exceptions = environment.get("NO_PROXY") or environment.get("no_proxy") or ""
    if variable is None or goes_direct(endpoint, exceptions):
        return None
    try:
        return Proxy.parse(environment[variable], variable)
    except Malformed as problem:
        raise Failure(
            error(
                Cause.PROXY_MISCONFIGURED,
                f"{variable} is not a proxy URL: {problem}.",
                fix=f"Set {variable} to http://HOST:PORT, or add {endpoint.host} to NO_PROXY.",
            )
        ) from None


def goes_direct(endpoint: Endpoint, no_proxy: str) -> bool:
    if endpoint.is_loopback:
        return True
    return any(_matches(entry.strip().lower(), endpoint) for entry in no_proxy.split(","))


def _matches(entry: str, endpoint: Endpoint) -> bool:
    address = as_address(endpoint.host)
    if entry == "*":
        return True
    if "/" in entry:
        try:
            network = ip_network(entry, strict=False)
        except ValueError:
            return False
        return entry.partition("/")[2].isdigit() and address is not None and address in network
    host, port = entry, ""
    if entry.startswith("[") and "]:" in entry:
        host, _, port = entry[1:].partition("]:")
    elif entry.count(":") == 1:
        host, _, port = entry.partition(":")
    if not host or port not in ("", str(endpoint.port)):
        return False
    if address or as_address(host):
        return address == as_address(host)
    if host.startswith((".", "*.")):
        return endpoint.host.endswith(host.removeprefix("*"))
    return f".{endpoint.host}".endswith(f".{host}")
