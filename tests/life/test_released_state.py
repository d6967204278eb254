"""Work that release 0.1.0 left waiting is finished by this one.

The sample never changes. It holds two nodes' files and the cluster's objects as that release wrote them, and
the throwaway CA of their lab cluster, because the names of pending keys follow from the CA. A second sample
holds three Krustlets of that cluster, whose records that release kept where the kubelet's is.
"""

import base64
import itertools
import json
import os
from contextlib import suppress
from pathlib import Path

import pytest
from cryptography import x509
from support.aging import approving
from support.approver import Site
from support.cli import files_under, into, kubejoin, trusting
from support.node import CLIENT, SERVING, certificate, user_of

from kubejoin.host import files
from kubejoin.host.root import Root
from kubejoin.lab import CA, ControlPlane, wait_for
from kubejoin.run import Run
from kubejoin.systems.registry import ledger_of

SAMPLE = json.loads((Path(__file__).parent / "samples/waiting-format-1.json").read_text())
KRUSTLETS = json.loads((Path(__file__).parent / "samples/krustlet-format-1.json").read_text())
CLIENT_CSR, SERVING_CSR = SAMPLE["csrs"]


@pytest.fixture(scope="module")
def site():
    ca = CA.load(SAMPLE["ca"]["certificate"].encode(), SAMPLE["ca"]["key"].encode())
    with ControlPlane(ca=ca) as cluster:
        site = Site(cluster)
        site.admin("cluster", "prepare")
        for each in SAMPLE["objects"]:
            cluster.kubectl("create", "-f", "-", input=json.dumps(each))
        yield site


def lay_out(cluster, files, root):
    def filled(text):
        text = text.replace('"uid": 0', f'"uid": {os.getuid()}').replace('"gid": 0', f'"gid": {os.getgid()}')
        return text.replace("@ROOT@", str(root)).replace("@URL@", cluster.url)

    for relative, entry in files.items():
        (path := root / relative).parent.mkdir(parents=True, exist_ok=True)
        if "link" in entry:
            path.symlink_to(filled(entry["link"]))
        else:
            path.write_text(filled(entry["text"]))
            path.chmod(int(entry["mode"], 8))


def restore(cluster, name, csr, root):
    lay_out(cluster, SAMPLE["nodes"][name], root)
    who = [f"--as={csr['spec']['username']}", *(f"--as-group={group}" for group in csr["spec"]["groups"])]
    cluster.kubectl("create", "--validate=false", "-f", "-", *who, input=json.dumps(csr))


def key_of(csr):
    return x509.load_pem_x509_csr(base64.b64decode(csr["spec"]["request"])).public_key()


def filed_like(cluster, csr):
    same = [each for each in cluster.csrs() if each["spec"]["username"] == csr["spec"]["username"]]
    return [each["metadata"]["name"] for each in same]


def test_a_record_and_a_waiting_serving_csr(site, tmp_path):
    cluster, name = site.cluster, SERVING_CSR["metadata"]["name"]
    restore(cluster, "joined", SERVING_CSR, tmp_path)
    assert kubejoin("status", "--root", tmp_path).succeeded().result["joined_by"] == "kubejoin"
    cluster.approve(name)
    kubejoin("repair", "--serving-cert=always", "--node-ip=192.0.2.77", "--root", tmp_path).succeeded()
    assert certificate(tmp_path / SERVING).public_key() == key_of(SERVING_CSR)
    assert filed_like(cluster, SERVING_CSR) == [name]
    kubejoin("leave", "--root", tmp_path).succeeded()
    assert files_under(tmp_path) == {}


def test_a_binding_and_a_waiting_client_csr(site, tmp_path):
    cluster, token = site.cluster, SAMPLE["token"]
    restore(cluster, "bound", CLIENT_CSR, tmp_path)
    info = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
    wait_for(lambda: f"jws-kubeconfig-{token[:6]}" in cluster.api("GET", info)["data"], "the signature")
    line = ["join", cluster.endpoint, "--token", token, "--discovery-token-ca-cert-hash", cluster.pin]
    with site.running():
        kubejoin(*line, "--node-name=bound", "--node-ip=192.0.2.78", "--root", tmp_path).succeeded()
    assert certificate(tmp_path / CLIENT).public_key() == key_of(CLIENT_CSR)
    assert filed_like(cluster, CLIENT_CSR) == [CLIENT_CSR["metadata"]["name"]]
    assert user_of(cluster, tmp_path) == "system:node:bound"


def test_a_released_timer_gains_the_run_at_boot(site, tmp_path):
    lay_out(site.cluster, KRUSTLETS["alone"], tmp_path)
    line = ["renew", "--install-timer", "--root", tmp_path]
    assert [kubejoin(*line).succeeded().result["changed"] for _ in range(2)] == [True, False]
    units = sorted(path.name for path in (tmp_path / "etc/systemd/system").glob("kubejoin*"))
    assert units == ["kubejoin-renew-boot.service", "kubejoin-renew.service", "kubejoin-renew.timer"]
    kubejoin("leave", "--root", tmp_path).succeeded()
    assert files_under(tmp_path) == {}


