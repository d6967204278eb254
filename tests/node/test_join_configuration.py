import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.findings import BadInput, Malformed
from kubejoin.kubelet.flags import Taint
from kubejoin.lab import programs
from kubejoin.run import StepLimits
from kubejoin.systems.kubeadm.join_configuration import JoinConfiguration, parse_join_configuration

TOKEN = "123456.0123456789012345"


def parse(body: str, version: str = "v1beta4") -> JoinConfiguration:
    text = f"apiVersion: kubeadm.k8s.io/{version}\nkind: JoinConfiguration\n{body}"
    return parse_join_configuration(text.encode(), Path("/conf").joinpath)


def test_v1beta4() -> None:
    parsed = parse(f"""
caCertPath: /pki/ca.crt
dryRun: true
skipPhases: [preflight]
patches: {{directory: patches}}
timeouts: {{discovery: 10s, tlsBootstrap: 1m, etcdAPICall: 2m}}
discovery:
  bootstrapToken: {{apiServerEndpoint: "cp:6443", token: {TOKEN}, caCertHashes: ["sha256:aa"]}}
nodeRegistration:
  name: 123e45
  criSocket: /run/c.sock
  ignorePreflightErrors: [Swap]
  taints: [{{key: a, effect: NoSchedule}}]
  kubeletExtraArgs: [{{name: v, value: 2}}, {{name: v, value: "3"}}]
---
kind: ClusterConfiguration
""")
    assert parsed == JoinConfiguration(
        endpoint="cp:6443",
        discovery_token=TOKEN,
        tls_bootstrap_token=TOKEN,
        pins=("sha256:aa",),
        node_name="123e45",
        cri_socket="unix:///run/c.sock",
        taints=(Taint("a", "", "NoSchedule"),),
        extra_args=(("v", "2"), ("v", "3")),
        patches=Path("/conf/patches"),
        ignore_preflight_errors=("Swap",),
        ca_cert_path="/pki/ca.crt",
        skip_phases=("preflight",),
        dry_run=True,
        limits=StepLimits(10, 60, 240),
        other_kinds=("ClusterConfiguration",),
        has_taints=True,
    )


def test_a_control_plane() -> None:
    parsed = parse(f"""
controlPlane: {{certificateKey: "{"0f" * 32}", localAPIEndpoint: {{advertiseAddress: 192.0.2.5, bindPort: 8443}}}}
nodeRegistration: {{taints: [], imagePullPolicy: Never}}
""")
    assert (parsed.control_plane, parsed.advertise_address, parsed.bind_port) == (True, "192.0.2.5", 8443)
    assert (parsed.certificate_key, parsed.has_taints, parsed.pull_policy) == ("0f" * 32, True, "Never")
    assert "0f0f" not in repr(parsed)
    assert TOKEN not in repr(parsed)


def test_v1beta3() -> None:
    body = """
discovery: {timeout: 30s, file: {kubeConfigPath: d.conf}}
nodeRegistration: {kubeletExtraArgs: {v: 2}}
"""
    expected = JoinConfiguration(
        discovery_file="/conf/d.conf", limits=StepLimits(30, 300, 240), extra_args=(("v", "2"),)
    )
    assert parse(body, "v1beta3") == expected


@pytest.mark.parametrize("location", ["/etc/d.conf", "https://cp.test/d.conf"])
def test_absolute_discovery_files_stay(location: str) -> None:
    assert parse(f"discovery: {{file: {{kubeConfigPath: '{location}'}}}}").discovery_file == location


@pytest.mark.parametrize("version", ["1.18.8", "1.25.3", "1.34.3"])
def test_kubeadms_own_defaults(version: str) -> None:
    printed = subprocess.check_output([programs(version).kubeadm, "config", "print", "join-defaults"])
    parsed = parse_join_configuration(printed, Path)
    assert (parsed.endpoint, parsed.limits) == ("kube-apiserver:6443", StepLimits(300, 300, 240))
    assert parsed.unsafe_skip_ca_verification
    assert parsed.discovery_token == "abcdef.0123456789abcdef"


@pytest.mark.parametrize(
    ("body", "version", "name"),
    [
        ("controlPlane: {certificateKye: a}", "v1beta4", "controlPlane.certificateKye"),
        ("", "v1beta1", "kubeadm.k8s.io/v1beta1"),
        ("dryRun: true", "v1beta3", "dryRun"),
        ("discovery: {timeout: 1s}", "v1beta4", "discovery.timeout"),
        ("nodeRegistration: {taints: [{efect: a}]}", "v1beta4", "nodeRegistration.taints[0].efect"),
        (f"discovery: {{bootstrapToken: {{{TOKEN}}}}}", "v1beta4", "discovery.bootstrapToken"),
        (f"discovery: {{bootstrapToken: {{token:{TOKEN}}}}}", "v1beta4", "discovery.bootstrapToken"),
    ],
)
def test_unsupported(body: str, version: str, name: str) -> None:
    with pytest.raises(BadInput) as caught:
        parse(body, version)
    assert caught.value.finding.cause == "option-unsupported"
    assert name in caught.value.finding.summary
    assert TOKEN[7:] not in str(caught.value.finding)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("discovery: {file: {kubeConfigPath: a}, bootstrapToken: {}}", "exclude each other"),
        ("discovery: {file: {}}", "no kubeConfigPath"),
        (f"discovery: {{bootstrapToken: {TOKEN}}}", "must be a mapping"),
        ("timeouts: {etcdAPICall: 5}", "timeouts.etcdAPICall"),
        ("caCertPath: ca.crt", "absolute"),
        ("nodeRegistration: {imagePullPolicy: Often}", "imagePullPolicy"),
        ("nodeRegistration: {kubeletExtraArgs: {v: 2}}", "must be a list"),
        ("nodeRegistration: {kubeletExtraArgs: [{name: config, value: a}]}", "--config cannot"),
        ("nodeRegistration: {taints: [{key: a}]}", r"taints\[0\]: the taint's effect"),
        ("---\nkind: JoinConfiguration", "more than one"),
        ("---\na: b", "document 2 has no kind"),
    ],
)
def test_malformed(body: str, reason: str) -> None:
    with pytest.raises(Malformed, match=reason) as caught:
        parse(body)
    assert TOKEN[7:] not in str(caught.value)


WORDS = st.sampled_from(
    [
        "discovery",
        "file",
        "bootstrapToken",
        "nodeRegistration",
        "taints",
        "kubeletExtraArgs",
        "timeouts",
        "name",
    ]
)
VALUES = st.recursive(WORDS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner), max_leaves=6)


@given(WORDS, VALUES, st.sampled_from(["v1beta3", "v1beta4"]), st.binary())
def test_any_content_loads_or_is_refused(key: str, value: object, version: str, data: bytes) -> None:
    with suppress(Malformed, BadInput):
        parse(f"{key}: {value}", version)
    with pytest.raises(Malformed):
        parse_join_configuration(data, Path)
