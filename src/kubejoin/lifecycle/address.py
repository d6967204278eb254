"""Decides the node's addresses, and whether its kubelet is told them. Pure."""

from kubejoin.findings import Cause, Finding, warning
from kubejoin.lifecycle.model import Observed
from kubejoin.pki.names import Address, SubjectAltNames


def route_ips(route: Address | None, own: tuple[Address, ...]) -> tuple[Address, ...]:
    """The address of the route to the cluster, unless that is one that a kubelet refuses to register.

    The route is loopback where a local balancer or proxy leads to the API servers.
    """
    return (route,) if route and not (route.is_loopback or route.is_link_local) else own[:1]


def pin_for_a_new_node(observed: Observed, given: tuple[Address, ...]) -> tuple[tuple[Address, ...], str]:
    """The addresses for --node-ip, and the reason where nobody asked for them.

    A pinned address outlives a change of the machine's own, so there is none unless it is needed.
    """
    host, settings = observed.host, observed.installed.settings
    route = route_ips(observed.cluster.route, host.addresses)
    if given or settings.external_cloud or not settings.can_pin or route in ((), (host.kubelets_choice,)):
        return given, ""
    return route, (
        f"Setting the kubelet's --node-ip to {route[0]}, this machine's address on the route to the cluster; "
        f"without it the kubelet would register {host.kubelets_choice or 'no address'}"
    )


def pin_for_a_joined_node(observed: Observed, given: tuple[Address, ...]) -> tuple[Address, ...]:
    """The new value of --node-ip, or nothing if it stays.

    An address that no interface has, such as a floating one, can go only into the serving certificate.
    """
    host, settings, node = observed.host, observed.installed.settings, observed.cluster.node
    own = [ip for ip in given if ip in host.addresses or not host.live]
    # A kubelet takes one address of each family.
    usable = tuple(
        ip for i, ip in enumerate(own) if all(ip.version != earlier.version for earlier in own[:i])
    )
    current = settings.pinned_ips or (node.addresses.ips if node else ())
    if not settings.can_pin or set(usable) <= set(current):
        return ()
    families = {ip.version for ip in usable}
    kept = [ip for ip in settings.pinned_ips if ip.version not in families]
    kept = [ip for ip in kept if ip in host.addresses or not host.live]
    # The first address decides the node's primary family.
    return (*kept, *usable) if kept[:1] == list(settings.pinned_ips[:1]) else (*usable, *kept)


def awaited(observed: Observed, pin: tuple[Address, ...]) -> tuple[Address, ...]:
    """The pinned addresses, if the Node will report them only after the agent's next start."""
    node, settings = observed.cluster.node, observed.installed.settings
    ips = pin or settings.pinned_ips
    if node is None or settings.external_cloud or not set(ips) <= set(observed.host.addresses):
        return ()
    return () if set(ips) <= set(node.addresses.ips) else ips


def not_applied(observed: Observed, given: tuple[Address, ...], *, would_pin: bool) -> Finding | None:
    """A warning about given addresses that the Node does not get. `would_pin` says that `repair` would."""
    node, serving, advice = observed.cluster.node, observed.installed.signed_serving, observed.advice
    held = node.addresses if node else serving.leaf.names if serving else SubjectAltNames()
    missing = SubjectAltNames.of(given) - held
    if not missing or not held.ips:
        return None
    if would_pin:
        fix = "To move it, run: " + advice.kubejoin("repair", "--node-ip", ",".join(map(str, given)))
    else:
        fix = f"To move it, give {advice.unit} a --node-ip that is on one of this machine's interfaces."
    return warning(
        Cause.NODE_IP_WRONG,
        f"The Node does not have the address {missing}, and this command leaves its addresses as they are.",
        f"it has {held}",
        fix=fix,
    )
