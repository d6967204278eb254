from concurrent.futures import ThreadPoolExecutor

import pytest
from support.admin import CLUSTER_INFO, CLUSTER_ROLE_BINDINGS, SECRETS, admin, paste, token_ids
from support.cli import into

import kubejoin
from kubejoin.cluster.publication import content_for
from kubejoin.enroll.cluster_info_limit import MOST_BYTES, SIGNATURE_BYTES
from kubejoin.enroll.discovery_findings import signature_needed, token_not_signed
from kubejoin.findings.advice import ControlPlaneAdvice
from kubejoin.kube.cluster_info import ClusterInfo
from kubejoin.kube.endpoint import Endpoint
from kubejoin.lab import ControlPlane, wait_for
from kubejoin.lab.pki import CA, CAKind
from kubejoin.pki.certificate import load_bundle
from kubejoin.pki.pin import pins_of
from kubejoin.pki.token import BootstrapToken

LOOPBACK = "advertised-address-unreachable"
BOUND_ONLY = {"kubejoin-system", "kubejoin:bound-tokens", "kubejoin:bound-token-events"}


@pytest.fixture(scope="module")
def bare():
    with ControlPlane(kubeadm_objects=False, bootstrap_signer=False, extra_sans=["api.example.com"]) as lab:
        yield lab


def prepare(cluster, **flags):
    return kubejoin.prepare_cluster(kubejoin.PrepareOptions(kubeconfig=cluster.admin_kubeconfig, **flags))


def create(cluster, **flags):
    return kubejoin.create_token(kubejoin.TokenOptions(kubeconfig=cluster.admin_kubeconfig, **flags))


def causes(report):
    return {finding.cause for finding in report.findings}


def published(cluster):
    return ClusterInfo.of(cluster.api("GET", CLUSTER_INFO))


def test_a_bare_cluster_becomes_joinable(bare, tmp_path):
    early = create(bare)
    assert causes(early) == {LOOPBACK, "cluster-info-missing", "bootstrap-rbac-missing"}
    seen = len(bare.audit())
    planned = prepare(bare, dry_run=True).result["changes"]
    writes = [event for event in bare.audit()[seen:] if event["verb"] not in ("get", "list")]
    assert {event["objectRef"]["resource"] for event in writes} <= {"subjectaccessreviews"}

    done = admin(bare, "cluster", "prepare").succeeded()
    assert done.result["changes"] == planned
    assert set(done.causes) == {LOOPBACK, "token-not-signed"}
    assert (token_ids(bare), bare.csrs()) == ({early.result["token"][:6]}, []), "a probe was left behind"
    assert prepare(bare, dry_run=True).result["changes"] == []

    line = admin(bare, "token", "create", "--print-join-command", output=None).succeeded().out
    for number, each in enumerate([line, early.result["join_command"]]):
        assert "token-not-signed" not in paste(each, *into(tmp_path / str(number))).succeeded().causes


def test_a_new_endpoint_is_signed_for_live_tokens_in_one_write(bare):
    prepare(bare)
    live, expired, mute = bare.token(), bare.token(ttl=-5), bare.token(usages=["authentication"])
    seen = len(bare.audit())
    moved = prepare(bare, endpoint="https://api.example.com:6443")
    assert LOOPBACK not in causes(moved)
    verdicts = [published(bare).signature(BootstrapToken.parse(each)) for each in (live, expired, mute)]
    assert verdicts == ["valid", "missing", "missing"]
    assert [e["objectRef"]["resource"] for e in bare.audit()[seen:] if e["verb"] == "update"].count(
        "configmaps"
    ) == 1
    assert prepare(bare, dry_run=True).result["endpoint"] == "https://api.example.com:6443"
    assert create(bare).result["endpoint"] == "api.example.com:6443"
    assert "api-cert-san-missing" in causes(create(bare, endpoint="other.example.com:6443", dry_run=True))


