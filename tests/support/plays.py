"""Real ansible-core with the collection installed, on this host or on a lab machine that has SSH."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from kubejoin.lab import SSH_PACKAGES, CAKind, ControlPlane
from support.approver import Site
from support.cli import kubejoin, trusting

PROJECT = Path(__file__).parents[2]
PAGE = (PROJECT / "docs/fleets.md").read_text()
TOKEN = re.compile(r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b")
PASSWORD = "a test's password"
_BIN = Path(sys.executable).parent
_RECAP = re.compile(r"^(\S+) +: ok=\d+ +changed=(\d+) +unreachable=(\d+) +failed=(\d+)", re.M)


@dataclass
class Played:
    """`hosts` has how each host ended. One that the play never reached is not in it."""

    said: str

    def __post_init__(self):
        assert not TOKEN.search(self.said), self.said
        assert "Traceback" not in self.said, self.said
        self.hosts = {
            name: "unreachable"
            if int(lost)
            else "failed"
            if int(failed)
            else "changed"
            if int(changed)
            else "ok"
            for name, changed, lost, failed in _RECAP.findall(self.said)
        }

    def ended(self, **hosts):
        assert self.hosts == hosts, self.said[-6000:]
        return self

    @property
    def messages(self):
        """Those of the tasks that failed, by host."""
        failures = re.finditer(r"^fatal: \[(\S+)\].*?=> ", self.said, re.M)
        return {each[1]: json.JSONDecoder().raw_decode(self.said, each.end())[0]["msg"] for each in failures}

    @property
    def message(self):
        [message] = self.messages.values()
        return message


class Controller:
    """Its files are in `folder`, which a lab machine sees too."""

    def __init__(self, folder, kubeconfig, machine=None):
        self.folder, self.machine = folder, machine
        self.env = {
            "PATH": f"{_BIN}:{'/usr/sbin:/usr/bin' if machine else os.environ['PATH']}",
            "LANG": "C.UTF-8",
            "HOME": str(folder),
            "KUBECONFIG": str(kubeconfig),
            "KUBEJOIN_TIMEOUT": "60s",
            "ANSIBLE_HOST_KEY_CHECKING": "false",
            "ANSIBLE_SSH_CONTROL_PATH_DIR": "/run/ansible",
        } | ({} if machine else {"ANSIBLE_REMOTE_TMP": str(folder / "tmp")})
        *install, collection = re.search(r"ansible-galaxy .*", PAGE)[0].split()
        assert "installed successfully" in self.run(*install, PROJECT / collection)

    def run(self, program, *words, env=None):
        argv, env = [_BIN / program, *words], self.env | (env or {})
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        if self.machine:
            return self.machine.popen(*argv, env=env, **streams).communicate("", timeout=280)[0]
        return subprocess.run(argv, env=env, input="", check=False, **streams).stdout

    def inventory(self, hosts):
        """`hosts` has each one's variables. They are the group `workers`."""
        (path := self.folder / "hosts.yml").write_text(
            yaml.safe_dump({"workers": {"hosts": hosts}}, sort_keys=False)
        )
        return path

    def playbook(self, playbook, hosts, *flags, env=None):
        words = ["-vvvv", "-i", self.inventory(hosts), "-e", "kubejoin_hosts=workers", playbook, *flags]
        return Played(self.run("ansible-playbook", *words, env=env))

    def play(self, play, hosts, *flags, env=None):
        (self.folder / "play.yml").write_text(json.dumps([play]))
        return self.playbook(self.folder / "play.yml", hosts, *flags, env=env)


