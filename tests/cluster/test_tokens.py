import base64
import json
import re
from datetime import UTC, datetime

import pytest
from support.admin import CLUSTER_INFO, SECRETS, admin, created, paste, token_ids
from support.cli import into, kubejoin

from kubejoin.cluster.publication import signers_among
from kubejoin.cluster.token_secret import StoredToken
from kubejoin.kube.cluster_info import ClusterInfo

GROUP = "system:bootstrappers:a"
GOOD = {
    "token-secret": "0123456789abcdef",
    "usage-bootstrap-authentication": "true",
    "usage-bootstrap-signing": "true",
}
GROUPS = [
    *(GROUP, f"{GROUP},{GROUP}:b-c", GROUP + "a" * 255, GROUP + "a" * 256, "system:masters"),
    *("system:bootstrappers", "system:bootstrappers:", f"{GROUP},", f"{GROUP}, {GROUP}", f"{GROUP}-"),
    *(f"{GROUP}B", f"{GROUP}.b", f"{GROUP}\n", ","),
]
TIMES = [
    *("2099-01-01T00:00:00" + end for end in ("Z", "z", "", "Z\n", ".5Z", ",5Z", ".Z", ".0123456789012Z")),
    *("2099-01-01T00:00:00" + zone for zone in ("+01:00", "+0100", "+01", "-24:60", "+25:00", "+01:00:00")),
    *("2099-01-01 00:00:00Z", "2099-01-01t00:00:00Z", "20990101T000000Z", "2099-01-01T00:00Z", "2099-01-01"),
    *("2099-W01-1T00:00:00Z", "2099-01-01T1:00:00Z", "2099-1-01T00:00:00Z", "2099-02-29T00:00:00Z"),
    *(
        "2099-01-01T24:00:00Z",
        "2099-01-01T23:59:60Z",
        "9999-12-31T23:59:59-01:00",
        "2001-01-01T00:00:00Z",
        "",
    ),
]
VARIANTS = [
    {},
    *({"auth-extra-groups": each} for each in GROUPS),
    *({"expiration": each} for each in TIMES),
    *({"token-secret": each} for each in ("", "short", "0123456789ABCDEF", "0123456789abcdef\n")),
    *({"token-id": each} for each in ("", "others")),
    {"usage-bootstrap-authentication": "True", "usage-bootstrap-signing": "yes"},
    {"usage-bootstrap-signing": "false"},
    {"name": "toolong"},
    {"finalizer": "example.com/held"},
]


