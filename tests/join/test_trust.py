"""Which servers a join trusts, and what it sends to and keeps from those that it does not.

The CAs here are RSA. To spare control planes, the one in test_faults.py is ECDSA, and the one in
test_proxy.py has no key usage.
"""

import base64
import json
from contextlib import contextmanager

import pytest
from support import servers
from support.cli import into, kubejoin, trusting
from support.node import leftovers, node_ca, written_cluster
from support.rights import IS_APPROVED, MAY_ASK, token_with
from support.servers import closed_port, impostor, kubeconfig_text, listening, relay

from kubejoin.lab import CA, CLUSTER_INFO, CAKind, ControlPlane

PIN = "--discovery-token-ca-cert-hash"
UNSAFE = "--discovery-token-unsafe-skip-ca-verification"
STRANGER = CA.create(CAKind.ECDSA)
STRANGERS_SERVER = STRANGER.issue("kube-apiserver", ips=["127.0.0.1"])


@pytest.fixture(scope="module")
def token(cluster):
    return cluster.token()


@pytest.fixture(scope="module")
def chained():
    with ControlPlane(ca=CAKind.INTERMEDIATE) as control_plane:
        yield control_plane


@pytest.fixture(scope="module")
def private(cluster):
    with cluster.extra_apiserver("--anonymous-auth=false") as server:
        yield server


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@contextmanager
def publishing(cluster, ca_pem, server=None):
    """Change cluster-info, and give a token that has signed the change."""
    before = cluster.api("GET", CLUSTER_INFO)["data"]["kubeconfig"]
    cluster.api(
        "PATCH", CLUSTER_INFO, {"data": {"kubeconfig": kubeconfig_text(server or cluster.url, ca_pem)}}
    )
    try:
        yield cluster.token()
    finally:
        cluster.api("PATCH", CLUSTER_INFO, {"data": {"kubeconfig": before}})


@contextmanager
def serving_files(tmp_path, files):
    """The URL of an HTTPS server, the server, and an environment that trusts it."""
    roots = tmp_path / "roots.pem"
    roots.write_bytes(STRANGER.cert_pem)
    with listening(servers.file_server(STRANGERS_SERVER, files)) as web:
        yield f"https://{web.endpoint}", web, {"SSL_CERT_FILE": str(roots)}


def assert_only_cluster_info_was_asked(server, token):
    assert server.seen
    for request in server.seen:
        assert request.startswith(f"GET {CLUSTER_INFO} ")
        assert "authorization" not in request.lower()
        assert token.partition(".")[2] not in request


def test_one_right_pin_among_several_is_enough_and_only_exact_paths_are_asked(cluster, token, root):
    before = {event["auditID"] for event in cluster.audit()}
    kubejoin("join", cluster.endpoint, PIN, STRANGER.pin, *trusting(cluster, token), *into(root)).succeeded()
    assert node_ca(root) == cluster.ca_pem
    events = [event for event in cluster.audit() if event["auditID"] not in before]
    ours = [event for event in events if event.get("userAgent") == "kubejoin"]
    assert {event["requestURI"] for event in ours if "objectRef" not in event} == {"/version"}
    anonymous = [event for event in ours if event["user"]["username"] == "system:anonymous"]
    assert [event["requestURI"] for event in anonymous] == [CLUSTER_INFO, CLUSTER_INFO]


def test_pin_of_an_intermediate(chained, root):
    with publishing(chained, chained.ca_pem) as token:
        kubejoin("join", chained.endpoint, *trusting(chained, token), *into(root)).succeeded()
    assert node_ca(root) == chained.ca_pem


def test_pin_of_the_root_with_the_intermediate_only_in_the_bundle(chained, root):
    bundle = chained.ca_pem + chained.ca.parent.cert_pem
    with publishing(chained, bundle) as token:
        kubejoin(
            "join", chained.endpoint, "--token", token, PIN, chained.ca.parent.pin, *into(root)
        ).succeeded()
    assert node_ca(root) == bundle


