"""A MicroK8s worker beside MicroK8s's own commands, in each release that differs."""

import socket

import pytest
from support import microk8s_scripts as scripts
from support import snap
from support.cli import files_under, into, kubejoin, new_name
from support.microk8s import KUBELET_ARGS
from support.node import sans
from support.servers import listening, relay

import kubejoin as library
from kubejoin.host import files
from kubejoin.lab.network import CONTROL_PLANE


def host(m, root, release):
    m.old_agent = snap.is_old(release)
    return snap.install_files(root, release)


def join(target, root, name=None):
    return kubejoin("join", target, "--worker", "--approve", *into(root, name or new_name()))


def assert_healthy(root):
    status = kubejoin("status", "--root", root).succeeded()
    assert status.result["accepted"] and status.result["profile"] == "microk8s"
    assert kubejoin("repair", "--root", root).succeeded().result["actions"] == []


@pytest.mark.parametrize(
    ("release", "tries"),
    [
        ("1.24", ["ca"]),
        ("1.24", ["ca", "ca"]),
        ("1.25", ["kubelet", "kubelet"]),
        ("1.27", ["proxy"]),
        ("1.34", ["ca"]),
        ("1.34", ["kubelet"]),
    ],
)
def test_a_host_where_microk8s_join_failed_joins_and_leaves(m, target, tmp_path, release, tries):
    data = host(m, tmp_path, release)
    key = (data / "certs/serviceaccount.key").read_bytes()
    for step in tries:
        scripts.join(m, data, release, "failed", fails_after=step)
    kubejoin("status", "--root", tmp_path).failed("node-not-joined")
    before = files_under(tmp_path)
    kubejoin("join", target, "--worker", "--dry-run", *into(tmp_path)).succeeded()
    assert files_under(tmp_path) == before

    join(target, tmp_path).succeeded()
    assert_healthy(tmp_path)
    kubejoin("leave", "--root", tmp_path).succeeded()
    scripts.assert_standalone(data, release)
    # A second failure overwrites the backup of the key, which is then lost.
    assert ((data / "certs/serviceaccount.key").read_bytes() == key) == (tries != ["ca", "ca"])


def test_a_failed_join_that_took_the_standalone_credentials_is_reported(m, target, tmp_path):
    scripts.join(m, host(m, tmp_path, "1.34"), "1.34", "failed", fails_after="kubeconfigs")
    (finding,) = join(target, tmp_path).succeeded().findings
    assert finding["cause"] == "leftover-state" and "microk8s leave" in finding["fix"]
    assert_healthy(tmp_path)


def test_a_repeated_kubelet_argument_keeps_every_value(m, target, tmp_path):
    data = host(m, tmp_path, "1.34")
    given = ["feature-gates=A=true", "node-labels=a=1", "feature-gates=B=true", "node-labels=b=2"]
    flags = [f"--kubelet-extra-arg={each}" for each in given]
    kubejoin("join", target, "--worker", *flags, *into(tmp_path)).succeeded()
    lines = (data / "args/kubelet").read_text().splitlines()
    assert [line for line in lines if "feature-gates" in line] == [f"--{each}" for each in given[::2]]
    (labels,) = (line for line in lines if line.startswith("--node-labels="))
    assert labels.endswith("=microk8s-worker,a=1,b=2")


def test_repair_gives_the_kubelet_a_new_address(m, target, tmp_path):
    data = host(m, tmp_path, "1.34")
    join(target, tmp_path).succeeded()
    kubejoin("repair", "--node-ip", "10.9.9.9", "--approve", "--root", tmp_path).succeeded()
    assert "--node-ip=10.9.9.9" in (data / "args/kubelet").read_text().splitlines()


class Killed(BaseException):
    pass


def test_a_join_over_a_failed_one_can_be_cut_short_at_any_write(m, tmp_path, monkeypatch):
    apply, left, cuts = files.apply, 0, 0

    def apply_until_killed(state):
        nonlocal left
        if snap.DATA in str(state.path) and (left := left - 1) == 0:
            raise Killed
        apply(state)

    monkeypatch.setattr(files, "apply", apply_until_killed)
    while left <= 0:
        data, left = host(m, root := tmp_path / str(cuts), "1.24"), (cuts := cuts + 1)
        scripts.join(m, data, "1.24", "failed", fails_after="proxy")
        options = library.JoinOptions(
            targets=[m.target("127.0.0.1")],
            root=root,
            worker=True,
            node_name=new_name(),
            serving_cert="never",
        )
        try:
            library.join(options)
        except Killed:
            report = library.join(options)
            assert report.ok, (cuts, report.findings)
            assert library.leave(library.LeaveOptions(root=root)).ok
            scripts.assert_standalone(data, "1.24")
    assert cuts > 15


