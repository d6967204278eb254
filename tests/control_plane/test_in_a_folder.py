"""What the commands do to a control plane's files, under --root."""

import shutil
import subprocess
from datetime import UTC, datetime

import pytest
import yaml
from cryptography import x509
from support.cli import KUBEJOIN, files_under, kubejoin
from support.control_plane import CAS, LEAVES, days_left, redated
from support.host_folder import PRIVATE, Folder, copy_of, made_by_kubeadm, write_with_kubeadm

from kubejoin.lab import CA, CAKind

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    with made_by_kubeadm(tmp_path_factory.mktemp("made").resolve()) as cluster_and_tree:
        yield cluster_and_tree


@pytest.fixture
def host(made, tmp_path):
    with copy_of(made, tmp_path) as folder:
        yield folder


def profile(certificate):
    """All but the dates, the serial number, the key and the issuer's key id."""
    extensions = [
        each for each in certificate.extensions if not isinstance(each.value, x509.AuthorityKeyIdentifier)
    ]
    return certificate.subject.public_bytes(), extensions, certificate.public_key().curve.name


def test_a_renewal_keeps_all_but_the_dates_and_keeps_the_earlier_files(host):
    old, before = {name: host.certificate(name) for name in host.names()}, host.all()
    assert host.run("renew", "--control-plane").succeeded().result["renewed"] == []
    result = host.run("renew", "--control-plane", "--force").succeeded().result
    assert len(result["renewed"]) == 12 and result["unchecked"][-1] == "components"
    for name, earlier in old.items():
        later = host.certificate(name)
        assert later != earlier and profile(later) == profile(earlier)
        assert (later.public_key() == earlier.public_key()) == (name in LEAVES)
    host.check_whole()
    kept = files_under(host.root / result["backup"] / "etc/kubernetes")
    assert len(kept) == 11 and kept.items() <= before.items()
    assert (host.root / PRIVATE).stat().st_mode & 0o077 == 0


def test_nothing_outlasts_its_ca_and_the_advice_then_renews_that(host):
    host.age_cas(20)
    host.age(3)
    # The cluster's own CA certificate is later than this host's now, and is taken up.
    capped = host.run("renew", "--control-plane").succeeded()
    assert days_left(host.certificate("apiserver")) > 364
    assert (
        host.certificate("etcd/peer").not_valid_after_utc == host.certificate("etcd/ca").not_valid_after_utc
    )
    assert {each["fix"] for each in capped.findings} == {
        f"Run: kubejoin renew --control-plane --ca --root {host.root}"
    }
    assert not host.run("renew", "--control-plane").succeeded().result["changed"]
    assert host.run("renew", "--control-plane", "--ca").succeeded().findings == []
    assert min(days_left(host.certificate(name)) for name in host.names()) > 364


@pytest.mark.filterwarnings("ignore:Parsed a serial number")
def test_what_an_old_kubeadm_made_is_revived_with_no_api_server(made, tmp_path):
    """Its keys are RSA, and its CAs have the serial number 0 and no key id."""
    host = Folder(tmp_path.resolve())
    with made[0].worker("old", version="1.18", default_route=True) as machine:
        write_with_kubeadm(machine, host.root, "1.18.8", "v1beta2")
    assert host.certificate("ca").serial_number == 0
    assert x509.SubjectKeyIdentifier not in [type(each.value) for each in host.certificate("ca").extensions]
    host.point_at("https://127.0.0.1:1")
    host.age(-1, [*host.names(), "kubelet.conf"])
    host.age_cas(-1)
    assert host.run("repair", "--control-plane").succeeded().causes == ["api-server-down"]
    host.check_whole()
    assert min(days_left(host.certificate(name)) for name in [*CAS.values(), *host.names()]) > 364
    assert host.key("apiserver").key_size == 2048
    kubelet = host.path("/var/lib/kubelet/pki/kubelet-client-current.pem")
    subprocess.run(["openssl", "verify", "-CAfile", host.pki("ca.crt"), kubelet], check=True)


