"""Lab machines that boot with Debian's cloud-init. A NoCloud seed stands in for a cloud's metadata service."""

from contextlib import contextmanager

import yaml

from kubejoin.lab import wait_for
from support.plays import TOKEN

SEED = "/var/lib/cloud/seed/nocloud"
# With this one source it dials no metadata service. The rest is the lab's to set up, or is not installed.
SETTINGS = """\
datasource_list: [ NoCloud ]
network: {config: disabled}
growpart: {mode: "off"}
resize_rootfs: false
locale: false
ssh_genkeytypes: []
"""
STAGES = ("cloud-init-local", "cloud-init", "cloud-config", "cloud-final")


@contextmanager
def image(cluster, name):
    with cluster.worker(name, packages=["cloud-init"]) as machine:
        machine.write("/etc/cloud/cloud.cfg.d/90-lab.cfg", SETTINGS)
        machine.run("systemctl", "enable", *STAGES, check=True)
        yield machine


def first_boot(machine, data, hostname="instance"):
    """What `cloud-init status` says once it has finished."""
    machine.write(f"{SEED}/meta-data", yaml.safe_dump({"instance-id": "i-1", "local-hostname": hostname}))
    machine.write(f"{SEED}/user-data", data).chmod(0o600)
    assert (
        "Valid"
        in machine.run("cloud-init", "schema", "--config-file", f"{SEED}/user-data", check=True).stdout
    )
    return boot(machine)


def boot(machine):
    machine.reboot()
    return machine.run("cloud-init", "status", "--wait", "--long")


def output(machine):
    return machine.path("/var/log/cloud-init-output.log").read_text()


def check_secrecy(machine, data):
    """The token's file is gone, no log has the token, and no other user can read cloud-init's copies."""
    assert not machine.path(yaml.safe_load(data)["write_files"][0]["path"]).exists()
    token = TOKEN.search(data)[0]
    assert token not in machine.run("journalctl", "--all", check=True).stdout
    assert machine.run("grep", "-rlF", token, "/var/log", "/etc", "/var/lib/kubejoin").stdout == ""
    search = ["grep", "-rlF", "--devices=skip", token, "/var/lib/cloud", "/run"]
    assert machine.run(*search).stdout
    assert machine.run("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", *search).stdout == ""


def check_verified(cluster, name):
    cluster.wait_ready(name)
    health = f"--raw=/api/v1/nodes/{name}/proxy/healthz"
    wait_for(lambda: cluster.kubectl("get", health, check=False).stdout == "ok", f"{name} to be verified")
