"""Reads the names and addresses that both a node's commands and an administrator's take."""

from collections.abc import Sequence
from ipaddress import ip_network

from kubejoin.findings import BadInput, Cause, Malformed, as_input, error
from kubejoin.formats.text import unpadded
from kubejoin.kube.endpoint import Endpoint
from kubejoin.pki.names import Address, SubjectAltNames, parse_address, parse_node_name, unwrapped
from kubejoin.pki.reserved import Network

RANGES = "Give ranges such as 10.0.0.0/24 or 2001:db8::/64."


def listed(values: Sequence[str]) -> list[str]:
    """The items of a flag that may be repeated or hold a comma-separated list."""
    values = [values] if isinstance(values, str) else values
    return [unpadded(item) for value in values for item in value.split(",") if unpadded(item)]


def read_name(text: str, origin: str, how: str = " with --node-name") -> str:
    try:
        return parse_node_name(text)
    except Malformed as problem:
        raise BadInput(
            error(
                Cause.NODE_NAME_INVALID,
                f"{origin} cannot be a node's name: {problem}.",
                fix=f"Choose a name of up to 63 letters, digits, hyphens and dots{how}.",
            )
        ) from None


def read_addresses(values: Sequence[str], flag: str) -> tuple[Address, ...]:
    with as_input(flag, fix="Give IPv4 or IPv6 addresses without a prefix length, separated by commas."):
        return tuple(dict.fromkeys(map(parse_address, listed(values))))


def read_names(values: Sequence[str], flag: str) -> SubjectAltNames:
    with as_input(flag, fix="Give DNS names without wildcards, or IP addresses."):
        return SubjectAltNames.parse(listed(values))


def read_networks(values: Sequence[str], what: str) -> tuple[Network, ...]:
    with as_input(what, fix=RANGES):
        return tuple(_unwrapped(parse_network(text, strict=True)) for text in listed(values))


def parse_network(text: str, *, strict: bool) -> Network:
    if "%" in text:
        raise Malformed(f"{text!r} has a zone, which no address in a certificate has")
    try:
        return ip_network(text, strict=strict)
    except ValueError as problem:
        raise Malformed(str(problem)) from None


def _unwrapped(network: Network) -> Network:
    """Addresses are judged without their IPv6 wrapping, so a range that kept it would hold none."""
    first = unwrapped(network.network_address)
    return network if first.version == network.version else ip_network((first, network.prefixlen - 96))


def read_endpoint(text: str, what: str) -> Endpoint:
    with as_input(what, fix="Write HOST:PORT, [IPV6]:PORT or https://HOST:PORT."):
        return Endpoint.parse(text)
