"""The life of a control plane that a real `kubeadm init` made. The tests share it, and each leaves it working."""

import base64
import json

import pytest
import yaml
from cryptography import x509
from support.aging import approving
from support.cli import kubejoin, trusting
from support.control_plane import (
    CAS,
    COMPONENTS,
    HostFiles,
    add_learner,
    admin_kubectl,
    days_left,
    line_for,
    members,
    new_host,
    pids,
    served,
)
from support.doctor import printed, warned

from kubejoin.lab import POD_GREETING, KubeadmCluster, wait_for

pytestmark = [pytest.mark.root, pytest.mark.timeout(600)]

PORTS = {"apiserver": 6443, "etcd/server": 2379, "etcd/peer": 2380}


@pytest.fixture(scope="module")
def kubeadm():
    # ECDSA keys are quick to make and to check. The tests of three hosts have kubeadm's usual RSA.
    with KubeadmCluster(cluster_configuration={"encryptionAlgorithm": "ECDSA-P256"}) as cluster:
        kubejoin("repair", "--control-plane", on=cluster.host).succeeded()
        yield cluster


@pytest.fixture
def run(kubeadm):
    return lambda *words, **options: kubejoin(*words, on=kubeadm.host, **options)


@pytest.fixture
def files(kubeadm):
    return HostFiles(kubeadm.host.path)