def test_tokens_made_at_once_are_all_signed_and_unsigned_when_deleted(bare):
    bare.api("DELETE", CLUSTER_INFO, check=False)
    data = {"kubeconfig": content_for(Endpoint.parse(bare.url), load_bundle(bare.ca_file.read_bytes()))}
    bare.api("POST", CLUSTER_INFO.rpartition("/")[0], {"metadata": {"name": "cluster-info"}, "data": data})
    with ThreadPoolExecutor(6) as pool:
        tokens = list(pool.map(lambda _: BootstrapToken.parse(create(bare).result["token"]), range(6)))
    assert {published(bare).signature(token) for token in tokens} == {"valid"}
    admin(bare, "token", "delete", tokens[0].id).succeeded()
    assert published(bare).signature(tokens[0]) == "missing"


def test_bound_only_withdraws_approval_and_damage_is_mended(bare):
    prepare(bare)
    bare.api("PATCH", f"{CLUSTER_ROLE_BINDINGS}/kubejoin:node-rotation", {"subjects": []})
    report = prepare(bare, bound_only=True)
    assert [(change["action"], change["name"]) for change in report.result["changes"]] == [
        ("update", "kubejoin-system"),
        ("update", "kubejoin:node-rotation"),
        ("delete", "kubejoin:approve-plain-tokens"),
    ]
    assert "plain-tokens-approved" not in causes(report) | causes(create(bare, node="a", ips=["192.0.2.1"]))
    assert "client-csr-unapproved" in causes(create(bare))

    assert admin(bare, "cluster", "prepare").succeeded().result["changes"] == []
    reopened = admin(bare, "cluster", "prepare", "--bound-only=false").succeeded().result["changes"]
    assert [change["name"] for change in reopened] == ["kubejoin-system", "kubejoin:approve-plain-tokens"]
    assert prepare(bare).result["changes"] == []


def test_a_kubeadm_cluster_gains_only_what_bound_tokens_need(kubeadm):
    before = published(kubeadm).kubeconfig
    report = prepare(kubeadm, bound_only=True)
    assert {change["name"] for change in report.result["changes"]} <= BOUND_ONLY
    assert prepare(kubeadm, dry_run=True).result["changes"] == []
    assert published(kubeadm).kubeconfig == before
    assert causes(report) == {LOOPBACK, "plain-tokens-approved"}
    assert "kubectl delete clusterrolebinding kubeadm:node-autoapprove-bootstrap" in report.findings[-1].fix


def test_a_stale_ca_is_replaced_and_the_server_kept(kubeadm):
    before = published(kubeadm)
    other = load_bundle(CA.create(CAKind.RSA).issue("other").pem)
    stale = content_for(Endpoint("api.example.com", 6443), other)
    kubeadm.api("PATCH", CLUSTER_INFO, {"data": {"kubeconfig": stale}})
    try:
        token = create(kubeadm)
        assert (causes(token), token.result["ca_cert_hashes"]) == ({"cluster-info-ca-stale"}, [kubeadm.pin])
        assert prepare(kubeadm).ok
        assert pins_of(published(kubeadm).ca()) == (kubeadm.pin,)
        assert published(kubeadm).advertised() == Endpoint("api.example.com", 6443)
    finally:
        kubeadm.api("PATCH", CLUSTER_INFO, {"data": {"kubeconfig": before.kubeconfig}})


@pytest.fixture
def room_for_two(kubeadm):
    """No tokens, and a cluster-info that two signatures fill to its last byte."""
    tokens = f"{SECRETS}?fieldSelector=type=bootstrap.kubernetes.io/token"
    kubeadm.api("DELETE", tokens)
    wait_for(lambda: not published(kubeadm).signatures, "the signatures to go")
    padding = "x" * (MOST_BYTES - len(published(kubeadm).kubeconfig) - 2 * SIGNATURE_BYTES)
    kubeadm.api("PATCH", CLUSTER_INFO, {"data": {"padding": padding}})
    yield
    kubeadm.api("PATCH", CLUSTER_INFO, {"data": {"padding": None}})
    kubeadm.api("DELETE", tokens)


