import pytest
from cryptography import x509
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.findings import Malformed
from kubejoin.lab import CA, CAKind
from kubejoin.pki.certificate import chains_to, load_bundle
from kubejoin.pki.keys import KeyPair, PrivateKey
from kubejoin.pki.names import SubjectAltNames, parse_node_name
from kubejoin.pki.request import Subject, requested_key, signing_request

ONE, OTHER = CA.create(CAKind.ECDSA), CA.create(CAKind.ECDSA)


def test_a_bundle_keeps_its_order_and_drops_repeats_and_text():
    bundle = load_bundle(b"Bag Attributes\n" + ONE.cert_pem + b"# next\n" + OTHER.cert_pem + ONE.cert_pem)
    assert [member.pem.encode() for member in bundle] == [ONE.cert_pem, OTHER.cert_pem]


def test_a_bundle_whose_last_member_is_cut_is_not_half_read():
    with pytest.raises(Malformed, match="cut short"):
        load_bundle(ONE.cert_pem + OTHER.cert_pem[:200])


@given(st.integers(0, 300), st.integers(0, 255))
def test_a_damaged_certificate_loads_or_is_malformed(position, byte):
    der = bytearray(load_bundle(ONE.cert_pem)[0].der)
    der[position] = byte
    try:
        assert len(load_bundle(bytes(der))) == 1
    except Malformed as problem:
        assert str(problem)


def test_an_issuer_is_known_by_its_signature_and_not_by_its_name():
    leaf = load_bundle(ONE.issue("x").cert_pem)
    assert load_bundle(ONE.cert_pem)[0].subject == load_bundle(OTHER.cert_pem)[0].subject
    assert chains_to(leaf, load_bundle(ONE.cert_pem))
    assert not chains_to(leaf, load_bundle(OTHER.cert_pem))
    assert not chains_to(leaf + load_bundle(OTHER.cert_pem), load_bundle(OTHER.cert_pem))


def test_a_pair_must_match_and_never_shows_its_key():
    issued = ONE.issue("x")
    pair = KeyPair(load_bundle(issued.pem), PrivateKey.load(issued.pem))
    assert "PRIVATE" not in repr(pair)
    with pytest.raises(Malformed, match="not for this private key"):
        KeyPair(pair.chain, PrivateKey.generate())


@pytest.mark.filterwarnings("ignore:Attribute's length")
def test_a_request_can_carry_the_longest_node_name():
    key, name = PrivateKey.generate(), "n" * 63
    pem = signing_request(Subject.node(name, SubjectAltNames.parse([name, "2001:db8::1"])), key).encode()
    assert x509.load_pem_x509_csr(pem).subject.rfc4514_string() == f"CN=system:node:{name},O=system:nodes"
    assert requested_key(pem) == key.public_key


@pytest.mark.parametrize(
    ("pasted", "name"), [("Worker-1", "worker-1"), ("a.b.", "a.b"), (" 123e45\r", "123e45")]
)
def test_node_names_are_normalised(pasted, name):
    assert parse_node_name(pasted) == name


@pytest.mark.parametrize("name", ["", "a_b", "-a", "a..b", "n" * 64, "\u212aube", "a b", "a\nb", "../x"])
def test_node_names_that_a_kubelet_cannot_register(name):
    with pytest.raises(Malformed):
        parse_node_name(name)
