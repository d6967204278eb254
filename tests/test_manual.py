"""Runs the manual's commands. Only their placeholders change, and a node is a folder."""

import os
import re
import subprocess
import sys
from collections import Counter

import pytest
from support import karmada, snap
from support.approver import Site
from support.cli import kubejoin, new_name
from support.manual import DOCS, blocks, commands, lines, result_fields
from support.microk8s import MicroK8s

from kubejoin.lab import CAKind, ControlPlane

COMMANDS = dict(commands())
PAGES = sorted(str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md"))


def command_of(words):
    return next(tuple(words[:length]) for length in (2, 1, 0) if tuple(words[:length]) in COMMANDS)


@pytest.fixture(scope="module")
def site():
    allowed = ("--allow-cidr=10.0.0.0/24", r"--allow-name=node-\d+")
    with ControlPlane(ca=CAKind.ECDSA) as cluster, (site := Site(cluster)).running(*allowed):
        yield site


def environment(site, root):
    node = {"KUBEJOIN_ROOT": str(root), "KUBEJOIN_NODE_IP": "10.0.0.99", "KUBEJOIN_TIMEOUT": "60s"}
    return node | {"KUBECONFIG": str(site.cluster.admin_kubeconfig), "KUBEJOIN_NODE_NAME": new_name()}


def placeholders(cluster, folder):
    token, _ = cluster.token(), folder.mkdir(exist_ok=True)
    (folder / "token").write_text(token)
    bootstrap = ["token", "create", "--discovery-file", folder / "bootstrap.conf"]
    kubejoin(*bootstrap, "--kubeconfig", cluster.admin_kubeconfig).succeeded()
    return {
        **dict.fromkeys(("10.0.0.10:6443", "k8s.example.com:6443", "10.0.0.10:32443"), cluster.endpoint),
        **dict.fromkeys(("sha256:HASH", "PIN"), cluster.pin),
        "TOKEN": token,
        "/etc/k8s-token": folder / "token",
        "ca.crt": cluster.ca_file,
        "~/.krustlet/config/bootstrap.conf": folder / "bootstrap.conf",
    }


def run(words, values, env):
    """It must succeed, and its result must have no field that the reference leaves out."""
    result = kubejoin(*(values.get(word, word) for word in words), env=env).succeeded().result
    assert set(result) <= result_fields()[" ".join(command_of(words))]
    return result


def test_the_pages_about_a_plain_cluster(site, tmp_path):
    values = placeholders(site.cluster, tmp_path) | {"csr-x7k2p": site.serving("checked", "10.0.0.5")}
    values["kubeadm-output.txt"] = tmp_path / "output.txt"
    values["kubeadm-output.txt"].write_text("This node has joined the cluster:\n")
    node = environment(site, tmp_path / "node")
    for page in ("doctor.md", "joining.md", "lifecycle.md", "tokens.md", "pools.md"):
        for words in lines(page):
            run(words, values, node)
    for words in lines("approver.md"):
        run(words, values, node | {"KUBEJOIN_ONCE": "true"})
    for words in (*lines("puppet.md"), *lines("krustlet.md")):
        if ":25000/" not in " ".join(words):
            assert run(words, values, environment(site, tmp_path / new_name()))["serving_certificate"]


def test_the_lines_with_a_microk8s_target(site, tmp_path):
    found = [
        words for page in ("microk8s.md", "krustlet.md") for words in lines(page) if ":25000/" in words[1]
    ]
    with MicroK8s() as microk8s:
        for words in found:
            snap.install_files(root := tmp_path / new_name())
            assert run(words, {words[1]: microk8s.target()}, environment(site, root))["changed"]
    assert len(found) == 2


def test_the_karmada_page(site, tmp_path):
    """One API server plays both parts, which the command cannot tell."""
    karmada.install(site.cluster)
    values = placeholders(site.cluster, tmp_path) | {"member.conf": site.cluster.admin_kubeconfig}
    values["TOKEN"] = site.cluster.token(groups=[karmada.EARLY_GROUP])
    [words] = (each for each in lines("karmada.md") if each[0] == "register")
    assert run([*words, "--no-wait"], values, {})["changed"]


def test_the_library_page(site, tmp_path):
    [program] = blocks("library.md", "python")
    for placeholder, value in placeholders(site.cluster, tmp_path).items():
        program = program.replace(f'"{placeholder}"', repr(str(value)))
    program = program.replace(
        "JoinOptions(", f"JoinOptions(root={str(tmp_path / 'node')!r}, node_name='library', "
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=os.environ)
    assert done.returncode == 0, done
    assert (tmp_path / "node/etc/kubernetes/kubelet.conf").exists()


def anchors(text):
    """GitHub's rule: lower case, no punctuation, a hyphen for each space, and a number after a repeat."""
    prose = re.sub(r"^```.*?^```", "", text, flags=re.S | re.M)
    titles = re.findall(r"^#{1,6} +(.*)", prose, re.M)
    counts = Counter(re.sub(r"[^\w -]", "", title.strip().lower()).replace(" ", "-") for title in titles)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def test_anchors_follow_githubs_rule():
    text = "# 1. The CA's `--key_id`\n```sh\n# a comment\n```\n## Limits\n### Limits\n"
    assert anchors(text) == {"1-the-cas---key_id", "limits", "limits-1"}


@pytest.mark.parametrize("page", [*PAGES, "../README.md", "../CONTRIBUTING.md"])
def test_every_command_flag_and_link_that_a_page_names_exists(page):
    text = (DOCS / page).read_text()
    quoted = [span.split()[1:] for span in re.findall(r"`(kubejoin [a-z][^`|]*)", text)]
    for words in (*quoted, *lines(page)):
        assert command_of(words), words
        flags = {name for param in COMMANDS[command_of(words)].params for name in param.opts} | {"--help"}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= flags, words
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https:)([^)]+)", text)):
        target = (DOCS / page).parent / path if path else DOCS / page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target.read_text()), f"{path}#{anchor}"