def stored(cluster, token):
    secret = cluster.api("GET", f"{SECRETS}/bootstrap-token-{token[:6]}")
    return secret["type"], {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


def test_the_secret_and_the_line_are_kubeadms(kubeadm):
    flags = ["--ttl", "0", "--description", "rack 7", "--print-join-command"]
    token = kubejoin("token", "generate", output=None).out.strip()
    their_line = kubeadm.kubeadm("token", "create", token, *flags).stdout
    theirs = stored(kubeadm, token)
    admin(kubeadm, "token", "create", token).failed("token-exists")
    assert admin(kubeadm, "token", "delete", token).succeeded().result["deleted"] == [token[:6]]

    our_line = admin(kubeadm, "token", "create", token, *flags, output=None).succeeded().out
    assert our_line.split() == ["kubejoin", *their_line.split()[1:]]
    assert stored(kubeadm, token) == theirs
    assert token in kubeadm.kubeadm("token", "list").stdout
    kubeadm.kubeadm("token", "delete", token[:6])
    admin(kubeadm, "token", "delete", token[:6]).failed("token-expired-or-unknown")


def test_list_shows_no_secret_and_survives_a_damaged_token(kubeadm):
    token = "listed.0123456789abcdef"
    kubeadm.kubeadm("token", "create", token, "--description", f"\x1b[2Jsecret {token[7:]}")
    damaged = {
        "metadata": {"name": "bootstrap-token-broken"},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {"token-id": "other"},
    }
    with created(kubeadm, SECRETS, damaged):
        listed, text = admin(kubeadm, "token", "list"), admin(kubeadm, "token", "list", output=None).out
    valid = {each["id"]: each["valid"] for each in listed.result["tokens"]}
    assert (valid["listed"], valid["broken"]) == (True, False)
    assert re.search(r"^listed +2[34]h ", text, re.MULTILINE)
    assert token[7:] not in listed.out + text
    assert "\x1b" not in text


@pytest.fixture
def odd_secrets(kubeadm):
    """One for each of `VARIANTS`, by id. The controller manager is stopped, for its cleaner would take some."""
    secrets = {}
    kubeadm.stop_controller_manager()
    try:
        for number, variant in enumerate(VARIANTS):
            token_id = variant.get("name", f"odd{number:03}")
            metadata = {"name": f"bootstrap-token-{token_id}", "labels": {"odd": "true"}}
            metadata["finalizers"] = [variant["finalizer"]] if "finalizer" in variant else []
            body = {
                "type": "bootstrap.kubernetes.io/token",
                "stringData": GOOD | {"token-id": token_id} | variant,
            }
            secrets[token_id] = kubeadm.api("POST", SECRETS, {"metadata": metadata, **body})
            if "finalizer" in variant:
                secrets[token_id] = kubeadm.api("DELETE", held := f"{SECRETS}/{metadata['name']}")
        yield secrets
    finally:
        kubeadm.api("PATCH", held, {"metadata": {"finalizers": None}})
        kubeadm.api("DELETE", f"{SECRETS}?labelSelector=odd")


def test_valid_and_signed_are_what_the_cluster_itself_says(kubeadm, odd_secrets):
    def accepts(token_id, variant):
        review = {"spec": {"token": f"{token_id}.{(GOOD | variant)['token-secret']}"}}
        status = kubeadm.api("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review)["status"]
        return status.get("authenticated", False)

    try:
        kubeadm.token(signed=False)  # The API server's cache now has all that were stored before it.
        listed = {each["id"]: each for each in admin(kubeadm, "token", "list").result["tokens"]}
        doctor = admin(kubeadm, "doctor", "cluster")
        ours = {
            str(variant): listed[key]["valid"] for key, variant in zip(odd_secrets, VARIANTS, strict=True)
        }
        theirs = {
            str(variant): accepts(key, variant) for key, variant in zip(odd_secrets, VARIANTS, strict=True)
        }
    finally:
        kubeadm.start_controller_manager()
    assert ours == theirs
    assert all(bool(each["problem"]) != each["valid"] for each in listed.values())
    assert "bootstrap-auth-disabled" not in doctor.causes
    (dead,) = (each for each in doctor.findings if each["cause"] == "token-expired-or-unknown")
    assert "RFC 3339" in str(dead["evidence"]) and "its groups" in str(dead["evidence"])
    assert "bootstrap-token-toolong" in dead["fix"]

    kubeadm.token()  # It waits for the signer.
    published = ClusterInfo.of(kubeadm.api("GET", CLUSTER_INFO))
    signers = signers_among([StoredToken.of(each) for each in odd_secrets.values()], datetime.now(UTC))
    assert {each.id for each in signers} == published.signatures.keys() & odd_secrets.keys()
    assert {published.signature(each) for each in signers} == {"valid"}


def test_a_token_that_only_signs_is_valid_whatever_its_groups(kubeadm):
    token = kubeadm.token(usages=["signing"], groups=["system:masters"])
    (listed,) = (each for each in admin(kubeadm, "token", "list").result["tokens"] if each["id"] == token[:6])
    assert (listed["valid"], listed["usages"]) == (True, ["signing"])
    kubeadm.api("DELETE", f"{SECRETS}/bootstrap-token-{token[:6]}")


def test_a_discovery_file_is_private_and_joins(kubeadm, tmp_path):
    file = tmp_path / "a folder" / "cluster.conf"
    made = admin(kubeadm, "token", "create", "--discovery-file", file).succeeded()
    assert file.stat().st_mode & 0o777 == 0o600
    assert made.result["token"] not in made.err + json.dumps(made.findings) + made.result["join_command"]
    paste(made.result["join_command"], *into(tmp_path / "node")).succeeded()


def test_a_file_that_the_discovery_file_replaces_is_kept(kubeadm, tmp_path):
    file = tmp_path / "admin.conf"
    file.write_text("precious")
    file.chmod(0o600)
    admin(kubeadm, "token", "create", "--discovery-file", file).succeeded()
    (kept,) = tmp_path.glob("admin.conf.*")
    assert (kept.read_text(), kept.stat().st_mode & 0o777) == ("precious", 0o600)
    assert "token:" in file.read_text()


def test_no_token_is_left_by_a_dry_run_or_a_file_that_cannot_be_written(kubeadm, tmp_path):
    before = token_ids(kubeadm)
    (tmp_path / "file").touch()
    admin(kubeadm, "token", "create", "--dry-run", "--discovery-file", tmp_path / "new").succeeded()
    admin(kubeadm, "token", "create", "--discovery-file", tmp_path / "file" / "x").failed(
        "file-access-failed"
    )
    assert token_ids(kubeadm) == before
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("token create abcdef.short", "secret has 5 characters"),
        ("token create --usages flying", "--usages"),
        ("token create --groups system:masters", "system:masters"),
        ("token create --groups system:bootstrappers:kubejoin:bound", "for bound tokens"),
        ("token create --groups system:bootstrappers:kubejoin:bound:1a", "reserved for one bound token"),
        ("token create --ttl 1ms", "--ttl"),
        ("token create --ip 192.0.2.1", "for a bound token"),
        ("token create --node a", "No address"),
        ("token create --node a_b --ip 192.0.2.1", "cannot be a node's name"),
        ("token create --node a --ip 192.0.2.1 --dns *.example.com", "--dns"),
        ("binding set a --ip 192.0.2.1 --dns 1234", "is a number"),
        ("token create --node a --ip 192.0.2.1 --dns 0x7f", "is a number"),
        ("binding set 1234 --ip 192.0.2.1 --dns 1234", "kubeconfig"),
        ("token create --certificate-key abc", "not supported"),
        ("token delete ../x", "The token"),
        ("token create --node a --ip 192.0.2.1 --replace=", "does not take a value"),
        ("binding delete", "No node"),
        ("cluster prepare --endpoint http://a:1", "only https"),
    ],
)
def test_bad_flags_are_refused_before_the_kubeconfig_is_read(words, complaint, tmp_path):
    outcome = kubejoin(*words.split(), "--kubeconfig", tmp_path / "absent")
    assert outcome.code == 2
    assert complaint in outcome.findings[0]["summary"]


def test_a_secret_that_a_space_cut_off_is_not_echoed():
    refused = kubejoin("token", "create", "abcdef.", "0123456789abcdef").failed("join-input-malformed", 2)
    assert refused["summary"] == "Got unexpected extra argument (****)"