def test_a_krustlets_record_and_timer_when_a_kubelet_joins_beside_it(site, tmp_path):
    cluster, root = site.cluster, ("--root", tmp_path)
    lay_out(cluster, KRUSTLETS["alone"], tmp_path)
    before = files_under(tmp_path)
    status = kubejoin("status", *root).succeeded().result
    assert (status["node_name"], status["joined_by"], "others" in status) == ("lone-wasi", "kubejoin", False)
    assert kubejoin("leave", "--dry-run", *root).succeeded().result["node_name"] == "lone-wasi"
    assert files_under(tmp_path) == before

    kubejoin(
        "join", cluster.endpoint, *trusting(cluster), "--serving-cert=never", *into(tmp_path)
    ).succeeded()
    kubejoin("renew", "--install-timer", "--profile=kubelet", *root).succeeded()
    timer = "etc/systemd/system/kubejoin-renew.service"
    assert files_under(tmp_path)[timer] == before[timer]
    assert approving(cluster, "renew", "--force", "--profile=krustlet", *root).succeeded().result["renewed"]
    kubejoin("leave", "--profile=krustlet", *root).succeeded()
    assert not (tmp_path / timer).exists() and (tmp_path / timer).with_stem("kubejoin-renew-kubelet").exists()
    assert kubejoin("status", *root).succeeded().result["profile"] == "kubelet"
    kubejoin("leave", *root).succeeded()
    assert files_under(tmp_path) == {}


@pytest.mark.parametrize("order", [("kubelet", "krustlet"), ("krustlet", "kubelet")])
def test_a_krustlet_that_was_forced_over_a_kubelets_record(site, tmp_path, order):
    root = ("--root", tmp_path)
    lay_out(site.cluster, KRUSTLETS["forced"], tmp_path)
    status = kubejoin("status", *root).succeeded().result
    names = {each["profile"]: each["node_name"] for each in (status, *status["others"])}
    assert names == {"kubelet": "old-kubelet", "krustlet": "old-wasi"}
    assert "etc/krustlet/config/krustlet.key" in str(
        kubejoin("leave", "--dry-run", "--profile=krustlet", *root).succeeded().result["restored"]
    )
    for profile in order:
        assert (
            kubejoin("renew", "--profile", profile, *root).succeeded().result["node_name"] == names[profile]
        )
        assert (
            kubejoin("leave", "--profile", profile, *root).succeeded().result["node_name"] == names[profile]
        )
    assert files_under(tmp_path) == {
        "etc/krustlet/config/krustlet.key": b"an earlier key\n",
        "var/lib/kubelet/config.yaml": b"maxPods: 7\n",
    }


def test_each_plain_leave_undoes_the_latest_of_the_forced_joins(site, tmp_path):
    root = ("--root", tmp_path)
    lay_out(site.cluster, KRUSTLETS["forced"], tmp_path)
    assert kubejoin("status", *root).succeeded().result["node_name"] == "old-wasi"
    assert kubejoin("renew", *root).succeeded().result["node_name"] == "old-wasi"
    for name in ("old-wasi", "old-kubelet"):
        assert kubejoin("leave", *root).succeeded().result["node_name"] == name


def test_the_records_are_separated_whole_wherever_that_is_cut_short(site, tmp_path, monkeypatch):
    def whole(root):
        ledgers = [ledger_of(Root(root), profile) for profile in ("kubelet", "krustlet")]
        return [(record := ledger.load(), ledger.originals(record)) for ledger in ledgers]

    def separate(root):
        with ledger_of(Root(root), "kubelet").lock(Run(5)):
            pass

    def failing(state):
        if next(calls) == last:
            raise InterruptedError
        apply(state)

    apply = files.apply
    for last in itertools.count():
        lay_out(site.cluster, KRUSTLETS["forced"], root := tmp_path / str(last))
        before, calls = whole(root), itertools.count()
        with monkeypatch.context() as patch, suppress(InterruptedError):
            patch.setattr(files, "apply", failing)
            separate(root)
            break
        assert whole(root) == before
        separate(root)
        assert whole(root) == before
        assert not list(root.glob("var/lib/kubejoin/private/backups/krustlet*"))
    assert last >= 3 and whole(root) == before
    assert "krustlet" not in (root / "var/lib/kubejoin/record.json").read_text()


def test_a_krustlets_join_that_waited_goes_on_with_its_keys(site, tmp_path):
    cluster = site.cluster
    lay_out(cluster, KRUSTLETS["waiting"], tmp_path)
    (key,) = (path.read_bytes() for path in tmp_path.rglob("serving*.key"))
    assert kubejoin("leave", "--dry-run", "--profile=krustlet", "--root", tmp_path).causes == ["second-agent"]
    line = [
        "join",
        cluster.endpoint,
        *trusting(cluster),
        "--profile=krustlet",
        *into(tmp_path, "waiting-wasi"),
    ]
    approving(cluster, *line).succeeded()
    assert (tmp_path / "etc/krustlet/config/krustlet.key").read_bytes() == key
    assert list(files_under(tmp_path / "var/lib/kubejoin")) == ["krustlet/record.json"]