def test_a_serving_certificate_leaves_an_old_worker_its_client_certificate(m, tmp_path):
    data = host(m, tmp_path, "1.25")
    scripts.join(m, data, "1.25", "old")
    assert_healthy(tmp_path)
    (finding,) = kubejoin("status", "--root", tmp_path).findings
    assert finding["severity"] == "info" and "repair --serving-cert always --approve" in finding["fix"]
    kubejoin("repair", "--approve", "--serving-cert", "always", "--root", tmp_path).succeeded()
    assert "old" in sans(data / "certs/kubelet.crt")
    assert_healthy(tmp_path)
    assert kubejoin("status", "--root", tmp_path).findings == []
    scripts.leave(data, "1.25")
    scripts.assert_standalone(data, "1.25")


@pytest.mark.parametrize("release", ["1.24", "1.27", "1.34"])
def test_microk8s_leave_undoes_our_join(m, target, tmp_path, release):
    data = host(m, tmp_path, release)
    join(target, tmp_path, name := new_name()).succeeded()
    kubejoin("renew", "--force", "--root", tmp_path).succeeded()
    scripts.leave(data, release)
    scripts.assert_standalone(data, release)
    kubejoin("status", "--root", tmp_path).failed("node-not-joined")

    (arguments := data / "args/kubelet").write_text(edited := arguments.read_text() + "--max-pods=222\n")
    join(m.target("127.0.0.1"), tmp_path, name).succeeded()
    assert_healthy(tmp_path)
    kubejoin("leave", "--root", tmp_path).succeeded()
    scripts.assert_standalone(data, release)
    assert arguments.read_text() == edited


def test_leave_after_microk8s_leave_removes_only_what_is_ours(m, target, tmp_path):
    data = host(m, tmp_path, "1.34")
    join(target, tmp_path).succeeded()
    kubejoin("renew", "--install-timer", "--root", tmp_path).succeeded()
    scripts.leave(data, "1.34")
    before = files_under(data)
    left = kubejoin("leave", "--root", tmp_path).succeeded().result
    assert files_under(data) == before and any(path.endswith(".timer") for path in left["removed"])
    assert not (tmp_path / "var/lib/kubejoin").exists()


def test_repair_gives_a_worker_the_backups_that_microk8s_leave_needs(m, target, tmp_path):
    data = host(m, tmp_path, "1.25")
    join(target, tmp_path).succeeded()
    for holder in ("proxy", "kubelet"):  # As 0.1.0 left a worker.
        (data / f"credentials/{holder}.config.backup").unlink()
    findings = kubejoin("status", "--root", tmp_path).succeeded().findings
    assert [finding["severity"] for finding in findings] == ["warning"] * 2
    kubejoin("repair", "--root", tmp_path).succeeded()
    scripts.leave(data, "1.25")
    scripts.assert_standalone(data, "1.25")


@pytest.mark.parametrize(("release", "others"), [("1.24", ["192.0.2.7", "[2001:db8::7]"]), ("1.25", [])])
def test_only_traefik_is_given_every_control_plane(m, target, tmp_path, release, others):
    data = host(m, tmp_path, release)
    m.reply = {"control_plane_nodes": ["192.0.2.7", "127.0.0.1", "2001:db8::7", "not an address"]}
    join(target, tmp_path).succeeded()
    assert scripts.proxied_to(data) == [f"{each}:{m.api_port}" for each in ["127.0.0.1", *others]]
    assert_healthy(tmp_path)


@pytest.mark.parametrize(("release", "is_named"), [("1.26", True), ("1.27", False)])
def test_kube_proxy_is_told_the_nodes_name_up_to_1_26(m, target, tmp_path, release, is_named):
    data, name = host(m, tmp_path, release), socket.gethostname().lower()
    join(target, tmp_path, name).succeeded()
    assert (f"--hostname-override={name}" in (data / "args/kube-proxy").read_text().split()) == is_named


