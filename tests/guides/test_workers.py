"""The guides about workers, followed in turn on one cluster that kubeadm made. The tests run in order."""

import re
import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import yaml
from support import checkout_image, cloud_init
from support.admin import admin
from support.cli import kubejoin, trusting
from support.guides import Guide, quoted
from support.metrics_server import is_verified, scrape
from support.promtool import RULES_FOLDER

from kubejoin.lab import POD_GREETING, KubeadmCluster, wait_for

pytestmark = [pytest.mark.root, pytest.mark.timeout(900)]

PROMETHEUS = ["prometheus", "prometheus-node-exporter"]
IMAGE = {"IMAGE": checkout_image.IMAGE}
METRICS_SERVER = "/apis/apps/v1/namespaces/kube-system/deployments/metrics-server"


@pytest.fixture(scope="module")
def site():
    with ExitStack() as stack:
        cluster = stack.enter_context(KubeadmCluster(name="cp-1", packages=PROMETHEUS))
        cluster.host.write("/var/tmp/kubejoin.tar", checkout_image.archive())
        cluster.host.import_images("/var/tmp/kubejoin.tar")
        desk = stack.enter_context(cluster.worker("workstation", packages=PROMETHEUS))
        desk.run("systemctl", "stop", "kubelet", "containerd", check=True)
        desk.write("/root/.kube/config", cluster.host.path("/etc/kubernetes/admin.conf").read_text())
        nodes = {"cp-1": cluster.host}
        for name in ("worker-1", "worker-2"):
            nodes[name] = stack.enter_context(cluster.worker(name, resolvable=True, packages=PROMETHEUS))
            nodes[name].run("kubeadm", "join", cluster.node_endpoint, *trusting(cluster), check=True)
        for name in nodes:
            cluster.wait_ready(name)
        cluster.run_pod("hello", "worker-2")
        yield SimpleNamespace(cluster=cluster, desk=desk, nodes=nodes, stack=stack)


def containers(machine):
    """Each running container's id and process. A restart, even of a static pod, changes them."""
    return {tuple(line.split()) for line in machine.ctr("tasks", "list").splitlines() if "RUNNING" in line}


def bindings(site):
    return {
        each["node"]: each for each in admin(site.cluster, "binding", "list").succeeded().result["bindings"]
    }


def node_names(listing):
    """The first column of the tables that a step printed."""
    return {line.split()[0] for line in listing.stdout.splitlines() if line.strip()}


def test_kubectl_logs_and_metrics_server(site):
    guide, cluster, desk, nodes = Guide("kubectl-logs.md"), site.cluster, site.desk, site.nodes
    error = quoted("kubectl-logs.md", "text").splitlines()[0].replace("10.0.0.21", nodes["worker-2"].ip)
    assert error in desk.run("kubectl", "logs", "hello").stderr
    assert all("CERTIFICATE_VERIFY_FAILED" in scrape(cluster, each).stderr for each in nodes.values())
    before = {name: containers(machine) for name, machine in nodes.items()}
    assert [len(each) for each in before.values()] == [8, 0, 2]

    listed = guide.run("1. On your workstation: prepare the cluster", desk)
    assert "[approver-absent]" in listed.stdout + listed.stderr and not bindings(site)
    assert all(re.search(rf"^{name} .* {each.ip} ", listed.stdout, re.M) for name, each in nodes.items())
    guide.run("2. On your workstation: deploy the approver", desk, values=IMAGE, timeout=360)
    assert {name: each["ips"] for name, each in bindings(site).items()} == {
        name: [each.ip] for name, each in nodes.items()
    }
    for machine in nodes.values():
        guide.run("3. On every node, as root: replace the certificate", machine)
        assert is_verified(cluster, machine)
    checked = guide.run("4. On your workstation: check the result", desk).stdout
    assert re.search(r"^ok +nodes", checked, re.M) and "serving-cert-self-signed" not in checked
    assert '"outcome": "approve"' in checked
    assert POD_GREETING in desk.run("kubectl", "logs", "hello").stdout
    assert all(before[name] <= containers(machine) for name, machine in nodes.items())

    flags = ["--cert-dir=/tmp", "--kubelet-insecure-tls", "--metric-resolution=15s"]
    create = "create deployment metrics-server --namespace=kube-system --image=none --replicas=0 --"
    cluster.kubectl(*create.split(), *flags)
    guide.run("5. On your workstation: make metrics-server verify kubelets", desk)
    [container] = cluster.api("GET", METRICS_SERVER)["spec"]["template"]["spec"]["containers"]
    assert container["command"] == [flags[0], flags[2]]
    assert guide.not_run() == []


