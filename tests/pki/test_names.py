from ipaddress import ip_address

import pytest

from kubejoin.cluster.claims import read_claim
from kubejoin.findings import BadInput, Malformed
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.inputs import read_names
from kubejoin.pki.names import SubjectAltNames, as_address


@pytest.mark.parametrize(
    "text", ["fe80::1%eth0", "::ffff:10.8.0.1%*.kubernetes.default.svc", "2001:db8::1%1"]
)
def test_text_with_a_zone_is_an_address_nowhere(text):
    assert as_address(text) is None
    assert SubjectAltNames.of([text]).ips == ()
    for read in (
        lambda: read_names([text], "--san"),
        lambda: read_names([f"[{text}]"], "--san"),
        lambda: read_claim("w1", [text], []),
        lambda: read_claim("w1", ["10.0.0.1"], [text]),
    ):
        with pytest.raises(BadInput):
            read()
    with pytest.raises(Malformed):
        Endpoint.parse(f"[{text}]:6443")


@pytest.mark.parametrize("text", ["10.0.0.256", "010.0.0.1", "10.1", "0xA.0.0.1"])
def test_a_mistyped_address_is_no_dns_name(text):
    with pytest.raises(BadInput):
        read_names([text], "--san")


def test_each_name_has_one_spelling():
    given = ["W1.Example.com.", "w1.example.com", "::FFFF:10.0.0.1", "10.0.0.1.", "[2001:DB8:0::1]", "rack.1"]
    assert read_names(given, "--san").texts() == ["w1.example.com", "rack.1", "10.0.0.1", "2001:db8::1"]


def test_a_certificates_dns_name_does_not_cover_the_address_that_it_spells():
    wanted = SubjectAltNames.of(["w1", "10.0.0.1"])
    assert wanted - SubjectAltNames(dns=("w1", "10.0.0.1")) == SubjectAltNames(ips=(ip_address("10.0.0.1"),))
    assert not wanted - wanted