def test_the_whole_bundle_is_kept_but_only_its_pinned_part_anchors(chained, root):
    bundle = STRANGER.cert_pem + chained.ca_pem
    with publishing(chained, bundle) as token:
        join = ["join", chained.endpoint, "--token", token, *into(root)]
        kubejoin(*join, PIN, STRANGER.pin).failed("ca-pin-mismatch")
        assert leftovers(root) == []
        kubejoin(*join, PIN, chained.pin).succeeded()
    assert node_ca(root) == bundle


def test_an_unreachable_advertised_name_is_not_followed(chained, root):
    with publishing(chained, chained.ca_pem, "https://api.internal.invalid:6443") as token:
        kubejoin("join", chained.endpoint, *trusting(chained, token), *into(root)).succeeded()
    assert written_cluster(root)["server"] == chained.url


def test_the_unsafe_flag_takes_a_signature(cluster, token, root):
    kubejoin("join", cluster.endpoint, "--token", token, UNSAFE, *into(root)).succeeded()
    assert node_ca(root) == cluster.ca_pem


def test_without_a_signature_only_a_pin_will_do(cluster, root):
    join = ["join", cluster.endpoint, "--token", cluster.token(usages=["authentication"]), *into(root)]
    kubejoin(*join, UNSAFE).failed("token-expired-or-unknown")
    assert leftovers(root) == []
    assert "token-not-signed" in kubejoin(*join, PIN, cluster.pin).succeeded().causes


def test_the_unsafe_flag_can_switch_off_a_configurations(cluster, token, tmp_path):
    by_token = {"apiServerEndpoint": cluster.endpoint, "token": token, "unsafeSkipCAVerification": True}
    kind = {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "JoinConfiguration"}
    (file := tmp_path / "join.json").write_text(
        json.dumps(kind | {"discovery": {"bootstrapToken": by_token}})
    )
    join = ["join", "--config", file, *into(tmp_path / "node")]
    kubejoin(*join, f"{UNSAFE}=false").failed("join-input-malformed", 2)
    kubejoin(*join).succeeded()


def test_the_unsafe_flag_does_not_switch_off_a_pin(cluster, token, root):
    outcome = kubejoin("join", cluster.endpoint, "--token", token, UNSAFE, PIN, STRANGER.pin, *into(root))
    outcome.failed("ca-pin-mismatch")


def test_a_pin_needs_anonymous_access(cluster, private, token, root):
    outcome = kubejoin("join", private.endpoint, *trusting(cluster, token), *into(root))
    assert "--ca-file" in outcome.failed("anonymous-access-denied")["fix"]
    assert leftovers(root) == []


def test_the_command_that_fetches_the_ca_is_not_told_to_pass_one(cluster, private):
    fix = kubejoin("ca", private.endpoint, PIN, cluster.pin).failed("anonymous-access-denied")["fix"]
    assert "anonymous access" in fix
    assert "--" not in fix


def test_ca_file(cluster, private, token, root):
    kubejoin(
        "join", private.endpoint, "--token", token, "--ca-file", cluster.ca_file, *into(root)
    ).succeeded()
    assert node_ca(root) == cluster.ca_pem


def test_discovery_file_with_a_token_and_a_relative_ca(cluster, private, token, root, tmp_path):
    (tmp_path / "ca.crt").write_bytes(cluster.ca_pem)
    file = tmp_path / "discovery.conf"
    file.write_text(kubeconfig_text(private.url, None, {"token": token}, {"certificate-authority": "ca.crt"}))
    kubejoin("join", "--discovery-file", file, *into(root)).succeeded()
    assert (node_ca(root), written_cluster(root)["server"]) == (cluster.ca_pem, private.url)


def test_discovery_file_with_a_client_certificate(cluster, private, root, tmp_path):
    joiner = cluster.ca.issue("joiner", ["system:bootstrappers:kubeadm:default-node-token"])
    parts = {"client-certificate-data": joiner.cert_pem, "client-key-data": joiner.key_pem}
    user = {key: base64.b64encode(pem).decode() for key, pem in parts.items()}
    file = tmp_path / "discovery.conf"
    file.write_text(kubeconfig_text(private.url, cluster.ca_pem, user))
    kubejoin("join", "--discovery-file", file, *into(root)).succeeded()
    assert node_ca(root) == cluster.ca_pem