def kubeadms_days_left(cluster):
    report = json.loads(cluster.kubeadm("certs", "check-expiration", "-o", "json").stdout)
    rows = [*report["certificates"], *report["certificateAuthorities"]]
    return {row["name"]: row["residualTime"] // 86400 for row in rows}


def test_doctor_alone_examines_the_host_and_its_cluster(kubeadm, run):
    def has_caught_up():
        info = kubeadm.api("GET", "/api/v1/namespaces/kube-public/configmaps/cluster-info")["data"]
        clients = [each for each in kubeadm.csrs() if each["spec"]["signerName"].endswith("client-kubelet")]
        return len(info) > 1 and all(each["status"].get("certificate") for each in clients)

    wait_for(has_caught_up, "the controller manager's first signatures", 60)
    result = run("doctor").succeeded().result
    assert (result["kind"], result["works"], result["unchecked"]) == ("control-plane", True, [])
    assert len(result["node"]["components"]) == 4 and len(result["cluster"]["nodes"]) == 1


def test_certificates_near_their_end_are_seen_and_renewed(kubeadm, run, files):
    host = kubeadm.host
    assert run("status").succeeded().findings == []
    files.age(3)
    host.write("/root/.kube/config", host.path("/etc/kubernetes/admin.conf").read_text())
    before, processes = files.all(), pids(host)

    status = run("status", "--metrics-file", "/var/tmp/metrics").succeeded()
    listed = {each["name"]: each["seconds_left"] // 86400 for each in status.result["control_plane"]}
    assert listed == kubeadms_days_left(kubeadm) and len(listed) == 14
    assert set(status.causes) == {"api-cert-expired", "control-plane-cert-expired", "certificate-not-loaded"}
    assert {each["fix"] for each in status.findings} == {"Run: kubejoin renew --control-plane"}
    metrics = host.path("/var/tmp/metrics").read_text()
    end = int(files.certificate("apiserver").not_valid_after_utc.timestamp())
    assert f'kubejoin_certificate_expiry_timestamp_seconds{{certificate="apiserver"}} {end}\n' in metrics
    assert 'kubejoin_component_outdated{component="kube-scheduler"} 1\n' in metrics
    assert run("doctor", "node").succeeded().result["checks"][-1]["status"] == "warning"

    for words in (["renew"], ["repair"], ["renew", "--control-plane", "--dry-run"]):
        run(*words).succeeded()
    assert (files.all(), pids(host)) == (before, processes)

    renewed = run("renew", "--control-plane", "--install-timer").succeeded()
    assert (
        renewed.causes == ["kubeconfig-copy-old"] and "/root/.kube/config" in renewed.findings[0]["summary"]
    )
    restarted = [name for name, pid in pids(host).items() if pid != processes[name]]
    assert restarted == renewed.result["restarted"] == ["kube-controller-manager", "kube-scheduler"]
    assert set(kubeadms_days_left(kubeadm).values()) == {364, 3649}
    assert all(served(host, port) == files.certificate(name) for name, port in PORTS.items())
    host.run("sh", "-c", renewed.findings[0]["fix"].partition("run: ")[2], check=True)
    again = run("renew", "--control-plane").succeeded()
    assert (again.result["changed"], again.findings) == (False, [])

    # The timer does the same with nobody there, also after a playbook has installed the plain one.
    run("renew", "--install-timer").succeeded()
    files.age(3, ["apiserver"])
    host.run("systemctl", "start", "kubejoin-renew.service", check=True)
    assert days_left(served(host, 6443)) > 364
    # The tests that follow reboot the host, and must find it as they left it.
    host.run(
        "systemctl", "disable", "--now", "kubejoin-renew.timer", "kubejoin-renew-boot.service", check=True
    )


def test_a_name_is_added_without_a_restart(kubeadm, run, files):
    processes, old = pids(kubeadm.host), files.certificate("apiserver")
    words = ["repair", "--control-plane", "--api-san", "API.example.com", "--api-san", "192.0.2.9"]
    run(*words).succeeded()

    def names(certificate):
        return {
            str(n.value)
            for n in certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        }

    assert names(served(kubeadm.host, 6443)) == names(old) | {"api.example.com", "192.0.2.9"}
    assert pids(kubeadm.host) == processes
    stored = kubeadm.api("GET", "/api/v1/namespaces/kube-system/configmaps/kubeadm-config")["data"]
    listed = yaml.safe_load(stored["ClusterConfiguration"])["apiServer"]
    assert listed["certSANs"] == ["127.0.0.1", "api.example.com", "192.0.2.9"] and listed["extraArgs"]
    assert not run(*words).succeeded().result["changed"]


def test_one_command_brings_back_a_host_on_which_every_certificate_has_expired(kubeadm, run, files):
    host = kubeadm.host
    files.age(-10)
    files.age_kubelet(-10)
    host.reboot()
    assert admin_kubectl(host, "get", "nodes", "--request-timeout=2s", check=False).returncode
    assert run("status").failed("api-cert-expired")["fix"] == "Run: kubejoin renew --control-plane"

    repaired = run("repair", "--control-plane").succeeded()
    # A client CSR needs only the new controller manager to take the lead. Nothing would approve a serving one.
    wait_for(
        lambda: all("certificate" in csr["status"] for csr in kubeadm.csrs()), "no CSR to be left waiting"
    )
    assert set(repaired.causes) <= {"kubeconfig-copy-old"}
    assert set(kubeadms_days_left(kubeadm).values()) == {364, 3649}
    assert " Ready " in admin_kubectl(host, "get", "nodes").stdout
    assert list(pids(host)) == list(COMPONENTS)
    assert admin_kubectl(host, "-n", "kube-system", "logs", f"etcd-{host.name}").stdout
    assert not run("repair", "--control-plane").succeeded().result["changed"]


def test_expired_cas_are_renewed_and_a_worker_that_was_off_comes_back(kubeadm, run, files):
    host = kubeadm.host
    with kubeadm.worker("w1") as worker:
        line = [kubeadm.node_endpoint, *trusting(kubeadm)]
        approving(kubeadm, "join", *line, "--serving-cert=always", on=worker).succeeded()
        expired = files.age_cas(-5)
        HostFiles(worker.path).trust(expired)
        worker.power_off()
        files.age(-5)
        files.age_kubelet(-5)
        host.reboot()
        old, before = {name: files.certificate(name) for name in CAS.values()}, files.all()
        run("renew", "--control-plane").failed("ca-expired")
        assert files.all() == before

        run("renew", "--control-plane", "--ca").succeeded()
        for name, earlier in old.items():
            later = files.certificate(name)
            assert (later.subject, later.public_key()) == (earlier.subject, earlier.public_key())
            assert list(later.extensions) == list(earlier.extensions)
        assert set(kubeadms_days_left(kubeadm).values()) == {364, 3649}
        ca = files.pki("ca.crt").read_text()
        assert (
            kubeadm.api("GET", "/api/v1/namespaces/default/configmaps/kube-root-ca.crt")["data"]["ca.crt"]
            == ca
        )
        assert {files.ca_in(name) for name in ("admin.conf", "kubelet.conf")} == {files.certificate("ca")}

        worker.power_on()
        assert kubejoin("status", on=worker).failed("ca-expired")["fix"] == "Run: kubejoin renew"
        kubejoin("renew", on=worker).succeeded()
        assert worker.path("/etc/kubernetes/pki/ca.crt").read_text() == ca
        kubeadm.run_pod("hello", "w1")
        assert (
            wait_for(lambda: kubeadm.kubectl("logs", "hello", check=False).stdout, "logs")
            == f"{POD_GREETING}\n"
        )

        # A live node is drained first, and the pin of ten years ago still admits the next one.
        refused = run("cluster", "remove-node", "w1").failed("node-not-drained")
        admin_kubectl(host, *refused["fix"].partition("run: kubectl ")[2].split(), "--force")
        assert run("cluster", "remove-node", "w1").succeeded().result["deleted"] == ["Node w1"]
        kubejoin("leave", on=worker).succeeded()
        worker.run("kubeadm", "join", *line, check=True)


def test_kubeadm_upgrades_the_host_afterwards(kubeadm, run):
    kubeadm.kubeadm("upgrade", "node", "--patches", kubeadm.PATCHES)
    kubeadm.host.run("systemctl", "restart", "kubelet", check=True)
    assert run("status").succeeded().result["serving_certificate"]["issuer"] == "CN=kubernetes"


def check_what_keeps_a_host_from_etcd(kubeadm, host, line):
    for port in ("2379", "2380"):
        rule = ("ipproto", "tcp", "dport", port, "prohibit")
        host.run("ip", "rule", "add", *rule, check=True)
        assert port in kubejoin("doctor", *line, on=host).failed("etcd-join-failed")["fix"]
        host.run("ip", "rule", "del", *rule, check=True)
    add_learner(kubeadm.host, host.ip)
    removal = printed(kubejoin(*line, on=host).failed("etcd-join-failed"))
    kubejoin(*removal[1:], on=kubeadm.host).succeeded()


def check_an_image_that_cannot_be_pulled(kubeadm, host, line):
    image, aside = (f"lab.invalid/{name}:v{kubeadm.version}" for name in ("kube-scheduler", "aside"))
    host.ctr("images", "tag", image, aside)
    host.ctr("images", "remove", image)
    assert image in warned(kubejoin("doctor", *line, on=host), "join-image-unavailable")["evidence"][0]
    assert kubejoin(*line, on=host).failed("join-image-unavailable")["fix"].endswith(f"pull {image}")
    host.ctr("images", "tag", aside, image)


def test_a_second_host_joins_a_bound_only_cluster_and_leaves_again(kubeadm, run):
    run("cluster", "prepare", "--bound-only").succeeded()
    admin_kubectl(kubeadm.host, "delete", "clusterrolebinding", "kubeadm:node-autoapprove-bootstrap")
    with new_host(kubeadm, "cp2") as second:
        line, requests = line_for(kubeadm, second), len(kubeadm.csrs())
        secret = f"/api/v1/namespaces/kube-system/secrets/kubejoin-certs-{line[3][:6]}"
        assert b"PRIVATE KEY" not in base64.b64decode(kubeadm.api("GET", secret)["data"]["ca.key"])
        other = run("token", "create", "--node=w9", "--ip=192.0.2.19").succeeded().result["token"]
        before = HostFiles(second.path).all()
        for token in (other, kubeadm.token()):
            kubejoin(*line, "--token", token, on=second).failed("control-plane-certs-missing")
        kubejoin(*line, "--certificate-key", "0" * 64, on=second).failed("control-plane-certs-missing")
        kubejoin(*line, "--node-name", "cp9", on=second).failed("node-name-mismatch")
        check_what_keeps_a_host_from_etcd(kubeadm, second, line)
        check_an_image_that_cannot_be_pulled(kubeadm, second, line)
        assert HostFiles(second.path).all() == before

        joined = kubejoin(*line, on=second).succeeded()
        assert (
            joined.findings == [] and line[line.index("--certificate-key") + 1] not in joined.out + joined.err
        )
        assert members(kubeadm.host) == {"control-plane": False, "cp2": False}
        assert kubeadm.api("GET", secret, check=False)["code"] == 404 and len(kubeadm.csrs()) == requests
        assert line[3][:6] not in [each["id"] for each in run("token", "list").result["tokens"]]
        assert admin_kubectl(second, "-n", "kube-system", "logs", "kube-apiserver-cp2").stdout
        assert not kubejoin(*line, on=second).succeeded().result["changed"]

        left = kubejoin("leave", "--control-plane", on=second).succeeded()
        assert left.result["deleted"] == ["etcd member cp2", "the binding of cp2", "Node cp2"]
        assert (members(kubeadm.host), pids(second)) == ({"control-plane": False}, {})
        assert HostFiles(second.path).all() == before


def test_the_last_host_does_not_leave(kubeadm, run, files):
    before = files.all()
    run("leave").failed("control-plane-host")
    assert (
        "last control-plane host" in run("leave", "--control-plane").failed("control-plane-host")["summary"]
    )
    run("cluster", "remove-node", kubeadm.host.name).failed("control-plane-host")
    assert files.all() == before
