import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.findings import Failure, Malformed
from kubejoin.kubelet.command_line import flags_of
from kubejoin.kubelet.flags import (
    KUBEADM_ARGS,
    Taint,
    env_file,
    parse_cri_socket,
    parse_extra_arg,
    parse_taint,
)


def test_taints() -> None:
    assert parse_taint("example.com/gpu=a.1:NoSchedule") == Taint("example.com/gpu", "a.1", "NoSchedule")
    assert str(parse_taint(" spot:NoExecute ")) == "spot:NoExecute"


@pytest.mark.parametrize(
    "text", ["a=b", "a=b:Never", "=b:NoSchedule", "a=b,c=d:NoSchedule", "A/b:NoSchedule", "a=$x:NoSchedule"]
)
def test_bad_taints(text: str) -> None:
    with pytest.raises(Malformed, match="taint"):
        parse_taint(text)


def test_extra_args() -> None:
    assert parse_extra_arg("--node-labels=a=b,c=d") == ("node-labels", "a=b,c=d")
    assert parse_extra_arg("eviction_hard=memory.available<5%") == ("eviction-hard", "memory.available<5%")
    assert parse_extra_arg("resolv-conf=") == ("resolv-conf", "")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("v", "name=value"),
        ("a b=c", "name of"),
        ("v=1\nB=2", "--v holds a line break"),
        ('v="1"', "a quote"),
        ("v=$HOME", "dollar"),
        ("v=`id`", "backtick"),
        ("v=a\\b", "backslash"),
        ("v=1 --config=x", "white space"),
        ("v=\x1b[0m", "control character"),
        ("--kubeconfig=/x", "--kubeconfig cannot"),
        ("bootstrap-kubeconfig=/x", "--bootstrap-kubeconfig cannot"),
        ("config=/x", "--config cannot"),
        ("cert_dir=/x", "--cert-dir cannot"),
    ],
)
def test_bad_extra_args(text: str, reason: str) -> None:
    with pytest.raises(Malformed, match=reason):
        parse_extra_arg(text)


def test_cri_sockets() -> None:
    assert parse_cri_socket("/run/crio/crio.sock") == "unix:///run/crio/crio.sock"
    assert parse_cri_socket("unix:///run/x.sock") == "unix:///run/x.sock"
    assert parse_cri_socket(r"\\.\pipe\containerd") == "npipe:////./pipe/containerd"
    assert parse_cri_socket("npipe:////./pipe/containerd") == "npipe:////./pipe/containerd"
    for text in ("", "run/x.sock", "tcp://127.0.0.1:1", "unix://", "/run/a b.sock"):
        with pytest.raises(Malformed):
            parse_cri_socket(text)


def test_a_shell_runs_nothing_from_the_env_file(tmp_path: Path) -> None:
    (tmp_path / "flags.env").write_text(env_file([("cert-dir", '/a"$(>ran)`>ran`')]))
    script = f'. ./flags.env; printf %s "${KUBEADM_ARGS}"'
    seen = subprocess.run(["/bin/sh", "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert seen.stdout == "'--cert-dir=/a\"$(>ran)`>ran`'"
    assert not (tmp_path / "ran").exists()


def test_a_line_break_never_reaches_the_env_file() -> None:
    with pytest.raises(Failure, match="kubelet-config-wrong"):
        env_file([("cert-dir", "/a\nB=1")])


@given(st.text("a/ '\"$`\\#=-;"))
def test_values_survive_the_env_file(value: str) -> None:
    assert flags_of(env_file([("a", value), ("b", "1")]), KUBEADM_ARGS) == {"a": value, "b": "1"}


@given(st.text() | st.text("A=-:/ '\"\\\n#b"))
def test_parsers_take_any_text(text: str) -> None:
    flags_of("A=" + text, "A")
    for parse in (parse_taint, parse_extra_arg, parse_cri_socket):
        with suppress(Malformed):
            parse(text)