class Folders(Controller):
    """Each host is a folder. Its kubejoin is a wrapper that notes the arguments and variables it gets."""

    def __init__(self, folder, cluster):
        super().__init__(folder, cluster.admin_kubeconfig)
        self.cluster, self._seen, wrapper = cluster, folder / "seen", folder / "wrapper"
        wrapper.write_text(f'#!/bin/sh\n(echo "$@"; env) >> {self._seen}\nexec kubejoin "$@"\n')
        wrapper.chmod(0o755)
        self._seen.touch()
        self._here = {"root": f"{folder}/{{{{ inventory_hostname }}}}", "executable": str(wrapper)}

    def join(self, addresses, *flags, **options):
        """The documented play, with its first task alone."""
        play = documented_play("join") | {"become": False, "serial": 0}
        play["tasks"] = play["tasks"][:1]
        play["tasks"][0]["kubejoin.fleet.join"] |= options
        return self._local(play, {name: {"node_ip": ip} for name, ip in addresses.items()}, *flags)

    def task(self, task, host, /, *flags, **options):
        play = {"hosts": "workers", "gather_facts": False, "tasks": [{f"kubejoin.fleet.{task}": options}]}
        return self._local(play, {host: {}}, *flags)

    def self_signed(self, name, ip):
        """A node that joined with a plain token, and has no binding and no signed serving certificate."""
        root, cluster = self.folder / name, self.cluster
        identity = ["--root", root, "--node-name", name, "--node-ip", ip, "--serving-cert=never"]
        kubejoin("join", cluster.endpoint, *trusting(cluster), *identity).succeeded()
        return root

    def _local(self, play, hosts, *flags):
        [task] = play["tasks"]
        [module] = (key for key in task if key.startswith("kubejoin.fleet."))
        task[module] = self._here | task[module]
        played = self.play(play, hosts, "--connection=local", *flags)
        assert not TOKEN.search(self._seen.read_text())
        return played


def documented_play(task):
    """The first play in docs/fleets.md that has this task."""
    blocks = re.findall(r"```yaml\n(.*?)```", PAGE, re.S)
    return yaml.safe_load(next(block for block in blocks if f"kubejoin.fleet.{task}:" in block))[0]


def ssh_machine(cluster, name):
    return cluster.worker(name, packages=SSH_PACKAGES, resolvable=True)


@contextmanager
def ssh_controller(cluster, folder):
    """A controller on the cluster's own network, with a key that `open_to` lets in."""
    config = yaml.safe_load(cluster.admin_kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://{cluster.node_endpoint}"
    (folder / "admin.conf").write_text(yaml.safe_dump(config))
    with ssh_machine(cluster, "controller") as machine:
        machine.run("systemctl", "stop", "kubelet", "containerd", check=True)
        machine.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key", check=True)
        yield Controller(folder, folder / "admin.conf", machine)


@contextmanager
def ssh_site(folder):
    """A cluster that verifies kubelets, with its approver running, and a controller for it."""
    with ControlPlane(network=True, ca=CAKind.ECDSA) as cluster:
        site = Site(cluster)
        with site.running(), ssh_controller(cluster, folder) as controller:
            yield site, controller


def open_to(controller, machine, *, requiretty=False, passwords=False):
    """Give a machine sshd and a user who may use sudo, and return its variables for the inventory."""
    machine.run("useradd", "--create-home", "deploy", check=True)
    machine.run("chmod", "o+x", "/root", check=True)  # The Python that the lab shares may be below it.
    machine.run("chpasswd", input=f"deploy:{PASSWORD}\n", check=True)
    rules = "Defaults requiretty\n" * requiretty + f"deploy ALL=(ALL) {'NOPASSWD:' * (not passwords)} ALL\n"
    machine.write("/etc/sudoers.d/deploy", rules).chmod(0o440)
    if passwords:
        login = {"ansible_password": PASSWORD, "ansible_become_password": PASSWORD}
    else:
        machine.write("/home/deploy/.ssh/authorized_keys", (controller.folder / "key.pub").read_text())
        login = {"ansible_private_key_file": str(controller.folder / "key")}
    machine.run("systemctl", "enable", "--now", "ssh", check=True)
    options = {"kubejoin_ips": [machine.ip], "kubejoin_timeout": "90s"}
    return {"ansible_host": machine.ip, "ansible_user": "deploy", **login, **options}


def traces_of_a_token(machine):
    """The files of Ansible's that are left, and the lines with a token in the journal, where sudo logs."""
    left = machine.run("find", "/home/deploy/.ansible", "-type", "f").stdout.split()
    journal = machine.run("journalctl", "--output=cat", "--all", check=True).stdout
    assert "COMMAND=" in journal
    return [*left, *(line for line in journal.splitlines() if TOKEN.search(line))]
