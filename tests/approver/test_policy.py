"""Each rule stops a request, even when the Node reports the same addresses and the flags allow everything."""

import base64
import re
from dataclasses import replace
from ipaddress import ip_address, ip_network

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding
from hypothesis import given
from hypothesis import strategies as st
from support.serving_requests import KEY, pem, serving

from kubejoin.admin_options import PolicyOptions
from kubejoin.approver.model import ClusterSnapshot, Policy
from kubejoin.approver.policy import judge
from kubejoin.approver.request import parse_csr
from kubejoin.approver.settings import read_policy
from kubejoin.cluster.binding import Binding
from kubejoin.kube.admission import BOUND_GROUP
from kubejoin.kube.csr import CLIENT_SIGNER
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.reserved import Reserved

ANYTHING = Policy(networks=(ip_network("0.0.0.0/0"), ip_network("::/0")), patterns=(re.compile(".*"),))
NARROW = Policy(networks=(ip_network("10.0.0.0/24"),))
RESERVED = Reserved(
    api_servers=SubjectAltNames.parse(["cp1", "api.example.com", "10.0.0.1", "10.0.0.100"]),
    service_networks=(ip_network("10.96.0.0/16"),),
    domains=("k8s.internal",),
    hosts=SubjectAltNames.parse(["10.0.0.1"]),
    shared=SubjectAltNames.parse(["api.example.com", "10.0.0.100"]),
)
SNAPSHOT = ClusterSnapshot(RESERVED, reported_by=lambda name: ["w1"])


def client(*names, token="abcdef", **parts):
    spec = {"signerName": CLIENT_SIGNER, "username": f"system:bootstrap:{token}", "groups": [BOUND_GROUP]}
    return serving(*names, spec=spec | {"usages": ["digital signature", "client auth"]}, **parts)


def stop(csr, policy=ANYTHING, **snapshot):
    verdict = judge(csr, policy, replace(SNAPSHOT, **snapshot))
    assert (verdict.outcome == "approve") == (verdict.stopped_by is None)
    return verdict.stopped_by and verdict.stopped_by.rule


def bound(node, *listed, **fields):
    return Binding(node, SubjectAltNames.parse(listed), **fields)


def tampered():
    der = bytearray(x509.load_pem_x509_csr(pem(["w1"], ["system:node:w1"])).public_bytes(Encoding.DER))
    der[-1] ^= 1
    return x509.load_der_x509_csr(bytes(der)).public_bytes(Encoding.PEM)


def with_decoy_extensions():
    """Extensions under Microsoft's attribute, which cryptography would read and Go would not."""
    builder = x509.CertificateSigningRequestBuilder(
        x509.Name.from_rfc4514_string("CN=system:node:w1,O=system:nodes")
    )
    builder = builder.add_attribute(x509.ObjectIdentifier("1.3.6.1.4.1.311.2.1.14"), b"decoy")
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("w1")]), critical=False)
    return builder.sign(KEY, hashes.SHA256()).public_bytes(Encoding.PEM)


