"""Certificates that kubejoin signs itself, and the CAs that may take another's place."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from hypothesis import given
from hypothesis import strategies as st

from kubejoin import lab
from kubejoin.findings import Malformed
from kubejoin.pki.certificate import Certificate, load_bundle
from kubejoin.pki.certificate_key import CertificateKey
from kubejoin.pki.keys import KeyPair, PrivateKey
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.signing import reissue, renew_ca
from kubejoin.pki.succession import with_successors

NOW = datetime.now(UTC).replace(microsecond=0)
LATER = NOW + timedelta(days=5000)


def as_pair(made):
    return KeyPair(load_bundle(made.cert_pem), PrivateKey.load(made.key_pem))


ROOT = lab.CA.create(lab.CAKind.ECDSA)
CA = as_pair(ROOT)


@given(
    st.integers(1, 9000),
    st.lists(st.sampled_from(["a.example", "b.example", "192.0.2.1", "::1"]), unique=True),
)
def test_a_reissue_keeps_its_names_and_never_outlasts_the_ca(days, more):
    old, wanted = (
        as_pair(ROOT.issue("api", ["b", "a"], ["a.example"], ["192.0.2.1"])),
        SubjectAltNames.of(more),
    )
    new = reissue(old, old.key.another(), CA, NOW, NOW + timedelta(days=days), wanted).leaf
    assert new.issued_by(CA.leaf) and new.raw.subject.public_bytes() == old.leaf.raw.subject.public_bytes()
    assert sorted(new.names.texts()) == sorted((old.leaf.names | wanted).texts())
    assert new.not_after == min(NOW + timedelta(days=days), CA.leaf.not_after)


def test_what_a_clock_that_jumped_ahead_renews_is_valid_by_the_true_time():
    old, wrong = as_pair(ROOT.issue("api")), NOW + timedelta(days=800)
    assert reissue(old, old.key, CA, wrong, LATER, SubjectAltNames()).leaf.valid_at(NOW)
    assert renew_ca(CA, LATER, LATER + timedelta(days=9)).valid_at(NOW)


@pytest.mark.parametrize("kind", [lab.CAKind.RSA, lab.CAKind.NO_KEY_USAGE])
def test_a_renewed_ca_succeeds_the_old_one_and_has_key_usage(kind):
    made = lab.CA.create(kind)
    old = as_pair(made)
    new = renew_ca(old, NOW, LATER)
    assert as_pair(made.issue("api")).leaf.issued_by(new) and with_successors(old.chain, [new], NOW) == (new,)
    assert new.raw.extensions.get_extension_for_class(x509.KeyUsage).value.key_cert_sign
    assert old.key.another().raw.key_size == 2048


def lookalike(of, signer, *, key_id=None, starts=NOW, ends=LATER):
    """With an empty `key_id`, it has none."""
    builder = x509.CertificateBuilder(of.issuer, of.subject, of.public_key(), 1, starts, ends)
    for each in of.extensions:
        if key_id is None or not isinstance(each.value, x509.SubjectKeyIdentifier):
            builder = builder.add_extension(each.value, each.critical)
    if key_id:
        builder = builder.add_extension(x509.SubjectKeyIdentifier(key_id), False)
    return Certificate.of(builder.sign(signer, hashes.SHA256()))


def test_only_a_later_certificate_that_a_trusted_key_signed_is_taken_up():
    other, below = lab.CA.create(lab.CAKind.ECDSA, not_after=LATER), lab.CA.create(lab.CAKind.INTERMEDIATE)
    trusted = (CA.leaf, as_pair(below).leaf)
    unfit = [
        as_pair(other).leaf,
        lookalike(ROOT.cert, other.key),
        lookalike(ROOT.cert, ROOT.key, key_id=b"another"),
        lookalike(ROOT.cert, ROOT.key, key_id=b""),
        lookalike(ROOT.cert, ROOT.key, starts=NOW + timedelta(days=1)),
        renew_ca(CA, NOW, NOW + timedelta(days=1)),
        lookalike(below.cert, other.key),
        renewed := lookalike(below.cert, below.parent.key),
    ]
    assert with_successors(trusted, unfit, NOW) == trusted
    parent = as_pair(below.parent).leaf
    assert with_successors((*trusted, parent), unfit, NOW) == (CA.leaf, renewed, parent)


@pytest.mark.parametrize("key_id", [b"", b"added by openssl"])
def test_a_ca_without_a_key_id_is_succeeded_with_or_without_one(key_id):
    old = lookalike(ROOT.cert, ROOT.key, key_id=b"", ends=NOW + timedelta(days=1))
    new = lookalike(ROOT.cert, ROOT.key, key_id=key_id)
    assert with_successors((old,), [new], NOW) == (new,)


@given(st.binary(max_size=300), st.binary(max_size=40))
def test_a_certificate_key_opens_only_what_it_sealed(content, noise):
    key = CertificateKey.generate()
    sealed = key.encrypt(content)
    assert CertificateKey.parse(f" {key.reveal().upper()}\n").decrypt(sealed) == content
    for other, data in ((CertificateKey.generate(), sealed), (key, noise)):
        with pytest.raises(Malformed):
            other.decrypt(data)
    assert key.reveal() not in repr(key)
