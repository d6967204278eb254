"""Real kubelets judge flags, and neither start nor write anything."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.host.programs import execute
from kubejoin.host.root import Root
from kubejoin.kubelet.arguments import SWITCHES, flags_among
from kubejoin.kubelet.command_line import Variable, of_kubeadm_drop_in
from kubejoin.kubelet.flag_check import arguments_after_join, check_flags, harmless
from kubejoin.lab import programs

EXTRA = Variable(Path("/etc/default/kubelet"), "KUBELET_EXTRA_ARGS")


@pytest.fixture(params=["1.18", "1.25", "1.34"])
def kubelet(request):
    return str(programs(request.param).kubelet)


@pytest.mark.parametrize(
    ("words", "ending"),
    [
        ("--no_such=1", "does not know the flag --no_such."),
        ("-zz", "does not know the flag -zz."),
        ("--max-pods x", "refuses the value of --max-pods."),
        ("--fail-swap-on false", "takes only flags, and is given false."),
        ("--node-ip", "needs a value for --node-ip."),
        ("--node-labels=node-role.kubernetes.io/worker=", "refuses a label in --node-labels."),
        ("--feature-gates=NoSuchGate=true", "refuses a gate in --feature-gates."),
    ],
)
def test_a_refusal_names_the_flag_and_where_it_is_set(kubelet, words, ending):
    finding = check_flags(kubelet, [("--v=2", None), *((word, EXTRA) for word in words.split())], 60)
    assert (finding.cause, finding.severity) == ("kubelet-config-wrong", "error")
    assert finding.summary.endswith(ending)
    assert "in KUBELET_EXTRA_ARGS in /etc/default/kubelet, then" in finding.fix


def test_good_flags_pass_and_nothing_is_written(kubelet, tmp_path):
    # Were this file read, the kubelet would refuse it and still not start.
    (config := tmp_path / "config.yaml").write_text("kind: Nothing\n")
    words = [f"--{name}={tmp_path}/{name}" for name in ("root-dir", "cert-dir", "lock-file")]
    words += ["--config", str(config), "--max-pods=9"]
    if "1.34" not in kubelet:
        words += ["--logtostderr=false", f"--log-file={tmp_path}/log"]
    assert check_flags(kubelet, [(word, None) for word in words], 60) is None
    assert "flag-check: not a directory" in execute([kubelet, *harmless(words)], 60).errors
    assert list(tmp_path.iterdir()) == [config]


def test_each_release_judges_for_itself():
    arguments = [("--network-plugin=cni", None)]
    assert check_flags(str(programs("1.18").kubelet), arguments, 60) is None
    assert "--kubelet-extra-arg" in check_flags(str(programs("1.25").kubelet), arguments, 60).fix


def test_every_switch_of_a_real_kubelet_is_known(kubelet):
    rows = [
        line.removeprefix("  -h,").strip() for line in execute([kubelet, "--help"], 60).output.split("\n")
    ]
    bare = {row.split("  ")[0][2:] for row in rows if row.startswith("--") and " " not in row.split("  ")[0]}
    assert "fail-swap-on" in bare
    assert bare <= SWITCHES


def test_a_wrapper_is_asked_only_for_its_version_and_only_about_the_operators_flags(tmp_path):
    (wrapper := tmp_path / "kubelet").write_text(f'#!/bin/sh\necho "$1" >> {tmp_path}/asked\n')
    wrapper.chmod(0o755)
    (flags := tmp_path / "var/lib/kubelet/kubeadm-flags.env").parent.mkdir(parents=True)
    flags.write_text("KUBELET_KUBEADM_ARGS=--from-an-earlier-join=1\n")
    line = of_kubeadm_drop_in(Root(tmp_path))
    assert check_flags(str(wrapper), arguments_after_join(line, []), 60) is None
    assert not (tmp_path / "asked").exists()
    assert check_flags(str(wrapper), arguments_after_join(line, [("v", "2")]), 60) is None
    assert (tmp_path / "asked").read_text() == "--version\n"


@given(st.lists(st.sampled_from(["--config", "--config=/real", "/real", "--v", "--runonce", "--new", "--"])))
def test_no_arguments_reach_a_real_configuration(words):
    safe = harmless(words)
    assert "--config=/real" not in safe
    assert {flag.value for flag in flags_among(safe) if flag.name == "config"} <= {safe[0][9:], ""}
