"""The doctors warn before the API server's certificate and the CA end."""

from datetime import UTC, datetime, timedelta

import pytest
from support.admin import CLUSTER_INFO, admin
from support.authorities import bundle, signed_again
from support.cli import into, kubejoin, trusting
from support.doctor import printed, steps

from kubejoin.cluster.publication import content_for
from kubejoin.doctor.ends import ca_ends, server_end
from kubejoin.findings.advice import ControlPlaneAdvice, SystemAdvice
from kubejoin.kube.cluster_info import ClusterInfo
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.rejection import why_rejected
from kubejoin.lab import CA, CAKind, ControlPlane, wait_for

CONFIG_MAPS = CLUSTER_INFO.rpartition("/")[0]
NOW, DAY = datetime.now(UTC), timedelta(days=1)
ENDING = CA.create(CAKind.ECDSA, not_after=NOW + 100 * DAY)
RENEWED = signed_again(ENDING, NOW + 3650 * DAY)
OTHER = CA.create(CAKind.ECDSA)


@pytest.mark.parametrize(("days", "severity"), [(31, None), (29, "warning"), (-1, "error")])
def test_the_api_server_gets_thirty_days(days, severity):
    finding = server_end(bundle(OTHER.issue("api", not_after=NOW + days * DAY)), NOW, ControlPlaneAdvice())
    assert (finding and finding.severity) == severity


@pytest.mark.parametrize(("days", "severities"), [(366, []), (364, ["warning"]), (-1, ["error"])])
def test_the_ca_gets_a_year(days, severities):
    ca = CA.create(CAKind.ECDSA, not_after=NOW + days * DAY)
    found = ca_ends([bundle(ca.issue("api")), bundle(ca.issue("node"))], bundle(ca), NOW, fix="")
    assert [finding.severity for finding in found] == severities


@pytest.mark.parametrize(
    ("served", "anchors", "warns"),
    [
        ([ENDING.issue("api")], [ENDING, RENEWED], False),
        ([ENDING.issue("api")], [RENEWED, ENDING], False),
        ([ENDING.issue("api"), ENDING], [RENEWED], False),
        ([OTHER.issue("api")], [ENDING, OTHER], False),
        ([ENDING.issue("api")], [ENDING, OTHER], True),
        ([OTHER.issue("api"), signed_again(OTHER, by=ENDING)], [ENDING], True),
        ([OTHER.issue("api"), signed_again(OTHER, by=ENDING)], [ENDING, OTHER], False),
        ([ENDING.issue("api"), signed_again(ENDING, by=OTHER)], [OTHER], True),
    ],
)
def test_only_a_ca_that_the_chain_depends_on_counts(served, anchors, warns):
    assert bool(ca_ends([bundle(*served)], bundle(*anchors), NOW, fix="")) == warns


@pytest.mark.parametrize(
    ("leaf_days", "days", "cause", "advised"),
    [
        (365, 200, "ca-expired", "CA"),
        (10, 20, "api-cert-expired", "LEAF"),
        (10, 200, "api-cert-expired", "CA"),
    ],
)
def test_a_rejection_advises_the_renewal_that_helps(leaf_days, days, cause, advised):
    finding = why_rejected(
        Endpoint("api", 6443),
        "api",
        bundle(ENDING.issue("api", not_after=NOW + leaf_days * DAY)),
        "certificate has expired",
        SystemAdvice(control_plane=ControlPlaneAdvice(renew_ca="<CA>", renew_certificate="<LEAF>")),
        now=NOW + days * DAY,
        anchors=bundle(ENDING),
    )
    assert (finding.cause, f"<{advised}>" in finding.fix) == (cause, True)


@pytest.fixture(scope="module")
def plane():
    with ControlPlane(ca=ENDING) as cluster:
        yield cluster


def doctor_join(plane, root, *trust, **options):
    return kubejoin("doctor", "join", plane.endpoint, *(trust or trusting(plane)), *into(root), **options)


def about_dates(outcome):
    return [cause for cause in outcome.causes if cause.endswith(("-expired", "-stale"))]


def test_both_doctors_warn_of_the_ca(plane, tmp_path):
    outcome = doctor_join(plane, tmp_path).succeeded()
    assert (about_dates(outcome), steps(outcome)["tls"]) == (["ca-expired"], "warning")
    outcome = admin(plane, "doctor", "cluster").succeeded()
    assert (about_dates(outcome), steps(outcome)["signer"]) == (["ca-expired"], "warning")


def test_both_doctors_warn_of_the_api_server(plane, tmp_path):
    pem = plane.dir / f"pki/kube-apiserver-{plane.endpoint.partition(':')[2]}.pem"
    pem.write_bytes(ENDING.issue("kube-apiserver", ips=["127.0.0.1"], not_after=NOW + 10 * DAY).pem)

    def warns():
        return "api-cert-expired" in admin(plane, "doctor", "cluster").succeeded().causes

    wait_for(warns, "the API server to load its new certificate", 90)
    assert about_dates(doctor_join(plane, tmp_path).succeeded()) == ["api-cert-expired", "ca-expired"]


def test_an_expired_copy_of_the_ca_is_not_blamed_on_the_api_server(plane, tmp_path):
    (tmp_path / "ca.crt").write_bytes(signed_again(ENDING, NOW - DAY).cert_pem)
    outcome = doctor_join(plane, tmp_path, "--token", plane.token(), "--ca-file", tmp_path / "ca.crt")
    assert "a new copy" in outcome.failed("ca-expired")["fix"]
    assert steps(outcome)["tls"] == "failed"


def test_an_expired_copy_in_cluster_info_is_cured_without_kube_root_ca(plane, tmp_path):
    expired = content_for(Endpoint.parse(plane.url), bundle(signed_again(ENDING, NOW - DAY)))
    plane.api("PATCH", CLUSTER_INFO, {"data": {"kubeconfig": expired}})
    trust = trusting(plane)
    admin(plane, "doctor", "cluster").failed("cluster-info-ca-stale")
    admin(plane, *printed(doctor_join(plane, tmp_path, *trust).failed("ca-expired"))[1:]).succeeded()
    doctor_join(plane, tmp_path, *trust).succeeded()


def test_cluster_info_follows_a_renewal_and_never_goes_back(plane):
    """Last, because it renews the CA."""

    def published():
        return ClusterInfo.of(plane.api("GET", CLUSTER_INFO)).ca()

    def publish_root(ca):
        plane.api("DELETE", f"{CONFIG_MAPS}/kube-root-ca.crt", check=False)
        body = {"metadata": {"name": "kube-root-ca.crt"}, "data": {"ca.crt": ca.cert_pem.decode()}}
        plane.api("POST", CONFIG_MAPS, body)

    publish_root(RENEWED)
    outcome = admin(plane, "doctor", "cluster").succeeded()
    [stale] = (each for each in outcome.findings if each["cause"] == "cluster-info-ca-stale")
    assert "ca-expired" not in outcome.causes
    admin(plane, *printed(stale)[1:]).succeeded()
    assert published() == bundle(RENEWED)

    publish_root(ENDING)
    assert "cluster-info-ca-stale" not in admin(plane, "doctor", "cluster").causes
    admin(plane, "cluster", "prepare", "--endpoint=https://127.0.0.1:1").succeeded()
    assert published() == bundle(RENEWED)
