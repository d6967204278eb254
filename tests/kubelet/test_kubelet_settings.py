import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from kubejoin.findings.advice import SystemAdvice
from kubejoin.formats.documents import dump
from kubejoin.formats.version import Release
from kubejoin.kubelet.command_line import flags_of
from kubejoin.kubelet.exit_causes import why_kubelet_died
from kubejoin.kubelet.flags import parse_taint
from kubejoin.kubelet.kubeadm_releases import runtime_naming
from kubejoin.kubelet.settings import (
    KubeletPlace,
    KubeletSettings,
    Patch,
    flags_env,
    instance_configuration,
    kubelet_configuration,
    safe_defaults,
)
from kubejoin.lab import TESTED_VERSIONS, programs

SOCKET = "unix:///run/test.sock"
PLACE = KubeletPlace("w1", "w1", ("192.0.2.7",), None, "", "/etc/kubernetes/pki/ca.crt", SOCKET, False, None)
PLAIN = KubeletSettings()
PAIR = ("192.0.2.7", "192.0.2.8", "2001:db8::7")


def flags(
    place: KubeletPlace, settings: KubeletSettings = PLAIN, kubeadm: dict | None = None
) -> dict[str, str]:
    return flags_of(flags_env(settings, place, kubeadm), "KUBELET_KUBEADM_ARGS")


def cluster(minor: int, **more: object) -> dict:
    return {"kubernetesVersion": f"v1.{minor}.3", "imageRepository": "images.test", **more}


def test_safe_defaults() -> None:
    defaults = safe_defaults(systemd=False)
    assert defaults["authentication"] == {"anonymous": {"enabled": False}, "webhook": {"enabled": True}}
    assert (defaults["authorization"], defaults["readOnlyPort"]) == ({"mode": "Webhook"}, 0)
    assert safe_defaults(systemd=True) == defaults | {"cgroupDriver": "systemd"}
    assert "cgroupDriver" not in defaults


def test_configuration() -> None:
    base = {"authentication": {"x509": None}, "maxPods": 9, "clusterDNS": ["10.0.0.1"]}
    patch = Patch("p", "merge", {"maxPods": 5, "containerRuntimeEndpoint": "unix:///other"})
    settings = KubeletSettings(patches=(patch,), cluster_dns=("10.0.0.2",), cluster_domain="k.test")
    place = replace(PLACE, server_tls_bootstrap=True, resolv_conf="/run/resolv.conf")
    assert kubelet_configuration(base, settings, place, None) == {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}},
        "maxPods": 5,
        "clusterDNS": ["10.0.0.2"],
        "clusterDomain": "k.test",
        "rotateCertificates": True,
        "serverTLSBootstrap": True,
        "resolvConf": "/run/resolv.conf",
        "containerRuntimeEndpoint": SOCKET,
    }
    assert base["authentication"] == {"x509": None}
    assert kubelet_configuration({"resolvConf": ""}, PLAIN, place, None)["resolvConf"] == ""


@pytest.mark.parametrize("root", ["/r", "/etc"])
def test_paths_move_under_the_root(root: str) -> None:
    place = replace(PLACE, root=root, ca_file=f"{root}/ca.crt")
    configuration = kubelet_configuration(safe_defaults(False), PLAIN, place, None)
    assert configuration["staticPodPath"] == f"{root}/etc/kubernetes/manifests"
    assert configuration["authentication"]["x509"]["clientCAFile"] == f"{root}/ca.crt"
    assert flags(place)["cert-dir"] == f"{root}/var/lib/kubelet/pki"


@pytest.mark.parametrize(
    ("named", "kept"),
    [
        ("/etc/corp/clients.crt", True),
        ("/etc/kubernetes/pki/ca.crt", False),
        ("/srv/pki/ca.crt", False),
        ("", False),
    ],
)
@pytest.mark.parametrize("root", ["", "/r"])
def test_only_a_client_ca_of_the_clusters_own_is_kept(named: str, kept: bool, root: str) -> None:
    base = {"authentication": {"x509": {"clientCAFile": named}}}
    place = replace(PLACE, root=root, ca_file=f"{root}/here/ca.crt")
    configuration = kubelet_configuration(base, PLAIN, place, cluster(34, certificatesDir="/srv/pki/"))
    assert configuration["authentication"]["x509"]["clientCAFile"] == (
        root + named if kept else place.ca_file
    )


ENDPOINT = {"container-runtime-endpoint": SOCKET}
REMOTE = {"container-runtime": "remote", **ENDPOINT}


