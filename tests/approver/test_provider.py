"""kubelet-csr-approver's variables."""

from dataclasses import replace
from ipaddress import ip_address

import pytest
from cryptography import x509
from support.serving_requests import serving

from kubejoin.admin_options import PolicyOptions
from kubejoin.approver.model import ClusterSnapshot
from kubejoin.approver.policy import judge
from kubejoin.approver.settings import read_policy, read_reserved
from kubejoin.cluster.binding import Binding
from kubejoin.findings import BadInput
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.reserved import Reserved

NAME, ONE, TWO, OUTSIDE = "node-1.example.com", "192.0.2.1", "192.0.2.2", "198.51.100.1"
USUAL = {
    "PROVIDER_REGEX": r"\.example\.com$",
    "PROVIDER_IP_PREFIXES": "192.0.2.0/24",
    "SKIP_DENY_STEP": "false",
}
SNAPSHOT = ClusterSnapshot(Reserved(SubjectAltNames()))
NO_DNS = {"BYPASS_DNS_RESOLUTION": "true"}


def outcome(names, variables=None, dns=None, node="node-1", snapshot=SNAPSHOT, **flags):
    """DNS answers only what the policy asks it. In `dns`, None is silence."""
    csr, policy = serving(*names, node=node), read_policy(PolicyOptions(**flags), USUAL | (variables or {}))
    records = {NAME: [ONE], "node-1": [ONE]} | (dns or {})
    answers = {name: records.get(name, []) for name in judge(csr, policy, snapshot).look_up}
    resolved = {name: None if ips is None else tuple(map(ip_address, ips)) for name, ips in answers.items()}
    return judge(csr, policy, replace(snapshot, resolved=resolved)).outcome


@pytest.mark.parametrize(
    "variables",
    [
        {"PROVIDER_REGEX": "^node-"},
        {"PROVIDER_REGEX": r"^node-[[:digit:]]+\.example\.com$"},
        {"PROVIDER_IP_PREFIXES": "192.0.2.1/24"},
    ],
)
def test_values_are_read_as_go_reads_them(variables):
    assert outcome([NAME, ONE], variables) == "approve"


@pytest.mark.parametrize(
    ("names", "records", "expected"),
    [
        ([NAME, ONE], [ONE, TWO], "approve"),
        ([NAME, ONE, TWO], [ONE, TWO], "approve"),
        ([NAME], [ONE], "approve"),
        ([TWO], [ONE], "approve"),
        ([NAME, ONE, TWO], [ONE], "deny"),
        ([NAME, ONE], [ONE, OUTSIDE], "deny"),
        ([NAME, ONE], [ONE, "2001:db8::1"], "deny"),
        ([NAME], [], "deny"),
        ([NAME, ONE], None, "wait"),
    ],
)
def test_dns_must_give_every_address_and_none_outside_the_prefixes(names, records, expected):
    assert outcome(names, dns={NAME: records}) == expected


def test_several_names_pool_their_addresses_if_several_are_allowed():
    names, dns = [NAME, "node-1.b.example.com", ONE, TWO], {"node-1.b.example.com": [TWO]}
    assert outcome(names, {"ALLOWED_DNS_NAMES": "2"}, dns) == "approve"
    assert outcome(names, {}, dns) == "deny"


def test_the_nodes_own_name_meets_the_same_conditions():
    assert outcome(["node-1", ONE]) == outcome(["node-1", ONE], NO_DNS) == "deny"
    for regex in ("^node-", ""):
        assert outcome(["node-1", ONE], {"PROVIDER_REGEX": regex}) == "approve"
        assert outcome(["node-1", TWO], {"PROVIDER_REGEX": regex}) == "deny"
        assert outcome(["node-1", TWO], {"PROVIDER_REGEX": regex} | NO_DNS) == "approve"
    assert outcome([NAME, ONE], {"PROVIDER_REGEX": ""}) == "deny"


def test_names_are_matched_as_they_are_written():
    assert outcome(["node-1.EXAMPLE.com", ONE]) == outcome([f"{NAME}.", ONE]) == "deny"
    assert outcome(["node-1.EXAMPLE.com.", ONE], {"PROVIDER_REGEX": r"(?i)example\.com\.$"}) == "approve"
    spelled = [x509.DNSName(ONE), ONE]
    assert outcome(spelled, node=ONE) == "deny"
    assert outcome(spelled, {"PROVIDER_REGEX": "^192"}, node=ONE) == "approve"


def test_the_node_name_is_a_prefix_of_whole_labels_unless_that_is_bypassed():
    for node in ("node", "other"):
        assert outcome([NAME, ONE], node=node) == "deny"
        assert outcome([NAME, ONE], {"BYPASS_HOSTNAME_CHECK": "true"}, node=node) == "approve"


def test_flags_bindings_and_reserved_names_keep_their_meaning():
    assert outcome([NAME, "node-1", TWO], allow_names=[r"NODE-\d\.example\.com"]) == "approve"
    assert outcome([NAME, ONE], allow_names=["^node-"]) == "deny"
    other = "other.example.org"
    for records, expected in (([ONE], "approve"), ([ONE, TWO], "deny"), (None, "wait")):
        assert outcome([NAME, other, ONE], dns={other: records}, verify_dns=True) == expected
    bound = replace(SNAPSHOT, binding=Binding("node-1", SubjectAltNames.of([other, OUTSIDE])))
    assert outcome(["node-1", other, OUTSIDE], snapshot=bound) == "approve"
    anything = {"PROVIDER_REGEX": ".*", "BYPASS_HOSTNAME_CHECK": "true"} | NO_DNS
    assert outcome(["kubernetes.default.svc"], anything) == "deny"


def test_a_range_that_is_written_as_ipv6_holds_ipv4_addresses_only_in_a_flag():
    wrapped = "::ffff:192.0.2.0/120"
    assert outcome([ONE], {"PROVIDER_IP_PREFIXES": wrapped}) == "deny"
    assert outcome([ONE], allow_cidrs=[wrapped]) == "approve"
    assert (
        outcome([ONE], snapshot=ClusterSnapshot(read_reserved(PolicyOptions(service_cidrs=[wrapped]))))
        == "deny"
    )


def test_a_leading_zero_makes_a_number_octal():
    assert read_policy(PolicyOptions(), {"MAX_EXPIRATION_SEC": "01000"}).longest_lifetime == 512


@pytest.mark.parametrize(
    ("culprit", "variables", "flags"),
    [
        ("PROVIDER_REGEX", {"PROVIDER_REGEX": "^(?!api)"}, {}),
        ("PROVIDER_IP_PREFIXES", {"PROVIDER_IP_PREFIXES": "192.0.2.0/33"}, {}),
        ("PROVIDER_IP_PREFIXES", {"PROVIDER_IP_PREFIXES": "2001:db8::%eth0/64"}, {}),
        ("--allow-cidr", {}, {"allow_cidrs": ["192.0.2.1/24"]}),
    ],
)
def test_bad_input_is_named(culprit, variables, flags):
    with pytest.raises(BadInput) as raised:
        read_policy(PolicyOptions(**flags), variables)
    assert culprit in raised.value.finding.summary
