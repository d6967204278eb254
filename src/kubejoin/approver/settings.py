"""Turns the approver's options, and kubelet-csr-approver's variables, into a policy."""

import re
from collections.abc import Mapping, Sequence

from kubejoin.admin_options import ApproverOptions, PolicyOptions
from kubejoin.approver.model import Policy, Provider
from kubejoin.findings import Malformed, as_input
from kubejoin.formats.go_regexp import GoRegexp
from kubejoin.kube.endpoint import split_authority
from kubejoin.kube.inputs import RANGES, listed, parse_network, read_networks
from kubejoin.pki.names import SubjectAltNames, parse_dns_name
from kubejoin.pki.reserved import Network, Reserved


def read_policy(options: PolicyOptions, environment: Mapping[str, str]) -> Policy:
    """Build the policy. A flag takes precedence over the equivalent variable."""
    prefixes = () if options.allow_cidrs else _prefixes(environment.get("PROVIDER_IP_PREFIXES", ""))
    migrated = not options.allow_names and (prefixes or environment.get("PROVIDER_REGEX"))
    return Policy(
        networks=prefixes or read_networks(options.allow_cidrs, "--allow-cidr"),
        patterns=_patterns(options.allow_names),
        verify_dns=options.verify_dns,
        provider=_provider(environment) if migrated else None,
        shared_networks=read_networks(options.shared_cidrs, "--shared-cidr"),
        longest_lifetime=options.max_lifetime
        or _number(environment, "MAX_EXPIRATION_SEC", Policy.longest_lifetime),
        most_dns_names=int(_number(environment, "ALLOWED_DNS_NAMES", Policy.most_dns_names)),
        deny=options.deny or _switch(environment, "SKIP_DENY_STEP") is False,
        ignore_non_nodes=bool(_switch(environment, "IGNORE_NON_SYSTEM_NODE")),
    )


def _provider(environment: Mapping[str, str]) -> Provider:
    fix = r"Give a regular expression in Go's syntax, in ASCII and without \p classes or octal escapes."
    with as_input("PROVIDER_REGEX", fix=fix):
        pattern = GoRegexp.parse(text) if (text := environment.get("PROVIDER_REGEX")) else None
    return Provider(
        pattern,
        needs_dns=not _switch(environment, "BYPASS_DNS_RESOLUTION"),
        needs_node_name=not _switch(environment, "BYPASS_HOSTNAME_CHECK"),
        most_names=int(_number(environment, "ALLOWED_DNS_NAMES", 1)),
    )


def read_reserved(options: PolicyOptions) -> Reserved:
    """The names and networks that the operator's flags keep from nodes."""
    with as_input("--reserve", fix="Give DNS names or IP addresses; for a range, use --service-cidr."):
        names = SubjectAltNames.parse(listed(options.reserve))
    with as_input("--cluster-domain", fix="Give a domain such as cluster.local."):
        domains = tuple(map(parse_dns_name, listed(options.cluster_domains)))
    return Reserved(names, read_networks(options.service_cidrs, "--service-cidr"), domains)


def wants_election(options: ApproverOptions, environment: Mapping[str, str]) -> bool:
    """Whether this approver takes part in leader election."""
    if options.once or options.dry_run:
        return False
    if options.leader_election is not None:
        return options.leader_election
    return _switch(environment, "LEADER_ELECTION") is not False


def bind_address(
    given: str | None, flag: str, port: int, environment: Mapping[str, str]
) -> tuple[str, int] | None:
    """Nothing listens unless asked to, except in a pod, where kubelet-csr-approver's ports are the default.

    An empty host is every address of both families.
    """
    default = f":{port}" if environment.get("KUBERNETES_SERVICE_HOST") else "0"
    text = given or environment.get(flag[2:].upper().replace("-", "_")) or default
    with as_input(flag, fix="Write HOST:PORT or :PORT, or 0 for none."):
        if text.startswith(":"):
            return "", split_authority("0.0.0.0" + text, None)[1]
        return None if text == "0" else split_authority(text, None)


def _prefixes(value: str) -> tuple[Network, ...]:
    """Go drops a prefix's host bits, and finds no IPv4 address in a prefix that is written as IPv6."""
    with as_input("PROVIDER_IP_PREFIXES", fix=RANGES):
        return tuple(parse_network(text, strict=False) for text in listed([value]))


def _patterns(values: Sequence[str]) -> tuple[re.Pattern[str], ...]:
    with as_input(
        "--allow-name", fix=r"Give a regular expression for whole names, such as 'node-\d+\.example\.com'."
    ):
        try:
            return tuple(re.compile(text, re.IGNORECASE | re.ASCII) for text in values)
        except re.error as problem:
            raise Malformed(str(problem)) from None


def _switch(environment: Mapping[str, str], name: str) -> bool | None:
    with as_input(name, fix="Set it to true or false."):
        text = environment.get(name, "").lower()
        if text not in ("", "1", "t", "true", "0", "f", "false"):
            raise Malformed("it is neither true nor false")
        return text in ("1", "t", "true") if text else None


def _number(environment: Mapping[str, str], name: str, default: float) -> float:
    with as_input(name, fix="Set it to a whole number."):
        text = environment.get(name, "")
        if not re.fullmatch("(0[0-7]{0,11}|[1-9][0-9]{0,11})?", text):
            raise Malformed("it is not a whole number")
        return int(text, 8 if text[0] == "0" else 10) if text else default  # As Go reads a flag.
