"""A join that waits for its certificate costs the server little."""

import threading
import time

import pytest
from support.rights import MAY_ASK, token_with

from kubejoin.enroll.csr_enrollment import CSREnrollment
from kubejoin.findings import Failure, Pending, TransientFailure, error
from kubejoin.host.pending import PendingStore
from kubejoin.kube.api import Api
from kubejoin.kube.csr import CLIENT_SIGNER, Csr
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.server import Credential, Server
from kubejoin.lab import ControlPlane
from kubejoin.pki.certificate import load_bundle
from kubejoin.pki.request import Subject
from kubejoin.run import Run


def why(_csr):
    return error("client-csr-unapproved", "It waits.", fix="Approve it.")


def test_a_csr_older_than_the_servers_history_is_watched_and_not_polled(cluster, tmp_path):
    said = []
    server = Server(Endpoint.parse(cluster.endpoint), load_bundle(cluster.ca_pem))
    with Api(server, Credential(token_with(cluster, MAY_ASK)), Run(120, said.append)) as api:
        subject = Subject.node("patient")
        enrollment = CSREnrollment(
            api, PendingStore(tmp_path / "pending"), "client", subject, CLIENT_SIGNER, requester="a"
        )
        body = cluster.api("GET", f"{cluster.csr_path}/{enrollment.csr.name}")
        body["metadata"]["resourceVersion"] = "1"
        enrollment.csr = Csr(body)
        said.clear()
        with pytest.raises(Pending):
            enrollment.wait(why, 3)
        assert sum(progress.step == "connect" for progress in said) <= 4

        cluster.approve(enrollment.csr.name)
        assert enrollment.wait(why).leaf.common_name == subject.user


@pytest.fixture
def enrollment(cluster, tmp_path):
    """A client CSR that has just been filed, and that nothing approves."""
    server = Server(Endpoint.parse(cluster.endpoint), load_bundle(cluster.ca_pem))
    with Api(server, Credential(token_with(cluster, MAY_ASK)), Run(120)) as api:
        store, subject = PendingStore(tmp_path / "pending"), Subject.node("hurried")
        yield CSREnrollment(api, store, "client", subject, CLIENT_SIGNER, requester="a")


def test_a_deadline_right_after_the_filing_blames_no_controller(enrollment):
    with enrollment.csrs.api.run.at_most(0), pytest.raises(Pending, match="interrupted"):
        enrollment.wait(why)


def test_a_silent_watch_just_before_the_deadline_blames_no_controller(cluster, enrollment, monkeypatch):
    """The CSR is signed, and the news is still on its way."""
    api = enrollment.csrs.api
    cluster.approve(enrollment.csr.name)
    monkeypatch.setattr(api, "watch", lambda _path, _version, seconds, **_: time.sleep(seconds) or ())
    with api.run.at_most(0.95), pytest.raises(Pending, match="interrupted"):
        enrollment.wait(why)


@pytest.mark.parametrize("breaks", [False, True])
def test_a_watch_that_dies_after_the_approval_blames_no_signer(cluster, enrollment, monkeypatch, breaks):
    api = enrollment.csrs.api
    with pytest.raises(Pending, match="client-csr-unapproved"):
        enrollment.wait(why, 1)
    cluster.approve(enrollment.csr.name)
    selector = f"metadata.name={enrollment.csr.name}"
    approval = iter([next(api.watch(cluster.csr_path, enrollment.csr.version, 30, fieldSelector=selector))])

    def dying(_path, _version, seconds, **_):
        yield from approval
        time.sleep(seconds)
        if breaks:
            raise TransientFailure(error("api-server-down", "It broke.", fix="Wait."))

    monkeypatch.setattr(api, "watch", dying)
    with api.run.at_most(1), pytest.raises(Pending, match="interrupted"):
        enrollment.wait(why)


def test_looks_that_find_nothing_share_a_connection_and_an_approval_is_said_at_once(tmp_path):
    said = []

    def approve_when_explained(progress):
        said.append(progress)
        if progress.finding and progress.finding.cause == "client-csr-unapproved":
            approval.start()

    with ControlPlane() as cluster:
        cluster.stop_controller_manager()
        server = Server(Endpoint.parse(cluster.endpoint), load_bundle(cluster.ca_pem))
        with Api(server, Credential(token_with(cluster, MAY_ASK)), Run(120, approve_when_explained)) as api:
            for _ in range(2):
                assert list(api.watch(cluster.csr_path, "0", 1)) == []
            assert sum(progress.step == "connect" for progress in said) == 1

            store, subject = PendingStore(tmp_path / "pending"), Subject.node("patient")
            enrollment = CSREnrollment(api, store, "client", subject, CLIENT_SIGNER, requester="a")
            approval = threading.Thread(target=cluster.approve, args=(enrollment.csr.name,))
            with pytest.raises(Failure, match="csr-signer-missing"):
                enrollment.wait(why, 5)
            assert any("is approved, and waits for its signer" in progress.message for progress in said)