def test_a_full_cluster_info_is_named_and_its_fix_works(kubeadm, room_for_two, tmp_path):
    def named(findings):
        about_signing = [
            each for each in findings if each["cause"] in ("cluster-info-full", "token-not-signed")
        ]
        return [(each["cause"], each["severity"]) for each in about_signing]

    first, second, third = (admin(kubeadm, "token", "create").succeeded() for _ in range(3))
    ids = [each.result["token"][:6] for each in (first, second, third)]
    assert set(published(kubeadm).signatures) == set(ids[:2])
    assert kubeadm.api("PATCH", CLUSTER_INFO, {"data": {"more": "x"}}, check=False)["code"] == 422
    assert (named(second.findings), named(third.findings)) == ([], [("cluster-info-full", "warning")])
    assert named(paste(third.result["join_command"], *into(tmp_path)).succeeded().findings) == named(
        third.findings
    )
    unpinned = ["--token", third.result["token"], "--discovery-token-unsafe-skip-ca-verification"]
    paste(f"kubejoin join {kubeadm.endpoint}", *unpinned, *into(tmp_path / "unpinned")).failed(
        "cluster-info-full"
    )
    assert named(admin(kubeadm, "cluster", "prepare").succeeded().findings) == named(third.findings)
    assert "delete at least 1 of" in admin(kubeadm, "doctor", "cluster").failed("cluster-info-full")["fix"]

    admin(kubeadm, "token", "delete", ids[0]).succeeded()
    assert set(published(kubeadm).signatures) == set(ids[1:])
    admin(kubeadm, "token", "delete", ids[1]).succeeded()
    assert named(admin(kubeadm, "doctor", "cluster").findings) == []


@pytest.mark.parametrize(("count", "is_full"), [(12_315, False), (12_316, True)])
def test_a_join_tells_a_full_cluster_info_by_its_size(count, is_full):
    """Kubernetes 1.34 stored 12,316 signatures beside a kubeconfig of this size, and refused one more."""
    info, token = (
        ClusterInfo("x" * 1636, dict.fromkeys(map(str, range(count)), "")),
        BootstrapToken.generate(),
    )
    found = [token_not_signed(token, ControlPlaneAdvice(), info), signature_needed(token, "", info).finding]
    assert [each.cause == "cluster-info-full" for each in found] == [is_full] * 2
    assert [each.severity for each in found] == ["warning", "error"]


def test_release_1_18(tmp_path):
    with ControlPlane("1.18") as old:
        report = prepare(old)
        assert causes(report) == {LOOPBACK}
        assert {change["name"] for change in report.result["changes"]} == BOUND_ONLY
        assert create(old, node="a", ips=["192.0.2.1"]).ok
        paste(create(old).result["join_command"], *into(tmp_path)).succeeded()


def test_microk8s_defaults_and_no_signer_are_named_with_their_fixes():
    with ControlPlane(
        kubeadm_objects=False,
        apiserver_args=["--enable-bootstrap-token-auth=false", "--authorization-mode=AlwaysAllow"],
        controller_args=["--controllers=csrapproving"],
    ) as lab:
        lab.api(
            "POST", "/api/v1/nodes", {"metadata": {"name": "cp", "labels": {"microk8s.io/cluster": "true"}}}
        )
        report = prepare(lab)
        fixes = {finding.cause: finding.fix for finding in report.findings}
        assert (report.exit_code, report.findings[0].cause) == (1, "bootstrap-auth-disabled")
        assert "/var/snap/microk8s/current/args/kube-apiserver" in fixes["bootstrap-auth-disabled"]
        assert "--cluster-signing-key-file" in fixes["csr-signer-missing"]
        assert "microk8s enable rbac" in fixes["anonymous-access-denied"]
        assert "microk8s enable rbac" in fixes["authorization-off"]

        admin(lab, "token", "create").failed("bootstrap-auth-disabled")
        unsafe = admin(lab, "token", "create", "--node", "a", "--ip", "192.0.2.1").failed(
            "bound-token-unsafe"
        )
        assert "AlwaysAllow" in unsafe["evidence"][0]
        assert (token_ids(lab), lab.csrs()) == (set(), [])
