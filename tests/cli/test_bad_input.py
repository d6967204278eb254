"""Malformed input exits 2, names its fault, contacts nothing and writes nothing."""

import socket
import subprocess
import sys

import pytest
from support.cli import kubejoin

from kubejoin.options import CaOptions, RegisterOptions

SECRET = "0123456789abcdef"
TOKEN = ["--token", f"abcdef.{SECRET}"]
PIN = ["--discovery-token-ca-cert-hash", "sha256:" + "ab" * 32]
GOOD = [*TOKEN, *PIN]


@pytest.fixture
def target():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("words", "cause", "named"),
    [
        (["--token", f"abcdef.{SECRET[:-2]}", *PIN], "join-input-malformed", "14 characters"),
        ([*TOKEN, PIN[0], PIN[1][:-1]], "join-input-malformed", "63 hex digits"),
        ([*TOKEN, PIN[0], TOKEN[1]], "join-input-malformed", "sha256:"),
        ([*TOKEN, PIN[0], ""], "join-input-malformed", "sha256:"),
        ([*PIN, TOKEN[1]], "join-input-malformed", "A token is given in place"),
        (["sudo", "kubeadm", "join", *GOOD], "join-input-malformed", "The word sudo"),
        ([" ".join(["kubejoin", "join", *GOOD])], "join-input-malformed", "holds a space"),
        (TOKEN, "join-input-malformed", "cannot be verified"),
        (PIN, "join-input-malformed", "No token"),
        ([*TOKEN, "--ca-file", "/nonexistent/ca.crt"], "join-input-malformed", "No such file"),
        ([*TOKEN, "--discovery-file", "http://127.0.0.1/c"], "join-input-malformed", "only https"),
        ([*GOOD, "--node-name", "n" * 64], "node-name-invalid", "64 characters"),
        ([*GOOD, "--node-name", "a_b"], "node-name-invalid", "a_b"),
        ([*GOOD, "--node-ip", "10.0.0.0/8"], "join-input-malformed", "--node-ip"),
        ([*GOOD, "--san", "*.example"], "join-input-malformed", "--san"),
        ([*GOOD, "--timeout", "5"], "join-input-malformed", "--timeout"),
        ([*GOOD, "--kubelet-extra-arg", "v=$(reboot)"], "join-input-malformed", "--kubelet-extra-arg"),
        ([*GOOD, "--tokne", "x"], "join-input-malformed", "--tokne"),
        ([*GOOD, "--control-plane", "--v=5"], "option-unsupported", "--control-plane"),
        ([*GOOD, "--certificate-key", SECRET], "option-unsupported", "--certificate-key"),
        ([*GOOD, "--skip-phases", "kubelet-start"], "option-unsupported", "kubelet-start"),
        ([*GOOD, "--profile", "nomad"], "option-unsupported", "nomad"),
    ],
)
def test_bad_input(target, tmp_path, words, cause, named):
    outcome = kubejoin("join", target, "--root", tmp_path, *words)
    assert named in outcome.failed(cause, code=2)["summary"]
    assert outcome.report["version"] == 1
    assert SECRET[:10] not in outcome.out + outcome.err
    assert not list(tmp_path.iterdir())


def test_an_empty_root_does_not_mean_the_machine_itself(target):
    assert (
        "--root" in kubejoin("join", target, *GOOD, "--root", "").failed("join-input-malformed", 2)["summary"]
    )


def test_flags_come_from_the_environment_too(target, tmp_path):
    environment = {"KUBEJOIN_TARGET": target, "KUBEJOIN_TOKEN": "abcdef.cut", "KUBEJOIN_ROOT": str(tmp_path)}
    assert "3 characters" in kubejoin("join", env=environment).failed("join-input-malformed", 2)["summary"]


def test_text_goes_to_standard_error_without_colour_in_a_log(target, tmp_path):
    outcome = kubejoin("join", target, *TOKEN, "--root", tmp_path, output=None)
    assert (outcome.code, outcome.out) == (2, "")
    assert outcome.err.splitlines() == [
        "error [join-input-malformed] No CA pin or CA is given, so the API server cannot be verified.",
        "    fix: Add --discovery-token-ca-cert-hash, --ca-file or --discovery-file.",
    ]


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_no_color_is_set(no_color, coloured):
    script = "import pty, sys; pty.spawn([sys.executable, '-m', 'kubejoin', 'join'])"
    environment = {"TERM": "xterm", "NO_COLOR": no_color}
    shown = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, input=b""
    ).stdout
    assert b"No target" in shown
    assert (b"\x1b[" in shown) == coloured


KEY_DATA = "LS0tLS1CRUdJTiBQUklWQVRFIEtFWS0tLS0t"
AGENT_URL = f"https://127.0.0.1:25000/{SECRET * 2}/{'ab' * 6}"


@pytest.mark.parametrize(
    "words",
    [
        ["join", f"--tokenabcdef.{SECRET}"],
        ["join", "{target}", *PIN, "--token-file", f"abcdef.{SECRET[:-1]}"],
        ["join", "{target}", *PIN, "--token-file", SECRET * 2],
        ["join", "--config", f"https://127.0.0.1/c?X-Amz-Expires=60&X-Amz-Signature={SECRET}"],
        ["join", "{target}", *TOKEN, "--ca-file", f"https://127.0.0.1/c?sv=1&sig={SECRET}"],
        ["status", f"http://me:p@{SECRET}@127.0.0.1:3128"],
        ["token", "list", "--kubeconfig", f"users:\n- user:\n    client-key-data: {KEY_DATA}{SECRET}"],
        ["token", "list", "--kubeconfig", f"users:\n- user:\n    token: {SECRET * 2}"],
        ["join", "{target}", *GOOD, "--server", AGENT_URL, "--timeout", "1s"],
    ],
)
def test_a_secret_in_the_wrong_place_is_not_shown(target, tmp_path, words):
    words = [word.replace("{target}", target) for word in words]
    outcome = kubejoin(*words, "-v", env={"KUBEJOIN_ROOT": str(tmp_path)})
    outcome.failed("join-input-malformed", 2)
    assert SECRET[:10] not in outcome.out + outcome.err


def test_a_kubeconfigs_text_in_the_variable_for_its_path_is_not_shown():
    text = f"users:\n- user:\n    token: {SECRET * 2}\n"
    outcome = kubejoin("token", "list", env={"KUBECONFIG": text})
    outcome.failed("join-input-malformed", 2)
    assert SECRET[:10] not in outcome.out + outcome.err


def test_a_microk8s_target_as_a_url_does_not_put_its_token_in_a_request(target):
    url = f"https://{target}/{SECRET * 2}/{'ab' * 6}"
    assert (
        "MicroK8s"
        in kubejoin("ca", url, *PIN, "--timeout", "1s").failed("join-input-malformed", 2)["summary"]
    )


def test_a_secret_in_a_target_or_a_proxy_stays_out_of_a_repr():
    secret = "0123456789abcdef" * 2
    assert secret not in repr(CaOptions(targets=[f"10.0.0.1:25000/{secret}"], pins=[]))
    assert secret not in repr(RegisterOptions(proxy_server_address=f"http://user:{secret}@proxy:3128"))


def test_another_tools_word_gets_a_suggestion():
    assert "kubejoin leave" in kubejoin("reset").failed("join-input-malformed", 2)["summary"]
