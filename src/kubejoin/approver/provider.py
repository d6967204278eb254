"""What kubelet-csr-approver's variables allow. Like that approver, it reads names as they are written."""

from collections.abc import Sequence

from kubejoin.approver.model import ClusterSnapshot, Provider
from kubejoin.pki.names import Address, SubjectAltNames, as_address
from kubejoin.pki.reserved import Network


def plain(written: str) -> str:
    return written.lower().removesuffix(".")


def refused_names(node: str, written: Sequence[str], provider: Provider) -> list[str]:
    """The objections that need no answer from DNS."""
    if len(written) > provider.most_names:
        return [f"it has {len(written)} DNS names, and ALLOWED_DNS_NAMES is {provider.most_names}"]
    return [why for name in written if (why := _refusal(node, name, provider))]


def objections(
    node: str,
    written: Sequence[str],
    names: SubjectAltNames,
    provider: Provider,
    networks: Sequence[Network],
    snapshot: ClusterSnapshot,
) -> tuple[list[str], list[str]]:
    """The objections to the names in `written`, and the names for which DNS has not answered.

    A name may have many addresses, all in `networks`. Each address in the request must be some name's.
    """
    if (refused := refused_names(node, written, provider)) or not (written and provider.needs_dns):
        return refused, []
    answers = {name: _addresses(name, snapshot) for name in map(plain, written)}
    for name, addresses in answers.items():
        refused += [f"{name} resolves to nothing"] if addresses == () else []
        refused += [
            f"{name} resolves to {address}, which is in no allowed range"
            for address in addresses or ()
            if not any(address in network for network in networks)
        ]
    if refused:
        return refused, []
    if silent := [name for name, addresses in answers.items() if addresses is None]:
        return [], silent
    known = {address for name in (*answers, *names.dns) for address in _addresses(name, snapshot) or ()}
    return [f"DNS gives {ip} for no name in the request" for ip in names.ips if ip not in known], []


def _refusal(node: str, name: str, provider: Provider) -> str | None:
    # By whole labels, where kubelet-csr-approver would let node w1 have w10's name.
    if provider.needs_node_name and not f"{name}.".startswith(f"{node}."):
        return f"{name} does not start with the name of node {node}"
    if provider.pattern:
        return None if provider.pattern.found_in(name) else f"{name} does not match PROVIDER_REGEX"
    if as_address(name) or (plain(name) == node and "." not in node):
        return None
    return f"{name} needs PROVIDER_REGEX or --allow-name, because node {node} has no binding"


def _addresses(name: str, snapshot: ClusterSnapshot) -> tuple[Address, ...] | None:
    return (address,) if (address := as_address(name)) else snapshot.resolved.get(name)
