"""What a node, or a certificate, says of itself does not steer the doctor or its suggested commands."""

import shlex

import pytest

from kubejoin.cluster.publication import Survey
from kubejoin.cluster.remedies import Remedies
from kubejoin.cluster.rights import Opening
from kubejoin.doctor.cluster.verdict import Answers, ExaminedNode, from_words, without_strangers
from kubejoin.findings.advice import ControlPlaneAdvice
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.server import Server
from kubejoin.lab import CA, CAKind
from kubejoin.pki.certificate import load_bundle


@pytest.mark.parametrize("address", ["2001:db8::1%eth0", "2001:db8::1%" + "x" * 70, "::ffff:127.0.0.1"])
def test_an_address_with_a_zone_or_of_this_machine_is_not_dialled(address):
    assert (
        ExaminedNode.of({"status": {"addresses": [{"type": "InternalIP", "address": address}]}}).endpoint
        is None
    )


@pytest.mark.parametrize(
    ("user", "suggested"),
    [
        ("kube-apiserver-kubelet-client", True),
        ("system:kube-apiserver", True),
        ("system:node:w1", False),
        ("system:bootstrap:abcdef", False),
        ("system:serviceaccount:default:web", False),
    ],
)
def test_a_kubelet_cannot_name_itself_for_access_to_all_kubelets(user, suggested):
    finding = from_words(f"403 Forbidden (user={user}, verb=get, resource=nodes, subresource=proxy)")
    assert (f"--user={user}" in finding.fix) == suggested


def test_a_certificates_name_stays_one_word_in_a_fix():
    served, local = (
        load_bundle(CA.create(CAKind.ECDSA).issue("api", dns=["a;b"]).cert_pem),
        Endpoint("::1", 1),
    )
    [finding] = Survey(Server(local, None), served).doubts(local, ControlPlaneAdvice())
    assert finding.fix.endswith(shlex.quote("https://a;b:1"))


def test_a_bindings_name_is_not_a_flag_in_a_fix():
    fix = Remedies(ControlPlaneAdvice()).closing([Opening("", "ours"), Opening("", "--all")])
    assert fix.endswith("kubectl delete clusterrolebinding -- ours --all")


@pytest.mark.parametrize(("name", "believed"), [("w1", True), ("a-vpn-gateway", False)])
def test_another_host_at_a_nodes_address_is_not_taken_for_it(name, believed):
    ca = load_bundle(CA.create(CAKind.ECDSA).cert_pem)
    served = load_bundle(CA.create(CAKind.ECDSA).issue(name, dns=[name]).cert_pem)
    examined = ExaminedNode.of({"metadata": {"name": "w1"}})
    assert bool(without_strangers(examined, Answers("", served), ca, verifies=True).chain) == believed
