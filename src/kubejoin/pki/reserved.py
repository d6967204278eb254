"""The identities that no node may be certified for.

One CA usually signs for kubelets and for the API server, and TLS clients check only the SANs. A node
with one of these names could pose as the API server, or as a service, to its own pods.
"""

from collections.abc import Collection
from dataclasses import field
from ipaddress import IPv4Network, IPv6Network

from kubejoin.frozen import frozen
from kubejoin.pki.names import Address, SubjectAltNames

Network = IPv4Network | IPv6Network

_ALWAYS = {"kubernetes", "kubernetes.default", "localhost"}


def truly_shared(
    endpoints: SubjectAltNames, hosts: SubjectAltNames, control_planes: Collection[str]
) -> SubjectAltNames:
    """Those of the cluster's `endpoints` that are not one control plane's own name or address.

    An address is a host's own if its API server advertises it, and a name if its Node has it. What a Node
    reports shows nothing, since a virtual address is on some host's interface too. Where fewer addresses are
    advertised than there are control planes, several may advertise the virtual one, so none counts as own.
    """
    if not 0 < len(control_planes) <= len(hosts.ips):
        return endpoints
    return endpoints - hosts - SubjectAltNames(dns=tuple(control_planes))


@frozen
class Reserved:
    """`api_servers` are all the names and addresses that an API server answers on.

    Among them, `hosts` are each one control plane's own address, and `shared` stand for all of them.
    `endpoints` are where the cluster is reached. One that is not shared is only for the Nodes in `control_planes`.
    """

    api_servers: SubjectAltNames
    service_networks: tuple[Network, ...] = ()
    domains: tuple[str, ...] = ()
    hosts: SubjectAltNames = field(default_factory=SubjectAltNames)
    shared: SubjectAltNames = field(default_factory=SubjectAltNames)
    endpoints: SubjectAltNames = field(default_factory=SubjectAltNames)
    control_planes: frozenset[str] = frozenset()

    def own_to(self, node: str, listed: SubjectAltNames) -> SubjectAltNames:
        """What a control plane shares with its API server, given the addresses that the operator lists."""
        never = self.shared if node in self.control_planes else self.shared | self.endpoints
        addresses = [ip for ip in (listed - never).ips if ip in self.hosts.ips]
        return SubjectAltNames.of([node, *addresses]) - never if addresses else SubjectAltNames()

    def claimable_by(self, control_plane: str, names: SubjectAltNames) -> SubjectAltNames:
        """`own_to` for names that no operator listed. An API server advertises one address, so two are refused."""
        is_one = sum(ip in self.hosts.ips for ip in names.ips) == 1
        return self.own_to(control_plane, names) if is_one else SubjectAltNames()

    def objections(self, names: SubjectAltNames, allowing: SubjectAltNames | None = None) -> list[str]:
        """One sentence for each of `names` that is reserved. `allowing` excuses only API server names."""
        api_servers = self.api_servers - allowing if allowing else self.api_servers
        reasons = [(name, self._name(name, api_servers)) for name in names.dns]
        reasons += [(str(address), self._address(address, api_servers)) for address in names.ips]
        return [f"{name} is {reason}" for name, reason in reasons if reason]

    def _name(self, name: str, api_servers: SubjectAltNames) -> str | None:
        if "*" in name:
            return "a wildcard, which may cover the API server's names"
        name = name.lower().removesuffix(".")
        domains = ("svc", "cluster.local", "localhost", *self.domains)
        if name in _ALWAYS or any(f".{name}".endswith(f".{domain}") for domain in domains):
            return "a name of the cluster's own services"
        return "a name of the API server" if name in api_servers.dns else None

    def _address(self, address: Address, api_servers: SubjectAltNames) -> str | None:
        if address.is_loopback or address.is_link_local or address.is_multicast or address.is_unspecified:
            return "not an address that one machine can own"
        if any(address in network for network in self.service_networks):
            return "a service address"
        return "an address of the API server" if address in api_servers.ips else None