STOPPED = [
    ("scope", serving("w1", spec={"signerName": "kubernetes.io/kube-apiserver-client"})),
    ("scope", serving(spec={"signerName": CLIENT_SIGNER})),
    ("identity", serving("w1", cns=["system:node:w2"])),
    ("identity", serving("w1", cns=["system:node:w1", "system:node:w1"])),
    ("identity", serving("w1", orgs=["system:nodes", "system:masters"])),
    ("identity", serving("w1", spec={"groups": ["system:authenticated"]})),
    ("identity", serving("w1", spec={"username": "mallory"})),
    ("shape", serving()),
    ("shape", serving("w1", spec={"usages": ["digital signature", "server auth", "client auth"]})),
    ("shape", serving("w1", spec={"expirationSeconds": 400 * 86400})),
    ("shape", serving("w1", key=rsa.generate_private_key(65537, 1024))),
    ("shape", serving("w1", key=ec.generate_private_key(ec.SECP224R1()))),
    ("shape", serving("w1", extensions=[x509.BasicConstraints(True, None)])),
    ("shape", serving("w1", x509.UniformResourceIdentifier("spiffe://x"))),
    ("shape", serving("w1", x509.IPAddress(ip_network("10.0.0.0/8")))),
    ("shape", serving(*(f"n{number}" for number in range(300)))),
    ("shape", serving(request=tampered())),
    ("shape", serving(request=with_decoy_extensions())),
    ("shape", serving(request=pem(["w1"], ["system:node:w1"]) * 2)),
    ("shape", serving(request=b"x" * 100_000)),
    ("names", serving("*.example.com")),
    ("names", serving("w1\0.example.com")),
    ("names", serving("kubernetes.default..")),
    ("names", serving(x509.DNSName("10.0.0.9"), "10.0.0.8")),
    *(
        ("names", serving(x509.DNSName(name), "10.8.0.1", "2001:db8::1"))
        for name in [
            *("::ffff:10.8.0.1%*.kubernetes.default.svc", "::ffff:10.8.0.1", "2001:db8::1"),
            *("10.8.0.1.", "10.096.0.1", "10.96.1", "0xa.0x60.0.1", "174063617"),
        ]
    ),
    *(("identity", serving("10.0.0.7", node=node)) for node in ("::ffff:a00:7", "*", "W1", "w1.", "w1\n")),
    *(
        ("reserved", serving("w1", name))
        for name in [
            *(
                "kubernetes",
                "Kubernetes.Default.",
                "db.prod.svc",
                "a.cluster.local",
                "a.k8s.internal",
                "localhost",
            ),
            *(
                "10.96.3.3",
                "::ffff:10.96.0.1",
                "127.0.0.2",
                "::1",
                "169.254.1.1",
                "fe80::1",
                "224.0.0.1",
                "0.0.0.0",
            ),
            *("api.example.com", "cp1", "10.0.0.1", "10.0.0.100"),
        ]
    ),
    ("reserved", serving("kubernetes", node="kubernetes")),
]


@pytest.mark.parametrize(("rule", "csr"), STOPPED)
def test_no_flag_lets_these_through(rule, csr):
    assert stop(csr) == rule


def test_what_a_kubelet_asks_for_is_approved():
    assert stop(serving("W1.", "10.0.0.7", x509.DNSName("10.0.0.7")), NARROW) is None
    assert stop(serving("10.0.0.7", key=rsa.generate_private_key(65537, 2048)), NARROW) is None
    assert stop(serving("1001", node="1001"), NARROW, reported_by=lambda _: ()) is None
    usages = {"usages": ["digital signature", "key encipherment", "server auth"]}
    assert stop(serving("w1", spec=usages), Policy()) is None


def test_nothing_is_approved_without_the_reserved_set():
    assert stop(serving("w1"), reserved=None) == "reserved"
    assert stop(client(), reserved=None, binding=bound("w1", token_id="abcdef")) == "reserved"


def test_a_services_short_name_is_reserved_even_in_a_binding():
    services = {"db.prod": ["db.prod"]}
    assert (
        stop(serving("db.prod"), binding=bound("w1", "db.prod"), services_at=lambda n: services.get(n, ()))
        == "reserved"
    )


def test_a_control_plane_gets_its_own_identity_only_through_a_binding():
    own, binding = (
        serving("cp1", "10.0.0.1", node="cp1"),
        bound("cp1", "10.0.0.1", "10.0.0.100", "api.example.com"),
    )
    assert stop(own) == "reserved"
    assert stop(own, binding=binding) is None
    assert stop(own, binding=binding, open_bootstrap=["a binding"]) == "control-plane"
    assert stop(serving("10.0.0.100", node="cp1"), binding=binding) == "reserved"
    assert stop(serving("api.example.com", node="cp1"), binding=binding) == "reserved"
    assert stop(serving("cp1", node="cp1"), binding=bound("cp1", "10.0.0.7")) == "reserved"


def test_a_clash_waits_even_with_deny_and_a_binding_beats_it():
    csr, clash = serving("10.0.0.7"), {"reported_by": lambda name: ["w1", "w2"]}
    assert stop(csr, **clash) == "consistency"
    assert judge(csr, replace(ANYTHING, deny=True), replace(SNAPSHOT, **clash)).outcome == "wait"
    assert stop(csr, binding=bound("w1", "10.0.0.7"), **clash) is None
    assert stop(csr, replace(ANYTHING, shared_networks=(ip_network("10.0.0.7/32"),)), **clash) is None


def test_a_bound_node_gets_what_its_binding_lists_and_nobody_else_does():
    binding = bound("w1", "192.0.2.7", "w1.example.com")
    assert stop(serving("w1", "192.0.2.7", "w1.example.com"), Policy(), binding=binding) is None
    assert stop(serving("w1", "10.0.0.8"), binding=binding) == "binding"
    assert stop(serving("192.0.2.7"), bound_to=lambda name: ["w2"]) == "binding"
    assert stop(serving("w1"), unreadable={"w2"}) == "binding"


