"""A kubelet and a Krustlet on one machine."""

import shlex
from dataclasses import replace

import pytest
from support.aging import approving
from support.cli import files_under, into, kubejoin, new_name, trusting
from support.node import CLIENT

from kubejoin.commands.agents import Scope, chosen, merged
from kubejoin.commands.local import Agent
from kubejoin.findings import Report


class Host:
    def __init__(self, cluster, root):
        self.cluster, self.root = cluster, root
        self.names = {profile: new_name(profile) for profile in ("kubelet", "krustlet")}

    def line(self, profile, name=None):
        target = ["join", self.cluster.endpoint, *trusting(self.cluster), "--profile", profile]
        return [*target, *into(self.root, name or self.names[profile])]

    def join(self, profile, *more):
        if profile == "krustlet":
            return approving(self.cluster, *self.line(profile), *more).succeeded()
        return kubejoin(*self.line(profile), "--serving-cert=never", *more).succeeded()

    def run(self, *words, **options):
        return kubejoin(*words, "--root", self.root, **options)


@pytest.fixture
def host(cluster, tmp_path):
    return Host(cluster, tmp_path / "root")


@pytest.mark.parametrize(("first", "second"), [("kubelet", "krustlet"), ("krustlet", "kubelet")])
def test_each_joins_renews_and_leaves_without_touching_the_other(host, first, second):
    host.join(first)
    host.run("renew", "--install-timer").succeeded()
    alone = files_under(host.root)
    insisting = ["--force"] if second == "krustlet" else []
    kubejoin(*host.line(second, host.names[first]), *insisting).failed("node-name-taken")
    assert "second-agent" in host.run("leave", "--profile", second).succeeded().causes

    host.join(second)
    host.run("renew", "--install-timer").succeeded()
    unit = (host.root / f"etc/systemd/system/kubejoin-renew-{second}.service").read_text()
    assert f'"--profile" "{second}"' in unit
    for profile, name in host.names.items():
        assert host.run("status", "--profile", profile).succeeded().result["node_name"] == name
    both = files_under(host.root)
    assert "--profile kubelet or --profile krustlet" in host.run("leave").failed("second-agent", 2)["fix"]
    host.run("repair", host.cluster.endpoint).failed("second-agent", 2)
    assert files_under(host.root) == both

    leave = host.run("leave", "--dry-run", "--profile", first).succeeded().result["leave_command"]
    assert leave in host.run("leave", "--dry-run", "--profile", first, output=None).succeeded().out
    assert kubejoin(*shlex.split(leave)[1:]).succeeded().result["node_name"] == host.names[first]
    seconds = {path: data for path, data in both.items() if path not in alone and "/backups/" not in path}
    assert files_under(host.root) == seconds
    assert host.run("status").succeeded().result["node_name"] == host.names[second]
    host.run("leave").succeeded()
    assert files_under(host.root) == {} and not (host.root / "var/lib/kubejoin").exists()


def test_without_a_profile_neither_hides_the_other(host, tmp_path):
    host.join("kubelet")
    host.join("krustlet")
    text = host.run("status", output=None).succeeded().out
    assert all(name in text for name in host.names.values())
    renewed = approving(host.cluster, "renew", "--force", "--root", host.root).succeeded().result
    assert (renewed["renewed"], renewed["others"][0]["renewed"]) == (["client"], ["client", "serving"])

    (host.root / "etc/krustlet/config/krustlet.key").unlink()
    metrics = tmp_path / "kubejoin.prom"
    fix = host.run("status", "--metrics-file", metrics).failed("credential-file-broken")["fix"]
    assert fix.endswith("--profile krustlet")
    assert host.run("doctor", "node").failed("credential-file-broken")["fix"] == fix
    assert 'kubejoin_ok 1\nkubejoin_ok{profile="krustlet"} 0\n' in metrics.read_text()
    for _ in range(2):
        host.run("status", "--profile=krustlet", "--metrics-file", metrics).failed("credential-file-broken")
    assert all("krustlet" in line for line in metrics.read_text().splitlines() if not line.startswith("#"))
    assert sorted(tmp_path.iterdir()) == [metrics, host.root]
    host.run("status", "--profile=kubelet").succeeded()
    host.run("renew").failed("credential-file-broken")
    approving(host.cluster, "repair", "--root", host.root).succeeded()

    (host.root / CLIENT).unlink()
    assert "--profile kubelet" in host.run("status").failed("credential-file-broken")["fix"]
    (host.root / "var/lib/kubejoin/record.json").write_text("{}")
    host.run("status").failed("record-unreadable")
    host.run("leave", "--profile=krustlet").succeeded()


def test_an_agent_that_another_tool_joined_is_named_and_left_alone(host):
    host.join("kubelet")
    (host.root / "var/lib/kubejoin/record.json").unlink()
    (host.root / CLIENT).unlink()
    before = files_under(host.root)
    host.join("krustlet")
    host.run("status", "--profile=kubelet").failed("credential-file-broken")
    for command in ("status", "renew", "leave"):
        outcome = host.run(command).succeeded()
        assert outcome.result["node_name"] == host.names["krustlet"] and "second-agent" in outcome.causes
    assert files_under(host.root) == before


def test_a_kubelet_that_is_forced_over_a_krustlet_takes_its_name_and_leaves_first(host):
    host.names["kubelet"] = host.names["krustlet"]
    host.join("krustlet")
    before = files_under(host.root)
    assert "node-name-taken" in host.join("kubelet", "--force").causes
    renewed = host.run("renew", "--force").succeeded()
    assert "others" not in renewed.result and "second-agent" in renewed.causes
    advice = host.run("leave", "--dry-run", "--profile=krustlet", output=None).succeeded().out
    assert "stays" in advice and "kubectl" not in advice
    host.run("leave").succeeded()
    assert files_under(host.root) == before


KUBELET, KRUSTLET = Agent("kubelet", True, True, "a"), Agent("krustlet", True, True, "b")


@pytest.mark.parametrize(
    ("kubelet", "krustlet", "ours", "one"),
    [
        ({}, {}, "ab", "ab"),
        ({"is_ours": False}, {"is_ours": False}, "a", "a"),
        ({"is_ours": False}, {}, "b", "b"),
        ({}, {"forced_over": "a"}, "ba", "b"),
        ({}, {"forced_over": "one-that-left"}, "ab", "ab"),
        ({"forced_over": "b"}, {"forced_over": "a"}, "ab", "ab"),
    ],
)
def test_which_agents_a_command_without_a_profile_is_about(kubelet, krustlet, ours, one):
    agents = [replace(KUBELET, **kubelet), replace(KRUSTLET, **krustlet)]
    names = ["".join(agent.node_name for agent in chosen(agents, scope)) for scope in Scope]
    assert names == [ours, one, one]


def test_after_a_reset_the_kubelets_record_matters_only_to_leave():
    agents = [
        Agent("kubelet", is_ours=True, has_joined=False),
        Agent("krustlet", is_ours=True, has_joined=True),
    ]
    assert [chosen(agents, scope) for scope in (Scope.OURS, Scope.ONE)] == [agents[1:]] * 2
    assert chosen(agents, Scope.UNDO) == agents


@pytest.mark.parametrize(("codes", "code"), [((0, 0), 0), ((0, 3), 3), ((3, 1), 1), ((1, 0), 1)])
def test_the_worse_exit_code_counts(codes, code):
    assert merged([("", Report({}, (), each)) for each in codes]).exit_code == code
