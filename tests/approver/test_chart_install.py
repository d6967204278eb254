"""The Helm chart, installed by the real helm into a real API server.

No kubelet runs the pod. The approver runs here instead, with the installed Deployment's arguments and ServiceAccount.
"""

import json
import re
import shlex

import pytest
from support.approver import Site
from support.cli import kubejoin
from support.helm import Helm
from support.manual import blocks
from support.pools import Pool

from kubejoin.lab import ControlPlane

pytestmark = pytest.mark.lab

NAMESPACE = "/api/v1/namespaces/kubejoin-system"
DEPLOYMENT = "/apis/apps/v1/namespaces/kubejoin-system/deployments/kubejoin-approver"
KINDS = "deployments,resourcequotas,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings"
BASELINE = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "AdmissionConfiguration",
    "plugins": [
        {
            "name": "PodSecurity",
            "configuration": {
                "apiVersion": "pod-security.admission.config.k8s.io/v1",
                "kind": "PodSecurityConfiguration",
                "defaults": {"enforce": "baseline"},
            },
        }
    ],
}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """A cluster that kubejoin has not prepared, and that keeps pods off the host's network by default."""
    admission = tmp_path_factory.mktemp("admission") / "admission.json"
    admission.write_text(json.dumps(BASELINE))
    with ControlPlane(apiserver_args=[f"--admission-control-config-file={admission}"]) as cluster:
        yield cluster


def documented(verb):
    """The manual's helm command. It cannot wait for a pod here."""
    lines = "".join(blocks("approver.md", "sh")).replace("\\\n", " ").splitlines()
    words = shlex.split(next(line for line in lines if line.startswith(f"helm {verb} ")), comments=True)
    return [word for word in words[1:] if word != "--wait"]


def pod(cluster):
    return cluster.api("GET", DEPLOYMENT)["spec"]["template"]


def admits_the_pod(cluster):
    trial = pod(cluster) | {"metadata": {"name": "trial"}}
    answer = cluster.api("POST", f"{NAMESPACE}/pods?dryRun=All", trial, check=False)
    assert answer["kind"] == "Pod" or "PodSecurity" in answer["message"], answer
    return answer["kind"] == "Pod"


def policy_flags(cluster):
    """As the kubelet would pass them, without those that name ports of this machine."""
    words = [word.replace("$$", "$") for word in pod(cluster)["spec"]["containers"][0]["args"][2:]]
    return [word for word in words if not re.match("--api-server=|--[a-z-]+-bind-address=", word)]


def approver_objects(cluster):
    selector = "--selector=app.kubernetes.io/name=kubejoin-approver"
    return cluster.kubectl("get", KINDS, "--all-namespaces", selector, "--output=name").stdout.split()


def stored(cluster):
    """What uninstalling must keep: the namespace with its switches, the bindings and the pools."""
    return cluster.api("GET", NAMESPACE), cluster.api("GET", f"{NAMESPACE}/configmaps")["items"]


def test_install_before_prepare_upgrade_uninstall_and_reinstall(plane, tmp_path):
    helm = Helm(4, tmp_path, plane)
    assert "kubejoin cluster prepare" in helm(*documented("upgrade"), "--create-namespace")
    site, installed = Site(plane, is_deployed=True), approver_objects(plane)
    assert not admits_the_pod(plane)
    prepare = ("cluster", "prepare", "--serving-certs", "--bound-only", "--recovery")
    assert "approver-absent" in site.admin(*prepare).causes
    assert admits_the_pod(plane)

    pool = Pool(site, "web", "198.51.100.0/24")
    with site.running(*policy_flags(plane)) as replica:
        replica.wait(message="Leading")
        kubejoin(*site.bound("w1", "192.0.2.1")["line"], "--root", tmp_path / "w1").succeeded()
        pool.join(tmp_path / "web", "web-1", "198.51.100.1").succeeded()
        site.wait(site.serving("w2", "w2", "10.0.0.2"))
        site.wait(named := site.serving("w3", "w3.example.test", "10.0.0.3"), "KubejoinOwnership")
        doctor = kubejoin("doctor", "cluster", "--kubeconfig", plane.admin_kubeconfig)
        assert "no other approver was seen" in json.dumps(doctor.result)
        assert "approver-absent" not in doctor.causes + site.admin(*prepare).causes

    values = {"anyNode": True, "policy": {"allowNames": [r"^w\d\.example\.test$"]}}
    helm(*documented("upgrade"), "--create-namespace", values=values)
    assert "affinity" not in pod(plane)["spec"] and admits_the_pod(plane)
    site.once(*policy_flags(plane))
    assert site.state(named) == "Approved"

    before = stored(plane)
    helm(*documented("uninstall"))
    assert approver_objects(plane) == [] and stored(plane) == before

    helm(*documented("upgrade"))
    assert approver_objects(plane) == installed
    site = Site(plane, is_deployed=True)
    bound, (pooled,) = site.serving("w1", "w1", "192.0.2.1"), pool.ask(("web-2", "198.51.100.2"))
    site.once(*policy_flags(plane))
    assert site.states(bound, pooled) == ["Approved"] * 2 and list(pool.members()) == ["web-1", "web-2"]
    helm(*documented("uninstall"))


def test_helm_3_takes_over_from_applied_manifests_as_the_manual_says(plane, tmp_path):
    helm, site = Helm(3, tmp_path, plane), Site(plane)
    site.admin("cluster", "prepare")
    site.admin("binding", "set", "kept", "--ip=192.0.2.9")
    before, applied = stored(plane), approver_objects(plane)
    assert "cannot be imported" in helm.refusal(*documented("upgrade"))

    manifests = kubejoin("approver", "manifests", "--image=IMAGE", output=None).succeeded().out
    plane.kubectl("delete", "-f", "-", input=manifests)
    helm(*documented("upgrade"))
    assert approver_objects(plane) == applied and admits_the_pod(plane)
    request = site.serving("kept", "kept", "192.0.2.9")
    Site(plane, is_deployed=True).once(*policy_flags(plane))
    assert site.state(request) == "Approved"

    helm(*documented("uninstall"))
    assert approver_objects(plane) == [] and stored(plane) == before