def test_an_unbound_node_needs_the_operators_word():
    assert stop(serving("w1", "10.0.1.7"), NARROW) == "ownership"
    assert stop(serving("w2"), NARROW) == "ownership"
    assert (
        stop(serving("w1.example.com", node="w1.example.com"), NARROW, reported_by=lambda _: ())
        == "ownership"
    )
    named = read_policy(PolicyOptions(allow_names=[r"w\d\.example\.com|other"]), {})
    assert stop(serving("w1.example.com"), named) is None
    assert stop(serving("w1.example.com.evil.test"), named) == "ownership"
    assert judge(serving("w2"), replace(NARROW, deny=True), SNAPSHOT).outcome == "deny"


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (["10.0.0.7", "2001:db8::7"], "approve"),
        (["10.0.0.7", "10.0.0.8"], "deny"),
        (["10.0.0.8"], "deny"),
        ([], "deny"),
        (None, "wait"),
    ],
)
def test_dns_must_agree(answer, outcome):
    csr, policy = serving("w1.example.com", "10.0.0.7"), replace(NARROW, verify_dns=True, deny=True)
    assert judge(csr, policy, SNAPSHOT).look_up == ("w1.example.com",)
    resolved = {"w1.example.com": answer and tuple(map(ip_address, answer))}
    assert judge(csr, policy, replace(SNAPSHOT, resolved=resolved)).outcome == outcome


def test_kubelet_csr_approvers_variables_keep_their_conditions():
    environment = {"PROVIDER_REGEX": r"^.*\.example\.com$", "PROVIDER_IP_PREFIXES": "10.0.0.0/24,10.1.0.0/24"}
    csr = serving("w1.example.com", "10.1.0.7")
    assert stop(csr, read_policy(PolicyOptions(), environment)) == "ownership"
    policy = read_policy(
        PolicyOptions(), environment | {"BYPASS_DNS_RESOLUTION": "true", "ALLOWED_DNS_NAMES": "1"}
    )
    assert stop(csr, policy) is None
    assert stop(serving("w10.example.com"), policy) == "ownership"
    assert stop(serving("w1", "w1.example.com"), policy) == "shape"


def test_a_bound_token_admits_one_name_and_one_key():
    fresh = bound("w1", token_id="abcdef")
    spent = replace(fresh, key=parse_csr(client().request).key)
    assert stop(client(), binding=fresh) is None
    assert stop(client()) == "token"
    assert stop(client(token="zzzzzz"), binding=fresh) == "token"
    assert stop(client("w1"), binding=fresh) == "shape"
    assert stop(client(), binding=fresh, node_exists=True) == "token"
    assert stop(client(), binding=replace(fresh, replace=True), node_exists=True) is None
    assert stop(client(), binding=spent, node_exists=True) is None
    assert (
        stop(client(key=ec.generate_private_key(ec.SECP256R1())), binding=replace(spent, replace=True))
        == "token"
    )


GOOD = x509.load_pem_x509_csr(pem(["w1", "10.0.0.7"], ["system:node:w1"])).public_bytes(Encoding.DER)


@given(st.integers(0, len(GOOD) - 80), st.integers(1, 255))
def test_no_damaged_request_is_approved(position, flip):
    der = bytearray(GOOD)
    der[position] ^= flip
    request = (
        b"-----BEGIN CERTIFICATE REQUEST-----\n%s-----END CERTIFICATE REQUEST-----\n"
        % base64.encodebytes(der)
    )
    assert stop(serving(request=request)) is not None


def test_a_services_external_address_is_a_nodes_only_by_a_binding():
    snapshot = replace(SNAPSHOT, aliased_by=lambda name: ["web.prod"])
    waits = judge(serving("w1", "10.0.0.7"), replace(ANYTHING, deny=True), snapshot)
    assert (waits.outcome, waits.stopped_by.rule) == ("wait", "reserved")
    assert judge(serving("w1"), ANYTHING, snapshot).outcome == "approve"
    snapshot = replace(snapshot, binding=bound("w1", "10.0.0.7"))
    assert judge(serving("w1", "10.0.0.7"), ANYTHING, snapshot).outcome == "approve"