def test_discovery_file_over_https(cluster, private, token, root, tmp_path):
    files = {"/old": "/new", "/new": kubeconfig_text(private.url, cluster.ca_pem).encode()}
    with serving_files(tmp_path, files) as (url, web, env):
        join = ["join", "--discovery-file", f"{url}/old", "--token", token, *into(root)]
        kubejoin(*join).failed("discovery-file-unusable")
        assert web.seen == []
        kubejoin(*join, env=env).succeeded()
    assert node_ca(root) == cluster.ca_pem
    assert token not in "".join(web.seen)


def test_config(cluster, private, token, root, tmp_path):
    (tmp_path / "discovery.conf").write_text(kubeconfig_text(private.url, cluster.ca_pem))
    discovery = {"file": {"kubeConfigPath": str(tmp_path / "discovery.conf")}, "tlsBootstrapToken": token}
    config = tmp_path / "join.yaml"
    header = {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "JoinConfiguration"}
    config.write_text(json.dumps(header | {"discovery": discovery}))
    kubejoin("join", "--config", config, *into(root)).succeeded()
    assert (node_ca(root), written_cluster(root)["server"]) == (cluster.ca_pem, private.url)


FORBIDDEN = {
    "exec": {"user": {"exec": {"command": "false"}}},
    "insecure-skip-tls-verify": {"cluster": {"insecure-skip-tls-verify": True}},
    "only https://": {"cluster": {"server": "http://127.0.0.1:1"}},
}
FORBIDDEN_IN_A_DOWNLOAD = {
    "certificate-authority names a local file": {"cluster": {"certificate-authority": "ca.crt"}},
    "tokenFile names a local file": {"user": {"tokenFile": "token"}},
    "client-key names a local file": {"user": {"client-key": "key"}},
}


@pytest.mark.parametrize("words", FORBIDDEN)
def test_forbidden_discovery_files(words, cluster, token, root, tmp_path):
    file = tmp_path / "discovery.conf"
    file.write_text(kubeconfig_text(cluster.url, cluster.ca_pem, **FORBIDDEN[words]))
    outcome = kubejoin("join", "--discovery-file", file, "--token", token, *into(root))
    assert words in outcome.failed("join-input-malformed", code=2)["summary"]
    assert leftovers(root) == []


@pytest.mark.parametrize(("words", "fields"), (FORBIDDEN | FORBIDDEN_IN_A_DOWNLOAD).items())
def test_forbidden_downloads(words, fields, cluster, token, root, tmp_path):
    files = {"/file": kubeconfig_text(cluster.url, cluster.ca_pem, **fields).encode()}
    with serving_files(tmp_path, files) as (url, _, env):
        outcome = kubejoin("join", "--discovery-file", f"{url}/file", "--token", token, *into(root), env=env)
    assert words in outcome.failed("discovery-file-unusable")["summary"]
    assert leftovers(root) == []


def test_a_download_never_uses_plain_http(token, root, tmp_path):
    with closed_port() as nowhere:
        plain = f"http://{nowhere.endpoint}/file"
        join = ["join", "--token", token, *into(root), "--discovery-file"]
        kubejoin(*join, plain).failed("join-input-malformed", code=2)
        with serving_files(tmp_path, {"/file": plain}) as (url, _, env):
            finding = kubejoin(*join, f"{url}/file", env=env).failed("discovery-file-unusable")
    assert "only https://" in finding["summary"]


def test_the_first_target_that_verifies_is_kept(cluster, token, root):
    own = impostor(STRANGERS_SERVER, kubeconfig_text(cluster.url, STRANGER.cert_pem))
    with closed_port() as down, listening(own) as other, listening(relay(cluster.endpoint)) as front:
        targets = [down.endpoint, other.endpoint, front.endpoint, cluster.endpoint]
        outcome = kubejoin("join", *targets, *trusting(cluster, token), *into(root)).succeeded()
    assert written_cluster(root)["server"] == f"https://{front.endpoint}"
    assert outcome.causes[:2] == ["api-server-down", "ca-pin-mismatch"]
    assert_only_cluster_info_was_asked(other, token)


