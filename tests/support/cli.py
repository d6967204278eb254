"""Runs the real command, as a user would."""

import itertools
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

from support.forks import run_forked

KUBEJOIN = (sys.executable, "-m", "kubejoin")
NODE_IP = "192.0.2.77"  # Only ever written into certificates and files.

_numbers = itertools.count(1)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    def __post_init__(self):
        assert "Traceback" not in self.err, self.err
        assert "stopped on an internal error" not in self.out + self.err, self.out + self.err

    @property
    def report(self):
        return json.loads(self.out)

    @property
    def result(self):
        return self.report["result"]

    @property
    def findings(self):
        return self.report["findings"]

    @property
    def causes(self):
        return [finding["cause"] for finding in self.findings]

    def succeeded(self):
        assert self.code == 0, self.out + self.err
        return self

    def failed(self, cause, code=1):
        """Check the exit code and the first finding, and return that finding."""
        assert (self.code, self.causes[:1]) == (code, [cause]), self.out + self.err
        assert self.findings[0]["severity"] == "error"
        assert self.findings[0]["fix"]
        return self.findings[0]


def _with_output(words, output):
    return [*map(str, words), *(["-o", output] if output else [])]


def start(*words, on=None, env=None, output="json"):
    """Start kubejoin here, or `on` a lab worker."""
    argv = [*KUBEJOIN, *_with_output(words, output)]
    if on:
        return on.popen(*argv, env=env)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(argv, env={**os.environ, **(env or {})}, text=True, **pipes)


def finish(process, input=None, seen="", seconds=120):
    try:
        out, err = process.communicate(input, timeout=seconds)
    finally:
        process.kill()
    return Outcome(process.returncode, out, seen + err)


def kubejoin(*words, input=None, on=None, env=None, output="json"):
    if input is None and on is None and env is None:
        return Outcome(*run_forked(_with_output(words, output))[:3])
    return finish(start(*words, on=on, env=env, output=output), input)


@contextmanager
def running(*words, **options):
    process = start(*words, **options)
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


def read_until(process, text):
    """Read progress up to the line that holds `text`, and return what was read."""
    seen = b""
    while text.encode() not in seen or not seen.endswith(b"\n"):
        byte = os.read(process.stderr.fileno(), 1)  # Unbuffered, so that `finish` gets the rest.
        assert byte, f"the command ended without saying {text!r}:\n{seen.decode()}{process.stdout.read()}"
        seen += byte
    return seen.decode()


def new_name(prefix="node"):
    return f"{prefix}-{next(_numbers)}"


def trusting(cluster, token=None):
    return ["--token", token or cluster.token(), "--discovery-token-ca-cert-hash", cluster.pin]


def into(root, name=None, timeout="30s"):
    """The flags of a join into a folder."""
    return ["--root", root, "--node-name", name or new_name(), "--node-ip", NODE_IP, "--timeout", timeout]


def files_under(root):
    """Every file's content and every link's target, by relative path."""
    return {
        str(path.relative_to(root)): os.readlink(path) if path.is_symlink() else path.read_bytes()  # noqa: PTH115
        for path in sorted(root.rglob("*"))
        if path.is_symlink() or path.is_file()
    }