@pytest.fixture
def over_ipv6(m):
    """The agent and the API server on [::1] too. `dual.test` is that and then 127.0.0.1."""
    real = socket.getaddrinfo

    def resolve(name, *rest, **options):
        hosts = {"dual.test": ["::1", "127.0.0.1"], "six.test": ["::1"]}.get(name, [name])
        return [entry for each in hosts for entry in real(each, *rest, **options)]

    with (
        listening(m.handler, host="::1", port=m.port),
        listening(relay(m.cp.endpoint), host="::1", port=int(m.api_port)),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(socket, "getaddrinfo", resolve)
        yield


def join_in_process(target, root):
    options = {"worker": True, "node_name": new_name(), "serving_cert": "never"}
    return library.join(library.JoinOptions(targets=[target], root=root, **options))


@pytest.mark.usefixtures("over_ipv6")
def test_a_worker_is_joined_over_ipv4_or_keeps_its_token(m, tmp_path):
    data = host(m, tmp_path, "1.34")
    for name in ("::1", "[::1]", "six.test"):
        (finding,) = join_in_process(m.target(name), tmp_path).findings
        assert (finding.severity, finding.cause) == ("error", "ipv6-address-mishandled")
    kubejoin("doctor", "join", m.target("[::1]"), "--worker", *into(tmp_path)).failed(
        "ipv6-address-mishandled"
    )
    assert [call for call in m.requests if call.method == "POST"] == []
    assert join_in_process(m.target("dual.test"), tmp_path).ok
    assert scripts.proxied_to(data) == [m.cp.endpoint]

    data = host(m, tmp_path / "traefik", "1.24")
    assert join_in_process(m.target("::1"), tmp_path / "traefik").ok
    assert scripts.proxied_to(data)[0] == f"[::1]:{m.api_port}"


@pytest.mark.usefixtures("over_ipv6")
@pytest.mark.parametrize("way", ["add-node line", "address"])
@pytest.mark.parametrize(
    ("was", "cause"), [("[::1]", "ipv6-address-mishandled"), ("127.0.0.3", "api-server-down")]
)
def test_repair_moves_a_worker_to_its_target(m, target, tmp_path, was, cause, way):
    data = host(m, tmp_path, "1.34")
    join(target, tmp_path).succeeded()
    scripts.point_proxy_at(data, f"{was}:{m.api_port}")
    kubejoin("status", "--root", tmp_path).failed(cause)
    line = m.target("127.0.0.1") if way == "add-node line" else m.cp.endpoint
    tokens = dict(m.tokens)
    kubejoin("repair", line, "--root", tmp_path).succeeded()
    assert scripts.proxied_to(data) == [m.cp.endpoint] and m.tokens == tokens
    assert_healthy(tmp_path)


@pytest.mark.usefixtures("over_ipv6")
def test_repair_keeps_a_list_of_control_planes_that_has_its_target(m, target, tmp_path):
    data = host(m, tmp_path, "1.34")
    join(target, tmp_path).succeeded()
    listed = [f"[::1]:{m.api_port}", f"localhost:{m.api_port}", m.cp.endpoint]
    scripts.point_proxy_at(data, *listed)
    assert kubejoin("repair", m.target("127.0.0.1"), "--root", tmp_path).succeeded().result["actions"] == []
    assert scripts.proxied_to(data) == listed

    scripts.point_proxy_at(data, down := f"127.0.0.3:{m.api_port}", m.cp.endpoint)
    kubejoin("status", "--root", tmp_path).failed("api-server-down")
    kubejoin("repair", m.cp.endpoint, "--root", tmp_path).succeeded()
    assert scripts.proxied_to(data) == [m.cp.endpoint, down]
    assert_healthy(tmp_path)


@pytest.mark.root
def test_an_old_workers_kubelet_and_proxy_are_looked_after(m):
    m.kubelet_args, m.old_agent = KUBELET_ARGS + snap.LAB_ARGS, True
    with m.cp.worker("older", resolvable=True) as worker:
        data = snap.install_on(worker, "1.25")
        scripts.join(m, data, "1.25", "older")
        scripts.point_proxy_at(data, f"{CONTROL_PLANE.ip}:{m.api_port}")
        for service in ("apiserver-proxy", "kubelite"):
            worker.run("snap", "restart", f"microk8s.daemon-{service}", check=True)
        m.cp.wait_ready("older")
        (finding,) = kubejoin("doctor", "node", on=worker).succeeded().findings[:1]
        assert "repair --serving-cert always --approve" in finding["fix"]
        kubejoin("repair", "--approve", "--serving-cert", "always", on=worker).succeeded()
        assert worker.ip in sans(data / "certs/kubelet.crt")

        # The kubelet's Lease is fresh for another 40 s, so nothing but the proxy's own port shows this.
        worker.run("systemctl", "stop", "apiserver-proxy", check=True)
        finding = kubejoin("doctor", "node", "--timeout", "3s", on=worker).failed("local-api-proxy-down")
        assert "snap restart microk8s.daemon-apiserver-proxy" in finding["fix"]
        assert finding["evidence"] == ["no TLS handshake completes on 127.0.0.1:16443"]
        repaired = kubejoin("repair", on=worker).succeeded().result
        assert repaired["started"] and "apiserver-proxy" in repaired["actions"][0]["what"]
        kubejoin("status", on=worker).succeeded()
