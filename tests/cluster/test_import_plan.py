"""What `binding import` trusts, and how --serving-certs edits a configuration. No cluster is needed."""

from dataclasses import replace
from ipaddress import ip_address, ip_network

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.cluster.binding import Binding
from kubejoin.cluster.claims import Bindings
from kubejoin.cluster.import_plan import Candidate, Surroundings, plan_import
from kubejoin.cluster.kubelet_config import with_serving_certs
from kubejoin.doctor.cluster.held import fix_for_held
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.reserved import Reserved, truly_shared

VIP = "10.0.0.100"
RESERVED = Reserved(
    api_servers=SubjectAltNames.of(["cp1", "api.example.com", "10.0.0.1", "10.0.0.2", VIP]),
    service_networks=(ip_network("10.96.0.0/16"),),
    hosts=SubjectAltNames.of(["10.0.0.1", "10.0.0.2"]),
    shared=SubjectAltNames.of(["api.example.com", VIP]),
)


def node(name, *reported, control_plane=False, advertised=None):
    names = SubjectAltNames.of([name, *reported])
    return Candidate(name, names, control_plane, advertised and ip_address(advertised))


def plan(*nodes, bound=(), unreadable=(), chosen=None, forgeable=False):
    around = Surroundings(
        nodes, RESERVED, {"db.prod": "prod/db"}, {"db": "prod/db", "10.0.9.9": "prod/db"}, forgeable
    )
    bindings = Bindings.of(Binding(name, SubjectAltNames.of(ips)).config_map() for name, *ips in bound)
    bindings.unreadable.update(dict.fromkeys(unreadable, "it is empty"))
    return plan_import(around, bindings, chosen or {each.name for each in nodes})


def outcome(*nodes, **more):
    made = plan(*nodes, **more)
    new = {name: binding.listed.texts() for name, binding in made.new.items()}
    return new | dict.fromkeys(made.kept, "kept") | {name: why.cause for name, why in made.skipped.items()}


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (node("w1", "10.0.0.7", "fd00::7", "w1.example.com"), ["w1.example.com", "10.0.0.7", "fd00::7"]),
        (node("10.0.0.7"), ["10.0.0.7"]),
        (node("db", "10.0.0.7"), ["10.0.0.7"]),
        (node("cp1", "10.0.0.1", control_plane=True), ["10.0.0.1"]),
        (node("cp1", "10.0.2.15", control_plane=True, advertised="10.0.0.1"), ["10.0.2.15", "10.0.0.1"]),
        (node("w1", "10.0.0.7", advertised="10.0.0.1"), ["10.0.0.7"]),
        *(
            (node("w1", "10.0.0.7", name), "identity-reserved")
            for name in [
                *("10.0.0.1", "cp1", VIP, "api.example.com", "10.96.0.10", "127.0.0.1", "169.254.0.9"),
                *("kubernetes", "a.b.svc", "db.prod", "db", "10.0.9.9"),
            ]
        ),
        (node("w1", "10.0.0.1", advertised="10.0.0.1"), "identity-reserved"),
        (node("cp1", "10.0.0.1"), "identity-reserved"),
        (node("cp1", "10.0.2.15", control_plane=True), "identity-reserved"),
        (node("cp1", "10.0.0.1", VIP, control_plane=True), "identity-reserved"),
        (node("cp1", VIP, control_plane=True, advertised=VIP), "identity-reserved"),
        (node("cp1", "10.0.0.1", "10.0.0.2", control_plane=True), "identity-reserved"),
        (node("cp1", "10.0.0.2", control_plane=True, advertised="10.0.0.1"), "identity-reserved"),
        (node("cp2", "10.0.0.2", "cp1", control_plane=True), "identity-reserved"),
        (node("w1"), "node-ip-wrong"),
        *(
            (node("w1", "10.0.0.7", name), "node-ip-wrong")
            for name in ["*.example.com", "a b", "a,b", "10.1", "010.0.0.8", "fe80::1%eth0", " w2", "é"]
        ),
        (node("w1", *(f"10.1.{n // 200}.{n % 200}" for n in range(256))), "node-ip-wrong"),
        (node("w" * 64, "10.0.0.7"), "node-name-invalid"),
        (node("10.1", "10.0.0.7"), "node-name-invalid"),
    ],
)
def test_one_nodes_report(candidate, expected):
    assert outcome(candidate) == {candidate.name: expected}


