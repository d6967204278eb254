import json
from dataclasses import replace
from pathlib import Path

import pytest
from support.admin import CLUSTER_ROLE_BINDINGS, admin, created, paste, token_ids

import kubejoin
from kubejoin.cluster.binding import COLLECTION, Binding, binding_path
from kubejoin.cluster.intent import Intent
from kubejoin.cluster.rbac import RoleSet
from kubejoin.cluster.rights import bound_openings, open_bootstrap
from kubejoin.findings import Failure
from kubejoin.kube.admin import connect_admin
from kubejoin.lab.errors import wait_for
from kubejoin.run import Run

NODE_CLIENT = "system:certificates.k8s.io:certificatesigningrequests:nodeclient"


def bound(cluster, node, *ips, **flags):
    options = kubejoin.TokenOptions(kubeconfig=cluster.admin_kubeconfig, node=node, ips=ips, **flags)
    return kubejoin.create_token(options)


def refusal(report):
    assert report.exit_code == 1
    return report.findings[0].cause


def binding_of(cluster, node):
    return Binding.of(cluster.api("GET", binding_path(node)))


def grant(role, kind, name):
    subjects = [{"kind": kind, "name": name}]
    return {
        "metadata": {"name": "open"},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": subjects,
    }


def test_format_1_opens():
    binding = Binding.of(json.loads(Path(__file__).with_name("binding-v1.json").read_text()))
    assert binding.names.texts() == ["worker-7", "worker-7.example.com", "10.0.0.17", "fd00::17"]
    assert (binding.token_id, binding.replace, binding.key[:8]) == ("abcdef", True, "9f86d081")
    assert Binding.of(binding.config_map()) == binding


def test_format_1_opens_with_its_token_and_an_intent():
    sample = json.loads(Path(__file__).with_name("binding-v1-token.json").read_text())
    binding = Binding.of(sample)
    assert (binding.serial, binding.expires.isoformat()) == ("0123456789abcdef", "2030-01-31T12:00:00+00:00")
    assert Intent.of(sample).holds == ("worker-7", "10.0.0.18", "token ghijkl")
    for key, text in binding.config_map()["data"].items():
        assert json.loads(text) == json.loads(sample["data"][key])


def test_a_bound_token_may_ask_and_is_not_approved_by_kubernetes(kubeadm, tmp_path):
    flags = [
        "--node",
        "One",
        "--ip",
        "192.0.2.1,192.0.2.2",
        "--ip",
        "2001:db8::1",
        "--dns",
        "one.example.com",
    ]
    made = admin(kubeadm, "token", "create", *flags).succeeded()
    line, token = made.result["join_command"], made.result["token"]
    assert line.endswith(
        "--node-name one --node-ip 192.0.2.1,2001:db8::1 --san one.example.com --san 192.0.2.2"
    )
    assert {"plain-tokens-approved", "approver-absent"} <= set(made.causes)
    assert (binding_of(kubeadm, "one").token_id, binding_of(kubeadm, "one").key) == (token[:6], "")
    listed = admin(kubeadm, "token", "list").result["tokens"]
    assert [each["id"] for each in listed if each["node"] == "one"] == [token[:6]]

    paste(line, "--root", tmp_path, "--timeout", "2s").failed("client-csr-unapproved", 3)
    (csr,) = (each for each in kubeadm.csrs() if each["spec"]["username"].endswith(token[:6]))
    kubeadm.approve(csr["metadata"]["name"])
    joined = paste(line, "--root", tmp_path, "--serving-cert", "never").succeeded()
    assert "kubelet-config-missing" not in joined.causes


def test_a_second_token_takes_the_place_of_the_first_until_it_is_spent(kubeadm):
    first, second = (bound(kubeadm, "two", "192.0.2.20").result["token"][:6] for _ in range(2))
    assert token_ids(kubeadm) & {first, second} == {second}
    kubeadm.api("PUT", binding_path("two"), replace(binding_of(kubeadm, "two"), key="ab").config_map())
    assert refusal(bound(kubeadm, "two", "192.0.2.20")) == "node-name-taken"
    assert bound(kubeadm, "two", "192.0.2.20", replace=True).ok
    assert (binding_of(kubeadm, "two").key, binding_of(kubeadm, "two").replace) == ("", True)


def test_what_is_not_the_nodes_to_have_is_refused(kubeadm):
    assert bound(kubeadm, "three", "192.0.2.30", dns=["shared.example.com"]).ok
    before = token_ids(kubeadm)
    with created(kubeadm, "/api/v1/nodes", {"metadata": {"name": "joined"}}):
        assert refusal(bound(kubeadm, "joined", "192.0.2.31")) == "node-name-taken"
    assert refusal(bound(kubeadm, "four", "192.0.2.30")) == "identity-taken"
    assert refusal(bound(kubeadm, "four", "192.0.2.31", dns=["three"])) == "identity-taken"
    assert refusal(bound(kubeadm, "shared.example.com", "192.0.2.31")) == "identity-taken"
    assert refusal(bound(kubeadm, "four", "10.96.0.10")) == "identity-reserved"
    assert refusal(bound(kubeadm, "kubernetes", "192.0.2.31")) == "identity-reserved"
    plain = ["system:bootstrappers:kubeadm:default-node-token"]
    assert refusal(bound(kubeadm, "four", "192.0.2.31", groups=plain)) == "bound-token-unsafe"
    assert token_ids(kubeadm) == before


