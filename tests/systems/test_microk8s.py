"""The MicroK8s issuer and profile: a stand-in cluster agent before a real API server."""

import json
import math
import os
import socket
import subprocess
from base64 import b64encode

import pytest
from support import snap
from support.cli import NODE_IP, files_under, finish, into, kubejoin, new_name, read_until, running, start
from support.microk8s import JOIN, KUBELET_ARGS, SIGN
from support.node import CLIENT, KUBECONFIG, SERVING, certificate, csr_to_approve, load, sans
from support.servers import https, listening

import kubejoin as library
from kubejoin.findings import printable
from kubejoin.lab import CA, CAKind
from kubejoin.lab.errors import wait_for
from kubejoin.lab.images import POD_GREETING
from kubejoin.lab.network import CONTROL_PLANE
from kubejoin.systems.microk8s.cluster_agent import ClusterAgent

KUBELET = ("--profile", "kubelet")


@pytest.fixture
def data(tmp_path):
    return snap.install_files(tmp_path)


def posts(m):
    return [call.path for call in m.requests if call.method == "POST"]


def token_of(target):
    return target.split("/")[1]


def user_of(m, kubeconfig):
    reply = m.cp.kubectl(f"--server={m.cp.url}", "auth", "whoami", "-o", "json", kubeconfig=kubeconfig)
    return json.loads(reply.stdout)["status"]["userInfo"]["username"]


def join_here(target, root, name=None, progress=None, **options):
    """In this process, which is quicker than the command."""
    settings = {"profile": "kubelet", "node_ips": [NODE_IP], "timeout": 30} | options
    return library.join(
        library.JoinOptions(targets=[target], root=root, node_name=name or new_name(), **settings),
        progress=progress,
    )


def cause(report):
    assert not report.ok
    return report.findings[0].cause


def test_issuer_gives_a_kubelet_both_certificates_and_keeps_the_token_secret(m, target, tmp_path):
    words = ["join", target, *KUBELET, *into(tmp_path, "both"), "-v"]
    outcome = kubejoin(*words).succeeded()
    assert user_of(m, tmp_path / KUBECONFIG) == "system:node:both"
    assert sans(tmp_path / SERVING) == {"both", NODE_IP}
    assert posts(m) == [JOIN, SIGN, SIGN] and m.signing_tokens == []
    assert m.requests[1].body["worker"] == "as-worker"
    assert token_of(target) not in outcome.out + outcome.err + str(files_under(tmp_path))
    assert token_of(target) not in printable(f"unexpected argument ({target})")
    assert kubejoin(*words).succeeded().result["changed"] is False
    assert len(posts(m)) == 3


def test_issuer_gets_from_the_csr_api_what_an_old_agent_drops(m, target, tmp_path):
    m.old_agent = True
    assert join_here(target, tmp_path, "old", approve=True).ok
    assert not certificate(tmp_path / CLIENT).extensions
    assert sans(tmp_path / SERVING) == {"old", NODE_IP}


