"""How a renewal or a change of the CA's key is read, from certificates alone."""

from datetime import UTC, datetime, timedelta

import pytest
from support.authorities import bundle, signed_again

from kubejoin.cluster.client_cas import ClientCas, sort_out
from kubejoin.cluster.publication import Survey, content_for
from kubejoin.cluster.signer import bundle_finding
from kubejoin.doctor.cluster import verdict
from kubejoin.doctor.cluster.authorities import Authorities, root_behind
from kubejoin.doctor.cluster.behind import NodeEvidence, reviewed
from kubejoin.findings.advice import ControlPlaneAdvice
from kubejoin.kube.ca_names import names_in, names_of
from kubejoin.kube.cluster_info import ClusterInfo
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.server import Server
from kubejoin.lab import CA, CAKind

NOW, DAY = datetime.now(UTC), timedelta(days=1)
ADVICE, ENDPOINT = ControlPlaneAdvice(), Endpoint("api", 6443)


def authority(days_old, name="kubernetes"):
    return CA.create(CAKind.ECDSA, name, not_before=NOW - days_old * DAY)


OLD, NEW, NAMED = authority(900), authority(1), authority(900, "earlier")
USERS, GATEWAY, OWN = authority(2000, "users"), authority(0, "gateway"), authority(0, "w1-ca")
RENEWED = signed_again(OLD, NOW + 5000 * DAY)
CHILD = CA.create(CAKind.INTERMEDIATE)


def clients_of(accepted, dropped, root, served):
    return sort_out(bundle(*dropped, *accepted), names_of(bundle(*accepted)), bundle(*root), served)


@pytest.mark.parametrize(
    ("accepted", "dropped", "root", "serves"),
    [
        ([OLD, NEW], [], [OLD], OLD),
        ([NEW], [OLD], [OLD, NEW], NEW),
        ([NEW, USERS], [NAMED], [NEW], NEW),
        ([OLD], [NEW], [OLD], OLD),
    ],
)
def test_the_handshake_tells_which_recorded_cas_are_still_accepted(accepted, dropped, root, serves):
    found = clients_of(accepted, dropped, root, bundle(serves.issue("api")))
    assert (set(found.accepted), found.dropped) == (set(bundle(*accepted)), bundle(*dropped))
    assert found.is_bundle == (len(accepted) > 1)


def test_a_renewal_retires_nothing_and_is_a_bundle_only_if_it_was_appended():
    served = bundle(OLD.issue("api"))
    assert clients_of([RENEWED], [OLD], [OLD], served) == ClientCas(bundle(RENEWED))
    assert clients_of([OLD, RENEWED], [], [OLD], served) == ClientCas(bundle(RENEWED), is_bundle=True)


def test_behind_a_gateway_nothing_counts_as_retired():
    assert clients_of([], [OLD, NEW], [NEW], bundle(GATEWAY.issue("api"))) == ClientCas(bundle(NEW))


@pytest.mark.parametrize(
    ("listed", "root", "accepted", "dropped", "serves", "wanted", "usable"),
    [
        pytest.param([OLD], [RENEWED], [RENEWED], [], OLD, [RENEWED], True, id="renewed"),
        pytest.param([RENEWED], [OLD], [OLD], [], OLD, [RENEWED], True, id="renewed ahead"),
        pytest.param([OLD, RENEWED], [RENEWED], [RENEWED], [], OLD, [OLD, RENEWED], True, id="appended"),
        pytest.param([OLD], [OLD, NEW], [OLD, NEW], [], OLD, [OLD, NEW], True, id="lacks the new"),
        pytest.param([OLD], [NEW, OLD], [NEW, OLD], [], NEW, [OLD, NEW], False, id="lacks the one in use"),
        pytest.param([OLD], [OLD], [OLD, NEW], [], NEW, [OLD, NEW], False, id="and so does the root"),
        pytest.param([OLD, NEW], [OLD], [OLD], [], OLD, [OLD, NEW], True, id="published ahead"),
        pytest.param([NEW], [NEW, OLD], [NEW, OLD], [], NEW, [NEW], True, id="retired ahead"),
        pytest.param([OLD, NEW], [NEW], [NEW], [OLD], NEW, [NEW], True, id="retired"),
        pytest.param([OLD, NEW], [NEW], [NEW], [], NEW, [NEW], True, id="retired and forgotten"),
        pytest.param([NAMED, NEW], [NEW], [NEW], [NAMED], NEW, [NEW], True, id="retired, of another name"),
        pytest.param([OLD], [NEW], [NEW], [OLD], NEW, [NEW], False, id="replaced"),
        pytest.param([USERS, OLD], [OLD], [OLD, USERS], [], OLD, [USERS, OLD], True, id="the operator's"),
        pytest.param([OLD], [OLD, GATEWAY], [OLD], [], OLD, [OLD], True, id="only for pods"),
        pytest.param([OLD], [OLD], [OLD], [], GATEWAY, [OLD], True, id="a gateway"),
        pytest.param(
            [CHILD, CHILD.parent], [CHILD], [CHILD], [], CHILD, [CHILD, CHILD.parent], True, id="chain"
        ),
    ],
)
def test_what_cluster_info_should_hold(listed, root, accepted, dropped, serves, wanted, usable):
    def survey(ca):
        served, info = bundle(serves.issue("api")), ClusterInfo(content_for(ENDPOINT, bundle(*ca)), {})
        clients = clients_of(accepted, dropped, root, served)
        return Survey(Server(ENDPOINT, bundle(serves)), served, bundle(*root), info, clients=clients)

    before, after = survey(listed), survey(wanted)
    assert (before.ca_for(ENDPOINT), bool(before.published_ca)) == (bundle(*wanted), usable)
    assert (usable and not before.update.reasons) == (listed == wanted)
    assert after.published_ca and not after.update.reasons


