"""The amd64 bundle, where there is CentOS 7's glibc and nothing else."""

import json
import shutil
from pathlib import Path

import pytest
from support.cli import into, kubejoin, new_name, trusting
from support.manual import commands
from support.servers import file_server, kubeconfig_text, listening
from support.shipped import assert_joined, run

from kubejoin.lab import CA
from release.architectures import AMD64
from release.linux import make_bare_root

LOG = Path(__file__).parents[1] / "doctor/logs/01.log"


@pytest.fixture
def bare(bundle, tmp_path):
    make_bare_root(root := tmp_path / "bare", bundle.parent, AMD64)
    (root / "tmp").mkdir()
    return root


def inside(root, *words):
    return run(shutil.which("chroot"), root, "/opt/kubejoin/kubejoin", *words, "-o", "json")


@pytest.mark.root
def test_it_joins_with_no_python_and_no_openssl(cluster, bare):
    assert "version 2.17" in run(shutil.which("chroot"), bare, "/lib64/libc.so.6").out
    name = new_name()
    inside(bare, "join", cluster.endpoint, *trusting(cluster), *into("/node", name)).succeeded()
    assert_joined(cluster, bare / "node", name)


@pytest.mark.root
@pytest.mark.parametrize("roots", ["etc/ssl/certs/ca-certificates.crt", "etc/pki/tls/certs/ca-bundle.crt"])
def test_a_download_trusts_the_hosts_roots(cluster, bare, roots):
    public = CA.create(cn="public")
    files = {"/cluster": kubeconfig_text(f"https://{cluster.endpoint}", cluster.ca_pem).encode()}
    with listening(file_server(public.issue("web", ips=["127.0.0.1"]), files)) as web:
        words = ["join", "--discovery-file", f"https://{web.endpoint}/cluster", *into("/node")]
        words += ["--tls-bootstrap-token", cluster.token()]
        assert (inside(bare, *words).code, web.seen) == (1, [])
        (bare / roots).parent.mkdir(parents=True)
        (bare / roots).write_bytes(public.cert_pem)
        inside(bare, *words).succeeded()


@pytest.mark.parametrize("own", [{}, {"LD_LIBRARY_PATH": "/opt/site/lib"}])
def test_other_programs_get_the_users_library_path(cluster, bundle, tmp_path, own):
    seen, config = tmp_path / "seen", tmp_path / "kubeconfig"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "/bin/sh"}
    plugin["args"] = ["-c", f"/usr/bin/env > {seen}; exit 1"]
    config.write_text(kubeconfig_text(f"https://{cluster.endpoint}", cluster.ca_pem, {"exec": plugin}))
    context = {"name": "only", "context": {"cluster": "", "user": "joiner"}}
    with config.open("a") as file:
        file.write(f"contexts: {json.dumps([context])}\ncurrent-context: only\n")
    listed = run(bundle, "token", "list", "--kubeconfig", config, "-o", "json", env=own)
    listed.failed("credential-plugin-failed")
    variables = dict(line.split("=", 1) for line in seen.read_text().splitlines())
    assert {name: value for name, value in variables.items() if name.startswith(("LD_", "_PYI"))} == own


def test_it_holds_every_command_and_its_data_but_not_the_lab(bundle):
    listed = run(bundle, "--help").succeeded().out.split()
    assert {path[0] for path, _ in commands() if path} <= set(listed)
    for words in (["--version"], ["explain", "-o", "markdown"], ["doctor", "log", LOG, "-o", "json"]):
        assert run(bundle, *words).out == kubejoin(*words, output=None).out != ""
    run(bundle, "demo", "-o", "json").failed("lab-unavailable")
