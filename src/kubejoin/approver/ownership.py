"""The rules about whose a name or an address is. Nothing that a node writes can grant it one."""

from collections.abc import Iterable, Sequence

from kubejoin.approver import provider
from kubejoin.approver.model import ClusterSnapshot, Policy, Ruling
from kubejoin.pki.names import Address, SubjectAltNames


def reserved(node: str, names: SubjectAltNames, snapshot: ClusterSnapshot) -> Ruling:
    """The rule that keeps the control plane's and Services' identities from nodes."""
    if snapshot.reserved is None:
        return Ruling("reserved", ("the reserved names and addresses could not be loaded",), patient=True)
    own = snapshot.reserved.own_to(node, snapshot.binding.listed) if snapshot.binding else SubjectAltNames()
    objections = snapshot.reserved.objections(names, allowing=own)
    objections += [
        f"{name} belongs to Service {service}"
        for name in names.texts()
        for service in snapshot.services_at(name)
    ]
    if objections:
        return Ruling("reserved", tuple(objections))
    # Some balancers use the nodes' own addresses, and only a binding shows whose those are.
    unbound = names - (
        snapshot.binding.names if snapshot.binding else SubjectAltNames(dns=() if "." in node else (node,))
    )
    if aliases := [
        f"{name} is also a name or address of Service {_few(services)}, and no binding of {node} lists it"
        for name in unbound.texts()
        if (services := snapshot.aliased_by(name))
    ]:
        return Ruling("reserved", tuple(aliases), patient=True)
    if snapshot.open_bootstrap and snapshot.reserved.objections(names):
        why = (
            "an API server's name or address is not approved while a bootstrap token can join as any node: "
            + _few(snapshot.open_bootstrap)
        )
        return Ruling("control-plane", (why,), patient=True)
    return Ruling("reserved")


def claims(node: str, names: SubjectAltNames, policy: Policy, snapshot: ClusterSnapshot) -> Ruling:
    """A false claim must not get the rightful owner denied, so a clash only waits. A binding beats it."""
    contested = [*names.dns, *(ip for ip in names.ips if not any(ip in n for n in policy.shared_networks))]
    objections = [
        f"Node {_few(others)} reports {name} too"
        for name in map(str, () if snapshot.binding else contested)
        if (others := [other for other in snapshot.reported_by(name) if other != node])
    ]
    return Ruling("consistency", tuple(objections), patient=True)


def ownership(
    node: str, names: SubjectAltNames, written: Sequence[str], policy: Policy, snapshot: ClusterSnapshot
) -> list[Ruling]:
    """The rules that decide whether these names and addresses are this node's.

    `written` are the DNS names as they stand in the request.
    """
    taken = [
        f"{name} is bound to node {_few(others)}"
        for name in names.texts()
        if (others := [other for other in snapshot.bound_to(name) if other != node])
    ]
    if snapshot.binding:
        unlisted = [
            f"the binding of {node} does not list {name}" for name in (names - snapshot.binding.names).texts()
        ]
        return [Ruling("binding", (*unlisted, *taken))]
    if snapshot.unreadable:
        why = f"the binding of {_few(snapshot.unreadable)} cannot be read, and might list these names"
        return [Ruling("binding", (why,), patient=True)]

    objections = [
        f"{ip} is in no --allow-cidr, and node {node} has no binding"
        for ip in names.ips
        if not any(ip in network for network in policy.networks)
    ]
    # What kubejoin's own flags allow needs nothing else.
    rest = [name for name in names.dns if not _is_allowed(name, node, names, policy, snapshot)]
    unanswered = [name for name in rest if policy.verify_dns and snapshot.resolved.get(name) is None]
    if policy.provider:
        allowed = set(names.dns) - set(rest)
        asked = [name for name in written if provider.plain(name) not in allowed]
        refusals, silent = provider.objections(node, asked, names, policy.provider, policy.networks, snapshot)
        # Until --verify-dns has its answers, they may yet allow what the variables do not.
        unanswered = unanswered if refusals and unanswered else silent
        objections += [] if unanswered else refusals
    else:
        objections += [_why_not(name, node, policy, snapshot) for name in rest if name not in unanswered]
    waits = [f"DNS has given no answer for {name}" for name in unanswered]
    return [
        Ruling("binding", tuple(taken)),
        Ruling("ownership", (*objections, *waits), patient=not objections),
    ]


def names_to_look_up(
    node: str, names: SubjectAltNames, written: Sequence[str], policy: Policy, snapshot: ClusterSnapshot
) -> tuple[str, ...]:
    """The DNS names whose addresses could still change the verdict."""
    if snapshot.binding or not all(any(ip in network for network in policy.networks) for ip in names.ips):
        return ()
    wanted = policy.verify_dns or (
        policy.provider is not None
        and policy.provider.needs_dns
        and not provider.refused_names(node, written, policy.provider)
    )
    return tuple(
        name
        for name in names.dns
        if wanted and name not in snapshot.resolved and not _is_free(name, node, policy)
    )


def _is_free(name: str, node: str, policy: Policy) -> bool:
    # A node chooses its own name, so a dotted one, which may be somebody's on the internet, proves nothing.
    own = name == node and "." not in name and not policy.provider
    return own or any(pattern.fullmatch(name) for pattern in policy.patterns)


def _is_allowed(
    name: str, node: str, names: SubjectAltNames, policy: Policy, snapshot: ClusterSnapshot
) -> bool:
    return _is_free(name, node, policy) or (
        policy.verify_dns and _agrees(snapshot.resolved.get(name) or (), names.ips)
    )


def _why_not(name: str, node: str, policy: Policy, snapshot: ClusterSnapshot) -> str:
    if not policy.verify_dns:
        return f"{name} matches no --allow-name, and node {node} has no binding"
    found = _few(map(str, snapshot.resolved.get(name) or ())) or "nothing"
    return f"{name} resolves to {found}, not to the addresses in the request"


def _agrees(resolved: tuple[Address, ...], requested: tuple[Address, ...]) -> bool:
    """A name that also leads to other machines is a shared one. Families not asked for do not count."""
    families = {ip.version for ip in requested}
    relevant = {address for address in resolved if address.version in families}
    return bool(relevant) and relevant <= set(requested)


def _few(items: Iterable[str]) -> str:
    return ", ".join(sorted(items)[:3])