def test_a_grant_to_all_tokens_is_named(kubeadm):
    def unsafe():
        report = bound(kubeadm, "five", "192.0.2.50", dry_run=True)
        return None if report.ok else report.findings[0]

    with created(kubeadm, CLUSTER_ROLE_BINDINGS, grant(NODE_CLIENT, "Group", "system:bootstrappers")):
        finding = wait_for(unsafe, "the grant to count")
    assert finding.cause == "bound-token-unsafe"
    assert finding.fix.endswith("kubectl delete clusterrolebinding open")
    wait_for(lambda: not unsafe(), "the grant to lapse")


def test_set_list_and_delete(kubeadm):
    def listed(node):
        (found,) = (b for b in admin(kubeadm, "binding", "list").result["bindings"] if b["node"] == node)
        return found["ips"], found["token_id"], found["state"]

    token_id = bound(kubeadm, "six", "192.0.2.60").result["token"][:6]
    admin(kubeadm, "binding", "set", "six", "--ip", "192.0.2.61").succeeded()
    admin(kubeadm, "binding", "set", "seven", "--ip", "192.0.2.61").failed("identity-taken")
    admin(kubeadm, "binding", "set", "seven", "--ip", "192.0.2.60").succeeded()
    assert listed("six") == (["192.0.2.61"], token_id, "waiting")
    assert listed("seven") == (["192.0.2.60"], "", "no-token")

    deleted = admin(kubeadm, "binding", "delete", "absent", "six", "seven")
    deleted.failed("binding-missing")
    assert deleted.result["deleted"] == ["six", "seven"]
    assert token_id not in token_ids(kubeadm)


def test_a_binding_of_a_later_format_is_kept_until_it_is_deleted(kubeadm):
    assert bound(kubeadm, "eight", "192.0.2.80").ok
    kubeadm.api("PATCH", f"{COLLECTION}/node.eight", {"data": {"binding.json": '{"version": 2}'}})
    assert admin(kubeadm, "binding", "list").succeeded().causes == ["binding-unreadable"]
    assert refusal(bound(kubeadm, "eight", "192.0.2.80", replace=True)) == "binding-unreadable"
    admin(kubeadm, "binding", "delete", "eight").succeeded()


def test_a_clash_that_exists_is_reported_until_it_is_corrected(kubeadm):
    def clashes(*words):
        return [
            each["summary"] for each in admin(kubeadm, *words).findings if each["cause"] == "identity-taken"
        ]

    admin(kubeadm, "binding", "set", "nine", "--ip", "192.0.2.90").succeeded()
    kubeadm.api("POST", COLLECTION, Binding("ten", binding_of(kubeadm, "nine").listed).config_map())
    said = ["The bindings of nine and ten each hold 192.0.2.90."]
    assert clashes("binding", "list") == clashes("doctor", "cluster") == said
    admin(kubeadm, "binding", "set", "ten", "--ip", "192.0.2.91").succeeded()
    assert clashes("binding", "list") == []


def test_a_config_map_that_is_no_binding_is_not_overwritten(kubeadm):
    admin(kubeadm, "binding", "set", "eleven", "--ip", "192.0.2.92").succeeded()
    with created(kubeadm, COLLECTION, {"metadata": {"name": "node.twelve"}}):
        admin(kubeadm, "binding", "set", "twelve", "--ip", "192.0.2.93").failed("binding-unreadable")


def test_open_bootstrap_names_kubeadms_grant_and_does_not_guess(kubeadm, tmp_path):
    with connect_admin(kubejoin.AdminOptions(kubeconfig=kubeadm.admin_kubeconfig), Run(30)) as api:
        assert ["kubeadm:node-autoapprove-bootstrap" in each for each in open_bootstrap(api)] == [True]
    weak = tmp_path / "weak"
    weak.write_text(kubeadm.admin_kubeconfig.read_text())
    user = kubeadm.kubectl("config", "view", "-o", "jsonpath={.users[0].name}").stdout
    kubeadm.kubectl("config", "set", f"users.{user}.act-as", "nobody", kubeconfig=weak)
    with connect_admin(kubejoin.AdminOptions(kubeconfig=weak), Run(30)) as api, pytest.raises(Failure):
        open_bootstrap(api)


@pytest.mark.parametrize(
    ("rule", "subject", "opens"),
    [
        ({}, ("Group", "system:bootstrappers:any"), True),
        ({}, ("User", "system:bootstrap:abcdef"), True),
        ({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}, ("Group", "system:authenticated"), True),
        ({"resources": ["*/nodeclient"]}, ("Group", "system:bootstrappers"), True),
        ({}, ("Group", "system:masters"), False),
        ({"resources": ["certificatesigningrequests"]}, ("Group", "system:bootstrappers"), False),
        ({"resourceNames": ["one"]}, ("Group", "system:bootstrappers"), False),
        ({"verbs": ["get"]}, ("Group", "system:bootstrappers"), False),
    ],
)
@pytest.mark.parametrize("role", ["member", "aggregate"])
def test_which_grants_open_bootstrap(rule, subject, opens, role):
    usual = {
        "verbs": ["create"],
        "apiGroups": ["certificates.k8s.io"],
        "resources": ["certificatesigningrequests/nodeclient"],
    }
    selector = {"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "c", "operator": "DoesNotExist"}]}
    roles = [
        {"metadata": {"name": "aggregate"}, "aggregationRule": {"clusterRoleSelectors": [selector]}},
        {"metadata": {"name": "member", "labels": {"a": "b"}}, "rules": [usual | rule]},
    ]
    assert bool(bound_openings(RoleSet(roles, [grant(role, *subject)]))) == opens
