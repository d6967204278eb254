"""Reads the names and addresses that both a node's commands and an administrator's take."""

from collections.abc import Sequence

from kubejoin.findings import BadInput, Cause, Malformed, as_input, error
from kubejoin.formats.text import unpadded
from kubejoin.kube.endpoint import Endpoint
from kubejoin.pki.names import Address, SubjectAltNames, parse_address, parse_node_name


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


def read_endpoint(text: str, what: str) -> Endpoint:
    with as_input(what, fix="Write HOST:PORT, [IPV6]:PORT or https://HOST:PORT."):
        return Endpoint.parse(text)
