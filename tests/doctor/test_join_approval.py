"""doctor join beside the join itself, where someone other than Kubernetes has to approve."""

import socket

import pytest
from support import karmada
from support.admin import CLUSTER_INFO
from support.approver import Site
from support.cli import NODE_IP, into, new_name, read_until, running, trusting
from support.doctor import healthy, outcome_of, printed, steps, warned
from support.rights import IS_APPROVED, MAY_ASK, token_with

import kubejoin as library
from kubejoin.lab import ControlPlane, wait_for


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def site(plane):
    site = Site(plane)
    site.admin("cluster", "prepare")
    return site


class Line:
    """One line, for the join and for its doctor."""

    def __init__(self, plane, token, **options):
        usual = {"targets": [plane.endpoint], "token": token, "pins": [plane.pin], "timeout": 30}
        self.options = usual | options

    def doctor(self, **changes):
        return outcome_of(library.diagnose_join(library.JoinOptions(**self.options | changes)))

    def join(self, **changes):
        return outcome_of(library.join(library.JoinOptions(**self.options | changes)))

    def stuck(self, cause):
        """What a join says when its time runs out. A slow machine gets longer to reach the wait."""
        for seconds in (2, 10, 40):
            if (outcome := self.join(timeout=seconds)).causes[:1] == [cause]:
                break
        return outcome.findings[0]

    def overdue(self, **changes):
        def look():
            outcome = self.doctor(**changes)
            return steps(outcome)["approval"] in ("failed", "warning") and outcome

        return wait_for(look, "the CSR to count as stuck")


@pytest.fixture
def node(plane, tmp_path):
    def line(token=None, name=None, **options):
        place = {"root": tmp_path, "node_name": name or new_name(), "node_ips": [NODE_IP]}
        return Line(plane, token or plane.token(), **place | options)

    return line


def approval(outcome):
    (check,) = (check for check in outcome.result["checks"] if check["name"] == "approval")
    return check["status"], check["detail"]


@pytest.mark.parametrize(
    "needs", [{"serving_cert": "always"}, {"profile": "krustlet"}], ids=["flag", "agent"]
)
def test_a_join_that_waits_for_its_serving_certificate(plane, node, needs):
    line = node(**needs)
    before = healthy(line.doctor())
    assert (before.causes, steps(before)["approval"]) == (["serving-csr-unapproved"], "skipped")

    told = line.stuck("serving-csr-unapproved")
    finding = line.overdue().failed("serving-csr-unapproved")
    assert printed(finding) == printed(told)
    line.doctor(approve=True).failed("serving-csr-unapproved")
    healthy(line.doctor(node_ips=["192.0.2.78"]))

    plane.kubectl(*printed(finding)[1:])
    wait_for(lambda: steps(line.doctor())["approval"] == "ok", "the certificate")
    line.join().succeeded()
    assert line.doctor().succeeded().findings == []


def test_a_denied_serving_csr_counts_as_much_as_the_line_needs_it(plane, node, tmp_path):
    token, name = plane.token(), new_name()
    words = [plane.endpoint, *trusting(plane, token), *into(tmp_path, name), "--serving-cert=always"]
    with running("join", *words) as join:
        csr = read_until(join, "in CSR kubejoin-serving-").split()[-1]
    plane.deny(csr)
    line = node(token, name)
    assert csr in line.doctor(serving_cert="always").failed("csr-denied")["summary"]
    warned(line.doctor(profile="puppet"), "csr-denied")
    assert line.doctor().succeeded().findings == []


def test_approve_with_the_right_to(plane, node):
    line = node(token_with(plane, MAY_ASK, IS_APPROVED, "cluster-admin"), serving_cert="always", approve=True)
    wait_for(lambda: not line.doctor().findings, "the token's rights")
    assert steps(line.doctor())["approval"] == "ok"


def test_a_bound_token_from_no_csr_to_spent(site, node, tmp_path_factory):
    name = new_name("bound")
    line = node(site.bound(name, "192.0.2.78")["token"], name, serving_cert="always")
    status, detail = approval(healthy(line.doctor()))
    assert (status, "kubejoin binding list" in detail) == ("skipped", True)

    told = line.stuck("client-csr-unapproved")
    assert line.overdue().failed("client-csr-unapproved")["fix"] == told["fix"]
    assert steps(healthy(line.doctor(node_name="another")))["approval"] == "skipped"

    with site.running():
        line.stuck("serving-csr-unapproved")
        wait_for(lambda: "The approver has not approved" in line.overdue().out, "the approver's reason")
    assert NODE_IP in line.doctor().failed("serving-csr-unapproved")["summary"]

    elsewhere = {"root": tmp_path_factory.mktemp("elsewhere"), "serving_cert": "never"}
    finding = line.doctor(**elsewhere).failed("client-csr-unapproved")
    assert "already been used" in finding["summary"]
    token = site.admin(*printed(finding)[1:]).result["token"]
    with site.running():
        line.join(token=token, **elsewhere).succeeded()
    assert line.doctor(token=token, **elsewhere).succeeded().findings == []


@pytest.fixture(scope="module")
def member(plane, cluster):
    published = plane.api("GET", CLUSTER_INFO)["data"]["kubeconfig"]
    karmada.install(plane)
    # The doctor tries the advertised address, and Karmada's is a name that this machine must not look up.
    plane.api("PATCH", CLUSTER_INFO, {"data": {"kubeconfig": published}})
    where = {
        "kubeconfig": cluster.admin_kubeconfig,
        "namespace": new_name("member"),
        "cluster_name": "member",
    }
    return Line(plane, plane.token(groups=[karmada.GROUP]), profile="karmada", **where)


@pytest.mark.parametrize(
    "wrong",
    [
        {"cluster_name": "Bad_Name"},
        {"kubeconfig": "/missing/member.conf"},
        {"context": "missing"},
        {"namespace": "Bad_Name"},
        {"cert_expiration_seconds": 1},
        {"node_name": "node"},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_a_members_bad_input_is_refused_as_the_join_refuses_it(member, wrong):
    outcome = member.doctor(**wrong)
    assert (outcome.code, steps(outcome)["input"]) == (2, "failed")
    assert outcome.findings == member.join(**wrong).findings


def test_a_members_token_server_and_csr(plane, member):
    outcome = member.doctor().succeeded()
    assert outcome.findings == []
    assert [step for step, status in steps(outcome).items() if status != "ok"] == ["name", "version"]

    assert (
        "karmadactl"
        in member.doctor(token=token_with(plane, MAY_ASK)).failed("bootstrap-rbac-missing")["fix"]
    )
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"127.0.0.1:{closed.getsockname()[1]}"
        warned(member.doctor(server=server), "advertised-address-unreachable")

    member.stuck("client-csr-unapproved")
    assert "karmada-controller-manager" in member.overdue().failed("client-csr-unapproved")["fix"]
