"""Every command that talks to a cluster, at a round trip of 2 s and with its default deadline."""

from contextlib import ExitStack
from datetime import UTC, datetime

from support.aging import EXPIRED, FolderNode
from support.cli import NODE_IP, finish, running, trusting
from support.network import Link, kubeconfig_through
from support.node import CLIENT, SERVING, sans


def test_every_command_works(site, tmp_path):
    cluster = site.cluster
    with Link(cluster.endpoint) as link, site.running(f"--allow-cidr={NODE_IP}/32"):
        sound, due, expired = (FolderNode(cluster, tmp_path / name, link.endpoint) for name in "abc")
        due.client(0.8)
        expired.client(EXPIRED)
        doomed, request = cluster.token(), site.serving("slow-0", "slow-0")
        site.admin("binding", "set", "slow-3", "--ip=192.0.2.3")
        bound = site.bound("slow-1", "192.0.2.1")["token"]
        admin = ["--kubeconfig", kubeconfig_through(link, cluster.admin_kubeconfig, tmp_path / "admin.conf")]
        way_in = [link.endpoint, *trusting(cluster), "--node-name=slow-4", "--node-ip", NODE_IP]
        commands = {
            "join": [
                *(
                    "join",
                    link.endpoint,
                    *trusting(cluster, bound),
                    "--node-name=slow-1",
                    "--node-ip=192.0.2.1",
                ),
                *("--root", tmp_path / "new", "--serving-cert=always"),
            ],
            "doctor join": ["doctor", "join", *way_in, "--root", tmp_path / "none"],
            "ca": ["ca", link.endpoint, "--discovery-token-ca-cert-hash", cluster.pin],
            "status": ["status", "--root", sound.root],
            "doctor node": ["doctor", "node", "--root", sound.root],
            "renew": ["renew", "--root", due.root],
            "repair": ["repair", "--root", expired.root, "--token", expired.token],
            "cluster prepare": ["cluster", "prepare", *admin],
            "doctor cluster": ["doctor", "cluster", *admin],
            "token create": ["token", "create", "--node=slow-2", "--ip=192.0.2.2", *admin],
            "token list": ["token", "list", *admin],
            "token delete": ["token", "delete", doomed, *admin],
            "binding set": ["binding", "set", "slow-5", "--ip=192.0.2.5", *admin],
            "binding list": ["binding", "list", *admin],
            "binding delete": ["binding", "delete", "slow-3", *admin],
            "approver check": ["approver", "check", request, *admin],
            "approver run": ["approver", "run", "--once", *admin],
        }
        link.round_trip = 2.0
        with ExitStack() as stack:
            processes = {name: stack.enter_context(running(*words)) for name, words in commands.items()}
            outcomes = {name: finish(process, seconds=240) for name, process in processes.items()}
    assert {name: each.out for name, each in outcomes.items() if each.code} == {}
    assert "api-server-down" not in "".join(each.out + each.err for each in outcomes.values())
    assert sans(tmp_path / "new" / SERVING) == {"slow-1", "192.0.2.1"}
    assert outcomes["status"].result["accepted"] and outcomes["renew"].result["renewed"] == ["client"]
    assert expired.certificate(CLIENT).not_valid_after_utc > datetime.now(UTC)