def test_issuer_picks_the_control_plane_that_has_the_fingerprint(m, tmp_path, monkeypatch):
    real = socket.getaddrinfo

    def several(host, *rest, **options):
        hosts = ["127.0.0.2", "127.0.0.1"] if host == "cluster.test" else [host]
        return [entry for each in hosts for entry in real(each, *rest, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", several)
    sibling = https(m.cp.ca.issue("127.0.0.1", dns=["kubernetes"]), lambda _: (200, {}, b'{"status":"OK"}'))
    with listening(sibling, host="127.0.0.2", port=m.port) as other:
        report = join_here(m.target("cluster.test"), tmp_path)
    assert report.result["server"] == m.cp.url
    assert other.seen == []


def test_issuer_sends_nothing_when_a_later_connection_reaches_someone_else(m, target, tmp_path):
    sibling = https(m.cp.ca.issue("127.0.0.1", ips=["127.0.0.1"]), lambda _: (200, {}, b'{"status":"OK"}'))
    with listening(m.handler, sibling) as front:
        assert not join_here(target.replace(f":{m.port}/", f":{front.port}/"), tmp_path).ok
    assert front.seen == m.requests == []


def test_issuer_takes_a_ca_or_a_pin_in_place_of_the_fingerprint(m, target, tmp_path):
    bare = target.rpartition("/")[0]
    (tmp_path / "other.crt").write_bytes(CA.create(CAKind.ECDSA).cert_pem)
    assert cause(join_here(bare, tmp_path / "a", ca_file=tmp_path / "other.crt")) == "node-ca-wrong"
    assert cause(join_here(bare, tmp_path / "a", pins=[m.cp.pin])) == "ca-pin-mismatch"
    assert m.requests == []
    assert join_here(bare, tmp_path / "a", ca_file=m.cp.ca_file).ok
    assert join_here(m.target("127.0.0.1").rpartition("/")[0], tmp_path / "b", pins=[m.serving.pin]).ok


@pytest.mark.parametrize(
    ("spoil", "flags", "expected"),
    [
        (lambda target: target[:-20], ["--worker"], "join-input-malformed"),
        (lambda target: target[:-3], ["--worker"], "join-input-malformed"),
        (lambda target: target[:-13], ["--worker"], "join-input-malformed"),
        (str, ["--worker", "--skip-verify"], "option-unsupported"),
        (str, [], "option-unsupported"),
    ],
    ids=["cut token", "cut fingerprint", "no fingerprint", "skip-verify", "no worker"],
)
def test_issuer_refuses_bad_input_before_any_contact(m, target, tmp_path, spoil, flags, expected):
    outcome = kubejoin("join", spoil(target), *flags, *into(tmp_path))
    outcome.failed(expected, 2)
    assert token_of(target)[:12] not in outcome.out + outcome.err
    assert m.requests == [] and files_under(tmp_path) == {}


def test_issuer_keeps_the_token_through_every_fault_that_it_can_foresee(m, target, tmp_path):
    assert cause(join_here(target[:-12] + "0" * 12, tmp_path)) == "microk8s-fingerprint-mismatch"
    assert cause(join_here(target.replace(f":{m.port}/", f":{m.api_port}/"), tmp_path)) == "endpoint-wrong"
    assert cause(join_here(target, tmp_path, profile=None, worker=True)) == "microk8s-missing"
    assert join_here(target, tmp_path, dry_run=True).ok
    assert posts(m) == [] and files_under(tmp_path) == {}


@pytest.mark.parametrize(
    ("settings", "expected", "advice"),
    [
        ({"tokens": {}}, "token-expired-or-unknown", "add-node"),
        ({"is_ha": False}, "microk8s-join-refused", "ha-cluster"),
        ({"bind_port": "25001"}, "microk8s-join-refused", "--agent-port 25001"),
        ({"client_ip": "127.0.0.1"}, "microk8s-join-refused", "on the worker"),
        ({"old_agent": True, "unresolvable": {"refused"}}, "microk8s-join-refused", "/etc/hosts"),
        ({"dqlite_members": {NODE_IP}}, "microk8s-join-refused", "remove-node"),
    ],
)
def test_issuer_explains_a_refusal_and_does_not_retry(m, target, tmp_path, settings, expected, advice):
    vars(m).update(settings)
    report = join_here(target, tmp_path, "refused")
    assert cause(report) == expected and advice in report.findings[0].fix
    assert posts(m) == [JOIN] and files_under(tmp_path) == {}


def test_issuer_refuses_a_foreign_ca_and_still_spends_the_signing_tokens(m, target, tmp_path):
    m.reply = {"ca": CA.create(CAKind.ECDSA, "10.152.183.1").cert_pem.decode()}
    assert cause(join_here(target, tmp_path)) == "certificate-unusable"
    assert m.signing_tokens == [] and files_under(tmp_path) == {}


def test_issuer_says_when_every_reply_to_the_join_is_lost(m, tmp_path):
    target = m.target("127.0.0.1", ttl=math.inf)
    m.before_reply = lambda call: call.path == JOIN
    report = join_here(target, tmp_path)
    assert cause(report) == "microk8s-reply-lost" and "same command again" in report.findings[0].fix
    assert posts(m).count(JOIN) == 3 and m.signing_tokens == []


def test_issuer_says_that_a_lost_reply_spent_a_one_time_token(m, target, tmp_path):
    m.before_reply = lambda call: call.path == JOIN and call.status == 200
    report = join_here(target, tmp_path)
    assert cause(report) == "microk8s-reply-lost" and report.findings[0].fix.startswith("For a new token")
    assert m.signing_tokens == []
    m.before_reply = lambda _: False
    assert join_here(m.target("127.0.0.1"), tmp_path).ok


def test_issuer_repeats_a_lost_join_with_a_reusable_token(m, tmp_path):
    m.before_reply = lambda _: posts(m) == [JOIN]
    assert join_here(m.target("127.0.0.1", ttl=math.inf), tmp_path, "twice").ok
    assert user_of(m, tmp_path / KUBECONFIG) == "system:node:twice"
    assert posts(m).count(JOIN) == 2 and m.signing_tokens == []


@pytest.mark.parametrize("rerun", ["same token", "spent token", "another token"])
def test_issuer_remembers_a_join_that_was_interrupted(m, tmp_path, rerun):
    def interrupt(progress):
        if progress.message == f"POST {JOIN}: 200":
            raise KeyboardInterrupt

    target = m.target("127.0.0.1", ttl=None if rerun == "spent token" else math.inf)
    with pytest.raises(KeyboardInterrupt):
        join_here(target, tmp_path, progress=interrupt)
    assert len(m.signing_tokens) == 2
    report = join_here(m.target("127.0.0.1") if rerun == "another token" else target, tmp_path)
    assert report.ok == (rerun != "spent token")
    is_warned = "token-left-behind" in [each.cause for each in report.findings]
    assert (is_warned, len(m.signing_tokens)) == ((True, 2) if rerun == "another token" else (False, 0))


def test_issuer_spends_leftovers_when_both_certificates_are_saved_already(m, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    target, name = m.target("127.0.0.1", ttl=math.inf), new_name()
    m.before_reply = lambda _: posts(m) == [JOIN]
    with monkeypatch.context() as patch:
        patch.setattr(ClusterAgent, "spend_leftovers", interrupt)
        with pytest.raises(KeyboardInterrupt):
            join_here(target, tmp_path, name)
    assert len(m.signing_tokens) == 2
    assert join_here(target, tmp_path, name).ok
    assert posts(m).count(JOIN) == 2 and m.signing_tokens == []


@pytest.mark.parametrize("fault", ["unanswered", "refused"])
def test_issuer_warns_of_leftovers_that_are_not_confirmed_spent(m, tmp_path, monkeypatch, fault):
    sign, target = m._sign, m.target("127.0.0.1", ttl=math.inf)
    monkeypatch.setattr(m, "_sign", lambda body: sign(body) if body["request"] else (502, None))
    if fault == "unanswered":
        monkeypatch.setattr("kubejoin.systems.microk8s.cluster_agent._TIDYING_SECONDS", 0.2)
    m.before_reply = lambda call: posts(m) == [JOIN] or (fault == "unanswered" and call.status == 502)
    report = join_here(target, tmp_path)
    (left,) = (each for each in report.findings if each.cause == "token-left-behind")
    assert report.ok and "certs-request-tokens.txt" in left.fix and len(m.signing_tokens) == 2
    assert token_of(target) not in str(report.to_dict())


def test_issuer_replaces_a_signature_whose_reply_is_lost(m, target, tmp_path):
    m.before_reply = lambda call: call.body.get("token", "").endswith("kubelet") and call.status == 200
    assert join_here(target, tmp_path, "unsigned", approve=True).ok
    assert user_of(m, tmp_path / KUBECONFIG) == "system:node:unsigned"


def test_issuer_keeps_a_one_time_token_through_a_connection_that_fails_before_the_join(m, tmp_path):
    def once_healthy(connection, seen):
        """It serves the health check, closes, and hangs up on the next connection."""
        if len(m.requests) == 1 and not refused:
            refused.append(True)
        else:
            m.handler(connection, seen)

    refused, m.keeps_alive = [], False
    with listening(once_healthy) as front:
        assert join_here(f"{front.endpoint}/{m.token()}/{m.fingerprint}", tmp_path).ok
    assert refused and posts(m) == [JOIN, SIGN, SIGN]


@pytest.mark.parametrize(
    ("lost", "profile"), [("kubelet", "kubelet"), ("proxy", "kubelet"), ("proxy", "microk8s")]
)
def test_issuer_resumes_after_a_kill_that_loses_a_signature(m, target, tmp_path, data, lost, profile):
    name = new_name()
    words = ["join", target, "--worker", "--profile", profile, "--approve", *into(tmp_path, name)]

    def kill(call):
        if hit := call.body.get("token", "").endswith(lost):
            process.kill()
        return hit

    m.before_reply = kill
    process = start(*words)
    assert finish(process).code == -9
    m.before_reply = lambda _: False
    with running(*words) as again:
        # Kubernetes approves a node's certificate by itself, and never kube-proxy's.
        seen = read_until(again, "certificate approve") if profile == "microk8s" else ""
        if seen:
            m.cp.approve(csr_to_approve(seen))
        result = finish(again).succeeded().result
    assert user_of(m, result["kubeconfig"]) == f"system:node:{name}"
    assert posts(m).count(JOIN) == 1 and m.signing_tokens == []


@pytest.mark.parametrize("cure", [{"force": True}, {"name": "free"}])
def test_issuer_keeps_what_the_token_bought_when_the_name_is_taken(m, target, tmp_path, cure):
    name = new_name()
    m.cp.api(
        "POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": {"nodeInfo": {"machineID": "x"}}}
    )
    assert cause(join_here(target, tmp_path, name)) == "node-name-taken"
    assert join_here(target, tmp_path, approve=True, **{"name": name} | cure).ok
    assert user_of(m, tmp_path / KUBECONFIG) == f"system:node:{cure.get('name', name)}"
    assert len(posts(m)) == 3


def test_failure_b_a_host_without_openssls_configuration_joins(m, target, tmp_path, data):
    # The snap's openssl looks for a configuration file that CentOS 7 does not have.
    centos = {"OPENSSL_CONF": str(tmp_path / "usr/lib/ssl/openssl.cnf")}
    request = ["openssl", "req", "-new", "-key", data / "certs/kubelet.key", "-subj", "/CN=system:kube-proxy"]
    subprocess.run(request, capture_output=True, check=True)
    with pytest.raises(subprocess.CalledProcessError, match="returned non-zero exit status 1") as original:
        subprocess.run(request, env=os.environ | centos, capture_output=True, check=True)
    assert b"openssl.cnf" in original.value.stderr

    kubejoin("join", target, "--worker", *into(tmp_path, "centos"), env=centos | {"PATH": ""}).succeeded()
    assert user_of(m, data / "credentials/kubelet.config") == "system:node:centos"
    assert user_of(m, data / "credentials/proxy.config") == "system:kube-proxy"


def test_a_worker_has_upstreams_files_through_its_whole_life(m, target, tmp_path, data):
    before, root, config = files_under(tmp_path), ["--root", tmp_path], data / "credentials/kubelet.config"
    kubejoin("join", target, "--worker", *into(tmp_path, "life")).succeeded()
    locks = {path.name for path in (data / "var/lock").iterdir()}
    assert locks == {"ha-cluster", "clustered.lock", "no-k8s-dqlite", "no-cert-reissue"}
    assert {
        "--client-ca-file=${SNAP_DATA}/certs/ca.remote.crt",
        "--node-labels=microk8s.io/cluster=true,node.kubernetes.io/microk8s-worker=microk8s-worker",
        "--hostname-override=life",
        "--cluster-dns=10.152.183.10",
    } <= set((data / "args/kubelet").read_text().split())
    proxy = ["--cluster-cidr=10.1.0.0/16", "--profiling=false", "--hostname-override=life"]
    assert (data / "args/kube-proxy").read_text().split() == proxy
    assert load(config)["clusters"][0]["cluster"]["server"] == "https://127.0.0.1:16443"
    assert (data / "certs/ca.remote.crt").read_bytes() == m.cp.ca_pem
    assert (data / "certs/kubelet.key").stat().st_mode & 0o777 == 0o600

    status = kubejoin("status", *root).succeeded().result
    assert (status["profile"], status["accepted"]) == ("microk8s", True)
    assert kubejoin("repair", *root).succeeded().result["actions"] == []
    assert kubejoin("renew", "--force", "--approve", *root).succeeded().result["renewed"] == [
        "client",
        "serving",
    ]
    assert sans(data / "certs/kubelet.crt") == {"life", NODE_IP}

    config.write_text("")
    assert "add-node" in kubejoin("status", *root).failed("credential-file-broken")["fix"]
    kubejoin("repair", m.target("127.0.0.1"), *root).succeeded()
    assert user_of(m, config) == "system:node:life"
    kubejoin("leave", *root).succeeded()
    assert files_under(tmp_path) == before


def test_repair_moves_a_worker_to_the_ca_that_a_fingerprint_vouches_for(m, target, tmp_path, data):
    assert join_here(target, tmp_path, "moved", profile=None, worker=True).ok
    former = CA.create(CAKind.ECDSA, "10.152.183.1").cert_pem
    (data / "certs/ca.remote.crt").write_bytes(former)
    config = data / "credentials/kubelet.config"
    config.write_bytes(config.read_bytes().replace(b64encode(m.cp.ca_pem), b64encode(former)))
    kubejoin("status", "--root", tmp_path).failed("node-ca-wrong")
    kubejoin("repair", m.target("127.0.0.1"), "--root", tmp_path).succeeded()
    assert (data / "certs/ca.remote.crt").read_bytes() == m.cp.ca_pem
    assert user_of(m, config) == "system:node:moved"


def test_a_member_of_an_ha_control_plane_is_refused(m, target, tmp_path, data):
    (data / "var/kubernetes/backend/cluster.yaml").write_text(
        "- Address: 192.0.2.1:19001\n- Address: 192.0.2.2:19001\n"
    )
    before = files_under(tmp_path)
    assert cause(join_here(target, tmp_path, profile=None, worker=True)) == "control-plane-host"
    assert posts(m) == [] and files_under(tmp_path) == before


@pytest.mark.root
def test_issuer_does_not_spend_a_token_on_the_control_planes_own_host(m, tmp_path):
    words = ["join", m.target(), *KUBELET, *into(tmp_path)]
    finish(m.cp._site.namespace.call(lambda: start(*words))).failed("control-plane-host")
    assert posts(m) == []


@pytest.mark.root
def test_a_real_kubelet_runs_on_the_pasted_line_and_leaves(m):
    m.kubelet_args = KUBELET_ARGS + snap.LAB_ARGS
    with m.cp.worker("snapped") as worker:
        before = files_under(data := snap.install_on(worker))
        # add-node prints an IPv6 address without brackets.
        kubejoin(
            "join", m.target(CONTROL_PLANE.ip6), *KUBELET, "--root", "/x", "--dry-run", on=worker
        ).succeeded()
        assert (
            kubejoin("join", m.target(), "--worker", "--timeout", "90s", on=worker)
            .succeeded()
            .result["registered"]
        )
        labels = m.cp.wait_ready("snapped")["metadata"]["labels"]
        assert "node.kubernetes.io/microk8s-worker" in labels
        m.cp.run_pod("hello", "snapped")
        wait_for(lambda: POD_GREETING in m.cp.kubectl("logs", "hello").stdout, "the pod's log")

        kubejoin("leave", on=worker).succeeded()
        assert files_under(data) == before
        calls = worker.path(snap.CALLS).read_text().replace("microk8s.daemon-", "").splitlines()
        restarted = [call.split()[1] for call in calls if call.startswith("restart")]
        assert restarted[:5] == ["kubelite", "etcd", "apiserver-kicker", "apiserver-proxy", "k8s-dqlite"]
        assert "stop kubelite" in calls and restarted[-1] == "kubelite"


def test_the_agents_reply_adds_no_ca_to_the_one_that_the_operator_gave(m, target, tmp_path):
    m.reply = {"ca": (m.cp.ca_pem + CA.create(CAKind.ECDSA).cert_pem).decode()}
    report = join_here(target.rpartition("/")[0], tmp_path, ca_file=m.cp.ca_file)
    assert report.result["ca_cert_hashes"] == [m.cp.pin]
