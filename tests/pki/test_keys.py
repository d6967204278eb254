import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from kubejoin.findings import Malformed
from kubejoin.pki.keys import PrivateKey


def test_an_rsa_key_is_validated_until_it_has_passed():
    sound = PrivateKey.generate_rsa()
    assert [PrivateKey.load(sound.pem().encode()) for _ in range(2)] == [sound, sound]
    n = sound.raw.private_numbers()
    wrong = rsa.RSAPrivateNumbers(n.p, n.q, n.d + 2, n.dmp1, n.dmq1, n.iqmp, n.public_numbers)
    damaged = PrivateKey(sound.public_key, wrong.private_key(unsafe_skip_rsa_key_validation=True))
    for _ in range(2):
        with pytest.raises(Malformed, match="damaged"):
            PrivateKey.load(damaged.pem().encode())


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_a_key_that_was_pasted_from_a_web_page_loads(encoding):
    key = PrivateKey.generate()
    pasted = "Schl\u00fcssel:\n" + key.pem().replace("\n", "\u00a0\r\n")
    assert PrivateKey.load(pasted.encode(encoding)) == key