def test_one_target_being_down_does_not_make_another_seem_to_be_starting(cluster, private, root):
    # This token may not read Nodes or ConfigMaps, so the join meets a 401 and then 403s.
    trust = ["--token", token_with(cluster, MAY_ASK, IS_APPROVED), "--ca-file", cluster.ca_file]
    with closed_port() as down:
        outcome = kubejoin("join", down.endpoint, private.endpoint, *trust, *into(root, timeout="10s"))
    assert "still starting" not in outcome.succeeded().err


@pytest.mark.parametrize(
    ("publishes_own", "publishes_real", "cause"),
    [
        (True, False, "ca-pin-mismatch"),
        (False, True, "cluster-info-ca-stale"),
        (True, True, "ca-pin-mismatch"),
    ],
    ids=["its own CA", "the real CA", "its own beside the real"],
)
def test_an_impostor_gets_no_token(publishes_own, publishes_real, cause, cluster, token, root):
    bundle = STRANGER.cert_pem * publishes_own + cluster.ca_pem * publishes_real
    with listening(impostor(STRANGERS_SERVER, kubeconfig_text(cluster.url, bundle))) as server:
        kubejoin("join", server.endpoint, *trusting(cluster, token), *into(root)).failed(cause)
    assert_only_cluster_info_was_asked(server, token)
    assert leftovers(root) == []


def test_replaying_the_signed_cluster_info_gains_nothing_under_the_unsafe_flag(cluster, token, root):
    data = cluster.api("GET", CLUSTER_INFO)["data"]
    with listening(impostor(STRANGERS_SERVER, data["kubeconfig"], data)) as server:
        kubejoin("join", server.endpoint, "--token", token, UNSAFE, *into(root)).failed(
            "cluster-info-ca-stale"
        )
    assert_only_cluster_info_was_asked(server, token)
    assert leftovers(root) == []


def test_with_a_ca_file_an_impostor_gets_no_request(cluster, token, root):
    with listening(impostor(STRANGERS_SERVER, kubeconfig_text(cluster.url, cluster.ca_pem))) as server:
        outcome = kubejoin(
            "join", server.endpoint, "--token", token, "--ca-file", cluster.ca_file, *into(root)
        )
    outcome.failed("node-ca-wrong")
    assert (server.seen, leftovers(root)) == ([], [])


def test_answering_the_first_connection_does_not_get_a_ca_onto_the_node(cluster, token, root):
    first = impostor(STRANGERS_SERVER, kubeconfig_text(cluster.url, cluster.ca_pem + STRANGER.cert_pem))
    with listening(first, relay(cluster.endpoint)) as server:
        outcome = kubejoin("join", server.endpoint, *trusting(cluster, token), *into(root))
    outcome.failed("tls-terminated-in-path")
    assert_only_cluster_info_was_asked(server, token)
    assert leftovers(root) == []


def test_taking_over_after_discovery_gets_no_credential(cluster, token, root):
    """The token goes over the connection that discovery verified, so the impostor meets the next one."""
    real = relay(cluster.endpoint)
    with listening(real, real, impostor(STRANGERS_SERVER, "")) as server:
        kubejoin("join", server.endpoint, *trusting(cluster, token), *into(root)).failed("node-ca-wrong")
    assert (server.seen, [name for name in leftovers(root) if "/private/pending/" not in name]) == ([], [])


def test_where_the_pin_covers_only_part_of_the_bundle_a_takeover_gets_no_token(cluster, token, root):
    real, other = relay(cluster.endpoint), CA.create(CAKind.ECDSA, "other")
    with (
        publishing(cluster, cluster.ca_pem + other.cert_pem),
        listening(real, real, impostor(STRANGERS_SERVER, "")) as server,
    ):
        kubejoin("join", server.endpoint, *trusting(cluster, token), *into(root)).failed("node-ca-wrong")
    assert (server.seen, leftovers(root)) == ([], [])