def authorities(root, serves, *, accepted=None, dropped=()):
    served = bundle(serves.issue("api"))
    return Authorities.of(bundle(*root), clients_of(accepted or root, dropped, root, served), [served])


@pytest.mark.parametrize(
    ("root", "serves", "accepted"),
    [
        ([OLD], OLD, [OLD, USERS]),
        ([OLD, GATEWAY], OLD, [OLD]),
        ([OLD], OLD, [USERS]),
        ([OLD, RENEWED], OLD, None),
        ([CHILD, CHILD.parent], CHILD, None),
    ],
)
def test_other_reasons_for_several_cas_are_no_change_of_key(root, serves, accepted):
    cas = authorities(root, serves, accepted=accepted)
    assert not cas.has_changed and root_behind(bundle(*root), cas, ADVICE) is None


STEADY, TRUSTING, SIGNING = (
    authorities([OLD], OLD),
    authorities([OLD, NEW], OLD),
    authorities([NEW, OLD], NEW),
)
RETIRED, RENAMED = authorities([NEW], NEW, dropped=[OLD]), authorities([NEW], NEW, dropped=[NAMED])
FORGOTTEN = authorities([NEW], NEW)
REFUSES, NO_REVIEW = "401 Unauthorized", "500 Authorization error (user=api, verb=get)"
UNKNOWN = "503 x509: certificate signed by unknown authority"
SAME_NAME = f'{UNKNOWN} (possibly because of "x" while trying to verify candidate authority certificate "k")'
REPAIR, TOKEN, RENEW = "--ca-file FILE", "--token TOKEN", "renew --force"


def judged(cas, words="", serves=None, trusts=(), client=None, ready=True):
    """The findings on a kubelet, under an API server that is not known to verify kubelets."""

    def chain(ca):
        leaf = ca and ca.issue("system:node:w1", dns=["w1"])
        return bundle(leaf, *([ca] if ca is OWN else [])) if leaf else ()

    answers = verdict.Answers(words, chain(serves) or None, names_of(bundle(*trusts)))
    examined = verdict.ExaminedNode.of({"metadata": {"name": "w1"}})
    port = verdict.serving(examined, answers, cas.anchors, NOW, verifies=False)
    found = reviewed(port, NodeEvidence(answers, answers.chain or (), chain(client), ready), cas, ADVICE)
    return [each for each in found if each.severity != "info"]


@pytest.mark.parametrize(
    ("cas", "node"),
    [
        (STEADY, {"serves": OLD, "trusts": [OLD]}),
        (STEADY, {"serves": OWN, "trusts": [USERS]}),
        (STEADY, {}),
        (TRUSTING, {"serves": OLD, "trusts": [OLD, NEW], "client": OLD}),
        (SIGNING, {"serves": OWN, "trusts": [OLD, NEW], "client": NEW}),
        (RETIRED, {"serves": NEW, "trusts": [NEW, USERS]}),
        (RETIRED, {}),
    ],
)
def test_a_node_that_has_kept_up(cas, node):
    assert judged(cas, **node) == []