def test_with_external_cas_it_does_what_it_can_and_names_the_rest(host):
    host.age(3)
    host.pki("etcd/ca.key").unlink()
    outcome = host.run("renew", "--control-plane").succeeded()
    left = [name for name in host.names() if days_left(host.certificate(name)) < 4]
    assert left == [name for name, ca in LEAVES.items() if ca == "etcd/ca"]
    assert [each["fix"].startswith("Have CN=etcd-ca sign a new one") for each in outcome.findings] == [
        True
    ] * 4
    assert sum(each["external"] for each in outcome.result["control_plane"]) == 5
    host.age(80, ["apiserver"])
    host.pki("front-proxy-client.crt").write_bytes(
        redated(host.certificate("front-proxy-client"), host.key("front-proxy-ca"), 80, 365)
    )
    host.pki("front-proxy-ca.key").unlink()
    due = host.run("renew", "--control-plane").succeeded()
    assert due.result["renewed"] == ["apiserver"] and due.causes.count("ca-key-unusable") == 1


def swap_key(host):
    host.pki("front-proxy-ca.key").write_bytes(CA.create(CAKind.ECDSA).key_pem)


def from_the_future(host):
    host.age(400, ["etcd/peer"])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (swap_key, "ca-key-unusable"),
        (lambda host: host.pki("ca.key").write_text("-----BEGIN EC PRIVATE KEY-----\n"), "ca-key-unusable"),
        (lambda host: host.pki("apiserver.key").unlink(), "credential-file-broken"),
        (
            lambda host: shutil.copy(host.pki("etcd/peer.key"), host.pki("etcd/server.key")),
            "credential-file-broken",
        ),
        (lambda host: host.pki("sa.key").unlink(), "credential-file-broken"),
        (lambda host: host.path("/etc/kubernetes/scheduler.conf").write_text(""), "credential-file-broken"),
        (
            lambda host: host.path("/etc/kubernetes/manifests/kube-scheduler.yaml").unlink(),
            "credential-file-broken",
        ),
        (from_the_future, "clock-skew"),
    ],
)
def test_damage_is_named_and_nothing_changes(host, damage, cause):
    host.age(-1)
    damage(host)
    before = files_under(host.root)
    for words in ("status", "renew", "renew --control-plane --force", "repair --control-plane"):
        host.run(*words.split()).failed(cause)
    assert files_under(host.root) == before


def test_certificates_that_a_wrong_clock_made_are_replaced_by_force(host):
    from_the_future(host)
    fix = host.run("status").failed("clock-skew")["fix"]
    kubejoin(*fix.partition("run: kubejoin ")[2].split()).succeeded()
    assert host.certificate("etcd/peer").not_valid_before_utc < datetime.now(UTC)


def test_a_full_disk_changes_nothing(host, tmp_path):
    """The disk is a small file system in a mount namespace of its own."""
    host.age(-1)
    script = """mount -t tmpfs -o size=1m tmpfs "$1" && cp -a "$2/." "$1" && root=$1 && copy=$3 && shift 3
        cat /dev/zero > "$root/filler" 2> /dev/null; truncate -s -20k "$root/filler"
        "$@" --root "$root"; cp -a "$root/etc/kubernetes" "$copy" """
    (disk := tmp_path / "disk").mkdir()
    words = [*KUBEJOIN, "repair", "--control-plane"]
    argv = ["unshare", "--mount", "sh", "-c", script, "sh", disk, host.root, tmp_path / "after", *words]
    assert "Free some space" in subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    assert files_under(tmp_path / "after") == host.all()


def test_files_are_found_by_the_manifests_and_through_links(host):
    """As in kubespray's layout. The kubeconfig names its certificate by a path, as an operator may."""
    folder = host.path("/etc/kubernetes")
    (folder / "pki").rename(folder / "ssl")
    (folder / "pki").symlink_to("ssl")
    for manifest in (folder / "manifests").iterdir():
        text = manifest.read_text().replace("/etc/kubernetes/pki", "/etc/kubernetes/ssl")
        manifest.write_text(text.replace("ssl/apiserver.", "ssl/api."))
    host.age(3)
    for kind in ("crt", "key"):
        (folder / f"ssl/apiserver.{kind}").rename(folder / f"ssl/api.{kind}")
    config = host.kubeconfig("scheduler.conf")
    for field, name in (("client-certificate", "scheduler.crt"), ("client-key", "scheduler.key")):
        (folder / name).write_bytes(host.inline("scheduler.conf", f"{field}-data"))
    config["users"][0]["user"] = {"client-certificate": "scheduler.crt", "client-key": "scheduler.key"}
    (folder / "scheduler.conf").write_text(yaml.safe_dump(config))
    result = host.run("renew", "--control-plane").succeeded().result
    assert len(result["renewed"]) == 11 and (folder / "pki").is_symlink()
    assert days_left(host.certificate("api")) > 364 and host.kubeconfig("scheduler.conf") == config
    assert days_left(x509.load_pem_x509_certificate((folder / "scheduler.crt").read_bytes())) > 364


