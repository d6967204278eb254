"""Lines and files that were written for kubeadm."""

import socket

import pytest
from support.cli import NODE_IP, finish, into, kubejoin, new_name, read_until, running, trusting
from support.node import CONFIG, FLAGS, KUBECONFIG, csr_to_approve, load

import kubejoin as library
from kubejoin.commands.request import read_join_request
from kubejoin.run import StepLimits


def configuration(cluster, version, more=""):
    return f"""\
apiVersion: kubeadm.k8s.io/{version}
kind: JoinConfiguration
discovery:
  bootstrapToken:
    apiServerEndpoint: {cluster.endpoint}
    token: {cluster.token()}
    caCertHashes: ["{cluster.pin}"]
{more}"""


@pytest.mark.parametrize("version", ["v1beta2", "v1beta3"])
def test_an_older_file_with_a_space_after_a_value(cluster, tmp_path, version):
    name = new_name()
    node = f'nodeRegistration:\n  name: {name}\n  kubeletExtraArgs:\n    node-ip: "2001:db8::9 "\n'
    (tmp_path / "join.yaml").write_text(configuration(cluster, version, node))
    result = kubejoin("join", "--config", tmp_path / "join.yaml", "--root", tmp_path).succeeded().result
    assert result["node_name"] == name
    assert "--node-ip=2001:db8::9" in (tmp_path / FLAGS).read_text().replace('"', " ").split()


@pytest.mark.parametrize("command", [["join"], ["doctor", "join"]], ids=" ".join)
def test_a_control_planes_address_is_ignored_with_a_warning(cluster, tmp_path, command):
    more = ["--apiserver-advertise-address=192.0.2.40", "--apiserver-bind-port", "7443"]
    outcome = kubejoin(*command, cluster.endpoint, *trusting(cluster), *into(tmp_path), *more).succeeded()
    (finding,) = (each for each in outcome.findings if each["severity"] != "info")
    assert (finding["cause"], finding["severity"]) == ("option-unsupported", "warning")
    assert "--apiserver-advertise-address and --apiserver-bind-port" in finding["summary"]
    assert (tmp_path / KUBECONFIG).exists() == (command == ["join"])


@pytest.mark.parametrize(
    "head", ["sudo kubeadm join", "/usr/bin/kubeadm join", "join sudo kubeadm join", "join kubeadm join"]
)
def test_kubeadms_whole_line(cluster, tmp_path, head):
    kubejoin(*head.split(), cluster.endpoint, *trusting(cluster), *into(tmp_path)).succeeded()
    assert (tmp_path / KUBECONFIG).exists()


@pytest.mark.parametrize(
    "left", [[" --"], ["\t--"], ["\\--"], ["\\ --"], ["\\", "--"], [" ", "--"]], ids=repr
)
def test_a_backslash_left_in_a_line_that_was_pasted_as_one(cluster, tmp_path, left):
    words = ["--token", cluster.token(), *left[:-1], left[-1] + "discovery-token-ca-cert-hash", cluster.pin]
    kubejoin("join", cluster.endpoint, *words, *into(tmp_path)).succeeded()
    assert (tmp_path / KUBECONFIG).exists()


@pytest.mark.parametrize("head", ["doctor join sudo kubeadm join", "doctor sudo kubeadm join"])
def test_the_doctor_takes_kubeadms_whole_line(cluster, tmp_path, head):
    outcome = kubejoin(*head.split(), cluster.endpoint, *trusting(cluster), *into(tmp_path)).succeeded()
    assert outcome.result["server"] == cluster.url


def test_the_library_drops_kubeadms_words_also_before_a_file(cluster, tmp_path):
    (file := tmp_path / "join.yaml").write_text(configuration(cluster, "v1beta4"))
    for targets in ([], [cluster.endpoint]):
        options = library.JoinOptions(
            targets=["sudo", "kubeadm", "join", *targets],
            config=file,
            root=tmp_path,
            node_name=new_name(),
            node_ips=[NODE_IP],
            dry_run=True,
        )
        report = library.join(options)
        assert (report.ok, report.result["server"]) == (True, cluster.url)


@pytest.mark.parametrize("folders", [["patches"], ["conf/patches"], ["patches", "conf/patches"]], ids=str)
def test_patches_are_found_from_the_working_directory_or_else_the_file(
    cluster, tmp_path, monkeypatch, folders
):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/join.yaml").write_text(
        configuration(cluster, "v1beta4", "patches: {directory: patches}")
    )
    for number, folder in enumerate(folders, 1):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "kubeletconfiguration.yaml").write_text(f"maxPods: {number}\n")
    monkeypatch.chdir(tmp_path)
    kubejoin("join", "--config=conf/join.yaml", *into(tmp_path / "root")).succeeded()
    assert load(tmp_path / "root" / CONFIG)["maxPods"] == 1


def test_a_files_timeout_is_for_one_step_and_the_flag_for_the_whole_run(cluster, tmp_path):
    (file := tmp_path / "join.yaml").write_text(
        configuration(cluster, "v1beta4", "timeouts: {discovery: 60s}")
    )
    common = {"config": file, "root": tmp_path, "node_name": "n1"}
    request = read_join_request(library.JoinOptions(**common))
    assert (request.timeout, request.limits) == (600, StepLimits(60, 300, 240))
    request = read_join_request(library.JoinOptions(**common, timeout=90))
    assert (request.timeout, request.limits) == (90, None)


def test_the_limit_for_discovery_ends_discovery_and_nothing_later(cluster, tmp_path):
    (file := tmp_path / "join.yaml").write_text(
        configuration(cluster, "v1beta4", "timeouts: {discovery: 5s}")
    )
    line = ["join", "--config", file, "--root", tmp_path, "--node-name", new_name(), "--node-ip", NODE_IP]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with running(*line, "--serving-cert=always") as waiting:
            seen = read_until(waiting, "kubectl certificate approve")
            # This one starts later and ends at the same limit, so the first has outlasted it by then.
            kubejoin(*line, f"127.0.0.1:{closed.getsockname()[1]}").failed("api-server-down")
            cluster.approve(csr_to_approve(seen))
            finish(waiting, seen=seen).succeeded()


def test_the_limit_for_certificates_ends_the_wait_for_approval(cluster, tmp_path):
    (file := tmp_path / "join.yaml").write_text(
        configuration(cluster, "v1beta4", "timeouts: {tlsBootstrap: 4s}")
    )
    line = ["join", "--config", file, "--root", tmp_path, "--node-name", new_name(), "--node-ip", NODE_IP]
    kubejoin(*line, "--serving-cert=always").failed("serving-csr-unapproved", 3)