@pytest.mark.parametrize(
    ("cas", "node", "severity", "fix"),
    [
        (TRUSTING, {"serves": OWN, "trusts": [OLD]}, "warning", REPAIR),
        (TRUSTING, {}, "warning", "such as a control plane."),
        (TRUSTING, {"words": SAME_NAME}, "error", "only when it starts."),
        (SIGNING, {"words": REFUSES, "serves": OWN, "trusts": [OLD]}, "error", REPAIR),
        (SIGNING, {"words": REFUSES}, "error", REPAIR),
        (SIGNING, {"serves": OLD, "trusts": [OLD, NEW], "client": NEW}, "warning", RENEW),
        (SIGNING, {"serves": OWN, "trusts": [OLD, NEW], "client": OLD}, "warning", RENEW),
        (SIGNING, {"serves": OWN, "trusts": [OLD, NEW]}, "warning", RENEW),
        (RETIRED, {"serves": OLD, "trusts": [NEW]}, "error", TOKEN),
        (FORGOTTEN, {"serves": OLD, "trusts": [NEW]}, "error", TOKEN),
        (RETIRED, {"words": SAME_NAME}, "error", TOKEN),
        (RETIRED, {"serves": NEW, "trusts": [OLD, NEW]}, "warning", REPAIR),
        (RETIRED, {"words": NO_REVIEW, "serves": OWN, "trusts": [OLD, NEW]}, "error", TOKEN),
        (RETIRED, {"words": REFUSES, "serves": OWN, "trusts": [OLD], "ready": False}, "error", TOKEN),
        (RENAMED, {"serves": NAMED, "trusts": [NEW]}, "error", RENEW),
        (RENAMED, {"serves": NAMED, "trusts": [NAMED, NEW]}, "error", TOKEN),
        (RENAMED, {"words": UNKNOWN}, "error", TOKEN),
    ],
)
def test_a_node_that_is_behind(cas, node, severity, fix):
    [finding] = judged(cas, **node)
    assert (finding.cause, finding.severity, finding.fix[-len(fix) :]) == ("node-ca-wrong", severity, fix)


@pytest.mark.parametrize(("cas", "trusts"), [(STEADY, [OLD]), (SIGNING, [OLD, NEW]), (RETIRED, [NEW])])
def test_a_refusal_by_a_kubelet_with_the_right_cas_is_about_the_api_server(cas, trusts):
    [finding] = judged(cas, REFUSES, OWN, trusts, NEW)
    assert finding.cause == "kubelet-api-access-denied" and "--kubelet-client-certificate" in finding.fix


def pod(component, *command):
    metadata = {"name": f"{component}-a", "labels": {"component": component}}
    return {"metadata": metadata, "spec": {"containers": [{"command": [component, *command]}]}}


@pytest.mark.parametrize(
    ("flags", "is_stuck", "advised"),
    [
        (["--cluster-signing-cert-file=/pki/ca.crt"], False, "-in /pki/ca.crt -out /pki/signer.crt"),
        (
            ["--cluster-signing-kubelet-client-cert-file", "/pki/ca.crt"],
            True,
            "client-cert-file=/pki/signer.crt",
        ),
        (["--cluster-signing-cert-file=/pki/ca.crt", "--cluster-signing-cert-file=/pki/own.crt"], True, None),
        (None, True, "-in BUNDLE -out FILE"),
        (None, False, None),
    ],
)
def test_the_mirror_pods_say_whether_the_signer_reads_the_bundle(flags, is_stuck, advised):
    pods = [
        pod("kube-apiserver", "--client-ca-file=/pki/ca.crt"),
        pod("kube-controller-manager", *flags or ()),
    ]
    finding = bundle_finding(pods if flags else [], ADVICE, is_stuck=is_stuck)
    assert advised in finding.fix if advised else finding is None


@pytest.mark.parametrize(
    ("body", "tls13"),
    [
        ("00 0011 0005 0000 002f 0009 0007 000161 00026263", True),
        ("0101 00020403 0007 000161 00026263", False),
    ],
)
def test_the_names_in_a_certificate_request(body, tls13):
    request = bytes.fromhex(f"0d000000 {body}")
    assert list(names_in(request, tls13=tls13)) == [b"a", b"bc"]
    for end in range(len(request)):
        assert len(list(names_in(request[:end], tls13=tls13))) <= 2
