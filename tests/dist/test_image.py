"""The images. A real containerd and kubelet run the amd64 one, and qemu runs the arm64 one's files."""

import json
import re
import shlex
import shutil
import subprocess
import tarfile

import pytest
from support.approver import Site
from support.cli import finish, new_name
from support.shipped import run

from kubejoin.kube.csr import CLIENT_SIGNER, SERVING_SIGNER, Csr
from kubejoin.lab import POD_GREETING, ControlPlane, LabError, wait_for
from kubejoin.lab.debian import packages
from release import conda, elf, emulation
from release.architectures import ARCHITECTURES, ARM64
from release.image import NAME
from release.project import IMAGE, PREFIX, VERSION

PODS = "/api/v1/namespaces/kubejoin-system/pods"


@pytest.fixture
def skopeo(download_settings, tmp_path):
    with download_settings():
        program = conda.environment("skopeo") / "bin/skopeo"
    # The policy that distributions install with skopeo. It is about signatures, which the image lacks.
    (policy := tmp_path / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    return lambda *words: (
        run(program, "--policy", policy, *words, env={"HOME": str(tmp_path)}).succeeded().out
    )


@pytest.fixture
def registry(download_settings, tmp_path):
    """The address of a real registry on loopback, without TLS."""
    with download_settings():
        program = packages("docker-registry") / "usr/bin/docker-registry"
    config, log = tmp_path / "registry.json", tmp_path / "registry.log"
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "registry")}}
    config.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": "127.0.0.1:0"}}))
    with log.open("w") as output:
        process = subprocess.Popen([program, "serve", config], stdout=output, stderr=output, env={})
    try:
        yield wait_for(lambda: re.findall(r"listening on ([\d.:]+)", log.read_text()), "the registry")[0]
    finally:
        process.kill()
        process.wait()


def test_a_registry_gets_both_platforms_under_one_tag(skopeo, registry):
    pushed = f"docker://{registry}/kubejoin:{VERSION}"
    skopeo("copy", "--all", "--dest-tls-verify=false", f"oci-archive:{IMAGE}", pushed)
    index = json.loads(skopeo("inspect", "--raw", "--tls-verify=false", pushed))
    assert [each["platform"] for each in index["manifests"]] == [
        {"architecture": "amd64", "os": "linux"},
        {"architecture": "arm64", "os": "linux"},
    ]
    for architecture, entry in zip(ARCHITECTURES, index["manifests"], strict=True):
        alone = json.loads(skopeo("inspect", f"oci-archive:{architecture.image}"))
        assert (alone["Architecture"], alone["Digest"]) == (architecture.name, entry["digest"])


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=lambda each: each.name)
def test_the_archive_of_one_architecture_has_dockers_format_too(skopeo, architecture):
    config = json.loads(skopeo("inspect", "--config", f"docker-archive:{architecture.image}:{NAME}"))
    assert (config["architecture"], config["config"]["User"]) == (architecture.name, "65532:65532")


def test_the_arm64_images_approver_approves_a_serving_certificate(cluster, skopeo, tmp_path):
    pulled, root = tmp_path / "pulled", tmp_path / "root"
    skopeo("--override-arch=arm64", "copy", f"oci-archive:{IMAGE}", f"dir:{pulled}")
    for layer in json.loads((pulled / "manifest.json").read_text())["layers"]:
        with tarfile.open(pulled / layer["digest"].removeprefix("sha256:")) as archive:
            archive.extractall(root, filter="data")
    elf.check(root / "opt", ARM64, conda.tool("readelf", ARM64))
    site, name = Site(cluster), new_name()
    shutil.copy(site.kubeconfig, root / "kubeconfig")
    site.bound(name, "10.0.0.7")
    cluster.api("POST", "/api/v1/nodes", {"metadata": {"name": name}})
    ours, foreign = site.serving(name, name, "10.0.0.7"), site.serving(name, name, "10.9.9.9")
    approver = ["approver", "run", "--once", "--kubeconfig=/kubeconfig"]
    run(*emulation.within(root), f"{PREFIX}/kubejoin", *approver).succeeded()
    assert site.approved() & {ours, foreign} == {ours}


@pytest.mark.root
def test_the_approver_in_a_pod_admits_the_next_node(bundle):
    with ControlPlane(network=True) as cluster, cluster.worker("first") as first:

        def admin(*words):
            return run(bundle, *words, "--kubeconfig", cluster.admin_kubeconfig, "-o", "json").succeeded()

        def join(worker, *flags):
            line = shlex.split(admin("token", "create", *flags).result["join_command"])[1:]
            finish(worker.popen(bundle, *line, "--node-ip", worker.ip, "-o", "json")).succeeded()
            cluster.wait_ready(worker.name)

        def ready():
            pods = cluster.api("GET", PODS)["items"]
            return any(c["ready"] for pod in pods for c in pod["status"].get("containerStatuses", []))

        join(first)
        shutil.copy(IMAGE, first.path("/var/tmp/image.tar"))
        first.run("ctr", "-n", "k8s.io", "images", "import", "/var/tmp/image.tar", check=True)
        cluster.kubectl("label", "node", "first", "node-role.kubernetes.io/control-plane=")
        admin("cluster", "prepare", "--bound-only", "--endpoint", cluster.node_endpoint)
        # The lab has no kube-proxy, and its API server is not on the node.
        manifests = run(
            bundle, "approver", "manifests", "--image", NAME, "--api-server", cluster.node_endpoint
        )
        cluster.kubectl("apply", "-f", "-", input=manifests.succeeded().out)
        try:
            wait_for(ready, "the approver's pod to be ready", 120)
        except LabError as error:
            logs = [log.read_text() for log in first.path("/var/log/pods").rglob("*.log")]
            pytest.fail(f"{error}\n{cluster.kubectl('describe', 'pods', '-A').stdout}\n{logs}")
        cluster.kubectl(
            "rollout", "status", "-n", "kubejoin-system", "deploy/kubejoin-approver", "--timeout=30s"
        )

        with cluster.worker("next") as following:
            join(following, "--node", "next", "--ip", following.ip)
            cluster.run_pod("hello", "next")
            output = wait_for(
                lambda: cluster.kubectl("logs", "hello", check=False).stdout, "the pod's output"
            )
        assert POD_GREETING in output
        approved = [csr for csr in map(Csr, cluster.csrs()) if csr.condition("Approved")]
        ours = {csr.signer for csr in approved if csr.condition("Approved")["reason"] == "KubejoinApproved"}
        assert ours == {CLIENT_SIGNER, SERVING_SIGNER}
