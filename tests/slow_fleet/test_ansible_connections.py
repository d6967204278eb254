"""A join and a leave over each kind of connection, from one lab machine to another."""

import pytest
from support.cli import new_name
from support.plays import TOKEN, open_to, ssh_machine, ssh_site, traces_of_a_token

pytestmark = pytest.mark.root

PARAMIKO = {"ansible_connection": "paramiko"}
# The inventory's variables, how the host is set up, and a sign in the log that it was that connection.
WAYS = {
    "key": ({}, {}, "EXEC ssh "),
    "pipelining": ({"ansible_pipelining": True}, {}, "EXEC ssh "),
    "requiretty": ({}, {"requiretty": True}, " -tt "),
    "forced-terminal": ({"ansible_ssh_extra_args": "-tt"}, {"requiretty": True}, " -tt "),
    "no-sftp": ({"ansible_ssh_transfer_method": "piped"}, {}, "dd of="),
    "sshpass": ({"ansible_ssh_password_mechanism": "sshpass"}, {"passwords": True}, "EXEC sshpass"),
    "askpass": ({"ansible_ssh_password_mechanism": "ssh_askpass"}, {"passwords": True}, "via ansible, key"),
    "paramiko": (PARAMIKO, {}, "PARAMIKO"),
    "paramiko-passwords": (PARAMIKO, {"passwords": True, "requiretty": True}, "PARAMIKO"),
}
# The host's kubejoin. It notes every command line, and Ansible's files, at the moment that it starts.
WITNESS = """\
#!/bin/sh
(ps -eww -o args; env; find /home/deploy/.ansible -type f -exec cat {} +) >> /var/tmp/seen 2>&1
exec /usr/bin/kubejoin "$@"
"""


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    with ssh_site(tmp_path_factory.mktemp("connections")) as pair:
        yield pair


@pytest.fixture
def site(both):
    return both[0]


@pytest.fixture
def controller(both):
    return both[1]


@pytest.fixture
def host(site):
    with ssh_machine(site.cluster, new_name("web")) as machine:
        yield machine


@pytest.mark.parametrize("way", WAYS)
def test_a_host_joins_and_leaves_and_the_token_is_nowhere(way, site, controller, host):
    variables, setup, sign = WAYS[way]
    hosts = {host.name: open_to(controller, host, **setup) | variables}
    host.write("/usr/local/bin/kubejoin", WITNESS).chmod(0o755)
    log = controller.folder / f"{way}.log"
    careless = {"ANSIBLE_KEEP_REMOTE_FILES": "1", "ANSIBLE_LOG_PATH": str(log)}

    played = controller.playbook("kubejoin.fleet.join", hosts, env=careless).ended(**{host.name: "changed"})
    assert sign in played.said
    site.cluster.kubectl("get", f"--raw=/api/v1/nodes/{host.name}/proxy/healthz")
    seen = host.path("/var/tmp/seen").read_text()
    assert "--token-file=-" in seen and not TOKEN.search(seen + log.read_text())
    assert traces_of_a_token(host) == []
    assert not [path for path in (controller.folder / ".ansible/tmp").rglob("*") if path.is_file()]
    assert site.admin("token", "list").result["tokens"] == []

    controller.playbook("kubejoin.fleet.leave", hosts).ended(**{host.name: "changed"})
    assert site.cluster.api("GET", f"/api/v1/nodes/{host.name}", check=False)["code"] == 404


def test_what_keeps_kubejoin_from_running_is_named_and_nothing_is_created(site, controller, host):
    variables = open_to(controller, host, requiretty=True)

    def message(**more):
        played = controller.playbook("kubejoin.fleet.join", {host.name: variables | more})
        return played.ended(**{host.name: "failed"}).message

    missing = message(kubejoin_executable="/opt/kubejoin")
    assert "/opt/kubejoin: not found" in missing and "`executable`" in missing
    no_terminal = message(ansible_ssh_use_tty=False)
    assert "must have a tty" in no_terminal and "`become`" in no_terminal
    assert "`controller_executable`" in message(kubejoin_controller_executable="/opt/kubejoin")
    assert host.name not in [each["node"] for each in site.admin("binding", "list").result["bindings"]]


def test_a_user_without_become_is_told_so(controller, host):
    hosts = {host.name: open_to(controller, host)}
    controller.playbook("kubejoin.fleet.join", hosts).ended(**{host.name: "changed"})
    for playbook in ("join", "repair", "timer", "leave"):
        for flags in ([], ["--check"]):
            played = controller.playbook(
                f"kubejoin.fleet.{playbook}", hosts, "-e", "ansible_become=false", *flags
            )
            assert "`become: true`" in played.ended(**{host.name: "failed"}).message


def test_a_become_user_who_is_no_administrator_gets_the_token_by_no_file(controller, host):
    host.run("useradd", "--create-home", "builder", check=True)
    variables = open_to(controller, host) | {
        "ansible_become_user": "builder",
        "kubejoin_root": "/home/builder/n",
    }
    played = controller.playbook("kubejoin.fleet.join", {host.name: variables | PARAMIKO})
    assert "`become_user`" in played.ended(**{host.name: "failed"}).message
    played = controller.playbook("kubejoin.fleet.join", {host.name: variables}).ended(
        **{host.name: "changed"}
    )
    assert " PUT " not in played.said
    assert host.path("/home/builder/n/etc/kubernetes/kubelet.conf").exists()
