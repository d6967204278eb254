"""Real ansible-core on its local connection, with the documented playbook, against a real cluster and approver."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.approver import Site
from support.cli import files_under, kubejoin
from support.node import SERVING, sans, user_of
from support.plays import PAGE, TOKEN, Folders

from kubejoin.lab import CAKind, ControlPlane


@pytest.fixture(scope="module")
def site():
    with ControlPlane(ca=CAKind.ECDSA) as cluster:
        yield Site(cluster)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, site):
    return Folders(tmp_path_factory.mktemp("fleet"), site.cluster)


def test_check_mode_then_a_rollout_then_nothing(fleet, site):
    hosts = {"Web1": "192.0.2.11", "web2": "192.0.2.12"}
    fleet.join(hosts, "--check").ended(Web1="changed", web2="changed")
    assert site.admin("binding", "list").result["bindings"] == []
    assert not (fleet.folder / "Web1").exists()

    with site.running():
        fleet.join(hosts).ended(Web1="changed", web2="changed")
    assert user_of(site.cluster, fleet.folder / "Web1") == "system:node:web1"
    assert sans(fleet.folder / "web2" / SERVING) == {"web2", "192.0.2.12"}
    assert site.admin("token", "list").result["tokens"] == []

    before = files_under(fleet.folder / "web2")
    played = fleet.join(hosts | {"web3": "192.0.2.12"}).ended(Web1="ok", web2="ok", web3="failed")
    assert played.message.startswith("[identity-taken]")
    assert files_under(fleet.folder / "web2") == before


def test_a_self_signed_node_is_repaired_by_the_join(fleet, site):
    root, hosts = fleet.self_signed("web5", "192.0.2.15"), {"web5": "192.0.2.15"}
    with site.running():
        fleet.join(hosts).ended(web5="changed")
    assert sans(root / SERVING) == {"web5", "192.0.2.15"}


def test_windows_hosts_are_refused_by_name(fleet):
    """Nothing is dialled, so the address is loopback's and no server is needed."""
    ways = {
        "winrm": ("winrm", None),
        "psrp": ("psrp", None),
        "ps": ("ssh", "powershell"),
        "cmd": ("ssh", "cmd"),
    }
    hosts = {
        name: {"ansible_host": "127.0.0.1", "ansible_connection": connection, "kubejoin_ips": ["192.0.2.9"]}
        | ({"ansible_shell_type": shell} if shell else {})
        for name, (connection, shell) in ways.items()
    }
    played = fleet.playbook("kubejoin.fleet.join", hosts, "-e", "kubejoin_serial=4")
    played.ended(**dict.fromkeys(hosts, "failed"))
    assert all("does not support Windows hosts" in message for message in played.messages.values())


@pytest.mark.parametrize("by_file", [False, True])
def test_the_cloud_init_snippet_joins_and_removes_its_secret(site, tmp_path, by_file):
    line = (
        re.search(r"kubejoin (token create .*) > user-data", PAGE)[1]
        .replace("7", "8" if by_file else "7")
        .split()
    )
    more = ["--discovery-file", tmp_path / "file"] if by_file else []
    printed = (
        kubejoin(*line, *more, "--kubeconfig", site.cluster.admin_kubeconfig, output=None).succeeded().out
    )
    assert printed.startswith("#cloud-config\n")
    config = yaml.safe_load(printed.replace("/run/", f"{tmp_path}/"))
    [secret], [argv] = config["write_files"], config["runcmd"]
    assert secret["permissions"] == "0600" and not TOKEN.search(" ".join(argv))
    Path(secret["path"]).write_text(secret["content"])
    environment = {
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "KUBEJOIN_ROOT": str(tmp_path / "node"),
    }
    with site.running():
        subprocess.run(argv, env=environment, check=True)
    assert user_of(site.cluster, tmp_path / "node") == f"system:node:{line[3]}"
    assert not Path(secret["path"]).exists()
