"""Lines and files that were written for kubeadm."""

import pytest
from support.cli import into, kubejoin, new_name, trusting
from support.node import FLAGS, KUBECONFIG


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


@pytest.mark.parametrize("head", ["sudo kubeadm join", "/usr/bin/kubeadm join"])
def test_kubeadms_whole_line_after_the_first_word(cluster, tmp_path, head):
    kubejoin(*head.split(), cluster.endpoint, *trusting(cluster), *into(tmp_path)).succeeded()
    assert (tmp_path / KUBECONFIG).exists()


@pytest.mark.parametrize(
    "left", [[" --"], ["\t--"], ["\\--"], ["\\ --"], ["\\", "--"], [" ", "--"]], ids=repr
)
def test_a_backslash_left_in_a_line_that_was_pasted_as_one(cluster, tmp_path, left):
    words = ["--token", cluster.token(), *left[:-1], left[-1] + "discovery-token-ca-cert-hash", cluster.pin]
    kubejoin("join", cluster.endpoint, *words, *into(tmp_path)).succeeded()
    assert (tmp_path / KUBECONFIG).exists()
