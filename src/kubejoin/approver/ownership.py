"""The rules about whose a name or an address is. Nothing that a node writes can grant it one."""

from collections.abc import Iterable

from kubejoin.approver.model import ClusterSnapshot, Policy, Ruling
from kubejoin.pki.names import Address, SubjectAltNames


def reserved(node: str, names: SubjectAltNames, world: ClusterSnapshot) -> Ruling:
    if world.reserved is None:
        return Ruling(
            "reserved", ("the cluster's own names and addresses could not be loaded",), patient=True
        )
    own = world.reserved.own_to(node, world.binding.listed) if world.binding else SubjectAltNames()
    objections = world.reserved.objections(names, allowing=own)
    objections += [
        f"{name} belongs to Service {service}"
        for name in names.texts()
        for service in world.services_at(name)
    ]
    if objections:
        return Ruling("reserved", tuple(objections))
    # Some balancers use the nodes' own addresses, and only a binding shows whose those are.
    unbound = names - (
        world.binding.names if world.binding else SubjectAltNames.of([node] if "." not in node else [])
    )
    if aliases := [
        f"{name} also leads to Service {_few(services)}, and no binding of {node} lists it"
        for name in unbound.texts()
        if (services := world.aliased_by(name))
    ]:
        return Ruling("reserved", tuple(aliases), patient=True)
    if world.open_bootstrap and world.reserved.objections(names):
        why = f"no API server's identity is approved while a token can become any node: {_few(world.open_bootstrap)}"
        return Ruling("control-plane", (why,), patient=True)
    return Ruling("reserved")


def claims(node: str, names: SubjectAltNames, policy: Policy, world: ClusterSnapshot) -> Ruling:
    """A false claim must not get the rightful owner denied, so a clash only waits. A binding beats it."""
    contested = [*names.dns, *(ip for ip in names.ips if not any(ip in n for n in policy.shared_networks))]
    objections = [
        f"Node {_few(others)} reports {name} too"
        for name in map(str, () if world.binding else contested)
        if (others := [other for other in world.reported_by(name) if other != node])
    ]
    return Ruling("consistency", tuple(objections), patient=True)


def ownership(node: str, names: SubjectAltNames, policy: Policy, world: ClusterSnapshot) -> list[Ruling]:
    taken = [
        f"{name} is bound to node {_few(others)}"
        for name in names.texts()
        if (others := [other for other in world.bound_to(name) if other != node])
    ]
    if world.binding:
        unlisted = [
            f"the binding of {node} does not list {name}" for name in (names - world.binding.names).texts()
        ]
        return [Ruling("binding", (*unlisted, *taken))]
    if world.unreadable:
        why = f"the binding of {_few(world.unreadable)} cannot be read, and might list these names"
        return [Ruling("binding", (why,), patient=True)]

    objections = [
        f"{ip} is in no --allow-cidr, and node {node} has no binding"
        for ip in names.ips
        if not any(ip in network for network in policy.networks)
    ]
    unanswered = []
    for name in names.dns:
        if _is_free(name, node, policy):
            continue
        if not _dns_may_vouch(name, node, policy):
            objections.append(f"{name} matches no --allow-name, and node {node} has no binding")
        elif (addresses := world.resolved.get(name)) is None:
            unanswered.append(f"DNS has given no answer for {name}")
        elif not _agrees(addresses, names.ips):
            found = _few(map(str, addresses)) or "nothing"
            objections.append(f"{name} resolves to {found}, not to the addresses in the request")
    return [
        Ruling("binding", tuple(taken)),
        Ruling("ownership", (*objections, *unanswered), patient=not objections),
    ]


def names_to_look_up(
    node: str, names: SubjectAltNames, policy: Policy, world: ClusterSnapshot
) -> tuple[str, ...]:
    if world.binding or not all(any(ip in network for network in policy.networks) for ip in names.ips):
        return ()
    return tuple(
        name
        for name in names.dns
        if name not in world.resolved
        and not _is_free(name, node, policy)
        and _dns_may_vouch(name, node, policy)
    )


def _is_free(name: str, node: str, policy: Policy) -> bool:
    # A node chooses its own name, so a dotted one, which may be somebody's on the internet, proves nothing.
    return (name == node and "." not in name) or (
        _matches(name, node, policy) and not policy.patterns_need_dns
    )


def _dns_may_vouch(name: str, node: str, policy: Policy) -> bool:
    return policy.verify_dns or _matches(name, node, policy)


def _matches(name: str, node: str, policy: Policy) -> bool:
    if policy.patterns_need_node_name and not f"{name}.".startswith(f"{node}."):
        return False
    return any(pattern.fullmatch(name) for pattern in policy.patterns)


def _agrees(resolved: tuple[Address, ...], requested: tuple[Address, ...]) -> bool:
    """A name that also leads to other machines is a shared one. Families not asked for do not count."""
    families = {ip.version for ip in requested}
    relevant = {address for address in resolved if address.version in families}
    return bool(relevant) and relevant <= set(requested)


def _few(items: Iterable[str]) -> str:
    return ", ".join(sorted(items)[:3])
