"""Stand-ins for what `microk8s join --worker` and `microk8s leave` do to a host's files."""

import shutil
from base64 import b64decode

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from kubejoin.lab import CA, CAKind
from kubejoin.lab.pki import Credential
from support.microk8s import KUBELET_ARGS
from support.node import load
from support.snap import DATA, inline, is_old, local_kubeconfig, proxy_lock

_HOLDERS = ("proxy", "kubelet")


def join(m, data, release, name, *, fails_after=None):
    """`fails_after` is a step of `_steps`. The first is where failure B ends."""
    for step in _steps(m, data, release, name):
        if step == fails_after:
            return


def _steps(m, data, release, name):
    if release >= "1.27":
        (data / "var/lock/join-in-progress").touch()
    (data / "certs/ca.remote.crt").write_bytes(m.cp.ca_pem)
    if release == "1.24":
        _replace(data / "certs/serviceaccount.key", "")
    arguments = m.kubelet_args.replace("--hostname-override control-plane\n", "")
    (data / "args/kubelet").write_text(arguments)
    yield "ca"
    pairs = {}
    for holder, subject in zip(
        _HOLDERS, ["CN=system:kube-proxy", f"CN=system:node:{name},O=system:nodes"], strict=True
    ):
        stem = "kube-proxy" if is_old(release) and holder == "proxy" else holder
        pairs[holder] = _certify(m, data / "certs" / stem, subject, name if holder == "kubelet" else None)
        if is_old(release):
            named = {
                "client-certificate": f"/{DATA}/certs/{stem}.crt",
                "client-key": f"/{DATA}/certs/{stem}.key",
            }
            _replace(data / f"credentials/{holder}.config", local_kubeconfig(m.cp.ca_pem, named))
        if holder == "kubelet":
            arguments = arguments.replace("ca.crt", "ca.remote.crt").replace("-controlplane", "-worker")
            (data / "args/kubelet").write_text(arguments)
        elif release <= "1.26":
            with (data / "args/kube-proxy").open("a") as file:
                file.write(f"\n--hostname-override={m.client_ip}\n")
        yield holder
    for holder in () if is_old(release) else _HOLDERS:
        (data / f"credentials/{holder}.config").write_text(
            local_kubeconfig(m.cp.ca_pem, inline(pairs[holder]))
        )
    yield "kubeconfigs"
    (data / proxy_lock(release)).unlink()
    point_proxy_at(data, m.cp.endpoint)
    for lock in ("clustered.lock", "no-k8s-dqlite", "no-cert-reissue"):
        (data / "var/lock" / lock).touch()
    (data / "var/lock/join-in-progress").unlink(missing_ok=True)


def _certify(m, stem, subject, dns):
    key_file = stem.with_suffix(".key")
    if not key_file.exists():
        key_file.write_bytes(CA.create(CAKind.ECDSA).key_pem)
    key = load_pem_private_key(key_file.read_bytes(), None)
    request = x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string(subject))
    if dns:
        request = request.add_extension(x509.SubjectAlternativeName([x509.DNSName(dns)]), critical=False)
    signed = m.signed(request.sign(key, hashes.SHA256()))
    stem.with_suffix(".crt").write_text(signed)
    return Credential(x509.load_pem_x509_certificate(signed.encode()), key)


def _replace(path, text):
    shutil.copyfile(path, f"{path}.backup")
    path.write_text(text)


def point_proxy_at(data, *addresses):
    balancer = {"loadBalancer": {"servers": [{"address": address} for address in addresses]}}
    provider = {"tcp": {"services": {"kube-apiserver": balancer}}}
    (data / "args/traefik/provider.yaml").write_text(yaml.safe_dump(provider))


def proxied_to(data):
    balancer = load(data / "args/traefik/provider.yaml")["tcp"]["services"]["kube-apiserver"]["loadBalancer"]
    return [server["address"] for server in balancer["servers"]]


def leave(data, release):
    """As upstream's, it fails on any file that it expects and does not find."""
    assert (data / "var/lock/clustered.lock").exists() and not (data / proxy_lock(release)).exists()
    (data / proxy_lock(release)).touch()
    (data / "certs/ca.remote.crt").unlink()
    ca_pem, key_pem = ((data / f"certs/ca.{kind}").read_bytes() for kind in ("crt", "key"))
    ca = CA.load(ca_pem, key_pem)
    for holder in _HOLDERS:
        config = data / f"credentials/{holder}.config"
        if is_old(release):
            shutil.copyfile(f"{config}.backup", config)
        else:
            own = ca.issue(holder)
            config.write_text(local_kubeconfig(ca_pem, inline(own)))
            (data / f"certs/{holder}.crt").write_bytes(own.cert_pem)
            (data / f"certs/{holder}.key").write_bytes(own.key_pem)
    (data / "args/kubelet").write_text(KUBELET_ARGS)
    (data / "args/kube-proxy").write_text("--profiling=false\n")
    for lock in ("no-cert-reissue", "clustered.lock", "no-k8s-dqlite"):
        (data / "var/lock" / lock).unlink()


def assert_standalone(data, release):
    """The files are those of a cluster of one that would start, and whose components it would accept."""
    locks = {f"var/lock/{path.name}" for path in (data / "var/lock").iterdir()}
    assert locks == {"var/lock/ha-cluster", proxy_lock(release)}
    assert not (data / "certs/ca.remote.crt").exists()
    signing = (data / "certs/serviceaccount.key").read_bytes()
    # The API server finds no public key in an EC key that is in PKCS#8.
    assert isinstance(load_pem_private_key(signing, None), RSAPrivateKey) or b"BEGIN EC PRIVATE" in signing
    arguments = (data / "args/kubelet").read_text()
    assert "ca.remote.crt" not in arguments and "microk8s-controlplane" in arguments
    assert "--hostname-override" not in (data / "args/kube-proxy").read_text()
    ca_pem = (data / "certs/ca.crt").read_bytes()
    ca = x509.load_pem_x509_certificate(ca_pem)
    for holder in _HOLDERS:
        config = load(data / f"credentials/{holder}.config")
        assert b64decode(config["clusters"][0]["cluster"]["certificate-authority-data"]) == ca_pem
        user = config["users"][0]["user"]
        if is_old(release):
            (line,) = (
                line
                for line in (data / "credentials/known_tokens.csv").read_text().splitlines()
                if line.startswith(f"{user['token']},")
            )
            assert holder in line
        else:
            for pem in (
                b64decode(user["client-certificate-data"]),
                (data / f"certs/{holder}.crt").read_bytes(),
            ):
                x509.load_pem_x509_certificate(pem).verify_directly_issued_by(ca)