def test_of_two_nodes_that_report_one_address_neither_wins_even_if_only_one_is_chosen():
    nodes = node("a", "10.0.0.7"), node("b", "10.0.0.7"), node("c", "10.0.0.8")
    assert outcome(*nodes) == {"a": "identity-taken", "b": "identity-taken", "c": ["10.0.0.8"]}
    assert outcome(*nodes, chosen={"a"}) == {"a": "identity-taken"}


def test_a_node_keeps_its_name_against_another_that_reports_it():
    assert outcome(node("a", "10.0.0.7"), node("b", "10.0.0.8", "a")) == {
        "a": ["10.0.0.7"],
        "b": "identity-taken",
    }


def test_a_worker_does_not_get_the_address_of_an_api_server_that_is_down():
    down = node("cp3", "10.0.2.15", control_plane=True, advertised="10.0.0.3")
    assert outcome(down, node("w1", "10.0.0.3"))["w1"] == "identity-taken"


def test_without_node_restriction_a_role_proves_nothing():
    nodes = node("cp1", "10.0.0.1", control_plane=True), node("w1", "10.0.0.7")
    assert outcome(*nodes, forgeable=True) == {"cp1": "node-restriction-off", "w1": ["10.0.0.7"]}


@pytest.mark.parametrize(
    ("asking", "listed", "closing", "expected"),
    [
        (node("w1", "10.0.0.7"), None, "Close.", None),
        (
            node("cp1", "10.0.0.1", control_plane=True),
            None,
            "",
            "run: kubejoin binding set --ip=10.0.0.1 cp1",
        ),
        (node("cp1", "10.0.0.1", control_plane=True), None, "Close.", "--ip=10.0.0.1 cp1`. Close."),
        (node("cp1", "10.0.0.1", control_plane=True), ["10.0.0.1"], "Close.", "Close."),
        (node("cp1", "10.0.0.1", control_plane=True), ["10.0.0.1"], "", "the approver's --reserve"),
        (
            node("cp1", "10.0.2.15", control_plane=True, advertised="10.0.0.1"),
            ["10.0.2.15"],
            "",
            "--ip=10.0.2.15 --ip=10.0.0.1 cp1",
        ),
        (node("cp1", VIP, control_plane=True), ["10.0.0.1", VIP], "", "kubejoin repair --node-ip IP"),
        (node("w1", "10.0.0.1"), None, "", "kubejoin binding set --ip IP w1"),
    ],
)
def test_the_fix_for_a_held_csr_with_an_api_servers_identity(asking, listed, closing, expected):
    binding = listed and Binding(asking.name, SubjectAltNames.of(listed))
    fix = fix_for_held("csr-1", asking, asking.reported, binding, RESERVED, closing)
    assert expected in fix if expected else fix == ""


def test_bindings_stay_and_keep_what_they_hold():
    nodes = node("a", "10.0.0.9"), node("b", "10.0.0.7"), node("c", "10.0.0.5")
    expected = {"a": "kept", "b": "identity-taken", "c": "binding-unreadable"}
    assert outcome(*nodes, bound=[("a", "10.0.0.7")], unreadable=["c"]) == expected


NAMES = ["cp1", "a", "b", "c", "10.0.0.7"]
ADDRESSES = ["10.0.0.1", "10.0.0.2", "10.0.0.7", "10.0.0.8", "10.0.0.9", "fd00::7", VIP]
NODES = st.builds(
    lambda name, reported, role, advertised: node(name, *reported, control_plane=role, advertised=advertised),
    st.sampled_from(NAMES),
    st.lists(st.sampled_from([*ADDRESSES, *NAMES, "api.example.com"]), max_size=2),
    st.booleans(),
    st.none() | st.sampled_from(ADDRESSES),
)