@pytest.mark.parametrize(
    ("kubelet", "kubeadm", "gate", "runtime", "pause"),
    [
        (18, 18, None, REMOTE, None),
        (20, 20, None, REMOTE, None),
        (21, 21, None, REMOTE, "3.4.1"),
        (25, 25, None, REMOTE, "3.8"),
        (26, 26, None, ENDPOINT, "3.9"),
        (23, 26, None, REMOTE, "3.9"),
        (30, 30, None, ENDPOINT, "3.9"),
        (31, 31, True, ENDPOINT, "3.10"),
        (32, 32, True, {}, "3.10"),
        (33, 33, None, ENDPOINT, "3.10"),
        (33, 34, None, {}, "3.10.1"),
        (34, 34, None, {}, "3.10.1"),
        (34, 34, False, ENDPOINT, "3.10.1"),
        (35, 34, None, {}, None),
        (34, 35, None, {}, None),
        (35, 35, False, ENDPOINT, None),
        (36, 36, False, {}, None),
    ],
)
def test_the_runtime_is_named_where_kubeadm_looks(kubelet, kubeadm, gate, runtime, pause) -> None:
    place = replace(PLACE, ips=(), release=Release(1, kubelet))
    published = cluster(kubeadm, featureGates={} if gate is None else {"NodeLocalCRISocket": gate})
    image = {"pod-infra-container-image": f"images.test/pause:{pause}"} if pause else {}
    assert flags(place, PLAIN, published) == runtime | image
    local = None if runtime else {"containerRuntimeEndpoint": SOCKET}
    assert instance_configuration(place, published) == local
    assert kubelet_configuration({}, PLAIN, place, published).get("containerRuntimeEndpoint") == (
        local and SOCKET
    )
    annotations = {"kubeadm.alpha.kubernetes.io/cri-socket": SOCKET} if runtime else {}
    assert runtime_naming(SOCKET, place.release, published).annotations == annotations


def test_a_cluster_without_kubeadm_gets_no_annotation_and_no_image() -> None:
    place = replace(PLACE, ips=(), release=Release(1, 33))
    assert (flags(place), runtime_naming(SOCKET, place.release, None).annotations) == (ENDPOINT, {})


def test_dockershim() -> None:
    place = replace(PLACE, ips=(), release=Release(1, 20), cri_socket="unix:///var/run/dockershim.sock")
    expected = {"network-plugin": "cni", "pod-infra-container-image": "images.test/pause:3.2"}
    assert flags(place, PLAIN, cluster(20)) == expected


def test_address_pairs() -> None:
    def node_ip(minor: int, settings: KubeletSettings = PLAIN) -> str:
        return flags(replace(PLACE, ips=PAIR, release=Release(1, minor)), settings)["node-ip"]

    cloud = KubeletSettings(extra_args=(("cloud-provider", "external"),))
    assert node_ip(20) == node_ip(28, cloud) == "192.0.2.7"
    assert node_ip(21) == node_ip(29, cloud) == "192.0.2.7,2001:db8::7"


def test_the_env_file() -> None:
    settings = KubeletSettings(
        taints=(parse_taint("a=b:NoSchedule"), parse_taint("c:NoExecute")),
        extra_args=(("v", "4"), ("node-ip", "192.0.2.9"), ("v", "2")),
    )
    assert flags_env(settings, replace(PLACE, name="123e45"), None) == (
        'KUBELET_KUBEADM_ARGS="--hostname-override=123e45 --node-ip=192.0.2.9 '
        '--register-with-taints=a=b:NoSchedule,c:NoExecute --v=4 --v=2"\n'
    )


@pytest.mark.parametrize("version", TESTED_VERSIONS)
def test_real_kubelets_accept_the_files(version: str, tmp_path: Path) -> None:
    place = replace(
        PLACE,
        name="123e45",
        ips=PAIR,
        release=Release.find(version),
        root=str(tmp_path),
        ca_file=f"{tmp_path}/ca.crt",
        cri_socket=f"unix://{tmp_path}/absent.sock",
        server_tls_bootstrap=True,
        resolv_conf="/run/resolv.conf",
    )
    settings = KubeletSettings(
        taints=(parse_taint("a=b:NoSchedule"), parse_taint("c:NoExecute")), cluster_dns=("10.0.0.2",)
    )
    # One invalid value stops the kubelet once it has read everything, and before it touches the host.
    configuration = kubelet_configuration(safe_defaults(True), settings, place, None) | {"eventBurst": -1}
    (tmp_path / "config.yaml").write_text(dump(configuration))
    argv = [
        str(programs(version).kubelet),
        *(f"--{name}={value}" for name, value in flags(place, settings).items()),
        f"--config={tmp_path}/config.yaml",
        f"--kubeconfig={tmp_path}/absent.conf",
        f"--root-dir={tmp_path}",
    ]

    def log(*more: str) -> list[str]:
        done = subprocess.run([*argv, *more], capture_output=True, text=True, timeout=60, check=False)
        return done.stderr.splitlines()

    lines = log()
    finding = why_kubelet_died(lines, 1, SystemAdvice(), "")
    assert finding.summary == "The kubelet stopped because it refuses its configuration."
    assert "--event-burst" in finding.evidence[0]
    assert finding.evidence[0].count("invalid configuration") == 1
    assert not [line for line in lines if "lenient" in line or "strict decoding" in line]

    assert why_kubelet_died(log("--no-such=1"), 1, SystemAdvice(), "").summary.endswith(
        "does not know the flag --no-such."
    )
    assert why_kubelet_died(log("--max-pods=x"), 1, SystemAdvice(), "").summary.endswith(
        "refuses the value of --max-pods."
    )
    assert (
        "--node-labels"
        in why_kubelet_died(log("--node-labels=node-role.kubernetes.io/a=b"), 1, SystemAdvice(), "").summary
    )
