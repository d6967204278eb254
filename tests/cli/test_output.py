"""Standard output and error that are closed, full, or a pipe that nobody reads."""

import fcntl
import json
import os
import re
import resource
import shlex
import subprocess
import time
from contextlib import ExitStack

import pytest
from support.admin import token_ids
from support.cli import KUBEJOIN, into, kubejoin, trusting
from support.network import intercepting, kubeconfig_through

from kubejoin.lab import new_token

_LARGEST_FILE = 2**20


def run(*words, out="open", err="open", folder=None):
    """`filling` is a file that shows no fault until something is written to it."""
    with ExitStack() as stack:

        def stream(state):
            if state == "full":
                return stack.enter_context(open("/dev/full", "wb"))  # noqa: PTH123
            if state == "filling":
                (folder / "output").write_bytes(bytes(_LARGEST_FILE))
                return stack.enter_context((folder / "output").open("ab"))
            if state == "unread":
                reader, writer = os.pipe()
                os.close(reader)
                stack.callback(os.close, writer)
                return writer
            return subprocess.PIPE

        def prepare():
            resource.setrlimit(resource.RLIMIT_FSIZE, (_LARGEST_FILE, _LARGEST_FILE))
            for number, state in ((1, out), (2, err)):
                if state == "closed":
                    os.close(number)

        argv, streams = [*KUBEJOIN, *map(str, words)], {"stdout": stream(out), "stderr": stream(err)}
        done = subprocess.run(argv, **streams, preexec_fn=prepare, text=True, timeout=120, check=False)
    assert not re.search("Traceback|Exception|Errno|internal error", done.stderr or ""), done.stderr
    return done


@pytest.mark.parametrize(
    ("line", "out"),
    [
        ("--help", "unread"),
        ("token --help", "closed"),
        ("--version", "full"),
        ("token generate", "closed"),
        ("token generate -o json", "unread"),
        ("explain -o markdown", "full"),
    ],
)
def test_a_result_that_was_not_printed_is_no_success(line, out):
    done = run(*line.split(), out=out)
    assert (done.returncode, done.stderr.count("error [output-failed]")) == (1, 1)


def test_a_failure_keeps_its_code_and_its_findings():
    done = run("pin", "-o", "json", out="full")
    assert done.returncode == 2
    assert re.findall(r"error \[(.*?)\]", done.stderr) == ["join-input-malformed", "output-failed"]


@pytest.mark.parametrize("err", ["closed", "unread"])
def test_the_code_tells_when_nothing_can_be_said(err):
    assert run("token", "generate", out="full", err=err).returncode == 1
    done = run("pin", err=err)
    assert (done.returncode, done.stdout) == (2, "")


def test_a_slow_reader_of_a_non_blocking_pipe_gets_everything():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with subprocess.Popen([*KUBEJOIN, "explain", "-o", "json"], stdout=writer) as process:
        os.close(writer)
        output = b""
        while more := os.read(reader, 4096):
            output += more
            time.sleep(0.02)
    os.close(reader)
    assert (process.returncode, json.loads(output)["ok"]) == (0, True)


@pytest.mark.parametrize("err", ["closed", "full"])
def test_a_join_ends_its_work_without_its_progress(cluster, tmp_path, err):
    done = run("join", cluster.endpoint, *trusting(cluster), *into(tmp_path), "-v", "-o", "json", err=err)
    assert (done.returncode, json.loads(done.stdout)["ok"]) == (0, True)
    assert (tmp_path / "etc/kubernetes/kubelet.conf").exists()


@pytest.mark.parametrize("out", ["closed", "full", "unread"])
def test_no_token_is_made_for_an_output_that_is_known_to_fail(tmp_path, out):
    done = run("token", "create", "--kubeconfig", tmp_path / "never-read", out=out)
    assert done.returncode == 1
    assert re.search(r"\[output-failed\].*\n.*No token was made", done.stderr)


@pytest.mark.root
@pytest.mark.parametrize("redirection", ["", "<&-"])
def test_a_root_without_dev_null_is_no_obstacle(redirection):
    script = f'mount -t tmpfs none /dev && exec "$@" token generate {redirection}'
    printed = subprocess.check_output(["unshare", "--mount", "sh", "-c", script, "sh", *KUBEJOIN], text=True)
    assert re.fullmatch(r"\w{6}\.\w{16}\n", printed)


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_token_that_nobody_received_is_deleted(cluster, tmp_path, form):
    words = ["token", "create", "--kubeconfig", cluster.admin_kubeconfig, "-o", form]
    done = run(*words, out="filling", folder=tmp_path)
    assert (done.returncode, done.stderr.count("error [output-failed]")) == (1, 1)
    assert re.search("the token (.{6}), so it was deleted again", done.stderr)[1] not in token_ids(cluster)


def test_a_token_that_cannot_be_deleted_is_named(cluster, tmp_path):
    token, refusing = new_token(), True

    def keep_secrets(method, _path, forward):
        return (403, {}, b"{}") if refusing and method == "DELETE" else forward()

    with intercepting(cluster, keep_secrets) as front:
        config = kubeconfig_through(front, cluster.admin_kubeconfig, tmp_path / "config")
        done = run("token", "create", token, "--kubeconfig", config, out="filling", folder=tmp_path)
        assert done.returncode == 1
        assert f"{token[:6]}, and it may still be live" in done.stderr
        assert token[7:] not in done.stderr
        assert token[:6] in token_ids(cluster)
        refusing = False
        kubejoin(*shlex.split(done.stderr.rpartition("token: kubejoin ")[2])).succeeded()
    assert token[:6] not in token_ids(cluster)
