"""Whatever is approved holds only well-formed names that the policy allows.

The oracle reads the names as they stand in the request, and uses none of kubejoin's code.
"""

import random
import socket
import string
from collections import Counter
from dataclasses import replace
from fnmatch import fnmatchcase
from ipaddress import ip_address, ip_network

import pytest
from cryptography import x509
from support.serving_requests import serving

from kubejoin.admin_options import PolicyOptions
from kubejoin.approver.model import ClusterSnapshot
from kubejoin.approver.policy import judge
from kubejoin.approver.settings import read_policy
from kubejoin.cluster.binding import Binding
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.reserved import Reserved

RESERVED = Reserved(SubjectAltNames.of(["api.example.com", "10.8.0.100"]), (ip_network("10.96.0.0/16"),))
RANGES = ["10.8.0.0/24", "2001:db8::/64"]
RECORDS = {
    "w1": ["10.8.0.1"],
    "w1.example.com": ["10.8.0.1", "2001:db8::1"],
    "w1.b.example.com": ["10.8.0.1", "10.8.0.2"],
    "w1.far.example.com": ["10.8.0.1", "192.0.2.1"],
    "w2.example.com": ["10.8.0.2"],
}
GOOD_IPS = ["10.8.0.1", "10.8.0.1", "::ffff:10.8.0.1", "10.8.0.2", "2001:db8::1"]
IPS = [
    *GOOD_IPS,
    "192.0.2.1",
    "10.8.0.100",
    "::ffff:10.8.0.100",
    "::ffff:10.96.0.1",
    "::ffff:127.0.0.1",
    "fe80::1",
]
NAMES = [
    *RECORDS,
    "w2",
    "api.example.com",
    "kubernetes",
    "kubernetes.default.svc",
    "w1.cluster.local",
    "localhost",
]
NAMES += [*IPS, "10.8.1", "010.8.0.1", "0xa.96.0.1", "174063617", "a" * 64, ".".join(["a" * 63] * 4)]
SCRAPS = [
    *".*%-_ \n\0\"'[]/:@\\",
    "..",
    "*.",
    "%eth0",
    "%*.kubernetes.default.svc",
    ".svc",
    "::ffff:",
    ".example.com",
]


def disguise(chance, name):
    while chance.random() < 0.3:
        at = chance.choice([0, len(name), len(name), chance.randint(0, len(name))])
        name = chance.choice([name.upper(), f"{name}.", *[name[:at] + chance.choice(SCRAPS) + name[at:]] * 3])
    return name


def packed(text):
    """Four bytes for IPv4, however it is wrapped, and sixteen for IPv6."""
    whole = socket.inet_pton(socket.AF_INET6 if ":" in text else socket.AF_INET, text)
    return whole.removeprefix(bytes(10) + b"\xff\xff")


def in_ranges(address):
    return address[:-1] == bytes([10, 8, 0]) or address[:8] == packed("2001:db8::")[:8]


def is_reserved_address(address):
    blocks = {4: [b"\x0a\x60", b"\x7f", packed("10.8.0.100")], 16: [b"\xfe\x80"]}[len(address)]
    return address.startswith(tuple(blocks))


def folded(name):
    return (name[:-1] if name.endswith(".") else name).lower()


def is_well_formed(name):
    return len(folded(name)) <= 253 and all(
        0 < len(label) < 64
        and label == label.strip("-")
        and set(label) <= {*string.ascii_lowercase, *"0123456789-"}
        for label in folded(name).split(".")
    )


def is_reserved_name(name):
    shapes = ["kubernetes", "kubernetes.default", "localhost", "api.example.com", "*.svc", "*.cluster.local"]
    return any(fnmatchcase(folded(name), shape) for shape in shapes)


def spelled(name):
    """The address that the C library takes a name for."""
    try:
        return socket.inet_aton(folded(name))
    except OSError:
        return None


def answers(name):
    return {packed(text) for text in RECORDS.get(folded(name), [])}


def by_flags(allows):
    return lambda dns, ips: (
        all(map(in_ranges, ips))
        and all(spelled(name) or folded(name) == "w1" or allows(name, ips) for name in dns)
    )


def leads_only_here(name, ips):
    found = {address for address in answers(name) if len(address) in map(len, ips)}
    return found and found <= ips


def by_binding(dns, ips):
    listed = all(spelled(name) or folded(name) in ("w1", "w1.example.com") for name in dns)
    return listed and ips <= {packed("10.8.0.1"), packed("192.0.2.1")}


def by_kubelet_csr_approver(dns, ips):
    found = {address for name in dns for address in answers(name)}
    named = len(dns) <= 2 and all(
        name.startswith("w1") and ".example.co" in name and answers(name) for name in dns
    )
    return named and all(map(in_ranges, found | ips)) and (ips <= found or not dns)


VARIABLES = {
    "PROVIDER_REGEX": r"\.example\.co",
    "PROVIDER_IP_PREFIXES": ",".join(RANGES),
    "ALLOWED_DNS_NAMES": "2",
}
POLICIES = {
    "anything": ({"allow_cidrs": ["0.0.0.0/0", "::/0"], "allow_names": ["(?s).*"]}, lambda dns, ips: True),
    "ranges": ({"allow_cidrs": RANGES}, by_flags(lambda name, ips: False)),
    "pattern": (
        {"allow_cidrs": RANGES, "allow_names": [r"w.\.example\.com"]},
        by_flags(lambda name, ips: fnmatchcase(folded(name), "w?.example.com")),
    ),
    "dns": ({"allow_cidrs": RANGES, "verify_dns": True}, by_flags(leads_only_here)),
    "binding": ({"allow_cidrs": RANGES, "allow_names": [".*"]}, by_binding),
    "variables": ({}, by_kubelet_csr_approver),
}


@pytest.mark.parametrize("kind", POLICIES)
def test_exactly_the_well_formed_names_that_the_policy_allows_are_approved(kind):
    flags, allows = POLICIES[kind]
    policy = read_policy(PolicyOptions(**flags), VARIABLES if kind == "variables" else {})
    binding = Binding("w1", SubjectAltNames.of(["w1.example.com", "10.8.0.1", "192.0.2.1"]))
    snapshot = ClusterSnapshot(RESERVED, binding if kind == "binding" else None)
    chance, seen = random.Random(kind), Counter()
    for _ in range(500):
        names = chance.choices(
            chance.choice([NAMES, [*RECORDS], GOOD_IPS]), k=chance.choice([0, 1, 1, 1, 2, 3])
        )
        dns = [disguise(chance, name) for name in names]
        ips = chance.choices(chance.choice([IPS, GOOD_IPS]), k=chance.randint(0 if dns else 1, 2))
        csr = serving(*map(x509.DNSName, dns), *ips)
        asked = judge(csr, policy, snapshot).look_up
        resolved = {name: tuple(map(ip_address, RECORDS.get(name, []))) for name in asked}
        approved = judge(csr, policy, replace(snapshot, resolved=resolved)).outcome == "approve"

        addresses = set(map(packed, ips))
        quads = {socket.inet_ntoa(address) for address in addresses if len(address) == 4}
        deserved = (
            all(map(is_well_formed, dns))
            and all(name in quads for name in dns if spelled(name))
            and not any(map(is_reserved_name, dns))
            and not any(map(is_reserved_address, addresses))
            and allows(dns, addresses)
        )
        assert approved == bool(deserved), (dns, ips)
        seen[approved, bool(dns)] += 1
    assert min(seen[approved, True] for approved in (True, False)) >= 10