def test_monitoring(site):
    """The workstation is the Prometheus server too."""
    guide, desk, nodes, host = Guide("monitoring.md"), site.desk, site.nodes, site.cluster.host
    for machine in nodes.values():
        machine.run("systemctl", "start", "prometheus-node-exporter", check=True)
    exporters = {
        "job_name": "node",
        "static_configs": [{"targets": [f"{m.ip}:9100" for m in nodes.values()]}],
    }
    config = {"global": {"scrape_interval": "3s", "evaluation_interval": "3s"}, "scrape_configs": [exporters]}
    desk.write("/etc/prometheus/prometheus.yml", yaml.safe_dump(config))
    desk.run(
        "chown", "-R", "prometheus", "/var/lib/prometheus", check=True
    )  # The lab keeps no owners in /var.
    desk.run("systemctl", "start", "prometheus", check=True)

    def query(expression):
        return desk.run("promtool", "query", "instant", "http://localhost:9090", expression).stdout

    for machine in nodes.values():
        guide.run("1. On every node, as root: export its metrics", machine)
    guide.run("2. On one control-plane host, as root: export the cluster's metrics", host)
    assert host.run("systemctl", "is-active", "kubejoin-cluster.timer").stdout == "active\n"

    added = yaml.safe_load(quoted("monitoring.md", "yaml").replace("10.0.0.10", host.ip))
    added["scrape_configs"].append(exporters)
    desk.write("/etc/prometheus/prometheus.yml", yaml.safe_dump(config | added))
    shutil.copytree(RULES_FOLDER, desk.path("/monitoring"))
    wait_for(lambda: "=> 1" in query("up"), "Prometheus to start")
    loaded = guide.run("3. On the Prometheus server, as root: load the alert rules", desk)
    assert "3 rule files found" in loaded.stdout

    def values():
        printed = guide.run("4. On the Prometheus server: check the result", desk).stdout
        return sorted(re.findall(r"^kubejoin_(\w+)\{.*\} => (\d+)", printed, re.M))

    expected = [("approver_leader", "1"), ("cluster_ok", "1"), *[("ok", "1")] * len(nodes)]
    wait_for(lambda: values() == expected, "every source to be scraped")
    wait_for(lambda: not query("ALERTS").strip(), "a healthy cluster to raise no alert")

    broken = nodes["worker-2"]
    broken.run("systemctl", "stop", "kubelet", check=True)
    broken.run("systemctl", "start", "kubejoin-renew.service")
    host.run("systemctl", "start", "kubejoin-cluster.service", check=True)
    for alert in (f'KubejoinNodeBroken",instance="{broken.ip}:9100', "KubejoinClusterError"):
        wait_for(lambda alert=alert: "pending" in query(f'ALERTS{{alertname="{alert}"}}'), alert)
    desk.run("systemctl", "stop", "prometheus", check=True)
    assert guide.not_run() == []


def test_autoscaling(site):
    guide, cluster, desk = Guide("autoscaling.md"), site.cluster, site.desk
    group = {
        name: site.stack.enter_context(cloud_init.image(cluster, name)) for name in ("web-1", "web-2", "db-1")
    }
    guide.run("1. On your workstation: deploy the approver", desk, values=IMAGE, timeout=360)
    # The API server is on the lab's one subnet, so the command refuses that and prints what to give instead.
    create = "2. On your workstation: create the user data"
    refused = guide.run(create, desk, values={"10.0.8.0/22": "10.200.0.0/24"}, exit_code=1)
    guide.run(create, desk, values={"10.0.8.0/22": re.search(r"--allow-cidr ([\d./,]+)", refused.stderr)[1]})
    assert desk.path("/user-data").stat().st_mode & 0o077 == 0
    data = desk.path("/user-data").read_text()

    for name, machine in group.items():
        status = "error" if name == "db-1" else "done"
        assert f"status: {status}" in cloud_init.first_boot(machine, data, name).stdout, cloud_init.output(
            machine
        )
        cloud_init.check_secrecy(machine, data)
    stranger = group.pop("db-1")
    assert "[csr-denied]" in guide.run("If it does not work", stranger, exit_code=1).stdout
    stranger.power_off()
    for name in group:
        cloud_init.check_verified(cluster, name)
    check = "4. On your workstation: check the result"
    listed = guide.run(check, desk)
    assert {*group, "db-1"} & node_names(listed) == {*group} and "pool web (2 of 50)" in listed.stdout

    group.pop("web-2").power_off()
    guide.run("5. On your workstation: scale in", desk)
    wait_for(lambda: "pool web (1 of 50)" in guide.run(check, desk).stdout, "the place to be freed")
    site.nodes |= group
    assert guide.not_run() == []


def test_retiring_nodes(site):
    """kubejoin joined web-1 and kubeadm worker-1. worker-2 dies with a pod on it."""
    guide, cluster, desk, nodes = Guide("retire-a-node.md"), site.cluster, site.desk, site.nodes
    remove = "3. On your workstation: remove the node from the cluster"
    nodes["worker-2"].power_off()
    assert set(bindings(site)) == {"cp-1", "web-1", "worker-1", "worker-2"}
    for block, name in enumerate(("web-1", "worker-1")):
        machine, values = nodes[name], {"worker-7": name}
        guide.run("1. On your workstation: drain the node", desk, values=values)
        assert cluster.api("GET", f"/api/v1/nodes/{name}")["spec"]["unschedulable"]
        guide.run("2. On the node, as root: undo the join", machine, block)
        assert machine.run("systemctl", "is-active", "kubelet").stdout == "inactive\n"
        assert "kubejoin" not in machine.run("systemctl", "list-timers", "--all").stdout
        left = machine.run(
            "grep", "-rls", "PRIVATE KEY", "/var/lib/kubelet", "/var/lib/kubejoin", "/etc/kubernetes"
        )
        assert left.stdout == ""
        kubejoin("status", on=machine).failed("node-not-joined")
        guide.run(remove, desk, values=values)

    def is_dead():
        conditions = cluster.api("GET", "/api/v1/nodes/worker-2")["status"]["conditions"]
        return all(each["status"] == "Unknown" for each in conditions)

    wait_for(is_dead, "the Node to be given up", 120)
    guide.run(remove, desk, values={"worker-7": "worker-2"})
    assert node_names(guide.run("4. On your workstation: check the result", desk)) & {*nodes} == {"cp-1"}
    # The pool's token has outlived its member, and a new machine can have a retired node's name and address.
    assert "pool web (0 of 50)" in desk.run("kubejoin", "token", "list").stdout
    admin(
        cluster, "token", "create", "--node=worker-2", "--ip", nodes["worker-2"].ip, "--dry-run"
    ).succeeded()
    assert guide.not_run() == []