def test_a_bundle_for_clients_follows_the_ca_that_signs(host):
    host.age_cas(-1)
    other = CA.create(CAKind.ECDSA, "people", not_after=datetime(2099, 1, 1, tzinfo=UTC)).cert_pem
    host.pki("clients.crt").write_bytes(other + host.pki("ca.crt").read_bytes())
    manifest = host.path("/etc/kubernetes/manifests/kube-apiserver.yaml")
    flag = "--client-ca-file=/etc/kubernetes/pki/"
    manifest.write_text(manifest.read_text().replace(f"{flag}ca.crt", f"{flag}clients.crt"))
    host.run("renew", "--control-plane", "--ca").succeeded()
    assert host.pki("clients.crt").read_bytes() == other + host.pki("ca.crt").read_bytes()
    assert days_left(host.ca_in("admin.conf")) > 3000


def test_a_new_name_does_not_shorten_a_long_life(host):
    host.age(3000, ["apiserver"], life=3100)
    host.run("repair", "--control-plane", "--serving-cert=never", "--api-san=*.example.com").succeeded()
    names = host.certificate("apiserver").extensions.get_extension_for_class(x509.SubjectAlternativeName)
    assert x509.DNSName("*.example.com") in names.value and days_left(host.certificate("apiserver")) > 2999


def test_only_a_real_copy_of_admin_conf_is_named(host):
    host.age(3)
    original = host.path("/etc/kubernetes/admin.conf").read_text()
    stranger = yaml.safe_load(original)
    stranger["users"][0]["user"] = {
        "client-certificate-data": stranger["users"][0]["user"]["client-certificate-data"]
    }
    for user, text in (("ops", original), ("guest", yaml.safe_dump(stranger)), ("odd", "[")):
        (folder := host.path(f"/home/{user}/.kube")).mkdir(parents=True)
        (folder / "config").write_text(text)
    [finding] = host.run("renew", "--control-plane").succeeded().findings
    assert finding["summary"] == f"{host.root}/home/ops/.kube/config is an outdated copy of admin.conf."


def test_the_kubelet_of_a_host_takes_up_a_ca_and_nothing_else_changes(host):
    host.put_inline(
        "kubelet.conf",
        "cluster",
        "certificate-authority-data",
        redated(host.certificate("ca"), host.key("ca"), -1, 3650),
    )
    before = host.all()
    host.run("renew").succeeded()
    assert [name for name, content in host.all().items() if content != before[name]] == ["kubelet.conf"]
    assert host.ca_in("kubelet.conf") == host.certificate("ca")


@pytest.mark.parametrize(
    ("evidence", "advice"),
    [
        ("var/lib/rancher/k3s/server/tls/server-ca.key", "`k3s certificate rotate`"),
        ("var/lib/rancher/rke2/server/tls/server-ca.key", "`rke2 certificate rotate`"),
        ("var/snap/microk8s/current/certs/ca.key", "`microk8s refresh-certs --cert server.crt`"),
    ],
)
def test_other_servers_get_their_own_tools_command(tmp_path, evidence, advice):
    (tmp_path / evidence).parent.mkdir(parents=True)
    (tmp_path / evidence).touch()
    for verb in ("renew", "repair"):
        assert (
            advice
            in kubejoin(verb, "--control-plane", "--root", tmp_path).failed("control-plane-host")["fix"]
        )
    fix = kubejoin("status", "--root", tmp_path).failed("node-not-joined")["fix"]
    assert ("journalctl -u " if "rancher" in evidence else advice) in fix
    assert list(files_under(tmp_path)) == [evidence]