@given(st.lists(NODES, max_size=4, unique_by=lambda each: each.name), st.sampled_from(ADDRESSES))
def test_nothing_is_given_twice_and_no_worker_gets_an_api_servers_identity(nodes, taken):
    made = plan(*nodes, bound=[("old", taken)])
    assert sorted([*made.new, *made.kept, *made.skipped]) == sorted(each.name for each in nodes)
    held = [taken, *(name for binding in made.new.values() for name in binding.holds)]
    assert len(held) == len(set(held))
    for each in (each for each in nodes if each.name in made.new):
        binding = made.new[each.name]
        assert Binding.of(binding.config_map()) == binding
        off_limits = RESERVED.shared if each.is_control_plane else RESERVED.api_servers
        assert set(binding.holds).isdisjoint(off_limits.texts())
        assert len(set(binding.listed.ips) & set(RESERVED.hosts.ips)) <= 1


@pytest.mark.parametrize(
    ("endpoint", "hosts", "control_planes", "is_shared"),
    [
        ("10.0.0.1", ["10.0.0.1"], ["cp1"], False),
        ("cp1", ["10.0.0.1"], ["cp1"], False),
        ("10.0.0.1", ["10.0.0.1", "10.0.0.2"], ["cp1", "cp2"], False),
        (VIP, ["10.0.0.1"], ["cp1"], True),
        ("api.example.com", ["10.0.0.1"], ["cp1"], True),
        (VIP, [VIP], ["cp1", "cp2"], True),
        ("10.0.0.1", ["10.0.0.1"], [], True),
    ],
)
def test_an_endpoint_is_shared_unless_it_is_one_hosts_own(endpoint, hosts, control_planes, is_shared):
    shared = truly_shared(SubjectAltNames.of([endpoint]), SubjectAltNames.of(hosts), control_planes)
    assert shared.texts() == [endpoint] * is_shared


@pytest.mark.parametrize(
    "text",
    [
        "# ours\nkind: KubeletConfiguration\nmaxPods: 50 # few\n",
        "# ours\nserverTLSBootstrap: false\nmaxPods: 50",
        "maxPods: 50\r\nserverTLSBootstrap: no\r\n",
        '{"maxPods": 50, "serverTLSBootstrap": false}',
        "  maxPods: 50\n  cpuCFSQuotaPeriod: 100ms\n",
        "---\nmaxPods: 50\n...\n",
        '"serverTLSBootstrap":\n  false\nmaxPods: 50\n',
        "maxPods: 50\nnote: |\n  serverTLSBootstrap: true\nother:\n  serverTLSBootstrap: true\n",
    ],
)
def test_only_the_one_setting_changes(text):
    rest = {key: value for key, value in yaml.safe_load(text).items() if key != "serverTLSBootstrap"}
    on = with_serving_certs(text, True)
    assert yaml.safe_load(on) == rest | {"serverTLSBootstrap": True}
    assert on.count("#") == text.count("#")
    assert with_serving_certs(on, True) == on
    assert yaml.safe_load(with_serving_certs(on, False)) == rest


def test_an_endpoint_that_is_a_hosts_own_goes_only_to_a_node_with_the_role():
    endpoint = SubjectAltNames.of(["10.0.0.1"])
    reserved = replace(RESERVED, endpoints=endpoint, control_planes=frozenset({"cp1"}))
    assert reserved.own_to("cp1", endpoint).texts() == ["cp1", "10.0.0.1"]
    assert not reserved.own_to("w1", endpoint)


@pytest.mark.parametrize(
    ("further", "fix"),
    [
        ("10.0.0.9", "binding set --ip=10.0.0.7 --ip=10.0.0.8 --ip=10.0.0.9 --dns=w1.example.com w1"),
        ("10.0.0.1", "leave its binding as it is."),
        ("10.0.0.20", "leave its binding as it is."),
    ],
)
def test_the_advice_for_an_outgrown_binding_loses_nothing_and_adds_nothing_of_anothers(further, fix):
    held = Binding("w1", SubjectAltNames.of(["w1.example.com", "10.0.0.7", "10.0.0.8"]))
    around = Surroundings([node("w1", "10.0.0.7", further), node("w2", "10.0.0.20")], RESERVED)
    assert plan_import(around, Bindings({"w1": held}, {}, {}), ["w1"]).outgrown["w1"].fix.endswith(fix)
